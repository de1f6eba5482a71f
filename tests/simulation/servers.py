"""The model's objects as the manager reads them, and what its requests do to them."""

import json
from datetime import UTC, datetime

from capi_sync import Store
from capi_sync.api.budget import NodeChangeBudget, built_in_manifest
from capi_sync.api.cluster_api import Cluster, Machine, MachineDeployment
from capi_sync.api.core import Node
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.decision.context import Workload
from capi_sync.decision.requests import Apply
from capi_sync.fleet.fleet import Fleet
from capi_sync.settings import Settings
from tests.simulation.model.objects import EVICTING, GATE, KEYS, LABELS, POOL, TAINTS

SETTINGS = Settings()
START = 1_800_000_000.0
GROUPS = "test", "prod"
_TAINTS = *TAINTS, GATE, EVICTING


def _time(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _keys(keys):
    taints = [(*key.split(":"), value) for key, value in keys.items() if key in _TAINTS]
    return (
        {key: value for key, value in keys.items() if key in LABELS},
        [{"key": key, "effect": effect, "value": value} for key, effect, value in taints],
    )


def _selector(label, value):
    return {"matchLabels": {label: value}} if value else {}


def _stage(name, soak):
    stage = {"name": name, "clusterSelector": _selector("name", name)}
    return stage | ({"soak": f"{soak}s"} if soak else {})


class Servers:
    def __init__(self, referee):
        self.referee, self.now, self.version = referee, START, 0
        self.fleet, self.workloads, self.clusters = Fleet(SETTINGS), {}, {}
        for kind in (*self.fleet.kinds, NodeChangeBudget):
            self.fleet.inventory.stores[kind] = Store()
        self.fleet.policy_source.writing = True
        self.fleet.load()
        self.nodes, self.objects, self.records = {}, {}, {}
        self.stored = {}
        """By guard, the fields that users and managers write besides the spec."""
        self._uids, self._owners = {}, {}

    def _next(self):
        self.version += 1
        return self.version

    def _put(self, kind, name, body, **metadata):
        metadata = {"uid": name, "resourceVersion": str(self._next())} | metadata
        body = {"metadata": {"name": name, "namespace": "fleet", **metadata}, **body}
        obj, store = kind.model_validate_json(json.dumps(body)), self.fleet.inventory.of(kind)
        old = store.get(obj.key)
        store.put(obj)
        if kind is not NodeChangeBudget:
            self.fleet.changed([old, obj] if old else [obj])
        return obj

    def put_cluster(self, site):
        labels = {"env": site.env, "name": site.name}
        labels |= {"capi-sync.io/shard": site.shard} if site.shard else {}
        self.clusters[site] = self._put(Cluster, site.name, {"spec": {}}, labels=labels)
        for group in GROUPS if site not in self.workloads else ():
            spec = {"clusterName": site.name}
            self._put(MachineDeployment, f"{site.name}-{group}", {"spec": spec})
        self.workloads.setdefault(site, Workload(Store()))

    def put_machine(self, host):
        labels = {"role": host.role} | ({POOL: host.pool} if host.pool else {})
        labels["cluster.x-k8s.io/deployment-name"] = f"{host.site.name}-{host.group}"
        spec = {"clusterName": host.site.name, "providerID": f"id://{host.name}"}
        metadata = {"deletionTimestamp": _time(START)} if host.leaving else {}
        self._put(Machine, host.name, {"spec": spec}, labels=labels, **metadata)

    def create_guard(self, guard):
        """Also what `clusterctl move` does: the annotations are all that it keeps."""
        annotations = self.stored.get(guard, {}).get("annotations", {})
        uid = f"uid-{self._next()}"
        self.stored[guard] = {"uid": uid, "generation": 1, "annotations": annotations}
        self.fleet.policy_source.uninstalling[uid] = False

    def put_guard(self, guard):
        terms = {"maxDisruptedNodes": guard.limit, "batchSize": guard.batch}
        terms = {name: value for name, value in terms.items() if value is not None}
        terms |= {"interval": f"{guard.interval}s"} if guard.batch else {}
        (_, namespace, name), metadata = guard.name.split("/"), dict(self.stored[guard])
        kind, spec = NodeChangeBudget, terms | {"clusterSelector": _selector("env", guard.env)}
        spec |= {"stages": [_stage(*each) for each in guard.stages]} if guard.stages else {}
        spec |= {"healthTimeout": f"{guard.timeout}s"} if guard.timeout else {}
        if guard.built_in:
            spec = built_in_manifest(namespace)["spec"]
        elif own := guard.spec:
            kind, (labels, taints) = NodeLabelPolicy, _keys(dict(own.keys))
            spec = {"labels": labels, "taints": taints, "rollout": terms}
            spec |= {"priority": guard.priority, "conflictPolicy": "Force"}
            spec |= {"clusterSelector": _selector("env", own.env)}
            spec |= {"machineSelector": _selector("role", own.role)} if own.role else {}
            metadata["creationTimestamp"] = _time(START)
            metadata["finalizers"] = ["capi-sync.io/node-keys"]
        if guard.deleted_at or (guard.spec and guard.spec.deleted):
            metadata["deletionTimestamp"] = _time(guard.deleted_at or guard.edited_at)
        body = {"spec": spec, "status": metadata.pop("status", None)}
        self.objects[guard] = self._put(kind, name, body, namespace=namespace, **metadata)

    def delete_budget(self, guard):
        del self.stored[guard]
        self.fleet.inventory.of(NodeChangeBudget).remove(self.objects.pop(guard).key)

    def create_node(self, host):
        """No manager owns what a restored Node brings along."""
        self._uids[host], self._owners[host] = f"uid-{self._next()}", {}
        return self.put_node(host)

    def delete_node(self, host):
        node = self.nodes.pop(host)
        self._next()
        self.workloads[host.site].nodes.remove(node.key)
        return node

    def put_node(self, host):
        (labels, taints), entries = _keys(host.keys), {}
        for key, writer in self._owners[host].items():
            fields = entries.setdefault(writer, {})
            if key == "taints":
                fields["f:spec"] = {"f:taints": {}}
            else:
                part = "f:labels" if key in LABELS else "f:annotations"
                fields.setdefault("f:metadata", {}).setdefault(part, {})[f"f:{key}"] = {}
        metadata = {
            "name": host.name,
            "uid": self._uids[host],
            "resourceVersion": str(self._next()),
            "creationTimestamp": _time(host.born),
            "labels": labels,
            "annotations": host.annotations,
            "managedFields": [
                {"manager": manager, "operation": operation, "fieldsV1": fields}
                for (manager, operation), fields in entries.items()
            ],
        }
        body = {"metadata": metadata, "spec": {"providerID": f"id://{host.name}", "taints": taints}}
        self.nodes[host] = node = Node.model_validate_json(json.dumps(body))
        self.workloads[host.site].nodes.put(node)
        return node

    def edit_node(self, host, values, writer):
        for key, value in values.items():
            field = host.keys if key in (*LABELS, *_TAINTS) else host.annotations
            owned = "taints" if key in _TAINTS else key
            field.pop(key, None)
            self._owners[host].pop(owned, None)
            if value is not None:
                field[key] = value
            if value is not None or key in _TAINTS:
                self._owners[host][owned] = writer

    def attempt(self, host, request):
        values = {key.name: value for key, value in request.values.items() if key.name in KEYS}
        # A Node counts from the start of its evictions, whether or not any of them succeeds.
        evicts = any(key.name == EVICTING and new == "" for key, new in request.values.items())
        if evicts or any(host.keys.get(key) != new for key, new in values.items()):
            self.referee.budgets.attempted(host, self._uids[host], self.now)

    def carry_out(self, host, request, *, altered):
        """Return the keys to which admission gave back their old values."""
        values = {key.name: value for key, value in request.values.items()}
        writer = "capi-sync", "Apply" if isinstance(request, Apply) else "Update"
        if isinstance(request, Apply):
            ours = [key for key, owner in self._owners[host].items() if owner == writer]
            values = dict.fromkeys(ours) | {key.name: v for key, v in request.owned.items()}
        changes = {k: v for k, v in values.items() if k in KEYS and v != host.keys.get(k)}
        undone = {key: host.keys.get(key) for key, new in changes.items() if altered and new}
        landed = {key: new for key, new in changes.items() if key not in undone}
        self.referee.landed(host, landed, host.annotations | values, self.now)
        for key in undone:
            self.referee.undone(host, key, changes[key], self.now)

        self.edit_node(host, values, writer)
        for key, old in undone.items():
            del host.keys[key]
            host.keys |= {key: old} if old else {}
        for key, new in landed.items():
            host.written[key] = new
            host.undone.discard(key)
            host.unproven.discard(key)
        return {key for key in request.values if key.name in undone}
