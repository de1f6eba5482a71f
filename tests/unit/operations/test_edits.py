"""What Cluster API objects in files do to the live ones, and to the Machines below them."""

import json

import pytest

from capi_sync.api.authors import LAST_APPLIED, Written
from capi_sync.decision.inventory import Inventory
from capi_sync.operations.edits.apply import EDITABLE, Edit, apply_edits
from capi_sync.operations.edits.merge import Merge
from capi_sync.settings import Settings

MODELS = {model.resource.kind: model for model in EDITABLE}
IN_MD = {"cluster.x-k8s.io/deployment-name": "x"}
WATCH = "cluster.x-k8s.io/watch-filter"
PAUSED = {"cluster.x-k8s.io/paused": ""}
TAINT = {"key": "t", "effect": "NoExecute", "propagation": "Always"}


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


def after(live, files, field_manager="", **settings):
    inventory, authors = Inventory(), {}
    for each in [obj("Cluster"), *live]:
        parsed = MODELS[each["kind"]].model_validate(each)
        inventory.of(type(parsed)).put(parsed)
        authors[type(parsed), parsed.key] = Written.model_validate(each).authors()
    edits = [Edit(MODELS[each["kind"]].model_validate(each), each) for each in files]
    warnings = apply_edits(
        inventory, Settings(**settings), edits, lambda *key: authors.get(key), field_manager
    )
    return {kind: next(iter(inventory.of(m)), None) for kind, m in MODELS.items()}, warnings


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
    live = obj("Cluster", labels, by, controlPlaneRef="kcp")
    objects, warnings = after([live], [obj("Cluster", file, controlPlaneRef="kcp")])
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
    live = obj("Cluster", AB, {FLUX: "a", writer: "b"}, annotations, controlPlaneRef="kcp")
    objects, _ = after([live], [obj("Cluster", {"a": "1"}, controlPlaneRef="kcp")], named)
    assert "".join(objects["Cluster"].metadata.labels) == left


@pytest.mark.parametrize("applier", ["argo", "capi-fleet"])
def test_a_named_field_manager_settles_the_guess(applier):
    live = obj("Cluster", AB, {"helm": "b", applier: "a"}, controlPlaneRef="kcp")
    file = obj("Cluster", {"c": "1"}, controlPlaneRef="kcp")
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
        (group(AB, spec={"version": "v2"}), "Cluster API replaces its Nodes"),
    ],
)
def test_what_the_plan_cannot_show_is_said(file, words):
    live = [group(AB), obj("Machine", AB | IN_MD, SET)]
    [warning] = after(live, [file], watch_filter="ours")[1]
    assert words in warning
