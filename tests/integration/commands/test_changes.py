"""A change from the alert to its end: approve, undo, pause and history."""

import json
import re

import pytest
import yaml

from tests.integration.limits.steps import add_workload
from tests.integration.policies.steps import KIND
from tests.support.fleet import POOL, SYSTEM, a_budget, a_policy, wait_until_equal
from tests.support.pods import a_workload, affinity, need, term
from tests.support.waiting import wait_for

GPU = "example.com/gpu"
BUILT_IN, POLICY = f"NodeChangeBudget/{SYSTEM}/workloads", "NodeLabelPolicy/fleet/gpu"
NODES = "abc"


@pytest.fixture
def manager(fleet, run):
    """A default install, on which a DaemonSet needs the label that the policy `gpu` sets."""
    for name in NODES:
        fleet.add_pair(name, {POOL: "blue"})
    fleet.apply_policy("gpu", labels={GPU: "yes"})
    manager = run()
    settle(fleet, "yes")
    fleet.add_daemon_set("driver", {GPU: "yes"})
    return manager


def settle(fleet, value):
    """Wait until the Nodes have the value, and the policy says that its edit is done."""
    wait_until_equal(lambda: values(fleet), [value] * 3)
    fleet.wait_for_policy("gpu")

    def let_through():
        kept = json.loads(
            fleet.policy("gpu")["metadata"]["annotations"]["capi-sync.io/let-through"]
        )
        return kept["specs"][kept["version"]]["labels"][GPU]

    wait_for(lambda: let_through() == value)


def values(fleet):
    return [fleet.labels(name).get(GPU) for name in NODES]


def records(fleet):
    return {each["metadata"]["name"]: each for each in fleet.management.api.list("NodeChange")}


def held(fleet, number=1):
    def names():
        found = [name for name, each in records(fleet).items() if each["status"]["phase"] == "Held"]
        return sorted(found) if len(found) == number else None

    return wait_for(names)


def wait_for_phase(fleet, name, phase):
    wait_until_equal(lambda: records(fleet)[name]["status"]["phase"], phase)


def forge(fleet, name, value):
    earlier = json.dumps({"clusterSelector": {}, "labels": {GPU: value}})
    fleet.management.api.patch("NodeChange", name, {"spec": {"earlierSpec": earlier}}, SYSTEM)


def test_a_typo_is_planned_held_approved_and_found_again(fleet, manager, cli, tmp_path):
    assert cli("approve").stdout == "Nothing is held.\n"
    typo = a_policy("gpu", labels={GPU: "yse"}, rollout={"maxDisruptedNodes": 1})
    planned = cli.json("plan", files=[typo, a_budget("new", batchSize=9)], code=1)
    assert {each["why"] for each in planned["held"]} == {"would strand DaemonSet default/driver"}
    assert any("fleet/new is new or tighter, and must land first" in e for e in planned["warnings"])

    fleet.management.api.apply(typo)
    [name] = held(fleet)
    assert {each["name"] for each in planned["held"]} == {name}
    shown = cli("approve", name, input="n\n", code=1).stdout
    assert "Unschedulable  DaemonSet default/driver" in shown
    assert f"capi-sync undo {name}" in shown
    assert f"Did you mean {name}?" in cli("approve", name[:-1], code=2).stderr
    assert "is empty" in cli("approve", "", "--yes", code=2).stderr
    assert [each["name"] for each in cli.json("status")["changes"]] == [name]
    assert cli.json("approve", name, code=1)["heldBy"] == [BUILT_IN, POLICY]

    alone = cli("approve", "fleet/gpu", "--yes").stdout
    assert f"still held by budget {SYSTEM}/workloads" in alone
    assert f"capi-sync approve {name}" in alone
    assert values(fleet) == ["yes"] * 3
    assert cli.json("approve", name, "--now", "--yes")["approved"]
    settle(fleet, "yse")
    wait_for_phase(fleet, name, "Done")
    assert "is not held" in cli("approve", name).stdout

    cli("snapshot", "-o", snapshot := tmp_path / "fleet.snapshot")
    [last, *_] = cli.json("history", "orchard", "a", f"--key={GPU}", "--since=1h")["changes"]
    assert last == cli.json("history", f"--snapshot={snapshot}")["changes"][0]
    assert (last["name"], last["source"], last["phase"]) == (name, POLICY, "Done")
    assert last["keys"] == [{"type": "label", "key": GPU, "old": "yes", "new": "yse"}]
    assert last["approvedBy"] not in ("", "Git", "an annotation")
    assert cli.json("history", "orchard", "z") == cli.json("history", "--key=x") == {"changes": []}
    assert f"{GPU}: yes -> yse" in cli("history").stdout
    assert f"last change: {name}" in cli("explain", "orchard", "a").stdout

    # Now that the change is done, only the Nodes can bear its record out.
    forge(fleet, name, "forged")
    assert "only its record says" in cli("undo", name, "--yes", code=2).stderr
    forge(fleet, name, "yes")
    cli("undo", name, "--yes")
    spec = fleet.policy("gpu")["spec"]
    assert (spec["labels"], spec["rollout"]) == ({GPU: "yes"}, {"maxDisruptedNodes": 1})
    [revert] = held(fleet)
    assert records(fleet)[revert]["spec"]["author"] == "capi-sync-undo"
    assert "capi-sync undo" not in cli("approve", revert, code=1).stdout


def test_plan_says_held_exactly_when_the_manager_holds(fleet, manager, cli):
    shy = affinity(term(need("example.com/new", "DoesNotExist")))
    fleet.workload.api.create(a_workload("DaemonSet", "shy", affinity=shy))
    but_a = {"matchExpressions": [need("kubernetes.io/hostname", "NotIn", "a")]}
    for name in "de":
        fleet.add_pair(name)
    fleet.wait_for_policy("gpu")
    two = {"matchExpressions": [need("kubernetes.io/hostname", "In", "d", "e")]}
    for name, why, spec in (
        ("plain", "", {"labels": {"example.com/plain": "1"}}),
        ("some", "would harm Pods", {"labels": {"example.com/new": "1"}, "nodeSelector": two}),
        ("most", "would strand", {"labels": {"example.com/new": "1"}, "nodeSelector": but_a}),
    ):
        plan = cli.json("plan", files=[policy := a_policy(name, **spec)], code=1)
        fleet.management.api.apply(policy)
        if not why:
            assert plan["held"] == []
            fleet.wait_for_policy(name)
            continue
        [planned] = plan["held"]
        wait_for(lambda e=planned: records(fleet)[e["name"]]["status"]["why"].startswith(e["why"]))
        assert planned["why"].startswith(why)
        assert any(planned["why"] in each for each in plan["warnings"])
        fleet.delete("NodeLabelPolicy", name)
        wait_for_phase(fleet, planned["name"], "Withdrawn")


def test_undo_takes_back_an_edit_a_new_policy_and_a_deletion(fleet, manager, cli):
    with fleet.no_writes():
        fleet.apply_policy("gpu", labels={GPU: "yse"})
        [edit] = held(fleet)
        forge(fleet, edit, "forged")
        earlier = yaml.safe_load(cli("undo", edit, "--dry-run").stdout)
        assert earlier == a_policy("gpu", labels={GPU: "yes"})
        shown = cli("undo", edit, input="n\n", code=1).stdout
        assert re.search(f"(?m)^- +{GPU}: yse\n\\+ +{GPU}: 'yes'$", shown)
        forge(fleet, edit, "yes")
        assert "Git must follow" in cli("undo", edit, input="y\n").stdout
        wait_for_phase(fleet, edit, "Withdrawn")
        assert "taken back already" in cli("undo", edit).stdout

        fleet.apply_policy("evict", taints=[{"key": "example.com/out", "effect": "NoExecute"}])
        [new] = held(fleet)
        assert cli.json("undo", new, "--yes")["action"] == "delete"
        wait_for(lambda: len(fleet.management.api.list("NodeLabelPolicy")) == 1)
        wait_for_phase(fleet, new, "Withdrawn")

        fleet.label("NodeLabelPolicy", "gpu", {"team": "ml"})
        fleet.delete("NodeLabelPolicy", "gpu")
        [deletion] = held(fleet)
        way_back = f"capi-sync undo {deletion}"
        wait_for(lambda: way_back in fleet.policy("gpu")["status"]["conditions"][0]["message"])
        assert way_back in cli("plan", files=[earlier], code=1).stdout
        assert "has been deleted since" in cli("undo", edit, "--yes", code=2).stderr
        cli("undo", deletion, "--yes")
        settle(fleet, "yes")
        metadata = fleet.policy("gpu")["metadata"]
        assert (metadata["labels"], metadata.get("deletionTimestamp")) == ({"team": "ml"}, None)
        wait_for_phase(fleet, deletion, "Withdrawn")

        # This is what a command leaves that is killed halfway.
        fleet.delete("NodeLabelPolicy", "gpu")
        [deletion] = held(fleet)
        fleet.edit("NodeLabelPolicy", "gpu", {"metadata": {"finalizers": None}})
        wait_for(lambda: records(fleet)[deletion]["status"]["phase"] != "Held")
        assert cli.json("undo", deletion, "--yes")["action"] == "restore"
        settle(fleet, "yes")

        # Git takes the policy over again, and can drop what `undo` has put back.
        for _ in ("after a deletion", "after an edit"):
            fleet.apply_policy("gpu", labels={GPU: "yes"})
            assert fleet.apply_policy("gpu")["spec"]["labels"] == {}
            cli("undo", *held(fleet), "--yes")
            wait_for(lambda: all(e["status"]["phase"] != "Held" for e in records(fleet).values()))


@pytest.mark.parametrize("flags", [["--server-side", "--force-conflicts"], []])
def test_a_fix_in_git_can_drop_a_label_that_undo_has_put_back(fleet, manager, cli, flags):
    def apply(**labels):
        policy = a_policy("team", labels={f"example.com/{k}": v for k, v in labels.items()})
        fleet.management.kubectl("apply", *flags, "-f-", input=json.dumps(policy))

    apply(team="ml", old="1")
    fleet.wait_for_labels("a", {"example.com/old": "1"})
    wait_for(lambda: "letThrough" in fleet.policy("team")["status"])
    fleet.wait_for_policy("team")
    fleet.add_daemon_set("agent", {"example.com/team": "ml"})
    apply(new="1")
    cli("undo", *held(fleet), "--yes")
    assert set(fleet.policy("team")["spec"]["labels"]) == {"example.com/team", "example.com/old"}

    apply(team="ml", new="1")
    assert set(fleet.policy("team")["spec"]["labels"]) == {"example.com/team", "example.com/new"}


def test_changes_are_approved_without_the_clusters_and_without_a_record(fleet, manager, cli, run):
    fleet.add_daemon_set("agent", {POOL: "blue"})
    cli("pause")
    for name in NODES:
        fleet.label("Machine", name, {POOL: "green"})
    fleet.apply_policy("gpu", labels={GPU: "yse"})
    cli("resume")
    edit, machines = held(fleet, 2)
    assert f"label {POOL} back" in cli("undo", machines, code=2).stderr
    wait_for(lambda: fleet.budget("workloads", SYSTEM)["status"]["hold"]["changes"][1])
    manager.stop()

    fleet.management.api.delete("Secret", "orchard-kubeconfig", "fleet")
    assert "capi-sync approve" in cli("approve", "--budget", "workloads", code=2).stderr
    fleet.management.api.delete("NodeChange", machines, SYSTEM)
    assert "It has no record" in cli("approve", machines, code=1).stdout
    shown = cli("approve", edit, code=1).stdout
    assert "Its record says that it changes 3 Nodes" in shown
    assert f"{GPU}: yes -> yse" in shown
    result = cli.json("approve", "--now", input="y\ny\n")
    assert [(e["name"], e["approved"]) for e in result["held"]] == [(edit, True), (machines, True)]

    fleet.set_kubeconfig(fleet.workload.kubeconfig.read_text())
    run()
    for name in NODES:
        fleet.wait_for_labels(name, {GPU: "yse", POOL: "green"})


def test_the_commands_work_for_a_user_who_may_not_read_the_records(fleet, cli, commands):
    fleet.add_pair("a")
    fleet.apply_policy("evict", taints=[{"key": "example.com/out", "effect": "NoExecute"}])
    fleet.add_daemon_set("driver", {})
    plane, groups = fleet.management, ["", "cluster.x-k8s.io", "coordination.k8s.io"]
    own = ["nodelabelpolicies", "nodechangebudgets"]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": ["capi-sync.io"], "resources": own, "verbs": ["*"]},
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    plane.api.apply(role | {"metadata": {"name": "on-call"}, "rules": rules})
    plane.kubectl("create", "clusterrolebinding", "on-call", "--clusterrole=on-call", "--user=ada")
    ada = commands(plane.add_user("ada"))
    wait_for(lambda: "may not list nodechanges" in ada("history", code=2).stderr)
    assert ada.json("status")["changes"] == []

    # No manager has run, so the built-in budget is not stored yet either.
    [name] = {each["name"] for each in ada.json("plan", code=1)["held"]}
    assert "deletes the new policy fleet/evict" in ada("undo", name, code=1).stdout
    ada("approve", name, "--yes")
    annotations = fleet.budget("workloads", SYSTEM)["metadata"]["annotations"]
    assert json.loads(annotations["capi-sync.io/approved"])["by"] == "ada"
    assert cli.json("plan", code=1)["held"] == []


def test_pause_needs_no_manager(fleet, cli, run):
    fleet.add_pair("a")
    assert cli.json("resume") == {"paused": False, "changed": False}
    assert "--system-namespace" in cli("pause", "--system-namespace=other", code=2).stderr
    assert "capi-sync resume" in cli("pause").stdout
    assert cli.json("pause") == {"paused": True, "changed": False}
    assert fleet.budget("workloads", SYSTEM)["spec"]["maxStrandedWorkloads"] == 0

    fleet.apply_policy("gpu", labels={GPU: "yes"})
    run()
    fleet.wait_for_budget("workloads", "Paused", SYSTEM)
    wait_for(lambda: [each["phase"] for each in cli.json("status")["changes"]] == ["Paused"])
    assert "The fleet is paused (since " in cli("status", "--check", code=1).stdout
    assert "the fleet is paused" in cli("plan", code=1).stdout
    assert GPU not in fleet.labels("a")

    cli("resume")
    fleet.wait_for_labels("a", {GPU: "yes"})
    assert not cli.json("status")["paused"]


@pytest.mark.parametrize("paused", ["the fleet", "the policy"])
def test_prune_skips_what_a_pause_covers(fleet, cli, run, paused):
    fleet.add_pair("a")
    fleet.apply_policy("gpu", labels={GPU: "yes"})
    manager = run()
    fleet.wait_for_labels("a", {GPU: "yes"})
    manager.stop()

    def pause(value):
        where = ("NodeChangeBudget", "workloads") if paused == "the fleet" else (KIND, "gpu")
        patch = {"metadata": {"annotations": {"capi-sync.io/paused": value}}}
        fleet.management.api.patch(*where, patch, SYSTEM if paused == "the fleet" else "fleet")

    pause("true")
    with fleet.no_writes():
        assert "has the annotation capi-sync.io/paused" in cli("prune", "--yes", code=1).stdout
    pause(None)
    cli("prune", "--yes")
    assert GPU not in fleet.labels("a")


def test_a_plan_names_a_pod_whose_only_node_is_cordoned(fleet, cli, run):
    fleet.add_pair("a")
    fleet.apply_policy("gpu", labels={GPU: "yes"})
    manager = run()
    fleet.wait_for_labels("a", {GPU: "yes"})
    manager.stop()
    add_workload(fleet, "StatefulSet", "db", "a", nodeSelector={GPU: "yes"})
    fleet.workload.api.patch("Node", "a", {"spec": {"unschedulable": True}})
    fleet.edit(KIND, "gpu", {"spec": {"labels": {GPU: "no"}}})

    [found] = cli.json("plan", code=1)["impact"]
    assert (found["name"], found["effect"]) == ("db", "Unschedulable")
    assert found["reason"] == f"it needs {GPU}=yes, once its Nodes are uncordoned and Ready"
