"""Modes, other writers, set-once keys and the gate."""

from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    counts,
    edit,
    from_field,
    message,
    source,
    taint,
    values,
    wait_for_message,
    wait_until_gone,
)
from tests.support.fleet import GATE, labels_of, taints_of
from tests.support.waiting import wait_for


def test_a_dry_run_writes_nothing_and_outranks_nothing(fleet, run):
    fleet.add_node("a", taints=[taint("by-hand")])
    fleet.apply_policy("live", labels={GPU: "live"})
    trial = {"labels": {GPU: "trial"}, "taints": [taint("by-hand")], "conflictPolicy": "Force"}
    fleet.apply_policy("trial", mode="DryRun", priority=9, **trial)
    run()
    fleet.wait_for_policy("live")
    wait_for_message(fleet, "trial", "DryRun: enforcing it would change 1 Node", "Progressing")
    with fleet.no_writes():
        fleet.delete(KIND, "trial")
        wait_until_gone(fleet, "trial")
        edit(fleet, "live", mode="DryRun", labels={GPU: None})
        fleet.wait_for_policy("live", "Progressing")
    fleet.delete(KIND, "live")
    wait_until_gone(fleet, "live")
    assert (fleet.labels("a"), fleet.taints("a")) == ({GPU: "live"}, {"by-hand:NoSchedule": "v"})
    assert fleet.annotations("a") == {}


def test_a_paused_policy_keeps_its_keys_as_they_are_even_when_deleted(fleet, run):
    fleet.add_pair("a")
    fleet.apply_policy("gpu", priority=1, labels={GPU: "1", TIER: "1"})
    run()
    fleet.wait_for_labels("a", {GPU: "1"})
    edit(fleet, "gpu", mode="Paused", labels={GPU: None})
    wait_for_message(fleet, "gpu", "Paused: resuming it would change 1 Node", "Progressing")
    fleet.label_node("a", {TIER: "drift"})
    fleet.apply_policy("other", labels={GPU: "other", ZONE: "z"})
    fleet.wait_for_labels("a", {GPU: "1", TIER: "drift", ZONE: "z"})

    with fleet.no_writes():
        fleet.delete(KIND, "gpu")
        wait_for_message(fleet, "gpu", "to finish deleting it", "Progressing")
    edit(fleet, "gpu", mode="Enforce")
    wait_until_gone(fleet, "gpu")
    fleet.wait_for_labels("a", {GPU: "other", TIER: "drift"})


def test_report_leaves_other_writers_keys_and_force_takes_them(fleet, run):
    fleet.add_node("same", {TIER: "a"}, taints=[taint("t")])
    fleet.add_node("other", {TIER: "b"})
    fleet.add_node("stock", {TIER: "b"}, {"cluster.x-k8s.io/labels-from-machine": TIER})
    fleet.apply_policy("tier", labels={TIER: "a"}, taints=[taint("t")])
    run()
    status = wait_for_message(fleet, "tier", "kubelet on orchard/other and 1 more", "Conflict")
    assert counts(status) == (3, 1, 2)
    assert fleet.annotations("same") == {}

    edit(fleet, "tier", labels=None, taints=None)
    fleet.wait_for_policy("tier")
    assert values(fleet, TIER) == {"same": "a", "other": "b", "stock": "b"}
    assert (fleet.taints("same"), fleet.taints("other")) == ({"t:NoSchedule": "v"}, {})

    edit(fleet, "tier", labels={TIER: "a"}, taints=[taint("t")], conflictPolicy="Force")
    assert "belongs to Cluster API" in message(fleet.wait_for_policy("tier", "Conflict"))
    fleet.wait_for_labels("other", {TIER: "a"})
    fleet.delete(KIND, "tier")
    wait_until_gone(fleet, "tier")
    assert values(fleet, TIER) == {"stock": "b"}
    assert fleet.taints("same") == {}


def test_a_key_that_keeps_flipping_backs_off_and_status_names_the_writer(fleet, run):
    fleet.add_pair("a")
    fleet.apply_policy("gpu", labels={GPU: "ours"}, rollout={"maxDisruptedNodes": 0})
    run()
    fleet.wait_for_labels("a", {GPU: "ours"})
    for _ in range(5):
        fleet.label_node("a", {GPU: "theirs"}, manager="rival")
        fleet.wait_for_labels("a", {GPU: "ours"})
    fleet.label_node("a", {GPU: "theirs"}, manager="rival")
    assert "rival keeps changing it" in message(fleet.wait_for_policy("gpu", "Conflict"))
    edit(fleet, "gpu", labels={TIER: "1"})
    fleet.wait_for_labels("a", {GPU: "theirs", TIER: "1"})


def test_set_once_keys_go_to_new_nodes_and_are_never_restored_or_removed(fleet, run):
    fleet.add_pair("old", failureDomain="z1")
    manager = run()
    zone = from_field(ZONE, "Machine", "spec.failureDomain")
    fleet.apply_policy(
        "init", propagation="OnInitialization", labelsFrom=[zone], taints=[taint("t")]
    )
    fleet.wait_for_policy("init")
    assert fleet.node_writes() == []

    fleet.add_node("new")
    fleet.add_node("registered", taints=[taint("t")])
    manager.wait_until_idle()
    for name in ("new", "registered"):
        fleet.add_machine(name, failureDomain="z1")
        fleet.wait_for_labels(name, {ZONE: "z1"})
    assert len(fleet.node_writes()) == 2
    assert fleet.ledger("new", "once") == {
        source("init"): {"labels": [ZONE], "taints": ["t:NoSchedule"]}
    }
    assert fleet.owners("new", ZONE) == {("capi-sync-once", "Update")}

    with fleet.no_writes():
        for name in ("new", "registered"):
            fleet.edit_node(name, {"spec": {"taints": None}})
        fleet.edit("Machine", "new", {"spec": {"failureDomain": "z2"}})
        manager.stop()
        run().wait_until_idle()

    fleet.workload.api.delete("Node", "new")
    fleet.add_node("new")
    fleet.wait_for_taints("new", {"t:NoSchedule": "v"})
    fleet.delete(KIND, "init")
    wait_until_gone(fleet, "init")
    assert values(fleet, ZONE) == {"new": "z2", "registered": "z1"}
    assert (fleet.taints("new"), fleet.annotations("new")) == ({"t:NoSchedule": "v"}, {})


def test_the_gate_waits_for_policies_but_not_for_conflicts_or_limits(fleet, run):
    fleet.add_node("a", {TIER: "theirs"}, taints=[GATE])
    fleet.add_machine("a")
    fleet.apply_policy(
        "gpu",
        labels={GPU: "true", TIER: "ours"},
        labelsFrom=[from_field(ZONE, "Machine", "spec.failureDomain")],
        taints=[taint("t", effect="NoExecute")],
        rollout={"maxDisruptedNodes": 0},
    )
    gate = f"{GATE['key']}:NoSchedule"
    with fleet.workload.api.watch("Node") as watch:
        run()
        wait_for(lambda: gate not in fleet.taints("a"))
    (opened,) = [node for _, node in watch.events if gate not in taints_of(node)]
    assert labels_of(opened) == {GPU: "true", TIER: "theirs"}
    assert taints_of(opened) == {"t:NoExecute": "v"}
