"""Machine taints, and the gate taint."""

from tests.support.fleet import GATE, POOL, labels_of, taints_of, wait_until_equal
from tests.support.waiting import wait_for

GATE_ID = "capi-sync.io/uninitialized:NoSchedule"


def taint(key, value="v", effect="NoSchedule", propagation="Always"):
    return {"key": key, "value": value, "effect": effect, "propagation": propagation}


def test_taints_are_added_changed_repaired_and_removed(fleet, run):
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    fleet.add_node("a", taints=[theirs])
    fleet.add_machine("a", taints=[taint("ours"), taint("ours", effect="PreferNoSchedule")])
    run()
    wanted = {"theirs:NoExecute": "", "ours:NoSchedule": "v"}
    fleet.wait_for_taints("a", wanted | {"ours:PreferNoSchedule": "v"})
    assert len(fleet.node_writes()) == 1

    fleet.edit("Machine", "a", {"spec": {"taints": [taint("ours", "w")]}})
    fleet.wait_for_taints("a", wanted := wanted | {"ours:NoSchedule": "w"})
    assert fleet.ledger("a", "taints") == {"Machine/fleet/a": {"taints": ["ours:NoSchedule"]}}

    fleet.edit_node("a", {"spec": {"taints": [theirs]}})
    fleet.wait_for_taints("a", wanted)

    fleet.edit("Machine", "a", {"spec": {"taints": None}})
    wait_until_equal(lambda: fleet.node("a")["spec"]["taints"], [theirs])
    assert fleet.annotations("a") == {}


def test_a_taint_that_becomes_on_initialization_stays_untracked(fleet, run):
    fleet.add_pair("a", taints=[taint("ours")])
    run()
    fleet.wait_for_taints("a", {"ours:NoSchedule": "v"})
    fleet.edit(
        "Machine", "a", {"spec": {"taints": [taint("ours", propagation="OnInitialization")]}}
    )
    wait_until_equal(lambda: fleet.ledger("a", "taints"), {})
    assert fleet.taints("a") == {"ours:NoSchedule": "v"}


def test_a_machine_cannot_set_reserved_taints(fleet, run):
    reserved = [
        "node.cluster.x-k8s.io/uninitialized",
        "node.kubernetes.io/unreachable",
        GATE["key"],
    ]
    allowed = "node.kubernetes.io/out-of-service"
    fleet.add_pair("a", taints=[taint(key) for key in [*reserved, allowed]])
    run()
    fleet.wait_for_taints("a", {f"{allowed}:NoSchedule": "v"})
    assert "owns this taint" in fleet.wait_for_event("InvalidValue")["note"]


def test_taints_go_on_first_and_are_lifted_last(fleet, run):
    fleet.add_pair("a", {POOL: "old"}, taints=[taint("old")])
    run()
    fleet.wait_for_labels("a", {POOL: "old"})
    with fleet.workload.api.watch("Node") as watch:
        patch = {"metadata": {"labels": {POOL: "new"}}, "spec": {"taints": [taint("new")]}}
        fleet.edit("Machine", "a", patch)
        fleet.wait_for_taints("a", {"new:NoSchedule": "v"})
    assert [(labels_of(node)[POOL], sorted(taints_of(node))) for _, node in watch.events] == [
        ("old", ["new:NoSchedule", "old:NoSchedule"]),
        ("new", ["new:NoSchedule", "old:NoSchedule"]),
        ("new", ["new:NoSchedule"]),
    ]


def test_the_gate_is_lifted_only_after_the_machines_keys_arrive(fleet, run):
    stock = {"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"}
    fleet.add_deployment("pickers", {f"{POOL}-bad": "not valid"})
    fleet.add_machine("a", {POOL: "gpu"}, deployment="pickers")
    fleet.add_node("a", providerID="", taints=[GATE, stock])
    run().wait_until_idle()
    assert fleet.node_writes() == []

    with fleet.workload.api.watch("Node") as watch:
        fleet.edit_node("a", {"spec": {"providerID": fleet.provider_id("a")}})
        fleet.wait_for_taints("a", {f"{stock['key']}:NoSchedule": ""})
    assert all(GATE_ID in taints_of(node) or POOL in labels_of(node) for _, node in watch.events)


def test_a_pool_without_machines_lifts_the_gate(fleet, run):
    fleet.add_node("a", taints=[GATE])
    run()
    fleet.add_pool("spot", {}, nodes=["a"])
    assert wait_for(lambda: GATE_ID not in fleet.taints("a"))
