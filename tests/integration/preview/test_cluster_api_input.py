"""Control planes, ClusterClasses and other objects in the files, live and from a snapshot."""

import pytest

from capi_sync.api.stand_ins import provider_crd
from tests.support.fleet import POOL, Fleet, a_policy
from tests.support.nfd import NAMESPACE, a_node_feature, nfd_crds
from tests.support.providers import add_machine, an_inventory

GROUP, PROVIDER = "cluster.x-k8s.io", "planes.example.com"
CRD = "CustomResourceDefinition"
IN_PLANE = {f"{GROUP}/control-plane": ""}
DRAIN = {"key": "drain", "effect": "NoExecute", "propagation": "Always"}
SPOT = DRAIN | {"key": "spot"}
CHECK = "--changed-only", "--fail-on=warnings"


def manifest(group, kind, name, spec, namespace="fleet", **metadata):
    metadata |= {"name": name, "namespace": namespace}
    return {"apiVersion": f"{group}/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}


def changes(plan):
    return {(each["node"], each["key"], each["new"]) for each in plan["changes"]}


@pytest.fixture
def fleet(management, other_workload):
    return Fleet(management, other_workload).create()


@pytest.fixture
def both(cli, tmp_path):
    """Take a snapshot, and return a `plan` that must say the same from it as from the servers."""

    def take(*settings, code=0):
        cli("snapshot", "-o", file := tmp_path / "fleet.snapshot", *settings, code=code)

        def plan(*files, code):
            live = cli.json("plan", *CHECK, *settings, files=files, code=code)
            assert cli.json("plan", *CHECK, "--snapshot", file, files=files, code=code) == live
            return live

        return plan

    return take


def test_a_control_plane_of_any_provider(fleet, run, both, commands):
    def plane(version="v1.33.0", **template):
        spec = {"version": version} | ({"machineTemplate": template} if template else {})
        return manifest(PROVIDER, "Brain", "brain", spec)

    api, live = fleet.management.api, plane(metadata={"labels": {POOL: "a"}}, taints=[SPOT])
    fleet.management.install_crds(provider_crd("Brain", PROVIDER, "v1beta2"))
    api.apply(live)
    reference = {"apiGroup": PROVIDER, "kind": "Brain", "name": "brain"}
    fleet.edit("Cluster", "orchard", {"spec": {"controlPlaneRef": reference}})
    fleet.add_pair("a", IN_PLANE | {POOL: "a"}, taints=[SPOT])
    fleet.add_pair("worker")
    manager = run()
    fleet.wait_for_labels("a", {POOL: "a"})
    manager.stop()

    plan, secret = both(), {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}
    assert plan(live, secret, code=0)["warnings"] == []
    dropped = {("a", POOL, None), ("a", "spot:NoExecute", None)}
    edited = plane(spec={"taints": [DRAIN]})
    assert changes(plan(edited, code=1)) == {*dropped, ("a", "drain:NoExecute", "")}
    # Without a machineTemplate, only the Cluster shows this to be a control plane.
    upgraded = plan(plane("v1.34.0"), api.get("Cluster", "orchard", "fleet"), code=3)
    assert (changes(upgraded), upgraded["replacedMachines"]) == (dropped, 1)

    rule = {"apiGroups": [GROUP, "capi-sync.io", ""], "resources": ["*"], "verbs": ["get", "list"]}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "reviewer"}}
    api.apply(rbac | {"kind": "ClusterRole", "rules": [rule]})
    binding = {"roleRef": {"kind": "ClusterRole", "name": "reviewer"}}
    binding["subjects"] = [{"kind": "User", "name": "reviewer"}]
    api.apply(rbac | binding | {"kind": "ClusterRoleBinding"})
    reviewer = commands(fleet.management.add_user("reviewer"))
    assert reviewer.json("plan", *CHECK, files=[edited], code=2)["unread"] == ["Brain fleet/brain"]


def test_a_class_in_another_namespace(fleet, run, both):
    def named(kind):
        return {"templateRef": {"apiVersion": f"{PROVIDER}/v1beta2", "kind": kind, "name": "a"}}

    def a_class(name="standard", **keys):
        made = {"bootstrap": named("BootTemplate"), "infrastructure": named("BoxTemplate")}
        spec = {"infrastructure": named("NetTemplate"), "controlPlane": named("BrainTemplate")}
        spec["controlPlane"] |= keys
        spec["workers"] = {"machineDeployments": [{"class": "small"} | made | keys]}
        return manifest(GROUP, "ClusterClass", name, spec, "default")

    def a_cluster(name="orchard", of="standard", **keys):
        topology = {"version": "v1.33.0", "classRef": {"name": of, "namespace": "default"}}
        topology["workers"] = {"machineDeployments": [{"name": "gpu", "class": "small"} | keys]}
        return manifest(GROUP, "Cluster", name, {"topology": topology})

    api, live = fleet.management.api, a_class(metadata={"labels": {POOL: "a"}}, taints=[SPOT])
    crds = [provider_crd("BrainTemplate", PROVIDER, "v1beta2")]
    if not any(e["spec"]["names"]["kind"] == "ClusterClass" for e in api.list(CRD)):
        crds.append(provider_crd("ClusterClass", GROUP, "v1beta2", plural="clusterclasses"))
    fleet.management.install_crds(*crds)
    template = manifest(PROVIDER, "BrainTemplate", "a", {}, "default")
    for each in (template, live, a_class("other"), a_cluster()):
        api.apply(each)
    fleet.add_deployment("gpu", {POOL: "a"}, taints=[SPOT])
    fleet.label("MachineDeployment", "gpu", {f"topology.{GROUP}/deployment-name": "gpu"})
    fleet.add_pair("a", IN_PLANE | {POOL: "a"}, taints=[SPOT])
    fleet.add_pair("b", {POOL: "a"}, deployment="gpu", taints=[SPOT])
    manager = run()
    for node in "ab":
        fleet.wait_for_labels(node, {POOL: "a"})
    manager.stop()
    lost = Fleet(fleet.management, None, name="lost").create(secret=False)
    api.apply(a_cluster("lost", "other"))
    lost.add_machine("c", IN_PLANE)

    plan = both("--namespace=fleet", code=2)
    assert plan(live, a_cluster(), code=0)["warnings"] == []
    expected = [(POOL, None), ("spot:NoExecute", None), ("drain:NoExecute", "")]
    assert changes(plan(a_class(taints=[DRAIN]), code=1)) == {
        (node, *each) for node in "ab" for each in expected
    }
    assert changes(plan(a_cluster(taints=[DRAIN]), code=1)) == {("b", *e) for e in expected[1:]}
    assert plan(a_class("other", taints=[DRAIN]), code=2)["unread"] == ["cluster fleet/lost"]


def test_other_objects_that_keys_come_from(fleet, both):
    def box(rack):
        return manifest(PROVIDER, "Box", "a", {}, labels={"rack": rack})

    fleet.management.install_crds(provider_crd("Box", PROVIDER, "v1beta2", contract="v1beta2"))
    fleet.workload.install_crds(*nfd_crds())
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    for each in (namespace, a_node_feature("a", labels={"a": "1"})):
        fleet.workload.api.create(each)
    add_machine(fleet, "a", "Box", PROVIDER)
    rack = {"kind": "InfrastructureMachine", "fieldPath": "metadata.labels['rack']"}
    lookup = {"configMap": "cmdb", "key": "hosts.csv", "match": "Rack", "take": "Row"}
    policy = a_policy("rows", labelsFrom=[rack | {"key": "row", "lookup": lookup}])
    table = an_inventory("Rack,Row\nr1,a\n")
    for each in (box("r1"), table, policy):
        fleet.management.api.apply(each)

    plan = both("--features", "--infrastructure")
    same = plan(table, box("r1"), a_node_feature("a", labels={"a": "1"}), code=0)
    assert same["warnings"] == []
    del table["metadata"]["labels"]
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
    found = plan(policy, table, box("r2"), a_node_feature("a"), node, code=2)
    names = ["ConfigMap fleet/cmdb", "Box fleet/a", f"NodeFeature {NAMESPACE}/a", "Node a"]
    assert found["unread"] == names
    assert [each.startswith("cannot tell") for each in found["warnings"]] == [True] * 4
