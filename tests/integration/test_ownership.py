"""What the API server really does with Nodes, and how the writer copes."""

import pytest

from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.keys import Key
from capi_sync.decision.requests import Apply, Patch
from capi_sync.fleet.writer import Search, StaleNode, write
from capi_sync.kube.client import Client
from capi_sync.kube.config.kubeconfig import find_kubeconfig
from tests.support.fleet import POOL, RACK, Fleet, wait_until_equal
from tests.support.sizes import heavy

DUAL_STACK = {
    "addresses": [
        {"type": "InternalIP", "address": "127.0.0.2"},
        {"type": "InternalIP", "address": "::1"},
    ]
}
LABEL = {Key("label", POOL): "gpu"}
LATE_WRITES = {
    "apply": Apply(LABEL, LABEL),
    "taint": Patch({Key("taint", "ours:NoSchedule"): ""}),
    "removal": Patch({Key("label", "team"): None}),
}


@pytest.mark.parametrize("request_", LATE_WRITES.values(), ids=LATE_WRITES)
@pytest.mark.parametrize("meanwhile", ["deleted", "replaced", "edited"])
async def test_a_late_write_changes_nothing(workload, request_, meanwhile):
    fleet = Fleet(None, workload)
    fleet.add_node("a", {"team": "db", "other": "x"})
    async with Client(find_kubeconfig(workload.kubeconfig)) as client:
        node = await client.get(Node, ObjectKey("", "a"))
        if meanwhile == "edited":
            taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
            fleet.edit_node("a", {"metadata": {"labels": None}, "spec": {"taints": [taint]}})
        else:
            workload.api.delete("Node", "a")
        if meanwhile == "replaced":
            fleet.add_node("a")
        before = workload.api.list("Node")

        with pytest.raises(StaleNode):
            await write(client, node, [request_], lambda *_: None, Search())
    assert workload.api.list("Node") == before


@pytest.mark.parametrize("version", [heavy("1.25"), None], ids=["patch-fallback", "apply"])
def test_a_dual_stack_node_converges(planes, management, launch, version):
    workload = planes.get(f"workload{version or ''}", version=version)
    fleet = Fleet(management, workload).create()
    fleet.add_node("a", {"team": "db"}, status=DUAL_STACK)
    fleet.add_machine("a", {POOL: "gpu", RACK: "r1"}, {RACK: "note"})
    manager = launch(management.kubeconfig)
    fleet.wait_for_labels("a", {POOL: "gpu", RACK: "r1"})
    assert [write.code for write in fleet.node_writes()] == ([500, 200] if version else [200])

    fleet.label_node("a", {POOL: "drift"})
    fleet.wait_for_labels("a", {POOL: "gpu"})
    fleet.label("Machine", "a", {POOL: "cpu", RACK: None})
    wait_until_equal(lambda: fleet.labels("a"), {"team": "db", POOL: "cpu"})
    manager.stop()
    with fleet.no_writes():
        launch(management.kubeconfig).wait_until_idle()

    fleet.edit("Machine", "a", {"metadata": {"labels": None, "annotations": None}})
    wait_until_equal(lambda: (fleet.labels("a"), fleet.annotations("a")), ({"team": "db"}, {}))
    assert fleet.node("a")["status"]["addresses"] == DUAL_STACK["addresses"]


def test_owning_no_key_causes_no_loop_on_an_old_server(planes, management, launch):
    fleet = Fleet(management, planes.get("workload1.25", version="1.25")).create()
    fleet.add_pair("a", {POOL: "gpu"})
    manager = launch(management.kubeconfig)
    fleet.wait_for_labels("a", {POOL: "gpu"})
    fleet.label("Machine", "a", {POOL: None})
    fleet.wait_for_labels("a", {POOL: None})
    manager.wait_until_idle()
    assert len(fleet.node_writes()) == 2
    assert [each["manager"] for each in fleet.node("a")["metadata"]["managedFields"]] == ["kubelet"]


def test_a_value_that_another_manager_set_too_stays_theirs(fleet, run):
    fleet.add_node("a", {POOL: "gpu"})
    fleet.add_machine("a", {POOL: "gpu"})
    run()
    wait_until_equal(
        lambda: fleet.owners("a", POOL), {("kubelet", "Update"), ("capi-sync", "Apply")}
    )
    fleet.label("Machine", "a", {POOL: None})
    wait_until_equal(lambda: fleet.owners("a", POOL), {("kubelet", "Update")})
    assert (fleet.labels("a"), fleet.ledger("a")) == ({POOL: "gpu"}, {})


def test_a_machine_overwrites_another_value_and_later_removes_it(fleet, run):
    fleet.add_node("a", {POOL: "theirs"})
    fleet.add_machine("a", {POOL: "gpu", RACK: "r1"})
    run()
    fleet.wait_for_labels("a", {POOL: "gpu", RACK: "r1"})
    fleet.label("Machine", "a", {POOL: None})
    wait_until_equal(lambda: fleet.labels("a"), {RACK: "r1"})


@pytest.mark.parametrize("applied_since", [True, False])
def test_a_key_is_removed_after_managed_fields_were_wiped(fleet, run, applied_since):
    fleet.add_pair("a", {POOL: "gpu", RACK: "r1"})
    run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    fleet.edit_node("a", {"metadata": {"managedFields": [{}]}})
    if applied_since:
        fleet.label("Machine", "a", {RACK: "r2"})
        fleet.wait_for_labels("a", {RACK: "r2"})
        assert ("before-first-apply", "Update") in fleet.owners("a", POOL)

    fleet.label("Machine", "a", {POOL: None, RACK: "r3"})
    wait_until_equal(lambda: fleet.labels("a"), {"kubernetes.io/hostname": "a", RACK: "r3"})
    assert fleet.ledger("a") == {"Machine/fleet/a": {"labels": [RACK]}}

    fleet.label("Machine", "a", {RACK: None})
    wait_until_equal(lambda: fleet.labels("a"), {"kubernetes.io/hostname": "a"})
    assert fleet.annotations("a") == {}


def test_dropping_our_last_key_spares_keys_that_nobody_owns(fleet, run):
    fleet.add_node("a", {"unowned": "x"}, {"unowned": "y"})
    fleet.add_machine("a", {POOL: "gpu"})
    run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    # What a mutating webhook adds has no owner either.
    entries = fleet.node("a")["metadata"]["managedFields"]
    ours = [entry for entry in entries if entry["manager"] == "capi-sync"]
    fleet.edit_node("a", {"metadata": {"managedFields": ours}})
    assert fleet.owners("a", "unowned") == set()

    fleet.label("Machine", "a", {POOL: None})
    wait_until_equal(lambda: fleet.labels("a"), {"unowned": "x"})
    assert fleet.annotations("a") == {"unowned": "y"}


def test_stock_cluster_api_and_we_agree_side_by_side(fleet, run):
    listed = "cluster.x-k8s.io/labels-from-machine"
    fleet.add_pair("a", {POOL: "gpu"})
    stock = {"labels": {POOL: "gpu"}, "annotations": {listed: POOL}}
    fleet.edit_node("a", {"metadata": stock}, "manager")
    run()
    wait_until_equal(lambda: fleet.ledger("a"), {"Machine/fleet/a": {"labels": [POOL]}})

    fleet.label("Machine", "a", {POOL: None})
    wait_until_equal(lambda: fleet.annotations("a"), {listed: POOL})
    assert fleet.owners("a", POOL) == {("manager", "Update")}
