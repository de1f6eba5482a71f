"""The pull requests that a reviewer must be warned of."""

import shlex
from copy import deepcopy

import pytest
import yaml

from capi_sync.api.budget import built_in_manifest
from tests.support.fleet import POOL, SYSTEM, Fleet, a_budget, a_policy
from tests.support.pods import (
    a_cron_job,
    a_disruption_budget,
    a_pod,
    a_volume,
    a_workload,
    claiming,
    need,
    term,
)

GPU = "example.com/gpu"
PROD = {"matchLabels": {"env": "prod"}}
GPU_POLICY = a_policy("gpu", clusterSelector=PROD, labels={GPU: "1"})
DRAIN = a_policy("drain", taints=[{"key": "drain", "effect": "NoExecute"}])
BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
NO_BALANCERS = a_policy("balancers", labels={BALANCERS: ""})
LOSS = [("a", GPU, None), ("b", GPU, None)]
STRANDED = {
    "cluster": "fleet/orchard",
    "namespace": "default",
    "kind": "Deployment",
    "name": "train",
    "effect": "Unschedulable",
    "pods": 2,
    "reason": f"it needs {GPU}=1",
    "fittingNodes": {"before": 2, "after": 0},
    "disruptionBudgets": [],
}


def changes(plan):
    return [(each["node"], each["key"], each["new"]) for each in plan["changes"]]


def save(path, *objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump_all(objects))


def a_cluster(**labels):
    metadata = {"name": "orchard", "namespace": "fleet", "labels": labels}
    kind = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster"}
    return kind | {"metadata": metadata, "spec": {"paused": False}}


@pytest.fixture
def manager(fleet, run):
    """Two Nodes have the GPU label from a policy, and a Deployment needs it."""
    fleet.management.api.apply(a_cluster(env="prod"))
    fleet.management.api.apply(GPU_POLICY)
    fleet.add_deployment("gpu", {POOL: "gpu"})
    fleet.workload.api.create(a_workload("ReplicaSet", "train-1", "Deployment/train"))
    for name in "ab":
        fleet.add_pair(name, {POOL: "gpu"}, deployment="gpu")
        fleet.edit_node(name, {"spec": {"taints": None}})
        fleet.workload.api.create(a_pod(name, name, "ReplicaSet/train-1", nodeSelector={GPU: "1"}))
    manager = run()
    fleet.wait_for_policy("gpu")
    return manager


def test_a_deleted_file_and_a_file_in_a_subdirectory(fleet, manager, cli, tmp_path):
    fleet.apply_budget("guard", maxDisruptedNodes=1)
    fleet.label("NodeLabelPolicy", "gpu", {"team": "ml"})
    save(tmp_path / "other.yaml", a_policy("other"), a_budget("guard", maxDisruptedNodes=1))
    save(tmp_path / "teams/ml/gpu.yaml", GPU_POLICY)
    assert changes(cli.json("plan", "-R", "-f", tmp_path, "--prune")) == []

    plan = cli.json("plan", "-f", tmp_path, "--prune", code=1)
    assert (changes(plan), plan["impact"]) == (LOSS, [STRANDED])
    assert plan["deleted"] == [{"kind": "NodeLabelPolicy", "name": "fleet/gpu", "cluster": ""}]
    assert any("teams. Pass -R" in each for each in plan["warnings"])
    assert changes(cli.json("plan", "-f", tmp_path, "--prune", "-l", "team!=ml")) == []
    assert changes(cli.json("plan", "-f", tmp_path, "--prune", "-l", "team", code=1)) == LOSS

    # The ID that the plan prints is the one that the manager then holds.
    fleet.delete("NodeLabelPolicy", "gpu")
    fleet.wait_for_budget("guard", "ApprovalRequired")
    asked = cli("approve", "--budget", "guard", input="n\n", code=1)
    assert "Unschedulable  Deployment default/train" in asked.stdout
    approved = cli.json("approve", "--budget", "guard", "--yes")
    held = {each["budget"]: each for each in plan["held"]}
    assert (approved["change"], approved["impact"]) == (held["fleet/guard"]["change"], [STRANDED])
    assert approved["alsoHeldBy"] == [f"NodeChangeBudget/{SYSTEM}/workloads"]
    cli("approve", held[f"{SYSTEM}/workloads"]["name"], "--now", "--yes")
    fleet.wait_for_labels("b", {GPU: None})


def test_pruning_from_a_wrong_path_says_so_first(fleet, manager, cli, tmp_path):
    fleet.apply_budget("guard", maxDisruptedNodes=1)
    fleet.wait_for_budget("guard")
    words = f"there is no NodeLabelPolicy in {tmp_path}"
    result = cli("plan", "-f", tmp_path, "--prune", code=1)
    assert words in result.stdout.splitlines()[0]
    assert "budget fleet/guard would be deleted" in result.stdout
    markdown = cli("plan", "-f", tmp_path, "--prune", "-o", "markdown", code=1).stdout
    assert words in markdown.splitlines()[0]
    plan = cli.json("plan", "-f", tmp_path, "--prune", code=1)
    assert words in plan["warnings"][0]
    # A budget that is pruned with the policy still guards it.
    assert {each["budget"] for each in plan["held"]} == {"fleet/guard", f"{SYSTEM}/workloads"}


def test_a_relabelled_cluster_and_an_edited_template(fleet, manager, cli):
    fleet.edit("Cluster", "orchard", {"metadata": {"labels": {"addon": "x"}}}, manager="addons")
    addon = a_policy("addon", clusterSelector={"matchLabels": {"addon": "x"}}, labels={"x": "1"})
    for edited in (a_cluster(env="staging"), a_cluster()):
        plan = cli.json("plan", files=[edited, addon], code=1)
        assert changes(plan) == sorted([*LOSS, ("a", "x", "1"), ("b", "x", "1")])
        assert plan["impact"] == [STRANDED]

    exported = fleet.management.api.get("MachineDeployment", "gpu", "fleet")
    assert cli("plan", files=[exported, a_cluster(env="prod")]).stdout.startswith("No changes")
    exported["spec"]["template"]["metadata"]["labels"][POOL] = "cpu"
    assert changes(cli.json("plan", files=[exported], code=1)) == [(n, POOL, "cpu") for n in "ab"]
    del exported["spec"]["template"]["metadata"]["labels"][POOL]
    assert changes(cli.json("plan", files=[exported], code=1)) == [(n, POOL, None) for n in "ab"]


def test_workloads_without_pods_known_keys_and_budgets(fleet, manager, cli, tmp_path):
    api = fleet.workload.api
    api.create(a_cron_job("nightly", nodeSelector={GPU: "1"}))
    api.create(a_disruption_budget("train", {}, minAvailable=1))
    narrowed = a_policy("gpu", nodeSelector={"matchLabels": {"keep": "1"}}, labels={GPU: "1"})
    fleet.label_node("a", {"keep": "1"})
    cli("snapshot", "-o", file := tmp_path / "fleet.snapshot")
    for source in ([], ["--snapshot", file]):

        def impact(*flags, source=source, **options):
            found = cli.json("plan", *source, *flags, **options)["impact"]
            return [(e["effect"], e["name"], e["pods"], e["disruptionBudgets"]) for e in found]

        assert impact("--fail-on=unschedulable", files=[DRAIN], code=3) == [
            ("Evicted", "train", 2, ["train"]),
            ("Unschedulable", "nightly", 0, []),
            ("Unschedulable", "train", 2, []),
        ]
        assert impact("--fail-on=displaced", files=[narrowed], code=3) == [
            ("Displaced", "train", 1, [])
        ]
        assert impact("--fail-on=known-keys", files=[NO_BALANCERS], code=3) == [
            ("KnownKey", BALANCERS, 0, [])
        ]


@pytest.mark.parametrize("kind", ["Cluster", "Machine", "MachineDeployment", "Node"])
def test_an_edit_that_a_pause_puts_off_is_planned_and_marked(fleet, manager, cli, kind):
    edit, paused = fleet.management.api.get("MachineDeployment", "gpu", "fleet"), ["a", "b"]
    edit["spec"]["template"]["metadata"]["labels"][POOL] = "typo"
    if kind == "Node":
        fleet.edit_node("a", {"metadata": {"annotations": {"capi-sync.io/paused": ""}}})
    else:
        name = {"Cluster": "orchard", "Machine": "a", "MachineDeployment": "gpu"}[kind]
        fleet.annotate(kind, name, pause := {"cluster.x-k8s.io/paused": ""})
        edit["metadata"]["annotations"] = pause if kind == "MachineDeployment" else {}
    files = [edit, a_policy("gpu", clusterSelector=PROD, labels={GPU: "typo"})]
    for flags in ([], ["--changed-only"]):
        plan = cli.json("plan", *flags, "--fail-on=unschedulable", files=files, code=3)
        assert changes(plan) == [(node, key, "typo") for node in "ab" for key in (GPU, POOL)]
        marked = [(each["node"], each["reason"]) for each in plan["paused"]]
        expected = paused[:1] if kind in ("Machine", "Node") else paused
        assert marked == [(node, f"the {kind} is paused") for node in expected]
    assert f"({len(expected)} paused)" in cli("plan", files=files, code=1).stdout


def test_applying_a_policy_that_is_being_deleted_gives_the_way_back(fleet, manager, cli):
    fleet.apply_budget("guard", maxDisruptedNodes=1)
    fleet.wait_for_budget("guard")
    fleet.delete("NodeLabelPolicy", "gpu")
    fleet.wait_for_budget("guard", "ApprovalRequired")
    for files in ([GPU_POLICY], []):
        plan = cli.json("plan", files=files, code=1)
        assert changes(plan) == LOSS
        [way_back] = [each for each in plan["warnings"] if "is being deleted" in each]
    cli(*shlex.split(way_back.partition("run: capi-sync ")[2]), "--yes")
    fleet.management.api.apply(GPU_POLICY)
    fleet.wait_for_budget("guard", "Enforced")
    assert changes(cli.json("plan")) == []


def test_changed_only_blames_the_files_for_what_they_cause(fleet, manager, cli):
    guard = a_budget("guard", clusterSelector=PROD, maxDisruptedNodes=1)
    typo = a_policy("gpu", clusterSelector=PROD, labels={GPU: "typo"})
    fleet.management.api.apply(guard)
    fleet.wait_for_budget("guard")
    fleet.management.api.apply(typo)
    fleet.wait_for_budget("guard", "ApprovalRequired")
    Fleet(fleet.management, None, name="lab").create(secret=False)

    def plan(*files, code):
        flags = "--changed-only", "--fail-on=held,unschedulable,conflicts,warnings"
        return cli.json("plan", *flags, files=files, code=code)

    mine = a_policy("mine", clusterSelector=PROD, labels={"mine": "1"})
    found = plan(guard, typo, mine, code=1)
    assert changes(found) == [(node, "mine", "1") for node in "ab"]
    assert not any(found[key] for key in ("held", "impact", "unreachable", "unread", "warnings"))
    assert found["others"] == (
        "Left out: 2 changes that the files do not cause, "
        "and 1 unreachable cluster that they cannot affect."
    )
    assert changes(plan(guard, typo, code=0)) == []
    assert "withdraw 2 pending changes" in plan(guard, GPU_POLICY, code=0)["others"]
    # The lab may be affected by a policy that selects it, or by its own Cluster.
    lab = a_cluster(env="prod")
    lab["metadata"]["name"] = "lab"
    for file in (a_policy("everywhere", labels={"x": "1"}), lab):
        assert [each["cluster"] for each in plan(file, code=2)["unreachable"]] == ["fleet/lab"]
    # Files that let a held change through are its cause.
    approved, built_in = deepcopy(guard), built_in_manifest(SYSTEM)
    held = {e["budget"]: e["change"] for e in cli.json("plan", "--cluster=orchard", code=1)["held"]}
    for file, name in ((approved, "fleet/guard"), (built_in, f"{SYSTEM}/workloads")):
        file["metadata"]["annotations"] = {"capi-sync.io/approved-change": held.pop(name)}
    assert not held
    assert changes(plan(approved, typo, code=0)) == []
    fleet.delete("Cluster", "lab")  # The built-in budget reaches it too.
    for file in (approved, a_budget("guard", clusterSelector=PROD, batchSize=5)):
        found = plan(file, built_in, typo, code=3)
        assert (len(found["changes"]), found["impact"]) == (2, [STRANDED])
    assert "Name them with -f" in cli("plan", "--changed-only", code=2).stderr


def test_the_id_of_my_change_does_not_approve_anothers(fleet, manager, cli):
    fleet.management.api.apply(a_policy("gpu", clusterSelector=PROD, labels={GPU: "typo"}))
    fleet.wait_for_policy("gpu", "ApprovalRequired")
    mine = [DRAIN, NO_BALANCERS]

    theirs, own = sorted(cli.json("plan", files=mine, code=1)["held"], key=lambda e: e["also"])
    assert (theirs["name"][:4], theirs["also"]) == ("gpu-", [])
    assert sorted(e.partition("-")[0] for e in (own["name"], *own["also"])) == [
        "balancers",
        "drain",
    ]
    assert cli.json("plan", "--changed-only", files=mine, code=1)["held"] == [own]

    built_in = built_in_manifest(SYSTEM)
    built_in["metadata"]["annotations"] = {"capi-sync.io/approved-change": own["change"]}
    left = cli.json("plan", files=[*mine, built_in], code=1)["held"]
    assert [(each["name"], each["also"]) for each in left] == [(theirs["name"], [])]


def test_fail_on_and_what_a_user_may_not_list(fleet, manager, cli):
    api, plane = fleet.workload.api, fleet.workload
    for obj in a_volume("data", term(need(GPU, "Exists"))):
        api.create(obj)
    api.create(a_pod("db", "a", volumes=claiming("data")))
    impact = cli.json("plan", "--fail-on=held,evicted", files=[DRAIN], code=3)["impact"]
    assert [(e["name"], e["pods"]) for e in impact if e["effect"] == "Evicted"] == [
        ("train", 2), ("db", 1),
    ]  # fmt: skip
    cli("plan", "--fail-on=conflicts", files=[DRAIN], code=1)
    cli("plan", "--fail-on=held", files=[DRAIN], code=3)
    cli("plan", "--fail-on=held,conflicts", files=[a_policy("new", labels={"x": "1"})], code=1)
    cli("plan", "--fail-on=warnings", files=[a_policy("lost", "elsewhere")], code=3)
    relabel = {"files": [a_cluster()], "code": 3}
    impact = cli.json("plan", "--fail-on", "unschedulable", **relabel)["impact"]
    assert impact[1]["reason"] == f"its volume's node affinity depends on {GPU}"

    manager.stop()
    plane.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    plane.kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=nodes")
    fleet.set_kubeconfig(plane.add_user("nodes").read_text())
    shown = cli("plan", files=[DRAIN], code=1).stdout
    assert "Impact: unknown in 1 cluster." in shown
    assert "in fleet/orchard is unknown: its kubeconfig may not list Pods" in shown
    plan = cli.json("plan", "--fail-on=evicted", files=[DRAIN], code=2)
    assert [each["cluster"] for each in plan["impactUnknown"]] == [fleet.key]


def test_pods_are_listed_in_pages_and_only_for_a_change_that_bears_on_them(fleet, proxy, cli):
    fleet.add_pair("a")
    fleet.each(lambda n: fleet.workload.api.create(a_pod(f"p{n}", "a", "Job/j")), range(260))
    cli("plan", files=[a_policy("note", annotations={"a": "b"})], code=1)
    assert proxy.requests("list", "pods") == []
    assert [each["pods"] for each in cli.json("plan", files=[DRAIN], code=1)["impact"]] == [260]
    assert len(proxy.requests("list", "pods")) == 2
    with proxy.hold("list", "pods"):
        plan = cli.json("plan", "--cluster-timeout=2s", files=[DRAIN], code=1)
    assert (len(plan["changes"]), len(plan["impactUnknown"])) == (1, 1)


def test_a_cluster_that_was_not_read_is_not_unchanged_and_fails_the_check(fleet, manager, cli):
    cli("status", "--check")
    Fleet(fleet.management, None, name="lost").create(secret=False)
    for output in ("table", "markdown"):
        shown = cli("plan", "--fail-on=warnings", "-o", output, code=2).stdout
        assert "No changes" not in shown
        assert "cluster fleet/lost" in shown
    assert "cluster fleet/lost is not served" in cli("status", "--check", code=1).stderr

    assert cli("plan", "--cluster", fleet.key).stdout == "No changes to 2 Nodes in 1 cluster.\n"
    status = cli.json("status", "--check", "--cluster", fleet.key)
    assert [each["cluster"] for each in status["clusters"]] == [fleet.key]
    assert cli.json("status", "--cluster=lost")["policies"] == []
    assert "Did you mean fleet/lost?" in cli("plan", "--cluster=fleet/lots", code=2).stderr

    manager.stop()
    fleet.apply_budget("new", maxDisruptedNodes=1)
    fleet.label_node("a", {GPU: None})
    failed = cli("status", "--check", "--cluster", fleet.key, code=1).stderr
    for words in ("has 1 Node out of sync", "policy fleet/gpu is not", "budget fleet/new is not"):
        assert words in failed
