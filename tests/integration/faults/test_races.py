"""Faults of ownership and of a Node's first moments."""

import json

from tests.support.fleet import GATE, POOL, labels_of, taints_of
from tests.support.process import capi_sync
from tests.support.waiting import wait_for

TEAM = "example.com/team"
OURS = {"key": "example.com/startup", "effect": "NoSchedule"}
TAINTED = {"example.com/startup:NoSchedule": ""}


def test_a_taint_added_while_our_write_is_on_its_way_stays(fleet, proxy, run):
    fleet.add_pair("a")
    fleet.apply_policy("taint", taints=[OURS])
    with proxy.hold("patch", "nodes") as held:
        run()
        wait_for(lambda: held.waiting)
        fleet.workload.kubectl("taint", "node", "a", "ToBeDeletedByClusterAutoscaler=1:NoSchedule")
    fleet.wait_for_taints("a", TAINTED | {"ToBeDeletedByClusterAutoscaler:NoSchedule": "1"})
    assert [write.code for write in fleet.node_writes()] == [409, 200]
    assert list(fleet.ledger("a", "taints")) == ["NodeLabelPolicy/fleet/taint"]


def test_equal_policies_have_one_winner_whatever_the_order(fleet, run):
    fleet.add_pair("a")
    manager = run()
    for order, key in ((["x1", "x2"], "example.com/x"), (["y2", "y1"], "example.com/y")):
        for name in order:
            fleet.apply_policy(name, labels={key: name})
            fleet.wait_for_policy(name, "Conflict" if name == "x2" else "Synced")
    with fleet.no_writes():
        manager.stop()
        run().wait_until_idle()
    fleet.wait_for_labels("a", {"example.com/x": "x1", "example.com/y": "y1"})
    for loser in ("x2", "y2"):
        message = fleet.wait_for_policy(loser, "Conflict")["conditions"][0]["message"]
        assert f"belongs to NodeLabelPolicy/fleet/{loser[0]}1" in message


def test_a_deleted_policys_taint_goes_and_stays_gone_as_nodes_come_and_go(fleet, run):
    selected = {"pool": "gpu"}
    for name in "abcd":
        fleet.add_node(name, selected)
    fleet.apply_policy("taint", nodeSelector={"matchLabels": selected}, taints=[OURS])
    manager = run()
    fleet.wait_for_policy("taint")
    manager.stop()
    fleet.label_node("a", {"pool": "cpu"})
    fleet.delete("NodeLabelPolicy", "taint")

    def churn_until_gone():
        fleet.workload.api.delete("Node", "d")
        fleet.add_node("d", selected)
        return not fleet.management.api.list("NodeLabelPolicy")

    with fleet.workload.api.watch("Node") as watch:
        manager = run()
        wait_for(churn_until_gone)
        manager.wait_until_idle()
    assert not any(taints_of(node) for kind, node in watch.events if kind != "DELETED")
    assert not any(taints_of(node) for node in fleet.workload.api.list("Node"))


def test_a_gated_node_says_that_it_waits_for_its_provider_id(fleet, run):
    fleet.add_node("a", taints=[GATE], providerID="")
    fleet.add_machine("a", {POOL: "gpu"})
    fleet.add_pair("ungated", {POOL: "gpu"})
    run().wait_for_log(reason="AwaitingMachine", node="a")
    status = capi_sync("status", "-o", "json", f"--kubeconfig={fleet.management.kubeconfig}")
    (problem,) = json.loads(status.stdout)["problems"]
    assert problem["message"].endswith("the Node has no providerID yet")

    with fleet.workload.api.watch("Node") as watch:
        fleet.edit_node("a", {"spec": {"providerID": fleet.provider_id("a")}})
        fleet.wait_for_taints("a", {})
    assert all(taints_of(node) or POOL in labels_of(node) for _, node in watch.events)
    assert fleet.taints("ungated") == {}


def test_a_set_once_taint_that_was_lifted_first_does_not_return(fleet, proxy, run):
    fleet.add_node("existing")
    fleet.apply_policy("once", taints=[OURS], propagation="OnInitialization")
    manager = run()
    fleet.wait_for_policy("once")

    def register_and_lift(name, **options):
        fleet.add_node(name, taints=[OURS])
        patch = {"spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}}
        fleet.edit_node(name, patch, **options)

    # Seen to register, though its remover cannot be told from the kubelet.
    with proxy.hold("patch", "nodes"):
        register_and_lift("seen", manager="kubelet")
    wait_for(lambda: fleet.ledger("seen", "once"))
    manager.stop()

    def newer_than_the_policy():
        made = fleet.policy("once")["metadata"]["creationTimestamp"]
        if fleet.add_node("untouched")["metadata"]["creationTimestamp"] > made:
            return True
        return not fleet.workload.api.delete("Node", "untouched")

    wait_for(newer_than_the_policy)
    register_and_lift("unseen", manager="driver-installer")
    run().wait_until_idle(after=3)

    fleet.wait_for_taints("untouched", TAINTED)
    assert len([write for write in fleet.node_writes() if write.name == "untouched"]) == 1
    assert fleet.taints("seen") == fleet.taints("unseen") == {"other:NoSchedule": ""}
    assert (fleet.taints("existing"), fleet.ledger("existing", "once")) == ({}, {})


def test_a_value_that_is_no_label_fails_alone_even_under_the_longest_policy_name(fleet, run):
    name, values = ".".join(["p" * 63] * 3 + ["p" * 61]), {"a": "x", "b": "x", "c": "x"}
    fleet.add_pair("a", annotations=values)
    fields = [
        {"key": key, "kind": "Machine", "fieldPath": f"metadata.annotations['{key}']"}
        for key in values
    ]
    fleet.apply_policy(name, labelsFrom=fields, labels={TEAM: "ml"})
    manager = run()
    fleet.wait_for_policy(name)

    fleet.annotate("Machine", "a", {"a": "n" * 100, "b": "fd00::1", "c": "v1.31.2+rke2r1"})
    fleet.apply_policy(name, labelsFrom=fields, labels={TEAM: "ai"})
    fleet.wait_for_labels("a", values | {TEAM: "ai"})
    assert (
        "100 characters" in fleet.wait_for_policy(name, "InvalidValue")["conditions"][0]["message"]
    )
    assert manager.metric("capi_sync_rejected_keys", cluster=fleet.key) == 3
    assert fleet.wait_for_event("InvalidValue")["regarding"]["name"] == name
