"""The planner for table tests: plain objects in, plain values out, and no cluster.

The tables import nothing from capi_sync, so they outlive any change to its inner shape. Only
`_load`, `_plan` and `_hints` know that shape. No request is sent: `_Node` works out what each body
would do, and the integration tests check that against a real API server.

A key is one string: `k` is a label, `@k` an annotation, `k:Effect` a taint and `#k` an extended
resource.
"""

import copy
import json

import jsonpatch
import pytest

from capi_sync import Store
from capi_sync.api.cluster_api import Cluster, MachineDeployment
from capi_sync.api.core import NodeWithCapacity
from capi_sync.api.infrastructure import InventoryMap
from capi_sync.api.meta import Resource
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.decision.bodies import apply_body, patch_operations, status_patch
from capi_sync.decision.confirmation import live_reads, to_confirm
from capi_sync.decision.context import Workload
from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import Key
from capi_sync.decision.premises import premises
from capi_sync.decision.pruning import prune_all, prune_stale
from capi_sync.decision.requests import Apply, requests_for
from capi_sync.decision.source import History
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Harm
from capi_sync.disruption.exemptions import sort_changes
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.settled import statuses_if_settled
from capi_sync.kube.decoding import decode_page
from capi_sync.settings import Settings
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.policy.hints import hint_changes, predicted
from capi_sync.sources.policy.summary import ClusterReport, summarize
from capi_sync.sources.policy.values.fields import keeping
from capi_sync.sources.policy.values.providers import TABLES, Failure, Listing

SYSTEM = "capi-sync-system"
GATE = "capi-sync.io/uninitialized:NoSchedule"
POOL = "node.cluster.x-k8s.io/pool"
RACK = "node.cluster.x-k8s.io/rack"
# These are the source names of the builders' objects, and of a second policy.
M, MD, MP = "Machine/fleet/m", "MachineDeployment/fleet/md", "MachinePool/fleet/mp"
P, Q = "NodeLabelPolicy/fleet/p", "NodeLabelPolicy/fleet/q"
IN_MD = {"cluster.x-k8s.io/deployment-name": "md"}
EARLIER, POLICY_MADE, LATER = (f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3))
DELETED = {"deletionTimestamp": LATER}

_PREFIXES = {"label": "", "annotation": "@", "taint": "", "resource": "#"}
_LEDGERS = {f"@capi-sync.io/{name}": name for name in ("applied", "taints", "once", "resources")}
_EVIDENCE = ("@capi-sync.io/disrupted", "@capi-sync.io/values")


def rule(name, *objects, **expected):
    """One row. Unless it says otherwise, a second pass over the written Node must send nothing."""
    return pytest.param(objects, {"again": [], **expected}, id=name)


def table(*rules):
    return pytest.mark.parametrize(("objects", "expected"), rules)


def decide(objects, fields):
    """Return these fields of what becomes of the first Node. A Cluster and a Node are implied.

    keys      Each decided key's (state, old value, new value, source).
    reasons   Each key's reason, if it has one.
    blocked   Why nothing may be written, or None.
    problems  Each problem's (reason, source).
    limited   The policies whose limits the write counts against.
    at_once   The keys that change although the Node has no place in those limits.
    reads     The live reads that come before the write, as `Kind/namespace/name`.
    premises  The keys whose changes are tried in a dry run before the write.
    status    Each policy's (Ready reason, matched, synced, conflicted) before the write, over
              all Nodes. `messages` has Ready's message.
    requests  Each request's (verb, field manager, body), in order.
    steps     Each request's (verb, field manager, what it changed on the Node).
    after     The Node's keys after the write. `ledger` has the ledger's sources, `ledger_text`
              its very text, and `owners` the field managers of each label and annotation.
    evidence  The annotations of the limits after the write, which the other fields leave out.
    again     The steps of a second pass.
    settled   The statuses that the manager takes for certain without a second pass, or None.
    hints     The annotations to set on the MachineDeployment, with None to remove one.
    """
    kinds = {obj["kind"] for obj in objects}
    objects = [*objects, *(each for each in (cluster(), node()) if each["kind"] not in kinds)]
    first = next(obj for obj in objects if obj["kind"] == "Node")
    written = _Node(first)
    result = _plan(objects, written)
    second = _Node(written.node)
    then = _plan([second.node if obj is first else obj for obj in objects], second)
    if result["settled"] is not None:
        # The manager leaves out the second pass here, so it must be sure to find nothing.
        assert (second.steps, then["problems"], then["statuses"]) == ([], [], result["settled"])

    keys = _keys_on(written.node)
    evidence = {key: keys.pop(key) for key in _EVIDENCE if key in keys}
    texts = {name: keys.pop(key) for key, name in _LEDGERS.items() if key in keys}
    result |= {
        "requests": written.requests,
        "steps": written.steps,
        "again": second.steps,
        "after": keys,
        "ledger": {name: _listed(text) for name, text in texts.items()},
        "ledger_text": texts,
        "evidence": evidence,
        "owners": {
            key: sorted(m for m, _ in each) for key in keys if (each := written.owners(key))
        },
    }
    return {field: result[field] for field in fields}


def _load(objects):
    def store(model):
        items = [obj for obj in objects if obj["kind"] == model.resource.kind]
        page = json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
        return Store(decode_page(model, page.encode(), "list").items)

    facts = next((obj for obj in objects if obj["kind"] == "Given"), given())
    fleet, workload = Fleet(Settings(**facts["settings"])), Workload(store(NodeWithCapacity))
    for model, kind in fleet.kinds.items():
        (workload if kind.in_workload else fleet.inventory).stores[model] = store(model)
    fleet.policy_source.writing = True
    for each in fleet.inventory.of(NodeLabelPolicy) if facts["uninstalling"] is not None else ():
        fleet.policy_source.uninstalling[each.metadata.uid] = facts["uninstalling"]
    fleet.load()
    for kind, fields in fleet.wanted().fields.items():
        resource = Resource(kind.group, ("v1",), kind.kind, "any")
        patterns = fleet.settings.allow_field_paths
        model = InventoryMap if kind == TABLES else keeping(resource, fields, patterns)
        if kind.kind in facts["forbidden"]:
            fleet.providers.failures[kind] = Failure("forbidden", unreadable=True)
        elif kind.kind not in facts["listing"]:
            fleet.providers.listings[kind] = Listing(store(model), fields, model=model)
    if fleet.settings.features:
        workload.keep(ClusterFeatures(fleet.settings, workload))
        workload.kept(ClusterFeatures).listed = True
    return facts, fleet, fleet.local or next(fleet.clusters()), workload


def _plan(objects, written):
    def unreadable(name):
        store, key = fleet.sources.locate(name, workload)
        return key in store.quarantined

    facts, fleet, served, workload = _load(objects)
    history = History(
        [((_type(key), key.lstrip("@#")), value) for key, value in facts["contested"].items()],
        lambda _: facts["seen_joining"],
        facts["registered_with"],
        kept={
            (Key(_type(key), key.lstrip("@#")), value): Keep(state, "not here")
            for fact, state in (("refused", State.REFUSED), ("altered", State.CONTESTED))
            for key, value in facts[fact].items()
        },
    )
    assessed = {
        each.metadata.name: fleet.assess(served, workload, each, history) for each in workload.nodes
    }
    first = assessed[written.node["metadata"]["name"]]
    decision, keep = first.plan.decision, facts["keep_keys"]
    if facts["prune"] == "all":
        decision = prune_all(first.plan, keep_keys=keep, refused={key for key, _ in history.kept})
    elif facts["prune"] == "stale":
        decision = prune_stale(first.plan, unreadable, keep_keys=keep)
    requests = [] if first.blocked else requests_for(decision)
    for request in requests:
        latest = NodeWithCapacity.model_validate(written.node)
        if isinstance(request, Apply):
            written.apply(apply_body(latest, request))
        elif request.status:
            written.patch(status_patch(latest, request), request.manager, "status")
        else:
            owners = written.node["metadata"].get("managedFields", ())
            written.patch(patch_operations(latest, request, owners), request.manager)

    risky, summaries = to_confirm(decision), {}
    for each in fleet.policies:
        mine = {n: a.statuses[each.name] for n, a in assessed.items() if each.name in a.statuses}
        reports = [ClusterReport(served.key, mine)]
        if facts["unreachable"]:
            reports.append(ClusterReport(served.key._replace(name="us"), unreachable=True))
        summaries[each.name] = summarize(
            each, reports, held=("ApprovalRequired", "held") if facts["held"] else None
        )
    outcomes = {_PREFIXES[each.key.type] + each.key.name: each for each in decision.outcomes}
    return {
        "keys": {key: (o.state.value, o.old, o.new, o.source) for key, o in outcomes.items()},
        "reasons": {key: each.reason for key, each in outcomes.items() if each.reason},
        "blocked": first.blocked,
        "statuses": first.statuses,
        "settled": None
        if facts["prune"] or history.kept or history.contested
        else statuses_if_settled(first, requests, NodeWithCapacity.model_validate(written.node)),
        "problems": sorted((each.reason, each.source) for each in first.problems),
        "reads": sorted(
            f"{each.model.resource.kind}/{each.namespace}/{each.name}".rstrip("/")
            for each in (live_reads(first.plan, risky) if risky else ())
        ),
        "premises": sorted(_PREFIXES[key.type] + key.name for key in premises(first.plan)),
        **_limited(fleet, first, facts),
        "status": {n: (s.reason, s.matched, s.synced, s.conflicted) for n, s in summaries.items()},
        "messages": {name: each.message for name, each in summaries.items()},
        "hints": _hints(fleet, served),
    }


def _limited(fleet, assessment, facts):
    """A `new` Node is one minute old, and was made after the policies' specs were first seen."""
    context = assessment.plan.context
    born = context.node.metadata.creation_timestamp.timestamp()
    now = born + (60 if facts["new"] else 3600)
    budgets, plan = Budgets(SYSTEM, fleet.inventory.of(Cluster), None), assessment.plan
    for each in fleet.inventory.of(NodeLabelPolicy):
        budgets.update(each, born - 60)
    asking = {} if assessment.blocked else sort_changes(budgets, plan, now, None).asking
    counted = {key: budgets.charge(context.cluster, e, Harm()).counts for key, e in asking.items()}
    # A policy's changes to one Node are made together.
    waits = {asking[key].part_of for key, names in counted.items() if names}
    free = [
        e
        for e in plan.decision.changes
        if e.key not in asking or asking[e.key].part_of not in waits
    ]
    return {
        "limited": sorted({name for names in counted.values() for name in names}),
        "at_once": sorted(_PREFIXES[each.key.type] + each.key.name for each in free),
    }


def _hints(fleet, served):
    for group in fleet.inventory.of(MachineDeployment):
        hints = predicted(fleet.sources, fleet.policy_source, served, group)
        return hint_changes(group.metadata.annotations, hints)
    return None


class _Node:
    """Holds one Node, with as much of server-side apply as labels and annotations need."""

    def __init__(self, node):
        self.node, self.requests, self.steps = copy.deepcopy(node), [], []

    def apply(self, body):
        before, sent, us = _keys_on(self.node), _keys_on(body), ("capi-sync", "Apply")
        owned = self._owned()
        dropped = {key for key in owned.get(us, ()) if self.owners(key) == [us]} - sent.keys()
        kept = {key: value for key, value in before.items() if key not in dropped}
        self.node["metadata"] |= _maps(kept | sent)
        self._record("apply", us, body, before, sent.keys())

    def patch(self, body, manager, subresource=None):
        before = _keys_on(self.node)
        if subresource:
            merged = before | _keys_on(body)
            kept = {key: value for key, value in merged.items() if value is not None}
            self.node["metadata"] |= _maps(kept)
            self.node["status"] = {"capacity": _of_type(kept, "resource")}
        else:
            # The server has no empty maps, so a patch that adds to one must fail here too.
            self.node["metadata"] = {k: v for k, v in self.node["metadata"].items() if v}
            self.node = jsonpatch.apply_patch(self.node, copy.deepcopy(body))
        self._record(subresource or "patch", (manager, "Update"), body, before)

    def owners(self, key):
        return [writer for writer, keys in self._owned().items() if key in keys]

    def _owned(self):
        return {
            (entry["manager"], entry["operation"]): {
                _PREFIXES[field[2:-1]] + name[2:]
                for field, names in entry["fieldsV1"].get("f:metadata", {}).items()
                for name in names
            }
            for entry in self.node["metadata"].get("managedFields", ())
            if entry
        }

    def _record(self, verb, writer, body, before, applied=None):
        after, metadata = _keys_on(self.node), self.node["metadata"]
        changed = {k: after.get(k) for k in before | after if before.get(k) != after.get(k)}
        owned = {each: keys - changed.keys() for each, keys in self._owned().items()}
        updated = owned.get(writer, set()) | (changed.keys() & after.keys())
        owned[writer] = updated if applied is None else applied
        metadata["managedFields"] = [_entry(*each, keys) for each, keys in owned.items()]
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
        step = {_LEDGERS.get(k, k): _listed(v) if k in _LEDGERS else v for k, v in changed.items()}
        step = {key: value for key, value in step.items() if key not in _EVIDENCE}
        self.requests.append((verb, writer[0], body))
        self.steps.append((verb, writer[0], step))


def _type(key):
    return {"@": "annotation", "#": "resource"}.get(key[0], "taint" if ":" in key else "label")


def _of_type(keys, key_type):
    return {key.lstrip("@#"): value for key, value in keys.items() if _type(key) == key_type}


def _maps(keys):
    return {"labels": _of_type(keys, "label"), "annotations": _of_type(keys, "annotation")}


def _taints(keys, **more):
    taints = ((*name.split(":"), value) for name, value in _of_type(keys, "taint").items())
    return [{"key": key, "value": value, "effect": effect, **more} for key, effect, value in taints]


def _keys_on(obj):
    metadata, taints = obj["metadata"], obj.get("spec", {}).get("taints", ())
    return {
        **metadata.get("labels", {}),
        **{f"@{name}": value for name, value in metadata.get("annotations", {}).items()},
        **{f"{each['key']}:{each['effect']}": each.get("value", "") for each in taints},
        **{f"#{name}": value for name, value in obj.get("status", {}).get("capacity", {}).items()},
    }


def _entry(manager, operation, keys):
    maps = _maps(dict.fromkeys(keys)).items()
    metadata = {f"f:{field}": {f"f:{name}": {} for name in names} for field, names in maps if names}
    fields = {"f:metadata": metadata} if metadata else {}
    if any(_type(key) == "taint" for key in keys):
        fields["f:spec"] = {"f:taints": {}}
    return {"manager": manager, "operation": operation, "fieldsV1": fields}


def _listed(text):
    """Return a ledger annotation's keys by source, or the text itself if it is no such thing."""
    try:
        return {
            source: [_PREFIXES[field[:-1]] + name for field in fields for name in fields[field]]
            for source, fields in json.loads(text)["sources"].items()
        }
    except (TypeError, ValueError, KeyError):
        return text


def _ledger(sources, owner):
    listed = {
        source: {
            f"{key_type}s": sorted(names)
            for key_type in sorted(_PREFIXES)
            if (names := _of_type(keys, key_type))
        }
        for source, keys in sorted(sources.items())
    }
    named = owner and any(source.startswith("NodeLabelPolicy/") for source in sources)
    document = {"version": 1, **({"owner": owner} if named else {}), "sources": listed}
    return json.dumps(document, separators=(",", ":"))


def _object(kind, name, namespace, keys, spec, meta=None):
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "resourceVersion": "1"}
    return {"kind": kind, "metadata": metadata | _maps(keys or {}) | (meta or {}), "spec": spec}


def cluster(keys=None, *, namespace="fleet", **spec):
    return _object("Cluster", "eu", namespace, keys, spec)


def machine(keys=None, *, name="m", namespace="fleet", node_ref="", meta=None, **spec):
    taints = _taints(keys or {}, propagation=spec.pop("propagation", "Always"))
    spec = {"clusterName": "eu", "providerID": "id://n", "taints": taints, **spec}
    obj = _object("Machine", name, namespace, keys, spec, meta)
    return obj | {"status": {"nodeRef": {"name": node_ref}}}


def deployment(template=None, own=None, *, name="md", **template_spec):
    template = {"metadata": _maps(template or {}), "spec": template_spec}
    spec = {"clusterName": "eu", "template": template}
    return _object("MachineDeployment", name, "fleet", own, spec)


def pool(template=None, own=None, *, name="mp", ids=("id://n",)):
    obj = deployment(template, own, name=name)
    return obj | {"kind": "MachinePool", "spec": obj["spec"] | {"providerIDList": ids}}


def policy(keys=None, *, name="p", namespace="fleet", meta=None, **spec):
    spec = {"clusterSelector": {}, **_maps(keys or {}), "taints": _taints(keys or {}), **spec}
    made = {"creationTimestamp": POLICY_MADE, "finalizers": ["capi-sync.io/node-keys"]}
    return _object("NodeLabelPolicy", name, namespace, None, spec, made | (meta or {}))


def node(
    ours=None,
    *,
    theirs=None,
    once=None,
    unset=None,
    unowned=None,
    lost=(),
    owner="Cluster",
    restored=False,
    marks=(),
    writer="kubectl",
    name="n",
    provider_id="id://n",
    born=EARLIER,
):
    """`ours` and `once` give each source's keys, as we wrote them, and `owner` the ledger's owner.

    Since then `writer` has set `theirs`, which takes a key from us if the value differs, and has
    deleted `lost`. No manager owns `unowned`, nor anything on a Node that was `restored`.
    `unset` has the set-once keys that admission kept off the Node.
    `marks` are the annotations that `capi-sync-once` owns although they do not exist.
    """
    ours, theirs, once = ours or {}, theirs or {}, once or {}
    applied = {key: value for keys in ours.values() for key, value in keys.items()}
    set_once = {key: value for keys in once.values() for key, value in keys.items()}
    covers = {"applied": ("label", "annotation"), "taints": ("taint",), "resources": ("resource",)}
    for annotation, types in covers.items():
        part = {s: {k: "" for k in keys if _type(k) in types} for s, keys in ours.items()}
        if part := {source: keys for source, keys in part.items() if keys}:
            applied[f"@capi-sync.io/{annotation}"] = _ledger(part, owner)
    if once:
        set_once["@capi-sync.io/once"] = _ledger(once, None)
    if unset:
        listed = json.loads(_ledger(unset, None))["sources"]
        document = json.loads(_ledger(once, None)) | {"unset": listed}
        set_once["@capi-sync.io/once"] = json.dumps(document, separators=(",", ":"))
    keys = applied | set_once | theirs | (unowned or {})
    keys = {key: value for key, value in keys.items() if key not in lost}

    def intact(written):
        return {key for key, value in written.items() if keys.get(key) == value}

    patched = {k for k in applied if _type(k) == "taint" or _LEDGERS.get(k, "applied") != "applied"}
    entries = [
        _entry("capi-sync", "Apply", intact(applied) - patched),
        _entry("capi-sync", "Update", intact(applied) & patched),
        _entry(
            "capi-sync-once", "Update", intact(set_once) | {f"@capi-sync.io/{m}" for m in marks}
        ),
        _entry(writer, "Update", theirs),
    ]
    meta = {"creationTimestamp": born, "managedFields": [] if restored else entries}
    obj = _object(
        "Node", name, "", keys, {"providerID": provider_id, "taints": _taints(keys)}, meta
    )
    return obj | {"status": {"capacity": _of_type(keys, "resource")}}


def unparsable(obj):
    """A version of the object that does not fit its model. List the last good one before it."""
    return obj | {"spec": "nonsense"}


def match(labels):
    return {"matchLabels": labels}


def given(**facts):
    """What a manager knows besides the objects. Any other name is a setting."""
    known = {
        "contested": {},  # The keys, with our values, whose repairs are backing off.
        "refused": {},  # The changes that admission is known to refuse.
        "altered": {},  # Those that it is known to undo.
        "seen_joining": False,  # The Node was seen to join after the policies were made.
        "registered_with": None,  # The taints that it was seen to join with.
        "new": False,  # It is new, as far as limits go.
        "uninstalling": False,  # The CRD or namespace is terminating. None is not yet known.
        "unreachable": False,  # A second selected cluster cannot be reached.
        "held": False,
        "listing": (),  # The kinds of providers' objects and tables that are not listed yet.
        "forbidden": (),  # Those that cannot be read.
        "prune": None,  # "all" or "stale" decides as that command does.
        "keep_keys": False,
    }
    settings = {name: value for name, value in facts.items() if name not in known}
    return {"kind": "Given", "settings": settings, **known, **facts}
