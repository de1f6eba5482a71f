import subprocess

import pytest

from tests.support.fleet import POOL, RACK, SYSTEM
from tests.support.pods import a_workload
from tests.support.process import COMMAND, environment
from tests.support.waiting import wait_for

TEAM, TIER = "example.com/team", "example.com/tier"
TAINT = {"key": "example.com/dedicated", "effect": "NoSchedule"}
HINT = "capacity.cluster-autoscaler.kubernetes.io/labels"


@pytest.mark.heavy
def test_approve_lets_a_held_change_through(fleet, cli, run):
    for name in "abc":
        fleet.add_pair(name)
    limit = {"maxDisruptedNodes": 1}
    fleet.apply_policy("team", labels={TEAM: "ml"}, rollout=limit)
    run()
    fleet.wait_for_policy("team")
    assert "holds nothing back" in cli("approve", "fleet/team").stdout

    fleet.apply_policy("team", labels={TEAM: "ai"}, rollout=limit)
    fleet.wait_for_policy("team", "ApprovalRequired")
    assert "Pass --yes" in cli("approve", "fleet/team", code=1).stderr
    assert cli.json("explain", "fleet/orchard", "a")["keys"][0]["state"] == "held"
    assert "Did you mean fleet/team?" in cli("approve", "fleet/tem", code=2).stderr

    result = cli.json("approve", "fleet/team", input="y\r\n")
    assert (result["approved"], result["nodes"], result["generation"]) == (True, 3, 2)
    fleet.wait_for_policy("team")
    assert [fleet.labels(name)[TEAM] for name in "abc"] == ["ai"] * 3

    fleet.delete("NodeLabelPolicy", "team")
    fleet.wait_for_policy("team", "ApprovalRequired")
    cli("approve", "fleet/team", "--yes")
    wait_for(lambda: not fleet.management.api.list("NodeLabelPolicy"))
    assert TEAM not in fleet.labels("a")


@pytest.fixture
def synced(fleet, run):
    """Two Nodes with keys from every source and from another writer. No manager is running."""
    fleet.add_deployment("pickers", {RACK: "r1"})
    fleet.annotate(
        "MachineDeployment", "pickers", {"capi-sync.io/autoscaler-hints": "true", HINT: "mine=yes"}
    )
    for name in "ab":
        fleet.add_pair(name, {POOL: "gpu"}, deployment="pickers")
        fleet.label_node(name, {TIER: "theirs"})
    fleet.apply_policy("team", labels={TEAM: "ml"}, taints=[TAINT])
    manager = run()
    fleet.wait_for_policy("team")
    wait_for(lambda: TEAM in hint(fleet))
    wait_for(lambda: fleet.management.api.get("ConfigMap", "capi-sync-settings", SYSTEM))
    manager.stop()


def hint(fleet):
    deployment = fleet.management.api.get("MachineDeployment", "pickers", "fleet")
    return deployment["metadata"]["annotations"][HINT]


@pytest.mark.usefixtures("synced")
def test_prune_asks_skips_what_is_paused_and_leaves_others_keys(fleet, cli):
    pod = {"nodeSelector": {TEAM: "ml"}, "tolerations": [{"operator": "Exists"}]}
    fleet.workload.api.create(a_workload("DaemonSet", "driver", **pod))
    with fleet.no_writes():
        shown = cli("prune", input="no\n", code=1).stdout
    assert shown.startswith("To prune: 8 keys, ledger entries on 2 Nodes, hints on 1 Machine")
    assert "Unschedulable  DaemonSet default/driver" in shown

    fleet.annotate_node("b", {"capi-sync.io/paused": ""})
    result = cli.json("prune", "--yes", code=1)
    assert result["skipped"] == [{"object": "Node fleet/orchard/b", "reason": "the Node is paused"}]
    assert fleet.labels("a") == {"kubernetes.io/hostname": "a", TIER: "theirs"}
    assert (fleet.taints("a"), fleet.annotations("a"), hint(fleet)) == ({}, {}, "mine=yes")
    assert TEAM in fleet.labels("b")
    assert fleet.policy("team")["metadata"]["finalizers"]

    fleet.annotate_node("b", {"capi-sync.io/paused": None})
    cli("prune", input="y\n")
    assert TEAM not in fleet.labels("b")
    assert "finalizers" not in fleet.policy("team")["metadata"]
    assert cli("prune").stdout == "Nothing to prune.\n"


@pytest.mark.usefixtures("synced")
def test_prune_can_keep_the_keys(fleet, cli, run):
    fleet.apply_budget("guard", maxDisruptedNodes=1)
    manager = run()
    wait_for(lambda: fleet.budget("guard")["metadata"]["finalizers"])
    assert f"holds the Lease {SYSTEM}/capi-sync" in cli("prune", "--yes", code=2).stderr
    assert cli("prune", "--stale").stdout == "Nothing to prune.\n"
    manager.stop()
    fleet.label("Cluster", "orchard", {"capi-sync.io/shard": "east"})
    shard = run("--shard=east")
    assert f"Lease {SYSTEM}/capi-sync-shard-east" in cli("prune", "--yes", code=2).stderr
    shard.stop()

    labels, taints = fleet.labels("a"), fleet.taints("a")
    assert cli.json("prune", "--keep-keys", "--yes")["changes"] == []
    assert (fleet.labels("a"), fleet.taints("a"), fleet.annotations("a")) == (labels, taints, {})
    assert ("capi-sync", "Apply") not in fleet.owners("a", TEAM)
    assert TEAM in hint(fleet)
    assert "finalizers" not in fleet.budget("guard")["metadata"]
    assert "finalizers" not in fleet.policy("team")["metadata"]


def test_a_fleet_wide_policy_is_not_gone_because_of_a_namespace_flag(fleet, run, cli):
    fleet.add_pair("a")
    fleet.apply_policy("wide", SYSTEM, allNamespaces=True, labels={TEAM: "all"})
    run()
    fleet.wait_for_policy("wide", namespace=SYSTEM)
    with fleet.no_writes():
        result = cli("prune", "--stale", "--namespace=fleet", "--yes")
    assert f"the keys of {SYSTEM}/wide stay" in " ".join(result.stdout.split())
    assert f"add --namespace={SYSTEM}" in " ".join(result.stderr.split())


@pytest.mark.usefixtures("synced")
def test_prune_stale_removes_only_what_was_shown_and_is_still_stale(fleet, cli, tmp_path):
    for name in "ab":
        fleet.delete("Machine", name)
    assert cli.json("status")["clusters"][0]["staleKeys"] == 4

    # While the question is open, one Machine comes back.
    command = [*COMMAND, "prune", "--stale", *cli.flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=environment(), **pipes) as prune:
        assert prune.stdout.readline().startswith("To prune: 4 keys")
        fleet.add_machine("b", {POOL: "gpu"}, deployment="pickers")
        assert "Pruned: 2 keys" in prune.communicate("y\n", timeout=60)[0]
    assert fleet.labels("a") == {"kubernetes.io/hostname": "a", TIER: "theirs", TEAM: "ml"}
    assert fleet.labels("b")[POOL] == "gpu"
    assert fleet.policy("team")["metadata"]["finalizers"]

    # A policy that another manager serves is not gone.
    fleet.label("Cluster", "orchard", {"cluster.x-k8s.io/watch-filter": "blue"})
    assert cli.json("prune", "--stale", "--watch-filter=blue")["changes"] == []

    fleet.management.api.delete("ConfigMap", "capi-sync-settings", SYSTEM)
    assert "--config FILE" in cli("prune", "--stale", "--yes", code=2).stderr
    (config := tmp_path / "settings.yaml").write_text("workers: 4\n")
    assert cli("prune", "--stale", f"--config={config}").stdout == "Nothing to prune.\n"
