"""Two teams' approvals share the built-in budget's one annotation."""

import pytest

from tests.integration.limits.steps import add_pool, add_workload, changes, wait_until_calm
from tests.integration.policies.steps import values
from tests.support.waiting import wait_for

NODES = "abcd"


def record(fleet, policy, phase):
    def found():
        return [e for e in changes(fleet, phase) if e["spec"]["source"].endswith(f"/{policy}")]

    return wait_for(found)[0]


def edit(fleet, policy, value):
    fleet.apply_policy(policy, labels={policy: value})


def count(fleet, policy):
    return list(values(fleet, policy).values()).count("2")


@pytest.fixture
def held(fleet, run):
    """Return the held changes of the policies `x` and `z`. A batch has one Node, and lasts 30 s."""
    add_pool(fleet, NODES)
    for policy in "xz":
        edit(fleet, policy, "1")
    run()
    for policy in "xz":
        fleet.wait_for_policy(policy)
        wait_for(lambda name=policy: "specs" in fleet.policy(name)["status"].get("letThrough", ""))
        add_workload(fleet, "DaemonSet", policy, NODES, nodeSelector={policy: "1"})
    wait_until_calm(fleet)
    for policy in "xz":
        edit(fleet, policy, "2")
    return {policy: record(fleet, policy, "Held")["metadata"]["name"] for policy in "xz"}


def test_now_hurries_only_the_change_that_was_shown(fleet, held, cli):
    cli("approve", held["x"], "--yes")
    wait_for(lambda: count(fleet, "x") == 1)
    cli("approve", held["z"], "--yes", "--now")
    fleet.wait_for_policy("z")

    assert count(fleet, "z") == len(NODES)
    assert count(fleet, "x") < len(NODES)


def test_an_edit_that_is_undone_and_made_again_needs_a_new_approval(fleet, held, cli):
    cli("approve", "--yes")
    record(fleet, "x", "Progressing")
    cli("undo", held["x"], "--yes")
    record(fleet, "x", "Withdrawn")
    edit(fleet, "x", "2")

    name = record(fleet, "x", "Held")["metadata"]["name"]
    assert count(fleet, "x") == 0
    cli("approve", name, "--yes")
    record(fleet, "x", "Progressing")
