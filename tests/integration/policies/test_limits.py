"""The disruption limit, approval and batches."""

from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    approve,
    edit,
    match,
    message,
    taint,
    values,
    wait_for_hold,
    wait_for_lapse,
    wait_for_message,
    wait_for_values,
    wait_until_gone,
)
from tests.support.fleet import Fleet, labels_of
from tests.support.waiting import wait_for

NODES = "abcd"


def converge(fleet, run, rollout, **spec):
    for name in NODES:
        fleet.add_pair(name, {"pool": "gpu"})
    spec = {"machineSelector": match(pool="gpu"), "labels": {GPU: "1"}, "rollout": rollout} | spec
    fleet.apply_policy("gpu", **spec)
    manager = run()
    fleet.wait_for_policy("gpu")
    return manager


def test_a_selector_typo_is_held_across_a_restart_until_it_is_reverted(fleet, proxy, run, launch):
    manager = converge(fleet, run, {"maxDisruptedNodes": "50%"})
    with fleet.no_writes():
        edit(fleet, "gpu", clusterSelector=match(env="typo"))
        status = wait_for_hold(fleet, "gpu", 4)
        assert status["hold"] == {"nodes": 4, "clusters": [fleet.key]}
        assert message(status).rpartition("-")[0].endswith("capi-sync approve gpu")
        manager.stop()

        # Until the cluster connects, nothing shows that the policy has keys there.
        with fleet.management.api.watch(KIND) as watch, proxy.hold("list", "nodes"):
            manager = launch(fleet.management.kubeconfig)
            reconciles = "controller_runtime_reconcile_total"
            wait_for(lambda: manager.metric(reconciles, controller="policies"))
        assert watch.events == []
        manager.wait_until_idle()

        edit(fleet, "gpu", clusterSelector={"matchLabels": None})
        assert "hold" not in fleet.wait_for_policy("gpu")


def test_an_approval_covers_one_generation_and_so_many_nodes(fleet, other_workload, run):
    east = Fleet(fleet.management, other_workload, name="east").create()
    converge(fleet, run, {"maxDisruptedNodes": 1})
    # A tool that restores a Node owns all its keys, and that must not make an edit look like drift.
    entries = fleet.node("a")["metadata"]["managedFields"]
    (ours,) = [entry for entry in entries if entry["manager"] == "capi-sync"]
    ours |= {"manager": "restore", "operation": "Update"}
    fleet.edit_node("a", {"metadata": {"managedFields": entries}})

    edit(fleet, "gpu", labels={GPU: "2", TIER: "new"})
    wait_for_hold(fleet, "gpu", 4)
    with fleet.no_writes():
        for nodes, generation in [(4, 1), (3, 2)]:
            approve(fleet, "gpu", nodes, generation)
            wait_for_lapse(fleet, "gpu")

    # A Node that joins gets the earlier spec, and needs no place in the approval.
    fleet.add_pair("e", {"pool": "gpu"})
    fleet.wait_for_labels("e", {GPU: "1"})
    assert values(fleet, TIER) == {}
    east.add_pair("x", {"pool": "gpu"})
    east.wait_for_labels("x", {GPU: "1"})

    approve(fleet, "gpu", 4)
    status = fleet.wait_for_policy("gpu")
    assert values(fleet, GPU) == dict.fromkeys("abcde", "2")
    assert values(east, GPU) == {"x": "2"}
    assert status.keys().isdisjoint({"hold", "approval"})
    wait_for_lapse(fleet, "gpu")


def test_relabelled_machines_and_deletion_count_against_the_limit(fleet, run):
    converge(fleet, run, {"maxDisruptedNodes": 1})
    fleet.label("Machine", "a", {"pool": None})
    fleet.wait_for_labels("a", {GPU: None})
    with fleet.no_writes():
        fleet.label("Machine", "b", {"pool": None})
        wait_for_hold(fleet, "gpu", 1)
        fleet.delete(KIND, "gpu")
        wait_for_hold(fleet, "gpu", 3)
    approve(fleet, "gpu", 3)
    wait_until_gone(fleet, "gpu")
    assert values(fleet, GPU) == {}


def test_new_nodes_and_drift_never_wait_but_what_resembles_them_does(fleet, run):
    fleet.label("Cluster", "orchard", {"env": "prod"})
    fleet.apply_policy(
        "gpu",
        clusterSelector=match(env="prod"),
        conflictPolicy="Force",
        labels={GPU: "1"},
        taints=[taint("t", "1", "NoExecute")],
        rollout={"maxDisruptedNodes": 0},
    )
    run()
    fleet.wait_for_policy("gpu")
    fleet.add_machine("a")
    for name in ("a", "no-machine"):
        fleet.add_node(name, {GPU: "from-the-image"})
    wait_for_values(fleet, GPU, {"a": "1", "no-machine": "1"})
    fleet.wait_for_taints("a", {"t:NoExecute": "1"})
    fleet.label_node("a", {GPU: "drift"})
    fleet.wait_for_labels("a", {GPU: "1"})

    with fleet.no_writes():
        # A Node that is young and has no Machine is not new for ever.
        fleet.label("Cluster", "orchard", {"env": "typo"})
        wait_for_hold(fleet, "gpu", 2)
        fleet.label("Cluster", "orchard", {"env": "prod"})
        fleet.wait_for_policy("gpu")

        # Whoever adds one taint owns the whole list, but has not changed ours.
        fleet.edit_node("a", [{"op": "add", "path": "/spec/taints/-", "value": taint("theirs")}])
        edit(fleet, "gpu", taints=[taint("t", "2", "NoExecute")])
        wait_for_hold(fleet, "gpu", 2)


def test_a_held_overwrite_does_not_change_what_other_policies_select(fleet, run):
    fleet.add_node("a", {ZONE: "z1"})
    fleet.apply_policy("gpu", nodeSelector={"matchLabels": {ZONE: "z1"}}, labels={GPU: "1"})
    run()
    fleet.wait_for_policy("gpu")
    with fleet.no_writes():
        fleet.apply_policy(
            "zone", conflictPolicy="Force", labels={ZONE: "z2"}, rollout={"maxDisruptedNodes": 0}
        )
        wait_for_hold(fleet, "zone", 1)


def test_a_rename_goes_in_batches_and_a_restart_waits_one_interval(fleet, run):
    manager = converge(fleet, run, {"batchSize": "30%", "interval": "1h"})
    with fleet.workload.api.watch("Node") as watch:
        edit(fleet, "gpu", labels={GPU: None, TIER: "1"})
        wait_for_message(fleet, "gpu", "2 Nodes to go", "Progressing")
        assert values(fleet, TIER) == {"a": "1", "b": "1"}
        manager.stop()

        with fleet.no_writes():
            run()
            edit(fleet, "gpu", rollout={"batchSize": 1})
            fleet.wait_for_policy("gpu", "Progressing")
        edit(fleet, "gpu", rollout={"interval": "1s"})
        fleet.wait_for_policy("gpu")
    assert all(len({GPU, TIER} & labels_of(node).keys()) == 1 for _, node in watch.events)
    third, fourth = fleet.node_writes()[-2:]
    assert (third.name, fourth.name) == ("c", "d")
    assert (fourth.time - third.time).total_seconds() >= 1
