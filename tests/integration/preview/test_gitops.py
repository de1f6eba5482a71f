"""The files of api/gitops, and what Flux and Argo CD need of the CRDs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from charts.tools import run_tool
from envtest import ApiError
from tests.support.fleet import SYSTEM, a_budget, a_policy
from tests.support.pods import a_pod
from tests.support.process import ROOT, environment
from tests.support.waiting import wait_for

GITOPS = ROOT / "api/gitops"
GPU = "example.com/gpu"
# It stands in for GitHub: one artifact, and one comment.
GH = """#!/bin/sh
case "$1 $2" in
  "run list") echo 1 ;;
  "run download") cp "$HUB/fleet.snapshot" "$7" ;;
  "pr comment") cp "$7" "$HUB/comment.md" ;;
  *) exit 1 ;;
esac
"""


def health(obj):
    """Run the check in Lua 5.1, as Argo CD does."""
    scripts = yaml.safe_load((GITOPS / "argocd-health.yaml").read_text())["data"]
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(obj, recursive=True)
    return lua.execute(scripts[f"resource.customizations.health.capi-sync.io_{obj['kind']}"]).status


def run_workflow(name, hub, directory, **values):
    """Run each step but the install, as a runner would. Return whether the job passes."""
    [job] = yaml.safe_load((GITOPS / name).read_text())["jobs"].values()
    runner = hub / f"runner-{name}"
    runner.mkdir(exist_ok=True)
    path = os.pathsep.join([str(hub), str(Path(sys.executable).parent), os.environ["PATH"]])
    common = {"HUB": hub, "RUNNER_TEMP": runner, "GITHUB_STEP_SUMMARY": runner / "summary"}
    for step in job["steps"]:
        if "run" in step and not step["run"].startswith("pip install"):
            own = {name: values.get(name, "true") for name in step.get("env", {})}
            env = environment(PATH=path, **{k: str(v) for k, v in (common | own).items()})
            command = ["bash", "-e", "-c", step["run"]]
            if subprocess.run(command, cwd=directory, env=env, timeout=120).returncode:
                return False
    return True


def test_the_workflows_pass_actionlint():
    assert run_tool("actionlint", GITOPS / "plan.yaml", GITOPS / "snapshot.yaml").stdout == ""


@pytest.mark.parametrize("private", ["false", ""])
@pytest.mark.parametrize("name", ["snapshot.yaml", "plan.yaml"])
def test_the_workflows_refuse_a_public_repository(name, private, tmp_path, capfd):
    assert not run_workflow(name, tmp_path, tmp_path, PRIVATE=private)
    assert capfd.readouterr() == (
        "::error::Anyone could download the fleet's snapshot. Use a private repository.\n",
        "",
    )


def test_a_pull_request_goes_from_preview_to_merge_to_approval(fleet, cli, run, tmp_path):
    hub, manifests = tmp_path / "hub", tmp_path / "repository/fleet"
    (manifests / "teams").mkdir(parents=True)
    hub.mkdir()
    (hub / "gh").write_text(GH)
    (hub / "gh").chmod(0o755)
    budget = a_budget("guard", maxDisruptedNodes=1)

    def commit(name, obj):
        (manifests / name).write_text(yaml.safe_dump(obj))

    def merge():
        fleet.management.kubectl("apply", "--server-side", "-R", "-f", manifests)

    def take_snapshot():
        secret = fleet.management.kubeconfig.read_text()
        assert run_workflow("snapshot.yaml", hub, hub, MANAGEMENT_KUBECONFIG=secret)

    def check():
        return run_workflow("plan.yaml", hub, manifests.parent), (hub / "comment.md").read_text()

    for name in "ab":
        fleet.add_pair(name)
        fleet.edit_node(name, {"spec": {"taints": None}})
    fleet.workload.api.create(a_pod("train", "a", nodeSelector={GPU: "1"}))
    commit("budget.yaml", budget)
    commit("teams/gpu.yaml", a_policy("gpu", labels={GPU: "1"}))
    merge()
    for obj in (fleet.policy("gpu"), fleet.budget("guard")):
        assert (obj["status"], health(obj)) == ({"observedGeneration": -1}, "Progressing")
    run()
    fleet.wait_for_policy("gpu")
    fleet.wait_for_budget("guard")
    assert health(fleet.policy("gpu")) == health(fleet.budget("guard")) == "Healthy"
    take_snapshot()

    commit("teams/gpu.yaml", a_policy("gpu", labels={GPU: "2"}))
    passed, comment = check()
    assert not passed
    assert "| Unschedulable | `Pod default/train` | 1 | `2 -> 0` | `fleet/orchard` |" in comment

    fleet.workload.api.request("DELETE", "/api/v1/namespaces/default/pods/train")
    take_snapshot()
    passed, comment = check()
    assert passed
    advice = r"by fleet/guard until: capi-sync approve (\S+) \(change (\S+)\)"
    name, change = re.search(advice, comment).groups()

    merge()
    fleet.wait_for_budget("guard", "ApprovalRequired")
    fleet.wait_for_policy("gpu", "ApprovalRequired")
    # A sync would wait for Progressing, and keep out the commit that approves or reverts.
    assert health(fleet.budget("guard")) == health(fleet.policy("gpu")) == "Degraded"
    policy = fleet.policy("gpu")
    policy["status"]["conditions"][0]["reason"] = "Progressing"
    assert health(policy) == "Healthy"
    assert name in cli("status", "--check", code=1).stdout
    budget["metadata"]["annotations"] = {"capi-sync.io/approved-change": change}
    commit("budget.yaml", budget)
    merge()
    fleet.wait_for_policy("gpu")
    fleet.wait_for_budget("guard")
    cli("status", "--check")

    (hub / "fleet.snapshot").write_text("")
    assert check() == (False, "There is no plan. The log of this job says why.\n")
    edited = fleet.apply_policy("bad", labels={"kubernetes.io/os": "x"})
    fleet.wait_for_policy("bad", "InvalidValue")
    assert health(fleet.policy("bad")) == "Degraded"
    assert health(edited | {"status": fleet.policy("gpu")["status"]}) == "Progressing"


SELECTOR = {"matchLabels": {"s": "1"}, "matchExpressions": [{"key": "e", "operator": "Exists"}]}
FULL = {
    **dict.fromkeys(["clusterSelector", "machineSelector", "nodeSelector"], SELECTOR),
    "labels": {"a": "b"},
    "annotations": {"a": "b"},
    "taints": [{"key": "t", "effect": "NoSchedule"}],
    "labelsFrom": [{"key": "f", "kind": "Machine", "fieldPath": "spec.version"}],
    "propagate": {"labelPrefixes": ["p/"]},
    "rollout": {"batchSize": 1},
}


def test_a_server_side_apply_can_drop_the_last_entry_of_anything(fleet):
    def apply(**spec):
        fleet.apply_policy("p", **FULL)
        return fleet.apply_policy("p", **FULL | spec)["spec"]

    for field in ("labels", "annotations", "taints", "labelsFrom", "rollout"):
        for nothing in (type(FULL[field])(), None):
            assert not apply(**{field: nothing})[field]
    assert apply(propagate={"labelPrefixes": None})["propagate"]["labelPrefixes"] == []
    for field in ("clusterSelector", "machineSelector", "nodeSelector"):
        assert apply(**{field: {}})[field] == {}
        # A slip of indentation must not make a policy select more.
        with pytest.raises(ApiError, match="422"):
            apply(**{field: None})
    assert apply(nodeSelector={"matchLabels": {}})["nodeSelector"] == {"matchLabels": {}}
    fleet.apply_budget("b", clusterSelector=SELECTOR, batchSize=1)
    assert fleet.apply_budget("b", batchSize=1)["spec"]["clusterSelector"] == {}


def test_each_team_is_kept_to_its_own_prefix(fleet):
    plane, ours = fleet.management, "ml.example.com/a"
    if plane.version.startswith("1.29"):
        pytest.skip("ValidatingAdmissionPolicy is on from Kubernetes 1.30")
    fleet.apply_policy("older", labels={"theirs": "1"})
    plane.kubectl("label", "namespace", "fleet", "capi-sync.io/key-prefix=ml.example.com")
    plane.kubectl("apply", "-f", GITOPS / "team-prefix.yaml")

    def refusal(namespace="fleet", **spec):
        path = f"/apis/capi-sync.io/v1alpha1/namespaces/{namespace}/nodelabelpolicies?dryRun=All"
        try:
            plane.api.request("POST", path, a_policy("p", namespace, **spec))
        except ApiError as error:
            return str(error)
        return ""

    def uses(key):
        return [
            {"labels": {ours: "1", key: "1"}},
            {"annotations": {key: "1"}},
            {"taints": [{"key": key, "effect": "NoSchedule"}]},
            {"labelsFrom": [{"key": key, "kind": "Machine", "fieldPath": "spec.version"}]},
            {"propagate": {"labelPrefixes": [key]}},
            {"propagate": {"annotationPrefixes": [key]}},
        ]

    wait_for(lambda: "must start with" in refusal(labels={"theirs": "1"}))
    assert [refusal(**spec) for spec in uses(ours)] == [""] * 6
    for key in ("ml.example.com", "ml.example.com.evil.io/a", "web.example.com/a"):
        for spec in uses(key):
            assert f"{key} is not allowed. Keys in this namespace must start" in refusal(**spec)
    assert "the namespace has no label" in refusal("default", labels={ours: "1"})
    assert refusal(SYSTEM, labels={"any": "1"}) == ""
    fleet.annotate("NodeLabelPolicy", "older", {"a": "b"})
    with pytest.raises(ApiError, match="theirs is not allowed"):
        fleet.apply_policy("older", labels={"theirs": "2"})
    # The server goes on enforcing it for a moment, which the next test must not meet.
    plane.kubectl("delete", "-f", GITOPS / "team-prefix.yaml")
    wait_for(lambda: not refusal(labels={"theirs": "1"}))


def test_what_another_writer_added_to_a_policy_stays_in_the_plan(fleet, cli, run, tmp_path):
    for name in "ab":
        fleet.add_pair(name)
    only_b = {"matchLabels": {"kubernetes.io/hostname": "b"}}
    fleet.label_node("b", only_b["matchLabels"])
    fleet.apply_policy("p", labels={"k": "1"}, nodeSelector=only_b)
    taints = [{"key": "drain", "effect": "NoExecute"}]
    patch = {"spec": {"taints": taints, "labels": {"hand": "1"}}}
    fleet.management.api.patch("NodeLabelPolicy", "p", patch, "fleet", manager="kubectl-patch")
    run()
    fleet.wait_for_policy("p")
    widened = a_policy("p", labels={"k": "1"})
    cli("snapshot", "-o", tmp_path / "s")

    for flags in ([], ["--snapshot", tmp_path / "s"]):
        plan = cli.json("plan", *flags, files=[widened], code=1)
        found = [(each["node"], each["key"], each["old"]) for each in plan["changes"]]
        assert found == [("a", "hand", None), ("a", "k", None), ("a", "drain:NoExecute", None)]
        assert any("another writer has set" in each for each in plan["warnings"])
    fleet.management.api.apply(widened)
    fleet.wait_for_labels("a", {"k": "1", "hand": "1"})
    wait_for(lambda: "drain:NoExecute" in fleet.taints("a"))
