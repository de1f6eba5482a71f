"""The how-tos of docs/how-to.md, through the real commands."""

import re

import pytest
import yaml

from tests.integration.policies.steps import wait_for_message
from tests.support.docs import section
from tests.support.fleet import Fleet, a_policy, labels_of, wait_until_equal
from tests.support.waiting import wait_for

TEAM, TIER, ZONE = "example.com/team", "example.com/tier", "example.com/zone"
HINTS = "capacity.cluster-autoscaler.kubernetes.io"


def test_adopting_a_fleet_writes_what_the_plan_said(fleet, cli, run):
    for name in "abcd":
        fleet.add_pair(name)
    fleet.label_node("a", {TEAM: "ml", "rack": "r1"})
    fleet.label_node("b", {TEAM: "web", "rack": "r2"})
    policy = a_policy("team", labels={TEAM: "ml", TIER: "gold"})

    with fleet.no_writes():
        plan = cli.json("plan", files=[policy], code=1)
    assert [(each["node"], each["key"]) for each in plan["changes"]] == [
        ("a", TIER), ("b", TIER), ("c", TEAM), ("c", TIER), ("d", TEAM), ("d", TIER),
    ]  # fmt: skip
    assert [(each["node"], each["reason"]) for each in plan["conflicts"]] == [
        ("b", "belongs to kubectl-label")
    ]

    fleet.management.api.apply(policy)
    manager = run()
    fleet.wait_for_policy("team", "Conflict")
    wait_until_equal(lambda: len(manager.logged("changed")), len(plan["changes"]))
    for change in plan["changes"]:
        assert manager.logged("changed", **change)
    assert len(fleet.node_writes()) == 4
    assert fleet.labels("b") == {
        "kubernetes.io/hostname": "b", "rack": "r2", TEAM: "web", TIER: "gold",
    }  # fmt: skip

    policy["spec"]["conflictPolicy"] = "Force"
    (change,) = cli.json("plan", files=[policy], code=1)["changes"]
    assert change == {
        "cluster": "fleet/orchard",
        "node": "b",
        "type": "label",
        "key": TEAM,
        "old": "web",
        "new": "ml",
        "source": "NodeLabelPolicy/fleet/team",
    }
    fleet.management.api.apply(policy)
    fleet.wait_for_policy("team")
    assert (fleet.labels("a")["rack"], fleet.labels("b")[TEAM]) == ("r1", "ml")
    assert cli("plan").stdout == "No changes to 4 Nodes in 1 cluster.\n"


def test_a_gpu_pool_at_zero_has_hints_and_a_taint_set_once(fleet, cli, run):
    fleet.add_deployment("gpu", {"pool": "gpu"}, failureDomain="eu-a")
    fleet.annotate(
        "MachineDeployment",
        "gpu",
        {"capi-sync.io/autoscaler-hints": "true", f"{HINTS}/labels": "mine=yes"},
    )
    pool = {"matchLabels": {"pool": "gpu"}}
    zone = {"key": ZONE, "kind": "Machine", "fieldPath": "spec.failureDomain"}
    taint = {"key": "example.com/driver", "value": "missing", "effect": "NoSchedule"}
    fleet.apply_policy("zone", machineSelector=pool, labelsFrom=[zone])
    fleet.apply_policy("once", machineSelector=pool, taints=[taint], propagation="OnInitialization")
    manager = run()

    def hints():
        deployment = fleet.management.api.get("MachineDeployment", "gpu", "fleet")
        annotations = deployment["metadata"]["annotations"]
        return [annotations.get(f"{HINTS}/{kind}") for kind in ("labels", "taints")]

    wait_until_equal(hints, [f"mine=yes,{ZONE}=eu-a", None])

    tainted = {"example.com/driver:NoSchedule": "missing"}
    fleet.add_pair("g1", {"pool": "gpu"}, deployment="gpu", failureDomain="eu-a")
    fleet.wait_for_taints("g1", tainted)
    fleet.wait_for_labels("g1", {ZONE: "eu-a"})

    fleet.workload.kubectl("taint", "node", "g1", "example.com/driver-")
    with fleet.no_writes():
        manager.stop()
        run().wait_until_idle()
    keys = {each["key"]: each for each in cli.json("explain", "fleet/orchard", "g1")["keys"]}
    assert keys["example.com/driver:NoSchedule"]["state"] == "once"
    assert fleet.taints("g1") == {}

    fleet.workload.api.delete("Node", "g1")
    fleet.add_node("g1")
    fleet.wait_for_taints("g1", tainted)


def test_a_label_is_renamed_in_three_steps_that_strand_nothing(fleet, cli, run):
    steps = re.findall(r"(?s)```yaml\n(.*?)```", section("how-to.md", "Rename a label"))
    both, new = map(yaml.safe_load, steps)
    fleet.add_pair("a")
    fleet.add_daemon_set("driver", {"example.com/group": "ml"})
    fleet.apply_policy("team", **both)
    run()
    fleet.wait_for_policy("team")
    assert "driver" in cli("plan", files=[a_policy("team", **new)], code=1).stdout

    moved = {"template": {"spec": {"nodeSelector": {"example.com/group": None, TEAM: "ml"}}}}
    fleet.workload.api.patch("DaemonSet", "driver", {"spec": moved}, "default")
    assert "driver" not in cli("plan", files=[a_policy("team", **new)], code=1).stdout
    fleet.apply_policy("team", **new)
    fleet.wait_for_labels("a", {"example.com/group": None, TEAM: "ml"})


@pytest.mark.heavy
def test_a_node_swaps_two_keys_in_one_write_across_a_pause_and_a_restart(fleet, cli, run):
    old, new = "example.com/group", TEAM
    for number in range(6):
        fleet.add_pair(f"n{number}")
    fleet.apply_policy("team", labels={old: "ml"})
    manager = run()
    fleet.wait_for_policy("team")

    def renamed():
        return sum(new in labels_of(node) for node in fleet.workload.api.list("Node"))

    with fleet.workload.api.watch("Node") as watch:
        slowly = {"labels": {new: "ml"}, "rollout": {"batchSize": 2, "interval": "1h"}}
        assert len(cli.json("plan", files=[a_policy("team", **slowly)], code=1)["changes"]) == 12
        fleet.apply_policy("team", **slowly)
        wait_until_equal(lambda: fleet.policy("team")["status"]["syncedNodes"], 2)

        quickly = slowly | {"rollout": {"batchSize": 2, "interval": "500ms"}}
        fleet.apply_policy("team", **quickly, mode="Paused")
        fleet.wait_for_policy("team", "Progressing")
        manager.stop()
        run().wait_until_idle()
        (policy,) = cli.json("status")["policies"]
        assert (policy["mode"], policy["syncedNodes"], renamed()) == ("Paused", 2, 2)

        fleet.apply_policy("team", **quickly)
        fleet.wait_for_policy("team")
    assert renamed() == 6
    assert [set(labels_of(node)) & {old, new} for _, node in watch.events] == [{new}] * 6


def test_a_selector_typo_is_warned_of_held_and_undone(fleet, cli, run):
    for name in "abcd":
        fleet.add_pair(name, {"pool": "gpu"})
    fleet.add_daemon_set("driver", {TIER: "gold"})

    def policy(pool):
        return a_policy(
            "gpu", machineSelector={"matchLabels": {"pool": pool}}, labels={TIER: "gold"}
        )

    fleet.management.api.apply(policy("gpu"))
    run()
    fleet.wait_for_policy("gpu")

    with fleet.no_writes():
        shown = cli("plan", files=[policy("gup")], code=1).stdout
        assert shown.startswith(
            "Plan: 4 changes on 4 Nodes in 1 cluster: 0 added, 0 changed, 4 rem"
        )
        assert "policy fleet/gpu matches no Node" in shown
        assert "would strand DaemonSet default/driver, so it is held" in " ".join(shown.split())
        assert "DaemonSet default/driver in fleet/orchard selects Nodes by example.com/ti" in shown

        fleet.management.api.apply(policy("gup"))
        status = wait_for_message(fleet, "gpu", "capi-sync approve", "ApprovalRequired")
        name = status["conditions"][0]["message"].split()[-1]
        assert "DaemonSet" in cli("approve", name, input="n\n", code=1).stdout
        wait_for(lambda: fleet.management.api.list("NodeChange"))
        cli("undo", name, "--yes")
        fleet.wait_for_policy("gpu")


def test_a_writer_that_keeps_flipping_a_label_is_named(fleet, cli, run):
    fleet.add_pair("a")
    fleet.apply_policy("team", labels={TEAM: "ml"})
    manager = run()
    for _ in range(6):
        fleet.wait_for_labels("a", {TEAM: "ml"})
        fleet.label_node("a", {TEAM: "web"}, manager="rival-operator")
    fleet.wait_for_policy("team", "Conflict")

    assert "rival-operator keeps changing it" in cli("status").stdout
    assert "changed by rival-operator" in cli("explain", "fleet/orchard", "a").stdout

    with fleet.no_writes():
        seen = manager.reconciles()
        fleet.annotate_node("a", {"capi-sync.io/paused": ""})
        manager.wait_until_idle(after=seen)
        # A new value would otherwise be written at once.
        fleet.apply_policy("team", labels={TEAM: "ai"})
        fleet.wait_for_policy("team", "Progressing")
    assert cli.json("explain", "orchard", "a")["blocked"] == "the Node is paused"


def test_a_policy_cannot_reach_another_namespaces_cluster(fleet, other_workload, cli, run):
    theirs = Fleet(fleet.management, other_workload, name="bank", namespace="payments").create()
    theirs.add_pair("vault")
    fleet.add_pair("a")
    policy = a_policy("grab", allNamespaces=True, labels={TEAM: "ml"})

    plan = cli.json("plan", files=[policy], code=1)
    assert [change["cluster"] for change in plan["changes"]] == ["fleet/orchard"]
    assert "allNamespaces is honoured only in capi-sync's system namespace" in plan["warnings"][0]

    with theirs.no_writes():
        fleet.management.api.apply(policy)
        manager = run()
        manager.wait_for_log("cluster connected", cluster=theirs.key)
        wait_for(lambda: fleet.wait_for_policy("grab", "InvalidValue")["syncedNodes"])
        manager.wait_until_idle()
    (explained,) = cli.json("explain", theirs.key, "vault")["policies"]
    assert (explained["matches"], explained["reason"]) == (
        False,
        "the Cluster is in another namespace",
    )
