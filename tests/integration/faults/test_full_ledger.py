"""More keys than a Node's annotations can list."""

import pytest

from tests.integration.policies.steps import message, source
from tests.support.fleet import GATE, POOL, RACK
from tests.support.waiting import wait_for

DOMAIN = ".".join(["d" * 60] * 4)
KEYS = 220
"""Three policies' keys fit, and four do not."""


def long_keys(policy):
    return {f"{DOMAIN}/{policy}{number:060}": "v" for number in range(KEYS)}


@pytest.mark.heavy
def test_what_fits_is_written_in_order_of_precedence_and_the_rest_is_rejected(fleet, run):
    # The last by name comes first by priority.
    for priority, name in enumerate("abcd"):
        fleet.apply_policy(name, priority=priority, labels=long_keys(name))
    fleet.add_node("n", taints=[GATE])
    fleet.add_machine("n", {POOL: "gpu"})
    manager = run()
    fleet.wait_for_taints("n", {})
    for name in "bcd":
        fleet.wait_for_policy(name)
    assert "would exceed 256 KiB" in message(fleet.wait_for_policy("a", "InvalidValue"))
    written = {name: len(fleet.ledger("n")[source(name)]["labels"]) for name in "abcd"}
    assert 0 < written.pop("a") < KEYS
    assert written == dict.fromkeys("bcd", KEYS)
    assert fleet.labels("n")[POOL] == "gpu"
    assert not manager.logged(reason="WriteFailed")

    # There is still room for the Machine and for other writers, and no key goes to make it.
    before = fleet.labels("n")
    fleet.annotate_node("n", {"example.com/note": "x" * 1000})
    fleet.label("Machine", "n", {RACK: "r1"})
    fleet.wait_for_labels("n", before | {RACK: "r1"})

    fleet.delete("NodeLabelPolicy", "d")
    fleet.wait_for_policy("a")
    wait_for(lambda: source("d") not in fleet.ledger("n"))


def test_a_set_once_policy_waits_for_room_and_holds_no_gate(fleet, run):
    fleet.apply_policy("once", labels={"example.com/team": "db"}, propagation="OnInitialization")
    manager = run()
    fleet.wait_for_policy("once")
    fleet.add_machine("n")
    fleet.add_node("n", annotations={"example.com/x": "x" * (256 * 1024 - 30)}, taints=[GATE])
    fleet.wait_for_taints("n", {})
    assert "would exceed 256 KiB" in manager.wait_for_log(reason="InvalidValue")["event"]
    assert not manager.logged(reason="WriteFailed")
