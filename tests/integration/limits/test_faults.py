"""Known ways past a limit, and of jamming one."""

import pytest

from envtest import ApiError
from tests.integration.faults.test_admission import webhook
from tests.integration.limits.steps import (
    BUDGET,
    RECORD,
    add_pool,
    gaps,
    recreate,
    relabel,
    tainted,
    wait_for_budget_hold,
    wait_until_waiting,
)
from tests.integration.policies.steps import (
    GPU,
    KIND,
    ZONE,
    edit,
    match,
    message,
    taint,
    values,
    wait_for_hold,
    wait_for_message,
    wait_for_values,
    wait_until_gone,
)
from tests.support.fleet import POOL, Fleet
from tests.support.waiting import wait_for

LIMIT = {"maxDisruptedNodes": 2}


def gpu_policy(fleet, rollout):
    fleet.apply_policy("gpu", machineSelector=match(role="gpu"), labels={GPU: "1"}, rollout=rollout)


def test_a_write_whose_reply_is_lost_counts_and_is_logged(fleet, proxy, run):
    add_pool(fleet, "abcdef")
    gpu_policy(fleet, LIMIT)
    manager = run()
    fleet.wait_for_policy("gpu")
    with proxy.lose_reply(504, "patch", "nodes") as lost:
        relabel(fleet, "ab", {"role": None})
        wait_for_values(fleet, GPU, dict.fromkeys("cdef", "1"))
        for names, held in [("cd", 2), ("ef", 4)]:
            relabel(fleet, names, {"role": None})
            wait_for_hold(fleet, "gpu", held)
    assert {each.name for each in lost.requests} == set("ab")
    assert values(fleet, GPU) == dict.fromkeys("cdef", "1")
    for name in "ab":
        manager.wait_for_log(node=name, key=GPU, new=None)


@pytest.mark.parametrize("how", ["the Machines move", "the first is deleted"])
def test_two_paced_policies_hand_over_a_key_at_the_slower_pace(fleet, run, how):
    add_pool(fleet, "abc")
    run()
    fast, slow = {"batchSize": 2, "interval": "1s"}, {"batchSize": 1, "interval": "1s"}
    second = {"machineSelector": match(role="cpu")} if how == "the Machines move" else {}
    first = {"machineSelector": match(role="gpu"), "priority": 1}
    fleet.apply_policy("a", labels={GPU: "a"}, rollout=fast, **first)
    fleet.wait_for_policy("a")
    fleet.apply_policy("b", labels={GPU: "b"}, rollout=slow, **second)
    wait_for(lambda: fleet.policy("b").get("status"))
    with fleet.counting_writes() as writes:
        if second:
            relabel(fleet, "abc", {"role": "cpu"})
        else:
            fleet.delete(KIND, "a")
        wait_for_values(fleet, GPU, dict.fromkeys("abc", "b"))
        wait_for(lambda: len(fleet.node_writes()) >= 3)
    assert len(writes) == 3
    assert min(gaps(writes)) >= 1


@pytest.mark.heavy
def test_refused_writes_do_not_save_up_their_places(fleet, run):
    add_pool(fleet, "abcd")
    run()
    gpu_policy(fleet, {"batchSize": 1, "interval": "1s"})
    fleet.wait_for_policy("gpu")
    refused, refusing = set(), True

    def answer(old, new):
        if refusing:
            refused.add(new["metadata"]["name"])
            return {"allowed": False, "status": {"code": 403, "message": "not now"}}
        return None

    with webhook(fleet, "Validating", answer):
        wait_for(lambda: is_refused(fleet))
        refused.clear()
        edit(fleet, "gpu", labels={GPU: "2"})
        wait_for(lambda: len(refused) == 4)
        with fleet.counting_writes() as writes:
            refusing = False
            wait_for(lambda: set(values(fleet, GPU).values()) == {"2"}, timeout=90)
    landed = [each for each in writes if each.code == 200 and "dryRun" not in each.uri]
    assert len(landed) == 4
    assert min(gaps(landed)) >= 1


def is_refused(fleet):
    try:
        fleet.label_node("a", {"probe": "yes"})
    except ApiError:
        return True
    fleet.label_node("a", {"probe": None})
    return False


def test_a_policy_that_takes_a_key_waits_for_the_limit_of_its_holder(fleet, run):
    add_pool(fleet, "abc")
    fleet.apply_policy("zone", labels={ZONE: "z1"}, rollout={"maxDisruptedNodes": 1})
    run()
    fleet.wait_for_policy("zone")
    with fleet.no_writes():
        fleet.apply_policy("typo", priority=10, labels={ZONE: "z2"})
        assert "NodeLabelPolicy/fleet/typo would change" in message(wait_for_hold(fleet, "zone", 3))
        wait_for_message(fleet, "typo", "capi-sync approve typo-", "ApprovalRequired")
        fleet.delete(KIND, "typo")
        wait_until_gone(fleet, "typo")
        assert "hold" not in fleet.wait_for_policy("zone")


def test_a_restart_does_not_make_young_nodes_new_to_a_held_taint(fleet, run):
    manager = run()
    evict = [taint("t", effect="NoExecute")]
    fleet.apply_policy("gpu", machineSelector=match(role="other"), taints=evict, rollout=LIMIT)
    fleet.wait_for_policy("gpu")
    add_pool(fleet, "abc")
    wait_for(lambda: len(values(fleet, POOL)) == 3)
    with fleet.no_writes():
        edit(fleet, "gpu", machineSelector=match(role="gpu"))
        wait_for_hold(fleet, "gpu", 3)
        manager.stop()
        manager = run()
        wait_until_waiting(manager, 3)
        wait_for_hold(fleet, "gpu", 3)


@pytest.mark.parametrize("loses", ["status", "annotations"])
def test_a_hold_survives_the_loss_of_status_or_of_annotations(fleet, run, loses):
    add_pool(fleet, "abcd")
    gpu_policy(fleet, LIMIT)
    manager = run()
    fleet.wait_for_policy("gpu")
    relabel(fleet, "ab", {"role": None})
    wait_for_values(fleet, GPU, dict.fromkeys("cd", "1"))
    relabel(fleet, "cd", {"role": None})
    wait_for_hold(fleet, "gpu", 2)
    manager.stop()

    # As after ten minutes, so that only the stored hold keeps the other two.
    for name in "ab":
        fleet.annotate_node(name, {RECORD: None})
    if loses == "status":
        recreate(fleet, KIND, "gpu")
    else:
        fleet.edit(KIND, "gpu", {"metadata": {"annotations": None}})
    with fleet.no_writes():
        wait_until_waiting(run(), 2)
        wait_for_hold(fleet, "gpu", 2)
        wait_for(
            lambda: "held" in fleet.policy("gpu")["metadata"]["annotations"]["capi-sync.io/limits"]
        )


def test_a_revert_ends_a_hold_while_another_shard_is_down(fleet, other_workload, run):
    shard = {"capi-sync.io/shard": "b"}
    Fleet(fleet.management, other_workload, name="east").create(labels=shard).add_pair("x")
    add_pool(fleet, "abc")
    gpu_policy(fleet, LIMIT)
    run()
    wait_for_values(fleet, GPU, dict.fromkeys("abc", "1"))

    def says(words):
        return words in message(status := fleet.policy("gpu")["status"]) and status

    with fleet.no_writes():
        edit(fleet, "gpu", machineSelector=match(role="typo"))
        assert wait_for(lambda: says("from 3 Nodes in fleet/orchard. It is held"))["hold"]
        edit(fleet, "gpu", machineSelector=match(role="gpu"))
        assert "hold" not in wait_for(lambda: says("waiting for shard b"))


def test_a_budget_holds_a_taint_on_every_node_and_approve_now_undoes_it(fleet, run, cli):
    add_pool(fleet, "abcd")
    fleet.apply_budget("all", maxDisruptedNodes=2)
    manager = run()
    wait_for(lambda: len(values(fleet, POOL)) == 4)
    with fleet.no_writes():
        fleet.apply_policy("typo", taints=[taint("t")], rollout={"batchSize": 1, "interval": "1h"})
        assert wait_for_budget_hold(fleet, "all", 4)["hold"]["changes"] == [
            "NoScheduleAdded t:NoSchedule"
        ]
    cli("approve", "--budget", "fleet/all", "--yes")
    wait_for(lambda: len(tainted(fleet)) == 1)
    assert cli.json("approve", "fleet/typo", "--now", "--yes")["nodes"] == 3
    fleet.wait_for_policy("typo")

    fleet.edit(BUDGET, "all", {"spec": {"maxDisruptedNodes": 4}})
    fleet.delete(KIND, "typo")
    wait_for(lambda: manager.metric("capi_sync_budget_waiting_nodes") == 4)
    assert "holds nothing back" in cli("approve", "fleet/typo", "--yes").stdout
    assert cli.json("approve", "fleet/typo", "--now", "--yes")["nodes"] == 4
    wait_until_gone(fleet, "typo")
    assert not tainted(fleet)
    assert len(manager.logged(reason="Approved")) == 3


def test_a_write_that_changes_nothing_we_read_does_not_keep_a_hold_from_being_stored(fleet, run):
    add_pool(fleet, "abc")
    gpu_policy(fleet, {"maxDisruptedNodes": 0})
    fleet.apply_budget("all", maxDisruptedNodes=0)
    run()
    fleet.wait_for_policy("gpu")
    fleet.wait_for_budget("all")
    wait_for(lambda: "guarded" in str(fleet.budget("all")["metadata"]["annotations"]))
    # `clusterctl move` ends each copy with a patch of managedFields alone.
    for kind, name in ((KIND, "gpu"), (BUDGET, "all")):
        fleet.edit(
            kind, name, [{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}]
        )
    relabel(fleet, "abc", {"role": "typo"})
    fleet.wait_for_policy("gpu", "ApprovalRequired")
    fleet.wait_for_budget("all", "ApprovalRequired")


@pytest.mark.parametrize("workers", [1, 4])
def test_a_change_is_held_whole_and_released_while_writes_hang(fleet, proxy, run, workers):
    add_pool(fleet, "abc")
    gpu_policy(fleet, LIMIT)
    run(f"--workers={workers}")
    fleet.wait_for_policy("gpu")
    with proxy.hold("patch", "nodes") as hung:
        fleet.apply_policy("zone", labels={ZONE: "a"})
        wait_for(lambda: len(hung.requests) == min(workers, 3))
        edit(fleet, "gpu", machineSelector=match(role="typo"))
        wait_for(lambda: "from 3 Nodes" in message(fleet.policy("gpu")["status"]))
        assert fleet.policy("gpu")["status"]["hold"]["nodes"] == 3
        edit(fleet, "gpu", machineSelector=match(role="gpu"))
        wait_for(lambda: "hold" not in fleet.policy("gpu")["status"])
        assert len(hung.requests) == min(workers, 3), "a write timed out and freed its worker"
    fleet.wait_for_policy("zone")
    assert values(fleet, GPU) == dict.fromkeys("abc", "1")


def test_a_revert_ends_the_hold_of_a_paused_cluster(fleet, run):
    add_pool(fleet, "abc")
    gpu_policy(fleet, LIMIT)
    run()
    fleet.wait_for_policy("gpu")
    with fleet.no_writes():
        edit(fleet, "gpu", machineSelector=match(role="typo"))
        wait_for_hold(fleet, "gpu", 3)
        fleet.edit("Cluster", fleet.name, {"spec": {"paused": True}})
        edit(fleet, "gpu", machineSelector=match(role="gpu"))
        wait_for(lambda: "hold" not in fleet.policy("gpu")["status"])

        edit(fleet, "gpu", machineSelector=match(role="typo"))
        fleet.edit("Cluster", fleet.name, {"spec": {"paused": False}})
        wait_for_hold(fleet, "gpu", 3)
