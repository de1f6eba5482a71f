"""What Cluster API objects in files do to the live ones, and to the Machines below them."""

import json

import pytest

from capi_sync.api.authors import LAST_APPLIED, Written
from capi_sync.api.templates import ClusterClass, ClusterVariables, MachineSet, control_plane_model
from capi_sync.decision.inventory import Inventory
from capi_sync.operations.edits.apply import EDITABLE, Edit, Outcome, apply_edits
from capi_sync.operations.edits.layers import Listed
from capi_sync.operations.edits.merge import Merge
from capi_sync.settings import Settings

MODELS = {model.resource.kind: model for model in (*EDITABLE, ClusterClass, MachineSet)}
IN_MD = {"cluster.x-k8s.io/deployment-name": "x"}
WATCH = "cluster.x-k8s.io/watch-filter"
PAUSED = {"cluster.x-k8s.io/paused": ""}
TAINT = {"key": "t", "effect": "NoExecute", "propagation": "Always"}
PROVIDER = "controlplane.cluster.x-k8s.io"
PLANE = {"apiGroup": PROVIDER, "kind": "AnyControlPlane", "name": "x"}


def obj(kind, labels=None, by=None, annotations=None, namespace="fleet", **spec):
    """`by` has the labels that each field manager owns. The first also owns the spec."""
    spec = spec if kind == "Cluster" else {"clusterName": "x"} | spec
    metadata = {"name": "x", "namespace": namespace, "labels": labels or {}}

    def fields(tree):
        return {f"f:{k}": fields(v) if isinstance(v, dict) else {} for k, v in tree.items()}

    metadata["annotations"], metadata["managedFields"] = annotations or {}, []
    for manager, keys in (by or {}).items():
        owned = {"metadata": {"labels": dict.fromkeys(keys)}}
        first = {"metadata": owned["metadata"] | {"annotations": annotations or {}}, "spec": spec}
        owned |= {} if metadata["managedFields"] else first
        metadata["managedFields"].append({"manager": manager, "fieldsV1": fields(owned)})
    return {"kind": kind, "metadata": metadata, "spec": spec}


def group(labels, kind="MachineDeployment", own=None, spec=None, **more):
    template = {"metadata": {"labels": labels}, "spec": spec or {}}
    return obj(kind, own, {"flux": []}, template=template, **more)


def model_of(each):
    api_version = {"apiVersion": f"{PROVIDER}/v1"}
    return MODELS.get(each["kind"]) or control_plane_model(each | api_version)


def outcome_of(live, files, field_manager="", unlisted=(), **settings):
    """Return the first object of each kind in the inventory, and the outcome."""
    inventory, authors = Inventory(), {}
    models = [*map(model_of, [*live, *files]), ClusterClass, ClusterVariables]
    templates = {
        model: Listed(unlisted="it is forbidden" * (model.resource.kind in unlisted))
        for model in models
        if model not in EDITABLE
    }
    for each in [obj("Cluster"), *live]:
        parsed = model_of(each).model_validate(each)
        authors[type(parsed), parsed.key] = by = Written.model_validate(each).authors()
        if (listed := templates.get(type(parsed))) is None:
            inventory.of(type(parsed)).put(parsed)
        elif not listed.unlisted:
            listed.store.put(parsed)
            listed.authors[parsed.key] = by
        if each["kind"] == "Cluster":
            templates[ClusterVariables].store.put(ClusterVariables.model_validate(each))
    edits = [Edit(model_of(each).model_validate(each), each) for each in files]
    given = Settings(**settings), edits, lambda *key: authors.get(key), templates, field_manager
    outcome = apply_edits(inventory, *given)
    return {kind: next(iter(inventory.of(m)), None) for kind, m in MODELS.items()}, outcome


def after(*args, **settings):
    objects, outcome = outcome_of(*args, **settings)
    return objects, outcome.warnings


AB = {"a": "1", "b": "1"}
APPLIED = {LAST_APPLIED: json.dumps({"metadata": {"labels": AB}})}
CLUSTERS = {
    "a new value": (AB, {"flux": "ab"}, {"a": "2", "b": "1"}, {"a": "2", "b": "1"}),
    "the file drops its label": (AB, {"flux": "ab"}, {"a": "1"}, {"a": "1"}),
    "the file drops all its labels": (AB, {"flux": "ab"}, {}, {}),
    "a controller's label stays": (AB, {"flux": "a", "addons": "b"}, {}, {"b": "1"}),
    "Cluster API's label stays": (AB, {"flux": "a", "manager": "b"}, {}, {"b": "1"}),
    "a label set by hand stays": (AB, {"flux": "a", "kubectl-label": "b"}, {}, {"b": "1"}),
    "a shared label stays": (AB, {"flux": "ab", "addons": "b"}, {"a": "1"}, AB),
    "without managedFields the file is all": (AB, {}, {"a": "1"}, {"a": "1"}),
    "an identity label stays": (IN_MD, {"flux": IN_MD}, {}, IN_MD),
}


@pytest.mark.parametrize(("labels", "by", "file", "expected"), CLUSTERS.values(), ids=CLUSTERS)
def test_a_clusters_labels(labels, by, file, expected):
    live = obj("Cluster", labels, by, controlPlaneRef=PLANE)
    objects, warnings = after([live], [obj("Cluster", file, controlPlaneRef=PLANE)])
    assert objects["Cluster"].metadata.labels == expected
    guessed = by.get("addons") == "b" and by["flux"] == "a"
    assert ["addons does not apply the files" in each for each in warnings] == [True] * guessed


FLUX, MERGES = "kustomize-controller", {"kustomize.toolkit.fluxcd.io/ssa": "Merge"}


@pytest.mark.parametrize("named", [FLUX, ""])
@pytest.mark.parametrize(
    ("writer", "annotations", "left"),
    [
        ("kubectl-label", {}, "a"),
        ("kubectl", {}, "a"),
        ("kubectl-client-side-apply", APPLIED, "a"),
        ("before-first-apply", {}, "a"),
        ("flux-client-side-apply", {}, "ab"),
        ("addons", {}, "ab"),
        ("kubectl-label", MERGES, "ab"),
    ],
)
def test_flux_removes_what_kubectl_has_set(writer, annotations, left, named):
    live = obj("Cluster", AB, {FLUX: "a", writer: "b"}, annotations, controlPlaneRef=PLANE)
    objects, _ = after([live], [obj("Cluster", {"a": "1"}, controlPlaneRef=PLANE)], named)
    assert "".join(objects["Cluster"].metadata.labels) == left


@pytest.mark.parametrize("applier", ["argo", "capi-fleet"])
def test_a_named_field_manager_settles_the_guess(applier):
    live = obj("Cluster", AB, {"helm": "b", applier: "a"}, controlPlaneRef=PLANE)
    file = obj("Cluster", {"c": "1"}, controlPlaneRef=PLANE)
    assert f"{applier} does not apply the files" in after([live], [file])[1][0]
    objects, warnings = after([live], [file], applier)
    assert (objects["Cluster"].metadata.labels, warnings) == ({"b": "1", "c": "1"}, [])


@pytest.mark.parametrize(
    ("block", "left"), [({}, ""), ({"labels": None}, ""), ({"labels": {}}, "b")]
)
def test_kubectl_apply_removes_a_dropped_map_whole(block, left):
    last = {LAST_APPLIED: json.dumps({"metadata": {"labels": {"a": "1"}}})}
    live = obj("Cluster", AB, {"kubectl-client-side-apply": "a", "addons": "b"}, last)
    merge = Merge({"metadata": block}, Written.model_validate(live).authors(), "")
    assert "".join(merge.applied(MODELS["Cluster"].model_validate(live)).metadata.labels) == left


def test_kubectl_apply_removes_what_its_last_file_had_whoever_owns_it_now():
    live = obj("Cluster", AB, {"kubectl-client-side-apply": "a", "kubectl-label": "b"}, APPLIED)
    assert after([live], [obj("Cluster", {"a": "1"})])[0]["Cluster"].metadata.labels == {"a": "1"}


def test_a_machine_keeps_what_cluster_api_gave_it():
    live = obj("Machine", AB, {"flux": "ab"}, providerID="p") | {
        "status": {"nodeRef": {"name": "n"}}
    }
    machine = after([live], [obj("Machine", {"a": "2"})])[0]["Machine"]
    assert (machine.metadata.labels, machine.spec.provider_id) == ({"a": "2"}, "p")
    assert machine.status.node_ref.name == "n"


SET = {"capi-machineset": "ab"}
TEMPLATES = {
    "a new value": (SET, group(AB), group(AB | {"b": "2"}), AB | {"b": "2"}),
    "a dropped label": (SET, group(AB), group({"a": "1"}), {"a": "1"}),
    "made without Cluster API": ({"test": "ab"}, group(AB), group({"a": "1"}), {"a": "1"}),
    "another manager has it too": (SET | {"other": "b"}, group(AB), group({"a": "1"}), AB),
    "the Machine's own label": (SET, group({"a": "1"}), group({"a": "2"}), AB | {"a": "2"}),
    "the same file": (SET, group({"a": "9"}), group({"a": "9"}), AB),
    "top-level labels stay there": (SET, group(AB), group(AB, own={"c": "1"}), AB),
    "paused": (SET, group(AB), group({"a": "2"}, annotations=PAUSED), {"a": "2"}),
    "resumed": (SET, group({"a": "2"}, annotations=PAUSED), group({"a": "2"}), {"a": "2"}),
    "spec.paused stops only a rollout": (
        SET,
        group(AB),
        group({"a": "2"}, paused=True),
        {"a": "2"},
    ),
}


@pytest.mark.parametrize(("by", "live", "file", "expected"), TEMPLATES.values(), ids=TEMPLATES)
def test_a_template_reaches_its_machines(by, live, file, expected):
    objects, _ = after([live, obj("Machine", AB | IN_MD, by)], [file])
    assert objects["Machine"].metadata.labels == expected | IN_MD


def test_a_pools_template_reaches_its_machines():
    member = {"cluster.x-k8s.io/pool-name": "x"}
    live = [group(AB, "MachinePool"), obj("Machine", AB | member, {"machinepool-controller": "ab"})]
    assert after(live, [group({}, "MachinePool")])[0]["Machine"].metadata.labels == member


def test_a_deleting_machine_gets_the_taints_but_not_the_labels():
    machine = obj("Machine", AB | IN_MD, SET)
    machine["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    found = after([group(AB), machine], [group({}, spec={"taints": [TAINT]})])[0]["Machine"]
    assert (found.metadata.labels, found.spec.taints[0].id) == (AB | IN_MD, "t:NoExecute")


def test_a_topology_reaches_its_group_and_its_control_plane():
    def cluster(labels):
        part = {"name": "gpu", "metadata": {"labels": labels}}
        topology = {"controlPlane": part, "workers": {"machineDeployments": [part]}}
        return obj("Cluster", None, {"flux": []}, topology=topology)

    made = group(AB, own=AB | {"topology.cluster.x-k8s.io/deployment-name": "gpu"})
    for member in (IN_MD, {"cluster.x-k8s.io/control-plane": ""}):
        live = [cluster(AB), made, obj("Machine", AB | member, SET)]
        objects, _ = after(live, [cluster({"a": "2"})])
        assert objects["Machine"].metadata.labels == {"a": "2"} | member
        assert objects["MachineDeployment"].spec.template.metadata.labels == {"a": "2"}


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (obj("Cluster", namespace="default"), "If fleet/x is meant, set metadata.namespace"),
        (group(AB, namespace="default"), "Cluster default/x is new or not served"),
        (obj("Cluster", {WATCH: "theirs"}), "would no longer be served"),
        (group(AB, spec={"version": "v2"}), "Cluster API replaces 1 Machine of"),
    ],
)
def test_what_the_plan_cannot_show_is_said(file, words):
    live = [group(AB), obj("Machine", AB | IN_MD, SET)]
    [warning] = after(live, [file], watch_filter="ours")[1]
    assert words in warning


IN_PLANE = {"cluster.x-k8s.io/control-plane": ""}
OTHER_TAINT = TAINT | {"key": "u"}
FLUX_OWNS = {"flux": []}


def ref(name, kind="AnyMachineTemplate"):
    return {"apiGroup": PROVIDER, "kind": kind, "name": name}


def keys(labels=None, taints=()):
    return {"metadata": {"labels": labels or {}}} | ({"taints": list(taints)} if taints else {})


def plane(contract, labels=None, taints=(), image="old", annotations=None, **spec):
    inner = {"infrastructureRef": ref(image)} | ({"taints": list(taints)} if taints else {})
    template = keys(labels) | (inner if contract == "v1beta1" else {"spec": inner})
    return obj("AnyControlPlane", None, FLUX_OWNS, annotations, machineTemplate=template, **spec)


def machine(member, labels=AB, taints=(TAINT,), manager="capi-machineset"):
    by = {manager: [*labels, *member], "capi-machine": []}
    return obj("Machine", labels | member, by, taints=list(taints))


def keys_on(machine):
    labels = {k: v for k, v in machine.metadata.labels.items() if "/" not in k}
    return labels, "".join(each.key for each in machine.spec.taints)


OWNER = obj("Cluster", controlPlaneRef=PLANE)
VERSIONS = ("v1beta1", "v1beta2")


@pytest.mark.parametrize("applied_as", VERSIONS)
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("manager", ["capi-kubeadmcontrolplane", "rke2controlplane", "manager"])
@pytest.mark.parametrize(
    ("labels", "taints"), [(AB, [TAINT]), ({"a": "2"}, [OTHER_TAINT]), ({}, [])]
)
def test_a_control_plane_reaches_its_machines(applied_as, version, manager, labels, taints):
    live = [OWNER, plane(applied_as, AB, [TAINT]), machine(IN_PLANE, manager=manager)]
    objects, outcome = outcome_of(live, [plane(version, labels, taints)])
    assert keys_on(objects["Machine"]) == (labels, "".join(each["key"] for each in taints))
    assert outcome == Outcome()


@pytest.mark.parametrize(
    ("file", "labels", "warned"),
    [
        (plane("v1beta2", {"a": "2"}), {"a": "2"}, False),
        (plane("v1beta2", annotations=PAUSED), {}, True),
    ],
)
def test_a_paused_control_plane_counts_as_resumed(file, labels, warned):
    live = [OWNER, plane("v1beta2", {"a": "2"}, annotations=PAUSED), machine(IN_PLANE)]
    objects, warnings = after(live, [file])
    assert keys_on(objects["Machine"]) == (labels, "")
    assert ["is paused" in each for each in warnings] == [True] * warned


def test_a_machine_set_reaches_its_machines():
    live = [group(AB, "MachineSet"), machine({"cluster.x-k8s.io/set-name": "x"})]
    objects, outcome = outcome_of(live, [group({"a": "2"}, "MachineSet", spec={"version": "v2"})])
    assert (keys_on(objects["Machine"]), outcome) == (({"a": "2"}, "t"), Outcome())


def a_class(part, version="v1beta2", name="x", image="old", base="base", **spec):
    """Its worker class `big` has the label `big`, and the rest is the same everywhere."""
    field = "ref" if version == "v1beta1" else "templateRef"
    made = {"infrastructure": {field: ref(image)}, "bootstrap": {field: ref("boot")}}

    def worker(name, part):
        template = made | {"metadata": part["metadata"]}
        rest = {"class": name, "taints": part.get("taints", [])}
        return rest | ({"template": template} if version == "v1beta1" else template)

    workers = [worker("small", part), worker("big", keys({"big": "1"}))]
    plane = {
        field: ref(base, "AnyControlPlaneTemplate"),
        "machineInfrastructure": made["infrastructure"],
    }
    spec |= {"controlPlane": part | plane}
    spec |= {"workers": {"machineDeployments": workers, "machinePools": workers}}
    found = obj("ClusterClass", None, FLUX_OWNS, namespace="classes", **spec)
    found["metadata"]["name"] = name
    return found


def base(labels=None, name="base"):
    template = {"spec": {"machineTemplate": keys(labels)}}
    found = obj("AnyControlPlaneTemplate", None, FLUX_OWNS, namespace="classes", template=template)
    found["metadata"]["name"] = name
    return found


def classy(part=None, name="x", worker="small", v1beta1=False, paused=False, **topology):
    workers = [{"name": "gpu", "class": worker} | (part or {})]
    topology |= {"controlPlane": part or {}}
    topology |= {"workers": {"machineDeployments": workers, "machinePools": workers}}
    if v1beta1:
        topology |= {"class": name, "classNamespace": "classes"}
    else:
        topology |= {"classRef": {"name": name, "namespace": "classes"}}
    return obj("Cluster", None, FLUX_OWNS, topology=topology, paused=paused)


def made(role, labels=AB, taints=(TAINT,)):
    if role == "control plane":
        return [machine(IN_PLANE, labels, taints)]
    word = "pool" if role == "MachinePool" else "deployment"
    template = {"metadata": {"labels": labels}, "spec": {"taints": list(taints)}}
    own = {f"topology.cluster.x-k8s.io/{word}-name": "gpu"}
    found = obj(role, own, {"capi-topology": []}, template=template)
    return [found, machine({f"cluster.x-k8s.io/{word}-name": "x"}, labels, taints)]


CLASS = a_class(keys(AB, [TAINT]))
OVER = classy(keys({"a": "2"}, [OTHER_TAINT]))
AS_CLASS, AS_OVER = (AB, [TAINT]), (AB | {"a": "2"}, [OTHER_TAINT])
LAYERS = {
    "the same files": (classy(), AS_CLASS, [CLASS, classy(), base()], (AB, "t")),
    "the same in v1beta1": (
        classy(), AS_CLASS,
        [a_class(keys(AB, [TAINT]), "v1beta1"), classy(v1beta1=True)], (AB, "t"),
    ),
    "a class drops keys": (classy(), AS_CLASS, [a_class(keys({"a": "1"}))], ({"a": "1"}, "")),
    "a v1beta1 class": (
        classy(), AS_CLASS,
        [a_class(keys({"c": "1"}, [OTHER_TAINT]), "v1beta1")], ({"c": "1"}, "u"),
    ),
    "a topology hides its class": (OVER, AS_OVER, [a_class(keys({"a": "3"}))], ({"a": "2"}, "u")),
    "a topology's first taint": (classy(), AS_CLASS, [OVER], (AS_OVER[0], "u")),
    "a topology drops its keys": (OVER, AS_OVER, [classy()], (AB, "t")),
    "another class": (
        classy(), AS_CLASS,
        [classy(name="y"), a_class(keys({"y": "1"}), name="y")], ({"y": "1"}, ""),
    ),
    "resumed": (classy(paused=True), ({"old": "1"}, [OTHER_TAINT]), [classy()], (AB, "t")),
}  # fmt: skip


@pytest.mark.parametrize("role", ["control plane", "MachineDeployment", "MachinePool"])
@pytest.mark.parametrize(("cluster", "now", "files", "expected"), LAYERS.values(), ids=LAYERS)
def test_a_class_lies_under_a_topology(role, cluster, now, files, expected):
    objects, outcome = outcome_of([cluster, CLASS, base(), *made(role, *now)], files)
    assert (keys_on(objects["Machine"]), outcome) == (expected, Outcome())


@pytest.mark.parametrize(
    ("role", "files", "expected"),
    [
        ("MachineDeployment", [classy(worker="big")], ({"big": "1"}, "")),
        ("control plane", [base({"a": "9", "c": "1"})], (AB | {"c": "1"}, "t")),
    ],
)
def test_a_worker_class_and_a_control_plane_template(role, files, expected):
    objects, _ = after([classy(), CLASS, base(), *made(role)], files)
    assert keys_on(objects["Machine"]) == expected


def with_spec(**spec):
    return group(
        AB, spec={"infrastructureRef": ref("a"), "bootstrap": {"configRef": ref("a")}} | spec
    )


OF_CLASS = [classy(version="v1"), CLASS, base(), *made("MachineDeployment")]
OF_GROUP = [with_spec(version="v1"), machine(IN_MD)]
OF_PLANE = [OWNER, plane("v1beta2", version="v1"), machine(IN_PLANE)]
REPLACED = {
    "a group's infrastructure": (OF_GROUP, with_spec(version="v1", infrastructureRef=ref("b")), 1),
    "a group's bootstrap": (
        OF_GROUP,
        with_spec(version="v1", bootstrap={"configRef": ref("b")}),
        1,
    ),
    "a version without its v": (OF_GROUP, with_spec(version="1"), 0),
    "a pool without Machines": (
        [group(AB, "MachinePool", providerIDList=["a", "b"])],
        group(AB, "MachinePool", failureDomains=["z"]),
        2,
    ),
    "a control plane's version": (OF_PLANE, plane("v1beta2", version="v2"), 1),
    "a control plane's infrastructure": (OF_PLANE, plane("v1beta1", image="new", version="v1"), 1),
    "a topology's version": (OF_CLASS, classy(version="v2"), 1),
    "a topology's failure domain": (OF_CLASS, classy({"failureDomain": "z"}, version="v1"), 1),
    "a class's infrastructure": (OF_CLASS, a_class(keys(AB, [TAINT]), "v1beta1", image="new"), 1),
}


@pytest.mark.parametrize(("live", "file", "replaced"), REPLACED.values(), ids=REPLACED)
def test_replaced_machines_are_counted(live, file, replaced):
    _, outcome = outcome_of(live, [file])
    assert outcome.replaced == replaced
    assert [f"replaces {replaced} M" in e for e in outcome.warnings] == [True] * bool(replaced)


def patched(path="/spec/template/spec/machineTemplate/spec/taints", value="a"):
    selector = {"kind": "AnyControlPlaneTemplate", "matchResources": {"controlPlane": True}}
    definition = {"selector": selector, "jsonPatches": [{"path": path, "value": value}]}
    defaulted = {"name": "size", "schema": {"openAPIV3Schema": {"default": 3}}}
    return a_class(keys(), patches=[{"definitions": [definition]}], variables=[defaulted])


def varied(**values):
    return classy(variables=[{"name": name, "value": value} for name, value in values.items()])


FILES = "/spec/template/spec/kubeadmConfigSpec/files"
CLASSES, TEMPLATE = ["ClusterClass"], ["AnyControlPlaneTemplate"]
DOUBTS = {
    "an unlisted class": ([classy(), CLASS], CLASS, CLASSES, "ClusterClass classes/x"),
    "an unlisted class of no Cluster": ([classy(), CLASS], a_class(keys(), name="y"), CLASSES, ""),
    "a first taint over an unlisted class": ([classy()], OVER, CLASSES, "Cluster fleet/x"),
    "a label over an unlisted class": ([classy()], classy(keys(AB)), CLASSES, ""),
    "the same Cluster of an unlisted class": ([OVER], OVER, CLASSES, ""),
    "a missing class": ([classy(), CLASS], classy(name="y"), [], "Cluster fleet/x"),
    "an unlisted template": ([classy(), CLASS], a_class(keys()), TEMPLATE, "Cluster fleet/x"),
    "an unlisted control plane": (
        [OWNER], plane("v1beta2"), ["AnyControlPlane"], "AnyControlPlane fleet/x",
    ),
    "a first topology": ([CLASS], classy(), [], "Cluster fleet/x"),
    "a patch of taints": ([classy(), patched()], patched(value="b"), [], "Cluster fleet/x"),
    "the same patch": ([classy(), patched()], patched(), [], ""),
    "a patch of files": ([classy(), patched(FILES)], patched(FILES, "b"), [], ""),
    "a new value": ([varied(a=1), patched()], varied(a=2), [], "Cluster fleet/x"),
    "a dropped value": ([varied(a=1, size=4), patched()], varied(a=1), [], "Cluster fleet/x"),
    "a default value": ([varied(a=1, size=3), patched()], varied(a=1), [], ""),
    "a value for files": ([varied(a=1), patched(FILES)], varied(a=2), [], ""),
}  # fmt: skip


@pytest.mark.parametrize(("live", "file", "unlisted", "name"), DOUBTS.values(), ids=DOUBTS)
def test_what_cannot_be_judged_is_named(live, file, unlisted, name):
    _, outcome = outcome_of([*live, base(), machine(IN_PLANE)], [file], unlisted=unlisted)
    assert list(outcome.unjudged) == [name] * bool(name)


def test_a_pool_that_leaves_its_topology_cannot_be_judged():
    without = classy()
    del without["spec"]["topology"]["workers"]
    live = [classy(), CLASS, base(), *made("MachineDeployment")]
    assert list(outcome_of(live, [without])[1].unjudged) == ["MachineDeployment fleet/x"]


def test_an_edit_of_an_empty_pool_gets_a_warning():
    [warning] = after([group(AB)], [group({"a": "typo"})])[1]
    assert "MachineDeployment fleet/x has no Nodes now" in warning


def test_a_file_without_a_namespace_cannot_be_judged_if_another_has_its_name():
    file = group({"a": "typo"}, namespace="")
    [why] = outcome_of([group(AB)], [file])[1].unjudged.values()
    assert "If fleet/x is meant" in why
