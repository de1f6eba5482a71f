"""`nodes`, `keys` and `import` on a fleet whose keys were set with kubectl."""

import re
import shlex

import yaml

from tests.integration.policies.steps import KIND, wait_for_values, wait_until_gone
from tests.support.commands import Commands
from tests.support.docs import section
from tests.support.fleet import Fleet
from tests.support.planes import capi_crds
from tests.support.pods import a_volume, a_workload, affinity, need, term
from tests.support.process import capi_sync

TEAM, RACK, ODD = "example.com/team", "rack.example.com/id", "example.com/odd"
TAINT = {"key": "example.com/gpu", "value": "", "effect": "NoSchedule"}


def label_by_hand(fleet):
    for name, pool in (("a", "gpu"), ("b", "gpu"), ("c", "web"), ("d", "web")):
        fleet.add_pair(name, deployment=pool)
        fleet.label_node(name, {TEAM: "ml" if pool == "gpu" else "web", RACK: f"r-{name}"})
        if pool == "gpu":
            fleet.edit_node(name, {"spec": {"taints": [TAINT]}}, "kubectl-taint")


def test_a_newcomer_takes_stock_with_no_manager_and_no_crd_of_ours(planes, workload, tmp_path):
    management = planes.get("only-cluster-api", crds=capi_crds("v1beta2"))
    fleet, cli = Fleet(management, workload).create(), Commands(management.kubeconfig)
    label_by_hand(fleet)
    fleet.label_node("a", {ODD: "1", "liked": "1", "apart": "1", "disk": "1"})
    liked = {"weight": 1, "preference": term(need("liked", "Exists"))}
    apart = {"topologyKey": "apart", "labelSelector": {}}
    soft = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [liked]},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
    }
    either = affinity(term(need(TEAM, "In", "none")), term(need(TEAM, "In", "web")))
    for each in (
        a_workload("Deployment", "train", nodeSelector={TEAM: "ml"}, tolerations=[TAINT]),
        a_workload("StatefulSet", "db", nodeSelector={TEAM: "db", "ssd": "1"}, affinity=soft),
        a_workload("DaemonSet", "either", affinity=either),
        a_volume("spare", term(need("disk", "Exists")))[0],
    ):
        workload.api.create(each)
    snapshot = tmp_path / "fleet.snapshot"
    cli("snapshot", "-o", snapshot)

    def ask(*args):
        live = cli.json(*args)
        assert yaml.safe_load(capi_sync(*args, "--snapshot", snapshot, "-o", "yaml").stdout) == live
        return live[args[0]]

    def names(*flags):
        return [each["key"] for each in ask("keys", *flags)]

    [node] = ask("nodes", "-l", f"{TEAM} in (ml),!{ODD}")
    assert (node["cluster"], node["node"], node["taints"]) == (fleet.key, "b", [TAINT])
    assert re.search(r"orchard +c +web +r-c", cli("nodes", "-L", f"{TEAM},{RACK}").stdout)
    assert names("--unused", "--unmanaged") == [ODD, RACK]
    assert names("--uneven") == ["apart", "disk", ODD, "liked"]
    assert [(e["key"], e["values"]) for e in ask("keys", "--missing")] == [
        (TEAM, ["db"]), ("ssd", ["1"]),
    ]  # fmt: skip
    [team] = ask("keys", TEAM)
    assert (team["values"], team["nodes"], team["clusters"]) == (["ml", "web"], 4, 1)
    assert (team["managers"], team["sources"]) == (["kubectl-label"], [])
    assert [each["name"] for each in team["usedBy"]] == ["either", "train", "db"]
    assert [(each["value"], each["pool"]) for each in team["pools"]] == [
        ("ml", "gpu"),
        ("web", "web"),
    ]
    assert "Deployment default/train" in cli("keys", TAINT["key"]).stdout
    assert (
        cli("import", "--key", RACK).stdout
        == capi_sync("import", "--key", RACK, "--snapshot", snapshot).stdout
    )

    assert f"Did you mean {TEAM}?" in cli("keys", "example.com/teem", code=2).stderr
    assert "cannot read" in cli("nodes", "-l", "a in b", code=2).stderr
    Fleet(management, workload, name="broken").create().set_kubeconfig("{")
    for command in (["nodes"], ["keys", "--unused"], ["import", "--key", TEAM]):
        assert "fleet/broken" in cli(*command, code=2).stderr
    assert "cluster-name: orchard" in cli("import", "--key", RACK, "--cluster", fleet.key).stdout


def test_the_how_to_for_adopting_a_fleet(fleet, cli, run):
    label_by_hand(fleet)
    steps = section("how-to.md", "Adopt a fleet with hand-set labels")
    command = re.search(r"capi-sync (import .*) > policies.yaml", steps)[1]
    imported = cli(*shlex.split(command), "--key", TAINT["key"])
    assert f"# label {RACK} goes by the Node's name on 4 Nodes" in imported.stdout
    assert cli("plan", "-f", "-", input=imported.stdout).stdout.startswith("No changes")
    before = {name: (fleet.labels(name), fleet.taints(name)) for name in "abcd"}

    fleet.management.kubectl("apply", "-f", "-", input=imported.stdout)
    manager = run()
    for name in ("id", "gpu", "team-web"):
        fleet.wait_for_policy(name)
    assert {name: (fleet.labels(name), fleet.taints(name)) for name in "abcd"} == before
    assert not manager.logged("changed")
    assert cli.json("keys", "--unmanaged")["keys"] == []
    assert "already managed" in cli("import", "--key", TEAM, code=2).stderr

    # A new Node of a pool gets its keys. One with another value keeps that.
    fleet.add_pair("e", deployment="gpu")
    fleet.wait_for_taints("e", {"example.com/gpu:NoSchedule": ""})
    fleet.add_node("f", {TEAM: "db"})
    fleet.add_machine("f", deployment="web")
    fleet.wait_for_policy("team-web", "Conflict")

    fleet.edit(KIND, "team-web", {"spec": {"labels": {TEAM: "shop"}}})
    fleet.delete(KIND, "gpu")
    wait_for_values(fleet, TEAM, {"c": "shop", "d": "shop", "f": "db"})
    wait_until_gone(fleet, "gpu")
    assert fleet.taints("a") == {}
