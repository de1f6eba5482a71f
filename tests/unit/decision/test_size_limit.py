"""A Node's annotations, with its ledger, never pass 256 KiB."""

import pytest

from tests.support.planner import POOL, P, Q, decide, given, machine, node, policy

KIB = 1024
DOMAIN = ".".join(["d" * 60] * 4)


def long_keys(name, count, suffix=""):
    return {f"{DOMAIN}/{name}{number:060}{suffix}": "v" for number in range(count)}


def filled(kib, ours=None):
    return node(ours, theirs={"@filler": "x" * kib * KIB}, born="2027-01-01T00:00:00Z")


def size(result):
    annotations = {key[1:]: value for key, value in result["after"].items() if key[0] == "@"}
    annotations |= {f"capi-sync.io/{name}": text for name, text in result["ledger_text"].items()}
    annotations |= {key[1:]: text for key, text in result["evidence"].items()}
    return sum(len(key) + len(value) for key, value in annotations.items())


@pytest.mark.parametrize("propagation", ["Always", "OnInitialization"])
@pytest.mark.parametrize("suffix", ["", ":NoSchedule"])
def test_keys_of_each_kind_fill_the_room_in_order_and_in_one_pass(propagation, suffix):
    first, second = long_keys("p", 20, suffix), long_keys("q", 20, suffix)
    objects = [
        filled(236),
        given(registered_with=frozenset()),
        machine({POOL: "a"}),
        policy(first, name="q", priority=1, propagation=propagation),
        policy(second, name="p", propagation=propagation),
    ]
    result = decide(objects, ["after", "ledger_text", "evidence", "again", "status"])
    assert {POOL, *first} < result["after"].keys()
    assert 5 < len(second.keys() & result["after"].keys()) < 20
    # One KiB is kept for the record of a disruption, and set-once keys need no digests.
    assert 245 * KIB < size(result) <= 247 * KIB
    assert (result["again"], result["status"][P][0]) == ([], "InvalidValue")


def test_a_key_that_is_there_keeps_its_place_and_still_changes():
    objects = [filled(255, {Q: {"old": "1"}}), policy({"old": "2"}, name="q"), policy({"new": "1"})]
    assert decide(objects, ["keys"])["keys"] == {
        "old": ("synced", "1", "2", Q),
        "new": ("rejected", None, None, P),
    }


@pytest.mark.parametrize(("keys", "reason"), [({"a": "1"}, "InvalidValue"), ({}, "Synced")])
def test_a_set_once_policy_gets_no_entry_where_there_is_no_room(keys, reason):
    objects = [filled(255), policy(keys, propagation="OnInitialization")]
    result = decide(objects, ["steps", "status"])
    assert (result["steps"], result["status"][P][0]) == ([], reason)


def test_a_key_that_fits_once_another_has_gone_is_not_called_invalid():
    old, new = long_keys("p", 30), long_keys("q", 20)
    result = decide([filled(237, {P: old}), policy(new)], ["problems", "status", "again"])
    assert (result["problems"], result["status"][P][0]) == ([], "Progressing")
    [(_, _, second)] = result["again"]
    assert second["applied"] == {P: [*new]}


def test_of_one_sources_annotations_the_largest_is_rejected():
    objects = [filled(200), policy({"@a": "x" * 60 * KIB, "@b": "x" * 40 * KIB, "label": "1"})]
    assert decide(objects, ["after"])["after"].keys() == {"@filler", "@b", "label"}


def test_a_policy_that_waits_for_its_finalizer_keeps_its_room():
    starting = policy(long_keys("q", 40), name="q", priority=1, meta={"finalizers": []})
    assert decide([filled(238), starting, policy({"team": "a"})], ["after"])["after"].keys() == {
        "@filler"
    }
