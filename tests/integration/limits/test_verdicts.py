"""A change goes only on a verdict that has read the workloads, and that still fits its Node."""

import pytest

from tests.integration.limits.steps import (
    add_pool,
    add_workload,
    changes,
    relabel,
    wait_for_change,
    wait_for_why,
    wait_until_calm,
)
from tests.integration.policies.steps import wait_for_values
from tests.support.fleet import POOL
from tests.support.pods import affinity, need, term
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

NEW, DISK = "node.cluster.x-k8s.io/new", "example.com/disk"
FAULTS = {
    "an error": lambda proxy: proxy.answer(500, "list", "daemonsets"),
    "a refusal": lambda proxy: proxy.answer(403, "list", "daemonsets"),
    "a broken connection": lambda proxy: proxy.drop("list", "cronjobs"),
}
MISTAKES = {"a changed label": {POOL: "gup"}, "a new label": {NEW: "1"}}


@pytest.fixture
def manager(fleet, proxy, run):
    """One of four Nodes fits the driver, so the limit of a tenth alone would not protect it."""
    add_pool(fleet, "a")
    add_pool(fleet, "bcd", "cpu")
    manager = run()
    wait_for_values(fleet, POOL, {"a": "gpu"} | dict.fromkeys("bcd", "cpu"))
    wait_until_calm(fleet)
    fits = affinity(term(need(POOL, "In", "gpu"), need(NEW, "DoesNotExist")))
    add_workload(fleet, "DaemonSet", "driver", "a", affinity=fits)
    return manager


@pytest.mark.parametrize(
    ("fault", "mistake"),
    [
        ("an error", "a new label"),
        heavy("a refusal", "a new label"),
        heavy("a broken connection", "a changed label"),
    ],
)
def test_a_list_that_fails_for_a_moment_lets_nothing_through(fleet, proxy, manager, fault, mistake):
    with fleet.no_writes():
        with FAULTS[fault](proxy) as failing:
            relabel(fleet, "a", MISTAKES[mistake])
            wait_for(lambda: len(failing.requests) > 2)
        wait_for_why(fleet, "would strand DaemonSet default/driver")


@pytest.mark.heavy
def test_a_list_that_is_not_found_is_a_failure_too(fleet, proxy, manager):
    with proxy.answer(404, "list", "daemonsets") as failing, fleet.no_writes():
        relabel(fleet, "a", {POOL: "gup"})
        wait_for(lambda: len(failing.requests) > 8)


def test_a_list_that_fails_for_a_moment_holds_nothing(fleet, proxy, manager):
    with proxy.answer(500, "list", "daemonsets") as failing:
        relabel(fleet, "bcd", {POOL: "arm"})
        wait_for(lambda: len(failing.requests) > 2)
    wait_for_values(fleet, POOL, {"a": "gpu"} | dict.fromkeys("bcd", "arm"))
    assert not [each for each in manager.log if each.get("reason") == "ApprovalRequired"]


@pytest.mark.heavy
def test_a_list_that_keeps_failing_holds_the_change_until_it_works(fleet, proxy, manager):
    with fleet.no_writes(), proxy.answer(500, "list", "daemonsets"):
        relabel(fleet, "b", {POOL: "arm"})
        wait_for(lambda: changes(fleet, "Held"), timeout=90)
        wait_for_why(fleet, "would strand unknown workloads (cannot list daemonsets")
    wait_for(lambda: fleet.labels("b")[POOL] == "arm", timeout=90)


def test_a_node_that_another_writer_relabels_is_judged_again(fleet, proxy, manager):
    fleet.label_node("b", {DISK: "ssd"})
    fleet.label_node("c", {DISK: "ssd"})
    either = affinity(term(need(POOL, "In", "cpu")), term(need(DISK, "In", "ssd")))
    add_workload(fleet, "StatefulSet", "web", "bc", affinity=either)
    with proxy.hold("patch", "nodes") as slow:
        relabel(fleet, "bc", {POOL: None})
        wait_for(lambda: len(slow.requests) == 2)
        for name in "bc":
            fleet.label_node(name, {DISK: None})
    wait_for_change(fleet, "Held")
    assert [fleet.labels(name).get(POOL) for name in "bc"] == ["cpu", "cpu"]


def test_a_refused_removal_is_explained_and_tried_ever_more_rarely(fleet, proxy, manager):
    with proxy.answer(500, "patch", "nodes"):
        relabel(fleet, "b", {POOL: None})
        wait_for_why(fleet, "Node b in fleet/orchard cannot be written")
        wait_for(lambda: any(each.get("failures", 0) > 6 for each in manager.log))
    wait_for(lambda: POOL not in fleet.labels("b"))


def test_a_record_that_machines_share_says_which_value_was_withdrawn(fleet, manager):
    relabel(fleet, "a", {POOL: "gup"})
    wait_for_change(fleet, "Held")
    relabel(fleet, "b", {POOL: "arm"})
    wait_for_change(fleet, "Held", nodes="0/2")
    relabel(fleet, "a", {POOL: "gpu"})

    def withdrawn():
        keys = (key for each in changes(fleet, "Done") for key in each["status"]["keys"])
        return {key.get("new"): key.get("withdrawn", False) for key in keys}

    wait_for(lambda: withdrawn().items() >= {"gup": True, "arm": False}.items())


def test_a_first_start_judges_the_overwriting_of_a_young_nodes_hand_set_label(fleet, run):
    add_pool(fleet, "ab")
    fleet.each(lambda name: fleet.label_node(name, {POOL: "by-hand"}), "ab")
    add_workload(fleet, "DaemonSet", "driver", "ab", nodeSelector={POOL: "by-hand"})
    with fleet.no_writes():
        run()
        wait_for_why(fleet, "would strand DaemonSet default/driver")


@pytest.mark.heavy
def test_a_record_learns_what_was_done_while_it_could_not_be_written(fleet, proxy, manager):
    with proxy.hold("patch", "nodes") as slow:
        relabel(fleet, "bcd", {POOL: "arm"})
        name = wait_for_change(fleet, "Progressing", nodes="0/3")["metadata"]["name"]
        with fleet.management.outage():
            slow.lift()
            manager.wait_for_log("cannot record a change")
    [record] = wait_for(
        lambda: [e for e in changes(fleet, "Done") if e["metadata"]["name"] == name]
    )
    assert record["status"]["nodes"] == "3/3"
