"""`nodes`, `keys` and `import` on a fleet whose keys were set with kubectl."""

import re
import shlex

import yaml

from tests.integration.policies.steps import KIND, wait_for_values, wait_until_gone
from tests.support.commands import Commands
from tests.support.docs import section
from tests.support.fleet import Fleet
from tests.support.planes import capi_crds
from tests.support.pods import a_volume, a_workload, affinity, need, pod_spec, term
from tests.support.process import capi_sync
from tests.support.waiting import wait_for

TEAM, RACK, ODD = "example.com/team", "rack.example.com/id", "example.com/odd"
TAINT = {"key": "example.com/gpu", "value": "", "effect": "NoSchedule"}
LISTED = "clusters", "machines", "machinedeployments", "machinepools"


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
    fleet.label_node("a", {"sandbox": "1", "static": "1"})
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
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "sandbox"},
            "handler": "sandbox",
            "scheduling": {"nodeSelector": {"sandbox": "1"}},
        },
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "etcd-a", "annotations": {"kubernetes.io/config.mirror": "1"}},
            "spec": pod_spec(nodeName="a", nodeSelector={"static": "1"}),
        },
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
    assert names("--uneven") == ["apart", "disk", ODD, "liked", "sandbox", "static"]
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
    assert "< and > are not supported" in cli("nodes", "-l", "k>5", code=2).stderr
    for command, code in ((["nodes"], 0), (["import", "--key", TEAM], 2)):
        assert "namespace nope has no" in cli(*command, "--namespace=nope", code=code).stderr

    # These are the rights that the manual lists. A kind that is not installed needs none.
    kinds = ",".join(f"{each}.cluster.x-k8s.io" for each in LISTED)
    secrets = (f"--resource-name=orchard{own}-kubeconfig" for own in ("", "-capi-sync"))
    for role, *rule in (
        ("lists", "--verb=list", f"--resource={kinds}"),
        ("gets", "--verb=get", "--resource=secrets", *secrets),
    ):
        management.kubectl("create", "clusterrole", role, *rule)
        management.kubectl(
            "create", "clusterrolebinding", role, f"--clusterrole={role}", "--user=ada"
        )
    ada = management.add_user("ada")
    wait_for(lambda: capi_sync("nodes", "--kubeconfig", ada).returncode == 0)
    assert "cluster-name: orchard" in Commands(ada)("import", "--key", RACK).stdout
    [hidden] = Commands(ada).json("nodes")["leftOut"]
    assert (hidden["cluster"], "may not list Secrets" in hidden["reason"]) == ("", True)

    Fleet(management, workload, name="new").create(secret=False, initialized=False)
    assert [each["cluster"] for each in cli.json("keys")["leftOut"]] == ["fleet/new"]
    Fleet(management, workload, name="broken").create().set_kubeconfig("{")
    for command in (["nodes"], ["keys", "--unused"], ["import", "--key", TEAM]):
        assert "fleet/broken" in cli(*command, code=2).stderr
    assert "no cluster was read" in cli("keys", TEAM, "--cluster=broken", code=2).stderr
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
    names = (e["metadata"]["name"] for e in yaml.safe_load_all(imported.stdout) if "spec" in e)
    policies = {name.rpartition("-")[0]: name for name in names}
    assert policies.keys() == {"id", "gpu", "team-web"}
    for name in policies.values():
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
    fleet.wait_for_policy(policies["team-web"], "Conflict")

    fleet.edit(KIND, policies["team-web"], {"spec": {"labels": {TEAM: "shop"}}})
    fleet.delete(KIND, policies["gpu"])
    wait_for_values(fleet, TEAM, {"c": "shop", "d": "shop", "f": "db"})
    wait_until_gone(fleet, policies["gpu"])
    assert fleet.taints("a") == {}
