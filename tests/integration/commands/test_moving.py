"""The steps of a move in docs/operations.md. CLUSTERCTL may name the real program, for `move`."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from charts.tools import tool
from envtest import ApiError
from envtest._manifests import read_objects
from tests.support.docs import section
from tests.support.fleet import GATE, POOL, SYSTEM, Fleet
from tests.support.planes import capi_crds
from tests.support.process import environment
from tests.support.waiting import wait_for

STEPS = section("operations.md", "Move to another management cluster")
BLOCKS = re.findall(r"(?ms)^```sh\n(.*?)^```$", STEPS)
LOOKED_AT, MOVES = "clusterctl.cluster.x-k8s.io", "clusterctl.cluster.x-k8s.io/move"
BUILT_IN = "NodeChangeBudget", "workloads"
ROW, TEAM = "example.com/row", "example.com/team"


def move(source, target):
    """Take what clusterctl would, and in its order: pause, create, delete, and resume."""
    source.edit("Cluster", source.name, {"spec": {"paused": True}})
    api = source.management.api
    crds = api.list("CustomResourceDefinition", selector=f"{LOOKED_AT},{MOVES}")
    kinds = ["Cluster", "Secret", "Machine", *(crd["spec"]["names"]["kind"] for crd in crds)]
    found = [(kind, obj) for kind in kinds for obj in api.list(kind, "fleet")]
    found += [("ConfigMap", obj) for obj in api.list("ConfigMap", "fleet", selector=MOVES)]
    target.create_namespaces()
    for kind, obj in found:
        metadata = obj["metadata"] | {"resourceVersion": "", "ownerReferences": None}
        target.management.api.create(
            {"apiVersion": "v1", "kind": kind, **obj, "metadata": metadata}
        )
    for kind, obj in reversed(found):
        marked = {"annotations": {f"{LOOKED_AT}/delete-for-move": ""}, "finalizers": None}
        source.edit(kind, obj["metadata"]["name"], {"metadata": marked})
        with suppress(ApiError):
            source.delete(kind, obj["metadata"]["name"])
    target.edit("Cluster", target.name, {"spec": {"paused": False}})


def look_provisioned(fleet):
    """What `clusterctl init` and Cluster API's manager would have left, and clusterctl checks."""
    ready = {
        "status": "True",
        "reason": "A",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    status = {
        "initialization": {"infrastructureProvisioned": True},
        "conditions": [{"type": "ControlPlaneInitialized", **ready}],
    }
    uid = fleet.edit("Cluster", fleet.name, {"status": status}, subresource="status")["metadata"][
        "uid"
    ]
    owner = {
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "name": fleet.name,
        "uid": uid,
    }
    fleet.edit("Cluster", fleet.name, {"spec": {"controlPlaneEndpoint": {"port": 6443}}})
    fleet.edit("Machine", "a", {"metadata": {"ownerReferences": [owner]}})
    fleet.edit("Machine", "a", {"status": {"nodeRef": {"name": "a"}}}, subresource="status")
    for crd in ("clusters", "machines"):
        patch = {"metadata": {"labels": {LOOKED_AT: ""}}}
        fleet.management.api.patch("CustomResourceDefinition", f"{crd}.cluster.x-k8s.io", patch)


def records(fleet):
    return {each["metadata"]["name"] for each in fleet.management.api.list("NodeChange", SYSTEM)}


def add_table(fleet, namespace, value):
    metadata = {"name": "rows", "namespace": namespace, "labels": {"capi-sync.io/inventory": ""}}
    data = {"rows.csv": f"node,value\na,{value}\nnew,{value}\n"}
    fleet.management.api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    )


def looked_up(key):
    lookup = {"configMap": "rows", "key": "rows.csv", "match": "node", "take": "value"}
    return [{"key": key, "kind": "Node", "fieldPath": "metadata.name", "lookup": lookup}]


def test_the_how_to_moves_a_fleet_with_its_fleet_wide_policy(
    fleet, run, launch, other_workload, tmp_path
):
    target = Fleet(other_workload, fleet.workload)
    # Not by install_crds, whose CRDs would outlast this test.
    for crd in read_objects(capi_crds("v1beta2"), ["CustomResourceDefinition"]):
        other_workload.api.create(crd)
    for name, plane in (("source", fleet.management), ("target", other_workload)):
        (tmp_path / f"{name}.kubeconfig").write_bytes(plane.kubeconfig.read_bytes())
    real = os.environ.get("CLUSTERCTL")
    folders = Path(sys.executable).parent, tool("kubectl").parent
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    variables = environment(PATH=path, HOME=str(tmp_path), CLUSTERCTL_DISABLE_VERSIONCHECK="true")

    def follow(block):
        script = f'clusterctl() {{ {real or "true"} "$@"; }}\n{block}'
        options = {"cwd": tmp_path, "env": variables, "text": True, "capture_output": True}
        result = subprocess.run(["bash", "-eo", "pipefail", "-c", script], timeout=120, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    fleet.add_pair("a", {POOL: "gpu"})
    if real:
        look_provisioned(fleet)
    add_table(fleet, SYSTEM, "r1")
    add_table(fleet, "fleet", "ml")
    taints = [{"key": "dedicated", "value": "ml", "effect": "NoSchedule"}]
    fleet.apply_policy("all", SYSTEM, allNamespaces=True, labelsFrom=looked_up(ROW), taints=taints)
    fleet.apply_policy("team", labelsFrom=looked_up(TEAM))
    old = run()
    fleet.wait_for_policy("all", namespace=SYSTEM)
    fleet.wait_for_policy("team")
    fleet.apply_policy("later", labels={"later": "1"})
    fleet.wait_for_policy("later")
    wait_for(lambda: records(fleet))
    fleet.apply_budget("all", SYSTEM, allNamespaces=True, maxDisruptedNodes=0)
    fleet.wait_for_budget("all", namespace=SYSTEM)

    check, install, copy, mark_and_move, verify = BLOCKS
    with fleet.no_writes():
        follow(check + install)
        fleet.management.api.patch(*BUILT_IN, {"spec": {"interval": "1m"}}, SYSTEM)
        follow(copy + mark_and_move)
        if not real:
            move(fleet, target)
        launch(other_workload.kubeconfig)
        old.wait_for_log("cluster is no longer served")
        wait_for(lambda: target.wait_for_policy("all", namespace=SYSTEM)["syncedNodes"] == 1)
        target.wait_for_policy("team")
        assert follow(verify) == "No changes to 1 Node in 1 cluster.\n"
    assert other_workload.api.get(*BUILT_IN, SYSTEM)["spec"]["interval"] == "1m"
    assert records(target) >= records(fleet) != set()

    with fleet.workload.api.watch("Node") as watch:
        target.add_machine("new", {POOL: "gpu"})
        fleet.add_node("new", taints=[GATE])
        fleet.wait_for_taints("new", {"dedicated:NoSchedule": "ml"})
    assert all(
        {GATE["key"], "dedicated"} & {t["key"] for t in n["spec"]["taints"]}
        for _, n in watch.events
    )
    assert fleet.labels("new") == {POOL: "gpu", ROW: "r1", TEAM: "ml", "later": "1"}
    target.label("Machine", "a", {POOL: None})
    target.wait_for_budget("all", "ApprovalRequired", SYSTEM)
