"""A policy comes while the label that it selects is still on its way to a Node."""

from tests.support.fleet import POOL, RACK
from tests.support.waiting import wait_for

TEAM = "example.com/team"


def select(pool):
    return {"nodeSelector": {"matchLabels": {POOL: pool}}, "labels": {TEAM: "ml"}}


def test_a_policy_reaches_a_node_whose_write_was_in_flight(fleet, proxy, run):
    fleet.add_pair("a", {RACK: "1"})
    manager = run()
    fleet.wait_for_labels("a", {RACK: "1"})
    with proxy.hold("patch", "nodes") as held:
        fleet.label("Machine", "a", {POOL: "b"})
        wait_for(lambda: held.waiting)
        fleet.apply_policy("team", **select("b"))
        wait_for(lambda: fleet.policy("team")["metadata"].get("finalizers"))
        wait_for(
            lambda: manager.metric("controller_runtime_reconcile_total", controller="policies") > 1
        )
    fleet.wait_for_labels("a", {POOL: "b", TEAM: "ml"})


def test_a_node_that_waited_for_its_batch_keeps_a_key_that_a_new_policy_wants(fleet, run):
    fleet.apply_policy("old", **select("a"))
    fleet.apply_budget("pace", batchSize=1, interval="1h")
    for name in "ab":
        fleet.add_pair(name, {POOL: "a"})
    manager = run()
    fleet.wait_for_policy("old")
    for name in "ab":
        fleet.label("Machine", name, {POOL: "b"})
    [late] = {"a", "b"} - {manager.wait_for_log("changed", key=POOL, new="b")["node"]}
    fleet.apply_policy("new", **select("b"))
    wait_for(lambda: fleet.policy("new")["status"].get("syncedNodes"))

    fleet.apply_budget("pace", batchSize=2, interval="1h")
    fleet.wait_for_labels(late, {POOL: "b", TEAM: "ml"})
    assert not manager.logged("changed", node=late, key=TEAM, new=None)
