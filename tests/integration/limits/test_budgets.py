"""NodeChangeBudget: what it holds, how it is approved, and what happens when it is not known."""

import json

import pytest

from capi_sync.api.policy_crd import budget_crd
from tests.integration.limits.steps import (
    BUDGET,
    FROM_GIT,
    RECORD,
    add_pool,
    recreate,
    relabel,
    wait_for_budget_hold,
    wait_for_change,
    wait_until_waiting,
)
from tests.integration.policies.steps import GPU, TIER, edit, match, message, taint, wait_for_values
from tests.support.fleet import GATE, POOL, RACK, Fleet, a_budget, a_policy
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, nfd_crds
from tests.support.waiting import wait_for

BY_HAND = "capi-sync.io/approved"


def annotations(fleet):
    return fleet.budget("all")["metadata"].get("annotations", {})


def guarded(fleet, run, *flags, limit=2):
    add_pool(fleet, "abcd")
    fleet.apply_budget("all", maxDisruptedNodes=limit)
    manager = run(*flags)
    fleet.wait_for_budget("all")
    wait_for_values(fleet, POOL, dict.fromkeys("abcd", "gpu"))
    return manager


def test_a_relabelled_pool_is_held_while_all_else_goes_on(fleet, run, cli):
    fleet.apply_policy("tier", nodeSelector={"matchLabels": {"kubernetes.io/hostname": "a"}})
    edit(fleet, "tier", labels={TIER: "1"})
    manager = guarded(fleet, run)
    with fleet.no_writes():
        relabel(fleet, "abcd", {POOL: "typo"})
        status = wait_for_budget_hold(fleet, "all", 4)
    assert status["hold"] == {
        "nodes": 4,
        "clusters": [fleet.key],
        "changes": [f"LabelChanged {POOL}"],
    }
    name = wait_for_change(fleet, "Held")["metadata"]["name"]
    assert message(status).endswith(f"capi-sync approve {name}")
    assert manager.metric("capi_sync_budget_held_nodes", budget="fleet/all") == 4
    assert fleet.wait_for_event("ApprovalRequired")["regarding"]["kind"] == BUDGET
    assert len(manager.logged(reason="ApprovalRequired")) == 1

    (held,) = cli.json("plan", code=1)["held"]
    assert (held["budget"], held["nodes"], held["limit"]) == ("fleet/all", 4, 2)
    (key,) = [k for k in cli.json("explain", fleet.key, "b")["keys"] if k["key"] == POOL]
    assert (key["state"], key["value"]) == ("held", "gpu")
    (shown,) = (each for each in cli.json("status")["budgets"] if each["budget"] == "fleet/all")
    assert (shown["heldNodes"], shown["reason"]) == (4, "ApprovalRequired")

    # Another change within the room, a new key, a joining Node and a repair do not wait.
    with fleet.counting_writes() as writes:
        edit(fleet, "tier", labels={TIER: "2"})
        fleet.wait_for_labels("a", {TIER: "2", POOL: "gpu"})
    assert len(writes) == 1
    assert list(json.loads(fleet.annotations("a")[RECORD])["budgets"]) == [f"{BUDGET}/fleet/all"]
    fleet.label("Machine", "b", {RACK: "r1"})
    fleet.wait_for_labels("b", {RACK: "r1", POOL: "gpu"})
    fleet.add_machine("e", {POOL: "typo"})
    fleet.add_node("e", {POOL: "from-the-image"}, taints=[GATE])
    fleet.wait_for_labels("e", {POOL: "typo"})
    fleet.wait_for_taints("e", {})
    fleet.label_node("e", {POOL: "drift"})
    fleet.wait_for_labels("e", {POOL: "typo"})

    with fleet.no_writes():
        relabel(fleet, "abcd", {POOL: "gpu"})
        assert "hold" not in fleet.wait_for_budget("all")


def test_a_deleted_feature_rule_is_held_across_a_move(fleet, run, cli):
    api, label = fleet.workload.api, f"{PREFIX}gpu"
    for crd in nfd_crds():
        api.create(crd)
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    for name in "abcd":
        wait_for(lambda name=name: api.create(a_node_feature(name)))
    wait_for(lambda: api.create(a_feature_rule("gpu", {"name": "gpu", "labels": {label: "true"}})))
    manager = guarded(fleet, run, "--features")
    wait_for_values(fleet, label, dict.fromkeys("abcd", "true"))
    with fleet.no_writes():
        api.delete("NodeFeatureRule", "gpu")
        status = wait_for_budget_hold(fleet, "all", 4)
        assert f"NodeFeatureRule/gpu/gpu would remove {label} from 4 Nodes" in message(status)
        manager.stop()
        recreate(fleet, BUDGET, "all")
        wait_until_waiting(run("--features"), 4)
        wait_for_budget_hold(fleet, "all", 4)
    assert cli.json("approve", "--budget", "fleet/all", "--yes")["approved"]
    wait_for_values(fleet, label, {})
    wait_for(lambda: BY_HAND not in annotations(fleet))
    fleet.wait_for_budget("all")


def test_the_same_change_is_approved_for_a_second_pool_after_a_replace(fleet, run, cli):
    """The first pool's Nodes still name their approval, and must not count against the second."""
    guarded(fleet, run, limit=0)
    add_pool(fleet, "efgh")
    wait_for_values(fleet, POOL, dict.fromkeys("abcdefgh", "gpu"))
    for pool in ("abcd", "efgh"):
        fleet.annotate(BUDGET, "all", dict.fromkeys(annotations(fleet)))
        relabel(fleet, pool, {POOL: "new"})
        wait_for_budget_hold(fleet, "all", 4)
        assert cli.json("approve", "--budget", "fleet/all", "--yes")["nodes"] == 4
        for name in pool:
            fleet.wait_for_labels(name, {POOL: "new"})
        wait_for(lambda: BY_HAND not in annotations(fleet))
        fleet.wait_for_budget("all")


def test_an_approval_from_git_covers_its_change_and_no_other(fleet, run, cli):
    fleet.apply_policy("gpu", labels={GPU: "1"})
    guarded(fleet, run)
    fleet.wait_for_policy("gpu")
    policy, budget = a_policy("gpu", labels={GPU: "2"}), a_budget("all", maxDisruptedNodes=2)
    (held,) = cli.json("plan", files=[policy, budget], code=1)["held"]
    assert held["change"].endswith("-4")
    budget["metadata"]["annotations"] = {FROM_GIT: held["change"]}
    assert cli.json("plan", files=[policy, budget], code=1)["held"] == []

    for each in (budget, policy):
        fleet.management.api.apply(each)
    wait_for_values(fleet, GPU, dict.fromkeys("abcd", "2"))
    wait_for(lambda: len(fleet.budget("all")["status"]["conditions"]) == 2)
    assert fleet.budget("all")["metadata"]["annotations"][FROM_GIT] == held["change"]

    # The ID is used up, even for the very same change, and `plan` offers another.
    wait_for(lambda: "begun" not in str(fleet.budget("all")["status"]))
    edit(fleet, "gpu", labels={GPU: "1"})
    wait_for_budget_hold(fleet, "all", 4)
    cli("approve", "--budget", "fleet/all", "--yes")
    wait_for_values(fleet, GPU, dict.fromkeys("abcd", "1"))
    wait_for(lambda: BY_HAND not in annotations(fleet))
    with fleet.no_writes():
        edit(fleet, "gpu", labels={GPU: "2"})
        wait_for_budget_hold(fleet, "all", 4)
    (again,) = cli.json("plan", code=1)["held"]
    assert again["change"] == held["change"].replace("-4", "-5")


def test_an_approval_from_git_waits_for_a_change_that_comes_in_parts(fleet, run, cli):
    guarded(fleet, run, limit=0)
    relabel(fleet, "abcd", {POOL: "cpu"})
    wait_for_budget_hold(fleet, "all", 4)
    (held,) = cli.json("plan", code=1)["held"]
    relabel(fleet, "abcd", {POOL: "gpu"})
    fleet.wait_for_budget("all")

    fleet.annotate(BUDGET, "all", {FROM_GIT: held["change"]})
    for name in "abc":
        relabel(fleet, name, {POOL: "cpu"})
        fleet.wait_for_labels(name, {POOL: "cpu"})
    with fleet.no_writes("d"):
        relabel(fleet, "d", {POOL: "typo"})
        wait_for_budget_hold(fleet, "all", 1)


def test_an_approval_waits_for_a_shard_that_is_down(fleet, other_workload, run, launch, cli):
    shard = {"capi-sync.io/shard": "b"}
    east = Fleet(fleet.management, other_workload, name="east").create(labels=shard)
    add_pool(east, "xyz")
    other = launch(fleet.management.kubeconfig, "--shard=b")
    guarded(fleet, run, limit=0)
    wait_for_values(east, POOL, dict.fromkeys("xyz", "gpu"))
    relabel(east, "xyz", {POOL: "cpu"})
    wait_for_budget_hold(fleet, "all", 3)
    other.stop()
    relabel(fleet, "abcd", {POOL: "cpu"})
    wait_for(lambda: fleet.budget("all")["status"]["hold"]["nodes"] == 7)

    assert cli.json("approve", "--budget", "fleet/all", "--yes")["nodes"] == 7
    wait_for_values(fleet, POOL, dict.fromkeys("abcd", "cpu"))
    wait_for(lambda: '"finished":true' in "".join(annotations(fleet).values()))
    launch(fleet.management.kubeconfig, "--shard=b")
    wait_for_values(east, POOL, dict.fromkeys("xyz", "cpu"))


def test_a_relabelled_cluster_does_not_leave_its_budget_behind(fleet, run, cli):
    fleet.label("Cluster", fleet.name, {"env": "prod"})
    add_pool(fleet, "abcd")
    fleet.apply_policy("gpu", clusterSelector=match(env="prod"), labels={GPU: "1"})
    fleet.apply_budget("all", clusterSelector=match(env="prod"), maxDisruptedNodes=1)
    manager = run()
    wait_for_values(fleet, GPU, dict.fromkeys("abcd", "1"))
    wait_for(lambda: "guarded" in str(annotations(fleet)))
    manager.stop()
    with fleet.no_writes():
        fleet.label("Cluster", fleet.name, {"env": "prd"})
        wait_until_waiting(run(), 4)
        wait_for_budget_hold(fleet, "all", 4)
        fleet.edit(BUDGET, "all", {"spec": {"clusterSelector": match(env="other")}})
        wait_for_budget_hold(fleet, "all", 4)
        fleet.apply_budget("renamed", clusterSelector=match(env="prod"), maxDisruptedNodes=1)
        fleet.delete(BUDGET, "all")
        wait_for_budget_hold(fleet, "all", 4)
    cli("approve", "--budget", "fleet/all", "--yes")
    wait_for_values(fleet, GPU, {})


def test_a_cluster_that_holds_a_change_and_goes_down_can_be_let_go(fleet, other_workload, run):
    east = Fleet(fleet.management, other_workload, name="east").create()
    for each, names in ((fleet, "a"), (east, "xyz")):
        add_pool(each, names)
        each.label("Cluster", each.name, {"site": each.name})
    fleet.apply_budget("all", maxDisruptedNodes=1)
    manager = run()
    wait_for_values(east, POOL, dict.fromkeys("xyz", "gpu"))
    relabel(east, "xyz", {POOL: "typo"})
    wait_for_budget_hold(fleet, "all", 3)
    fleet.delete("Secret", "east-kubeconfig")
    manager.stop()
    relabel(east, "xyz", {POOL: "gpu"})
    run()
    with fleet.no_writes():
        relabel(fleet, "a", {POOL: "new"})
        wait_for(lambda: fleet.budget("all")["status"]["hold"]["nodes"] == 4)
    fleet.edit(BUDGET, "all", {"spec": {"clusterSelector": match(site=fleet.name)}})
    fleet.wait_for_labels("a", {POOL: "new"})


def test_a_percentage_is_of_the_nodes_that_can_run_pods(fleet, run):
    add_pool(fleet, "abcde")
    fleet.apply_budget("all", maxDisruptedNodes="20%")
    fleet.each(lambda number: fleet.add_node(f"joining-{number}", taints=[GATE]), range(10))
    run()
    wait_for_values(fleet, POOL, dict.fromkeys("abcde", "gpu"))
    relabel(fleet, "a", {POOL: None})
    fleet.wait_for_labels("a", {POOL: None})
    with fleet.no_writes():
        relabel(fleet, "b", {POOL: None})
        wait_for_budget_hold(fleet, "all", 1)


def test_a_taint_keeps_its_old_effect_while_the_new_one_is_held(fleet, run):
    add_pool(fleet, "ab")
    fleet.apply_budget("all", maxDisruptedNodes=0, counts=["NoExecuteAdded"])
    fleet.apply_policy("gpu", taints=[taint("t")])
    run()
    fleet.wait_for_policy("gpu")
    with fleet.no_writes():
        edit(fleet, "gpu", taints=[taint("t", effect="NoExecute")])
        wait_for_budget_hold(fleet, "all", 2)
    assert fleet.taints("a") == {"t:NoSchedule": "v"}


@pytest.mark.parametrize(
    ("name", "text"), [(BY_HAND, "yes"), (BY_HAND, '{"nodes":4}'), (FROM_GIT, "yes-4")]
)
def test_a_malformed_approval_is_named_and_approves_nothing(fleet, run, name, text):
    manager = guarded(fleet, run)
    with fleet.no_writes():
        relabel(fleet, "abcd", {POOL: None})
        wait_for_budget_hold(fleet, "all", 4)
        fleet.annotate(BUDGET, "all", {name: text})
        assert f"{name} is malformed" in fleet.wait_for_event("ApprovalMalformed")["note"]
        wait_until_waiting(manager, 4)
    assert len(manager.logged(reason="ApprovalMalformed")) == 1


def test_a_damaged_record_is_named_and_counts_as_a_disruption(fleet, run):
    manager = guarded(fleet, run, limit=1)
    fleet.annotate_node("a", {RECORD: '{"version":'})
    assert RECORD in str(manager.wait_for_log(reason="RecordDamaged", node="a"))
    with fleet.no_writes("b"):
        relabel(fleet, "b", {POOL: None})
        wait_for_budget_hold(fleet, "all", 1)


def test_a_forbidden_budget_stops_only_disruptions(fleet, launch, management_proxy):
    add_pool(fleet, "a")
    with management_proxy.answer(403, resource="nodechangebudgets"):
        manager = launch(management_proxy.kubeconfig)
        assert "forbidden" in manager.wait_for_log(reason="BudgetsUnknown")["event"]
        fleet.wait_for_labels("a", {POOL: "gpu"})
        relabel(fleet, "a", {POOL: "cpu", RACK: "r1"})
        fleet.wait_for_labels("a", {POOL: "gpu", RACK: "r1"})
        assert manager.metric("capi_sync_budgets_unreadable") == 1
    fleet.wait_for_labels("a", {POOL: "cpu"})


def test_no_crd_means_the_built_in_budget_and_an_unparsable_budget_stops_disruptions(
    fleet, run, cli
):
    api, crd = fleet.management.api, budget_crd()
    name = crd["metadata"]["name"]
    lax = json.loads(json.dumps(crd))
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = anything
    add_pool(fleet, "a")
    try:
        api.delete("CustomResourceDefinition", name)
        wait_for(lambda: name not in str(api.list("CustomResourceDefinition")))
        manager = run()
        fleet.wait_for_labels("a", {POOL: "gpu"})
        relabel(fleet, "a", {POOL: "cpu"})
        fleet.wait_for_labels("a", {POOL: "cpu"})
        assert cli.json("plan")["unguarded"] == []

        fleet.management.install_crds(lax)
        fleet.apply_budget("broken", maxDisruptedNodes="many")
        assert "fleet/broken" in manager.wait_for_log(reason="BudgetsUnknown")["event"]
        relabel(fleet, "a", {POOL: "typo", RACK: "r1"})
        fleet.wait_for_labels("a", {POOL: "cpu", RACK: "r1"})
        assert "fleet/broken" in cli("plan", code=1).stdout
        fleet.delete(BUDGET, "broken")
        fleet.wait_for_labels("a", {POOL: "typo"})
    finally:
        fleet.management.install_crds(crd)
