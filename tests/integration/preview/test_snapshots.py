"""A snapshot gives the answers that the fleet gives, and holds nothing secret."""

import json

import yaml

from tests.support.fleet import POOL, SYSTEM, Fleet, a_policy
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, nfd_crds
from tests.support.pods import a_pod, a_workload
from tests.support.process import capi_sync

PASSWORD = "hunter2-in-plain-text"


def offline(file, *args, files=()):
    given = ("-f", "-") if files else ()
    return capi_sync(*args, *given, "--snapshot", file, input=yaml.safe_dump_all(files))


def test_the_answers_are_the_same_with_no_cluster(
    management, other_workload, commands, launch, tmp_path
):
    fleet, api = Fleet(management, other_workload).create(), other_workload.api
    other_workload.install_crds(*nfd_crds())
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    fleet.add_deployment("gpu", {POOL: "gpu"})
    for name in "ab":
        fleet.add_pair(name, {POOL: "gpu"}, deployment="gpu")
        fleet.edit_node(name, {"spec": {"taints": None}})
        api.create(a_node_feature(name, {"cpu.flags": {"avx": ""}}))
    fleet.label_node("b", {"team": "theirs"})
    avx = {"feature": "cpu.flags", "matchExpressions": {"avx": {"op": "Exists"}}}
    rule = {"name": "avx", "labels": {"avx": "1"}, "matchFeatures": [avx]}
    api.apply(a_feature_rule("avx", rule))
    container = {"name": "a", "image": "a", "env": [{"name": "PASSWORD", "value": PASSWORD}]}
    needs = {"nodeSelector": {f"{PREFIX}avx": "1"}, "containers": [container]}
    api.create(a_workload("DaemonSet", "agent", **needs))
    api.create(a_pod("agent-a", "a", "DaemonSet/agent", **needs))
    api.create(a_pod("solo", "b", **needs))
    copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"spec": PASSWORD})}
    fleet.annotate("Cluster", "orchard", copy)
    policy = a_policy("team", labels={"team": "ml"}, taints=[{"key": "t", "effect": "NoSchedule"}])
    policy["spec"]["taints"][0]["effect"] = "PreferNoSchedule"
    management.api.apply(policy)
    fleet.apply_budget("guard", maxDisruptedNodes=1)
    manager = launch(management.kubeconfig, "--features")
    fleet.wait_for_policy("team", "Conflict")
    fleet.wait_for_labels("b", {f"{PREFIX}avx": "1"})
    fleet.wait_for_labels("a", {f"{PREFIX}avx": "1"})
    manager.stop()
    Fleet(management, None, name="lost").create(secret=False)
    Fleet(management, None, name="new").create(secret=False, initialized=False)

    cli, file = commands(management.kubeconfig), tmp_path / "fleet.snapshot"
    assert "Saved 2 Nodes and 2 Pods of 1 cluster" in cli("snapshot", "-o", file, code=2).stderr
    user = yaml.safe_load(other_workload.kubeconfig.read_text())["users"][0]["user"]
    for secret in (PASSWORD, *user.values()):
        assert secret not in file.read_text()

    template = management.api.get("MachineDeployment", "gpu", "fleet")
    del template["spec"]["template"]["metadata"]["labels"][POOL]
    guard = management.api.get("NodeChangeBudget", "guard", "fleet")
    answers = []
    for args, files, code in [
        (["plan", "--prune"], [policy, template, guard], 2),
        (["plan", "--cluster=orchard"], [], 0),
        (["explain", "orchard", "b"], [], 0),
        (["status", "--check"], [], 1),
    ]:
        result = offline(file, *args, "-o", "json", files=files)
        answers.append(cli.json(*args, files=files, code=code))
        assert (result.returncode, json.loads(result.stdout)) == (code, answers[-1])
        assert "the snapshot is" in result.stderr
    plan = answers[0]
    assert {each["key"] for each in plan["changes"]} == {POOL, f"{PREFIX}avx"}
    assert [each["name"] for each in plan["impact"]] == ["agent", "agent", "solo"]
    assert plan["deleted"] == [{"kind": "NodeFeatureRule", "name": "avx", "cluster": fleet.key}]
    assert plan["unread"] == ["cluster fleet/lost", "cluster fleet/new"]
    assert all(plan[key] for key in ("held", "conflicts", "unreachable"))
    assert "was taken with --namespace=''" in offline(file, "plan", "--namespace=x").stderr


def test_a_plain_cluster_and_a_failed_run(workload, commands, tmp_path):
    Fleet(workload, workload).add_node("a")
    file, cli = tmp_path / "fleet.snapshot", commands(workload.kubeconfig, "--local-cluster")
    file.write_text(cli("snapshot", "-o", "-").stdout)
    plan = offline(file, "plan", "-o", "json", files=[a_policy("p", SYSTEM, labels={"a": "b"})])
    assert [each["cluster"] for each in json.loads(plan.stdout)["changes"]] == [f"{SYSTEM}/local"]

    good = file.read_text()
    commands(workload.kubeconfig)("snapshot", "-o", file, code=2)
    assert (file.read_text(), list(tmp_path.iterdir())) == (good, [file])
    assert "cannot write" in cli("snapshot", "-o", tmp_path / "no/such", code=2).stderr
    assert "-o names the file" in cli("snapshot", "-o", "json", code=2).stderr
