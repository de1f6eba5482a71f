"""Which Nodes the manager writes to: pause, namespace and watch filter."""

import pytest

from tests.support.fleet import POOL, Fleet

PAUSED = "cluster.x-k8s.io/paused"
MOVED = "clusterctl.cluster.x-k8s.io/delete-for-move"

PAUSES = {
    "cluster-spec": lambda fleet, on: fleet.edit("Cluster", "orchard", {"spec": {"paused": on}}),
    "cluster": lambda fleet, on: fleet.annotate("Cluster", "orchard", {PAUSED: "" if on else None}),
    "machine": lambda fleet, on: fleet.annotate("Machine", "a", {PAUSED: "false" if on else None}),
    "move": lambda fleet, on: fleet.annotate("Machine", "a", {MOVED: "" if on else None}),
    "node": lambda fleet, on: fleet.annotate_node("a", {"capi-sync.io/paused": "" if on else None}),
}


def test_nothing_is_written_while_paused(fleet, run):
    fleet.add_pair("a", {POOL: "first"})
    manager = run()
    fleet.wait_for_labels("a", {POOL: "first"})

    def settle(action):
        manager.wait_until_idle()
        seen = manager.reconciles()
        action()
        manager.wait_until_idle(after=seen)

    for name, pause in PAUSES.items():
        settle(lambda pause=pause: pause(fleet, True))
        with fleet.no_writes():
            settle(lambda name=name: fleet.label("Machine", "a", {POOL: name}))
            settle(lambda: fleet.label_node("a", {POOL: "drift"}))
        pause(fleet, False)
        fleet.wait_for_labels("a", {POOL: name})


@pytest.mark.parametrize("flag", ["--watch-filter=mine", "--namespace=fleet"])
def test_only_the_chosen_clusters_are_served(fleet, other_workload, run, flag):
    fleet.label("Cluster", "orchard", {"cluster.x-k8s.io/watch-filter": "mine"})
    other = Fleet(fleet.management, other_workload, namespace="elsewhere").create()
    other.add_pair("a", {POOL: "other"})
    fleet.add_pair("a", {POOL: "mine"})
    manager = run(flag)
    fleet.wait_for_labels("a", {POOL: "mine"})
    manager.stop()
    assert [each for each in other_workload.audit_log() if "capi-sync" in each.user_agent] == []


@pytest.mark.parametrize("flags", [(), ("--namespace=fleet", "--namespace=elsewhere")])
def test_clusters_of_one_name_in_two_namespaces_do_not_mix(fleet, other_workload, run, cli, flags):
    other = Fleet(fleet.management, other_workload, namespace="elsewhere").create()
    other.add_pair("a", {POOL: "other"})
    fleet.add_pair("a", {POOL: "mine"})
    run(*flags, "--watch-timeout=1s")
    fleet.wait_for_labels("a", {POOL: "mine"})
    other.wait_for_labels("a", {POOL: "other"})
    for each in (fleet, other):
        each.apply_policy("where", labels={"where": each.namespace})
        each.label("Machine", "a", {POOL: None})
        each.wait_for_labels("a", {POOL: None, "where": each.namespace})
    assert len(cli.json("status")["clusters"]) == 2
