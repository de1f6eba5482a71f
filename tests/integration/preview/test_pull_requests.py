"""The pull requests that a reviewer must be warned of."""

import pytest
import yaml

from tests.support.fleet import POOL, Fleet, a_budget, a_policy
from tests.support.pods import a_pod, a_volume, a_workload, claiming, need, term

GPU = "example.com/gpu"
PROD = {"matchLabels": {"env": "prod"}}
GPU_POLICY = a_policy("gpu", clusterSelector=PROD, labels={GPU: "1"})
DRAIN = a_policy("drain", taints=[{"key": "drain", "effect": "NoExecute"}])
LOSS = [("a", GPU, None), ("b", GPU, None)]
STRANDED = {
    "cluster": "fleet/orchard",
    "namespace": "default",
    "kind": "Deployment",
    "name": "train",
    "effect": "Unschedulable",
    "pods": 2,
    "reason": f"it needs {GPU}=1",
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
    assert (approved["change"], approved["impact"]) == (plan["held"][0]["change"], [STRANDED])
    fleet.wait_for_labels("b", {GPU: None})


def test_pruning_from_a_wrong_path_says_so_first(fleet, manager, cli, tmp_path):
    fleet.apply_budget("guard", maxDisruptedNodes=1)
    words = f"there is no NodeLabelPolicy in {tmp_path}"
    result = cli("plan", "-f", tmp_path, "--prune", code=1)
    assert words in result.stdout.splitlines()[0]
    assert "budget fleet/guard would be deleted" in result.stdout
    markdown = cli("plan", "-f", tmp_path, "--prune", "-o", "markdown", code=1).stdout
    assert words in markdown.splitlines()[0]
    assert words in cli.json("plan", "-f", tmp_path, "--prune", code=1)["warnings"][0]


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


def test_fail_on_and_what_a_user_may_not_list(fleet, manager, cli):
    api, plane = fleet.workload.api, fleet.workload
    for obj in a_volume("data", term(need(GPU, "Exists"))):
        api.create(obj)
    api.create(a_pod("db", "a", volumes=claiming("data")))
    impact = cli.json("plan", "--fail-on=held,evicted", files=[DRAIN], code=3)["impact"]
    assert [(e["name"], e["pods"]) for e in impact if e["effect"] == "Evicted"] == [
        ("train", 2), ("db", 1),
    ]  # fmt: skip
    cli("plan", "--fail-on=held,conflicts", files=[DRAIN], code=1)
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
