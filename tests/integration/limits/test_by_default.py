"""A default install, with no budget of a user's: what it holds, and what it lets through."""

import json

import pytest

from tests.integration.limits.steps import (
    BUDGET,
    BUILT_IN,
    add_pool,
    add_workload,
    changes,
    edit_built_in,
    relabel,
    tainted,
    wait_for_change,
    wait_until_calm,
)
from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    edit,
    match,
    message,
    taint,
    values,
    wait_for_values,
    wait_until_gone,
)
from tests.support.fleet import GATE, POOL, SYSTEM, taints_of, wait_until_equal
from tests.support.pods import a_cron_job, a_workload, affinity, need, term
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

GPUS, CPUS = "abcd", "wxyz"
PAUSED = "capi-sync.io/paused"
HINTS = "capacity.cluster-autoscaler.kubernetes.io/labels"
GOOD = {"machineSelector": match(role="gpu"), "labels": {GPU: "1"}}


@pytest.fixture
def gpus(fleet):
    """A driver runs on the Nodes that a policy labels, and a web server on all."""
    add_pool(fleet, GPUS)
    add_pool(fleet, CPUS, "cpu")
    add_workload(fleet, "DaemonSet", "driver", GPUS, nodeSelector={GPU: "1"})
    add_workload(fleet, "StatefulSet", "web", GPUS + CPUS)
    fleet.apply_policy("gpu", **GOOD)
    return fleet


def start(fleet, run, *flags):
    manager = run(*flags)
    fleet.wait_for_policy("gpu")
    wait_until_calm(fleet)
    wait_for(lambda: "letThrough" in fleet.policy("gpu")["status"])
    return manager


def pod_lists(fleet):
    found = fleet.workload.audit_log()
    return [e for e in found if e.resource == "pods" and e.user_agent.startswith("capi-sync")]


def hints(fleet):
    return fleet.management.api.get("MachineDeployment", "md", "fleet")["metadata"]["annotations"]


def add_hinted_pool(fleet, nodes=()):
    fleet.add_deployment("md", {"role": "gpu"})
    fleet.annotate("MachineDeployment", "md", {"capi-sync.io/autoscaler-hints": "true"})
    relabel(fleet, nodes, {"cluster.x-k8s.io/deployment-name": "md"})


def test_each_kind_of_mistake_is_held_and_its_revert_writes_nothing(gpus, run):
    fleet, shy = gpus, affinity(term(need(TIER, "DoesNotExist")))
    add_workload(fleet, "DaemonSet", "agent", GPUS, nodeSelector={GPU: "1"}, affinity=shy)
    avoids = {"nodeSelector": {GPU: "1"}, "affinity": affinity(term(need(ZONE, "DoesNotExist")))}
    fleet.workload.api.create(a_workload("ReplicaSet", "canary", "Rollout/canary", **avoids))
    manager = start(fleet, run)
    assert values(fleet, GPU) == dict.fromkeys(GPUS, "1")
    assert pod_lists(fleet) == []
    balancer = "node.kubernetes.io/exclude-from-external-load-balancers"
    mistakes = [
        ({"machineSelector": match(role="gup")}, "strand DaemonSet default/agent"),
        ({"labels": {GPU: "2"}}, "strand DaemonSet default/agent"),
        ({"labels": {GPU: "1", TIER: "1"}}, "strand DaemonSet default/agent"),
        ({"labels": {GPU: "1", ZONE: "1"}}, "default/canary"),
        ({"labels": {GPU: "1", balancer: ""}}, f"harm Pods, since it would add {balancer}"),
        ({"machineSelector": {}, "taints": [taint("t", effect="NoExecute")]}, "strand"),
    ]
    with fleet.no_writes():
        for spec, why in mistakes:
            fleet.apply_policy("gpu", **GOOD | spec)
            record = wait_for_change(fleet, "Held", heldBy=[f"{BUDGET}/{SYSTEM}/{BUILT_IN}"])
            name = record["metadata"]["name"]
            assert why in record["status"]["why"]
            status = fleet.wait_for_budget(BUILT_IN, "ApprovalRequired", SYSTEM)
            assert message(status).endswith(f"capi-sync approve {name}")
            assert message(fleet.wait_for_policy("gpu", "ApprovalRequired")) == message(status)
            assert [e.labels["change"] for e in manager.samples("capi_sync_change_held")] == [name]
            fleet.apply_policy("gpu", **GOOD)
            wait_until_calm(fleet)
        assert len(changes(fleet, "Withdrawn")) == len(mistakes)
        fleet.delete(KIND, "gpu")
        record = wait_for_change(fleet, "Held", nodes="0/4")
    assert record["status"]["keys"] == [{"type": "label", "key": GPU, "old": "1"}]
    assert {"workload": "DaemonSet default/driver", "pods": 4}.items() <= next(
        each for each in record["status"]["impact"] if "driver" in each["workload"]
    ).items()


def test_what_harms_no_pod_goes_at_once_and_is_recorded(gpus, run, cli):
    fleet = gpus
    start(fleet, run)
    for labels in ({TIER: "1"}, {TIER: "2"}, {}):
        fleet.apply_policy("gpu", **GOOD | {"labels": {GPU: "1", **labels}})
        wait_for_values(fleet, TIER, dict.fromkeys(GPUS if labels else (), labels.get(TIER)))
        fleet.wait_for_policy("gpu")
    relabel(fleet, CPUS, {POOL: "new"})
    wait_for(lambda: values(fleet, POOL).items() >= dict.fromkeys(CPUS, "new").items())
    wait_until_calm(fleet)

    def of_the_pool():
        return [each for each in changes(fleet, "Done") if each["spec"].get("key")]

    wait_until_equal(lambda: [e["status"]["nodes"] for e in of_the_pool()][-1:], ["4/4"])
    edits = [e for e in changes(fleet) if TIER in str(e["status"]["keys"])]
    assert [(e["status"]["phase"], e["status"]["nodes"]) for e in edits] == [("Done", "4/4")] * 3
    assert all(each["spec"]["author"] and each["spec"]["earlierSpec"] for each in edits)
    cli("undo", max(edits, key=lambda each: each["spec"]["startedAt"])["metadata"]["name"], "--yes")
    wait_for_values(fleet, TIER, dict.fromkeys(GPUS, "2"))


def test_a_held_edit_reaches_no_joining_node_no_repair_and_no_hint(gpus, run):
    fleet, good = gpus, GOOD | {"taints": [taint("soft", "1", "PreferNoSchedule")]}
    fleet.apply_policy("gpu", **good)
    add_hinted_pool(fleet, GPUS)
    manager = start(fleet, run)
    wait_for(lambda: hints(fleet)[HINTS] == f"{GPU}=1")
    typo = {"labels": {GPU: "l", TIER: "1"}, "taints": [taint("soft", "2", "PreferNoSchedule")]}
    with fleet.no_writes():
        fleet.apply_policy("gpu", **good | typo)
        name = wait_for_change(fleet, "Held", nodes="0/4")["metadata"]["name"]

    for number, joining in enumerate("ef"):
        fleet.add_machine(joining, {"role": "gpu"})
        fleet.add_node(joining, taints=[GATE])
        fleet.wait_for_taints(joining, {"soft:PreferNoSchedule": "1"})
        fleet.edit_node("a", {"metadata": {"labels": {GPU: None}}, "spec": {"taints": None}})
        fleet.wait_for_taints("a", {"soft:PreferNoSchedule": "1"})
        wait_for_values(fleet, GPU, dict.fromkeys(GPUS + "ef"[: number + 1], "1"))
        assert (values(fleet, TIER), hints(fleet)[HINTS]) == ({}, f"{GPU}=1")
        if not number:
            # The record is no authority, so a new manager does without it.
            manager.stop()
            fleet.management.api.delete("NodeChange", name, SYSTEM)
            run()
    wait_for_change(fleet, "Held", nodes="0/6")


def test_an_approved_change_goes_in_batches_and_going_back_is_free(gpus, run, cli):
    fleet = gpus
    start(fleet, run)
    edit(fleet, "gpu", labels={GPU: "2"})
    name = wait_for_change(fleet, "Held")["metadata"]["name"]
    cli("approve", name, "--yes")
    record = wait_for_change(fleet, "Progressing", nodes="1/4")
    assert record["status"]["approvedBy"]
    assert sorted(values(fleet, GPU).values()) == ["1", "1", "1", "2"]
    add_workload(fleet, "DaemonSet", "late", nodeSelector={GPU: "2"})
    cli("undo", name, "--yes")
    wait_for_values(fleet, GPU, dict.fromkeys(GPUS, "1"))
    wait_until_calm(fleet)


def test_a_mistake_that_comes_node_by_node_stops_before_it_strands(fleet, run):
    add_pool(fleet, "abc")
    fleet.workload.api.create(a_cron_job("nightly", nodeSelector={POOL: "gpu"}))
    run()
    wait_for_values(fleet, POOL, dict.fromkeys("abc", "gpu"))
    for name in "ab":
        relabel(fleet, name, {POOL: "typo"})
        fleet.wait_for_labels(name, {POOL: "typo"})
    with fleet.no_writes():
        relabel(fleet, "c", {POOL: "typo"})
        assert "CronJob default/nightly" in wait_for_change(fleet, "Held")["status"]["why"]
    relabel(fleet, "abc", {POOL: "gpu"})
    wait_for_values(fleet, POOL, dict.fromkeys("abc", "gpu"))
    wait_until_calm(fleet)


def test_an_empty_pool_with_hints_counts_as_one_node(fleet, run):
    add_hinted_pool(fleet)
    add_pool(fleet, "w", "cpu")
    add_workload(fleet, "Deployment", "train", replicas=0, nodeSelector={GPU: "1"})
    fleet.apply_policy("gpu", **GOOD)
    start(fleet, run)
    wait_for(lambda: hints(fleet)[HINTS] == f"{GPU}=1")
    edit(fleet, "gpu", labels={GPU: "2"})
    assert "Deployment default/train" in wait_for_change(fleet, "Held")["status"]["why"]
    assert hints(fleet)[HINTS] == f"{GPU}=1"
    fleet.workload.api.delete("Deployment", "train")
    edit(fleet, "gpu", labels={GPU: "3"})
    wait_for(lambda: hints(fleet)[HINTS] == f"{GPU}=3")


def test_a_pod_that_outlives_a_taint_is_guarded_from_a_label_that_it_avoids(fleet, run):
    add_pool(fleet, "ab")
    for name in "ab":
        fleet.edit_node(name, {"spec": {"taints": [taint("theirs")]}})
    add_workload(
        fleet, "DaemonSet", "old", "ab", affinity=affinity(term(need(GPU, "DoesNotExist")))
    )
    fleet.apply_policy("gpu", **GOOD)
    run()
    wait_for_change(fleet, "Held", nodes="0/2")


def test_a_lifted_taint_does_not_come_back_onto_pods(fleet, run):
    add_pool(fleet, GPUS)
    fleet.apply_policy("gpu", taints=[taint("t", effect="NoExecute")])
    start(fleet, run).stop()
    assert tainted(fleet) == set(GPUS)
    fleet.each(lambda name: fleet.edit_node(name, {"spec": {"taints": None}}), GPUS)
    add_workload(fleet, "StatefulSet", "web", GPUS)
    with fleet.no_writes():
        run()
        wait_for_change(fleet, "Held", nodes="0/4")


@pytest.mark.parametrize("selector", ["clusterSelector", "nodeSelector"])
def test_young_nodes_in_service_are_guarded_from_a_new_label(fleet, run, selector):
    evict = [taint("t", effect="NoExecute")]
    fleet.apply_policy("gpu", taints=evict, **{selector: match(env="drain")})
    start(fleet, run)
    add_pool(fleet, GPUS)
    wait_for_values(fleet, POOL, dict.fromkeys(GPUS, "gpu"))
    add_workload(fleet, "StatefulSet", "web", GPUS)
    with fleet.no_writes():
        if selector == "clusterSelector":
            fleet.label("Cluster", fleet.name, {"env": "drain"})
        else:
            fleet.each(lambda name: fleet.label_node(name, {"env": "drain"}), GPUS)
        wait_for_change(fleet, "Held", nodes="0/4")


def test_without_the_right_to_list_pods_every_change_counts(fleet, run):
    rules = [
        {"apiGroups": ["", "apps", "batch"], "verbs": ["*"], "resources": resources.split()}
        for resources in ("nodes namespaces daemonsets deployments", "statefulsets cronjobs jobs")
    ]
    api, rbac = fleet.workload.api, {"apiVersion": "rbac.authorization.k8s.io/v1"}
    named = rbac | {"metadata": {"name": "no-pods"}}
    api.create(named | {"kind": "ClusterRole", "rules": rules})
    binding = {"roleRef": {"kind": "ClusterRole", "name": "no-pods"}}
    binding["subjects"] = [{"kind": "User", "name": "no-pods"}]
    api.create(named | {"kind": "ClusterRoleBinding", **binding})
    fleet.set_kubeconfig(fleet.workload.add_user("no-pods").read_text())
    add_pool(fleet, GPUS)
    fleet.apply_policy("gpu", **GOOD)
    start(fleet, run)
    with fleet.no_writes():
        edit(fleet, "gpu", labels={GPU: "2"})
        status = fleet.wait_for_budget(BUILT_IN, "ApprovalRequired", SYSTEM)
    assert "may not list Pods" in message(status)


def test_a_pause_stops_all_but_a_joining_nodes_keys_and_outlasts_a_restart(gpus, run):
    fleet = gpus
    add_hinted_pool(fleet, GPUS)
    manager = start(fleet, run)
    wait_for(lambda: hints(fleet)[HINTS] == f"{GPU}=1")
    selects_nothing = {"clusterSelector": match(no="cluster")}
    edit_built_in(fleet, {"metadata": {"annotations": {PAUSED: ""}}, "spec": selects_nothing})
    fleet.wait_for_budget(BUILT_IN, "Paused", SYSTEM)
    assert manager.metric("capi_sync_paused") == 1
    with fleet.no_writes():
        fleet.label_node("a", {GPU: None})
        edit(fleet, "gpu", labels={TIER: "1"})
        wait_for_change(fleet, "Paused")
        manager.stop()
        run().wait_until_idle()
    fleet.add_machine("e", {"role": "gpu"})
    fleet.add_node("e", taints=[GATE])
    fleet.wait_for_taints("e", {})
    assert (set(values(fleet, GPU)), values(fleet, TIER)) == (set("bcde"), {})
    assert hints(fleet)[HINTS] == f"{GPU}=1"
    edit_built_in(fleet, {"metadata": {"annotations": {PAUSED: None}}})
    for key in (GPU, TIER):
        wait_for_values(fleet, key, dict.fromkeys("abcde", "1"))
    wait_for(lambda: TIER in hints(fleet)[HINTS])


def test_one_prune_of_a_policy_and_of_every_budget_strips_no_node(fleet, run):
    """The built-in budget is in the system namespace, which `--namespace` does not hide."""
    add_pool(fleet, GPUS)
    fleet.apply_policy("gpu", **GOOD)
    fleet.apply_budget("all", maxDisruptedNodes=1)
    start(fleet, run, "--namespace=fleet")
    wait_for(lambda: fleet.budget("all")["metadata"]["finalizers"])
    uid = fleet.budget(BUILT_IN, SYSTEM)["metadata"]["uid"]
    with fleet.no_writes():
        fleet.management.api.delete(BUDGET, BUILT_IN, SYSTEM)
        fleet.delete(BUDGET, "all")
        fleet.delete(KIND, "gpu")
        wait_for_change(fleet, "Held", heldBy=[f"{BUDGET}/fleet/all"])
    wait_for(lambda: changes(fleet) and BUILT_IN in str(fleet.management.api.list(BUDGET, SYSTEM)))
    assert fleet.budget(BUILT_IN, SYSTEM)["metadata"]["uid"] != uid
    fleet.edit(BUDGET, "all", {"spec": {"maxDisruptedNodes": None, "batchSize": "100%"}})
    wait_until_gone(fleet, "gpu")
    wait_for(lambda: not fleet.management.api.list(BUDGET, "fleet"))


def test_a_cleared_taint_gets_its_old_value_while_the_new_one_is_held(fleet, run):
    add_pool(fleet, GPUS)
    fleet.apply_policy("gpu", taints=[taint("t", "a", "NoExecute")])
    start(fleet, run)
    add_workload(fleet, "StatefulSet", "ml", GPUS, tolerations=[{"key": "t", "value": "a"}])
    edit(fleet, "gpu", taints=[taint("t", "b", "NoExecute")])
    wait_for_change(fleet, "Held")
    with fleet.workload.api.watch("Node") as watch:
        for _ in range(2):
            fleet.each(lambda name: fleet.edit_node(name, {"spec": {"taints": None}}), GPUS)
            for name in GPUS:
                fleet.wait_for_taints(name, {"t:NoExecute": "a"})
    assert {value for _, node in watch.events for value in taints_of(node).values()} == {"a"}
    wait_for_change(fleet, "Held", nodes="0/4")


def test_a_typo_on_top_of_a_begun_change_takes_no_node_back(gpus, run, cli):
    fleet = gpus
    manager = start(fleet, run)
    edit(fleet, "gpu", labels={GPU: "2"})
    cli("approve", wait_for_change(fleet, "Held")["metadata"]["name"], "--yes")
    wait_for_change(fleet, "Progressing", nodes="1/4")
    wait_for(lambda: "begun" in str(fleet.policy("gpu")["metadata"]["annotations"]))
    with fleet.no_writes():
        cli("pause")
        wait_for_change(fleet, "Paused")
        manager.stop()
        edit(fleet, "gpu", labels={GPU: "typo"})
        cli("resume")
        run()
        record = wait_for_change(fleet, "Held", nodes="0/4")
    assert json.loads(record["spec"]["earlierSpec"])["labels"] == {GPU: "2"}


@pytest.mark.parametrize("mode", ["Paused", heavy("DryRun")])
def test_a_mode_that_writes_nothing_does_not_let_a_held_typo_through(gpus, run, mode):
    fleet = gpus
    start(fleet, run)
    edit(fleet, "gpu", machineSelector=match(role="gup"))
    wait_for_change(fleet, "Held")
    edit(fleet, "gpu", mode=mode)
    wait_until_calm(fleet)
    edit(fleet, "gpu", mode="Enforce")
    assert "gup" not in wait_for_change(fleet, "Held")["spec"]["earlierSpec"]
    fleet.add_pair("e", {"role": "gpu"})
    fleet.wait_for_labels("e", {GPU: "1"})


def test_a_list_of_pods_that_hangs_holds_up_no_joining_node_and_no_other_change(gpus, proxy, run):
    fleet = gpus
    start(fleet, run)
    with proxy.hold("list", "pods") as hung:
        edit(fleet, "gpu", labels={GPU: "2"})
        wait_for(lambda: hung.waiting)
        fleet.apply_policy("notes", annotations={TIER: "1"})
        fleet.add_machine("e", {"role": "gpu"})
        fleet.add_node("e", taints=[GATE])
        fleet.wait_for_taints("e", {})
        assert values(fleet, GPU) == dict.fromkeys("abcde", "1")
        wait_for(lambda: TIER in fleet.annotations("a"))
    wait_for(lambda: changes(fleet, "Held"))
