"""When a write needs no second decision. Every table also checks that none would find anything."""

import pytest

from capi_sync.api.core import Node
from capi_sync.decision.keys import Key
from capi_sync.decision.requests import Apply
from capi_sync.fleet.settled import is_as_requested
from capi_sync.sources.policy.node_status import SyncState
from tests.support.planner import POOL, P, decide, machine, match, node, policy, rule, table

A, SYNCED = {"a": "1"}, (True, True, SyncState.SYNCED, "", False, False)


@table(
    rule("a Machine's label", machine({POOL: "a"}), settled={}),
    rule("a policy's new label", policy(A), settled={P: SYNCED}),
    rule("its new value", policy(A), node({P: {"a": "0"}}), settled={P: SYNCED}),
    rule(
        "a policy that no longer matches",
        policy(A, nodeSelector=match({"b": "1"})),
        node({P: A}, theirs={"c": "1"}),
        settled={},
    ),
    rule("a taint is not plain", policy(A | {"t:NoSchedule": ""}), settled=None),
    rule("nor is a key with two bidders", policy(A), policy(A, name="q"), settled=None),
    rule("nor is a dry run's status", policy(A), policy(name="q", mode="DryRun"), settled=None),
)
def test_what_is_known_after_a_write(objects, expected):
    assert decide(objects, expected) == expected


@pytest.mark.parametrize(
    ("reply", "same"),
    [
        (node({P: A}), True),
        (node({P: {"a": "altered"}}), False),
        (node({P: A}, unowned={"added": "1"}), False),
        (node({P: A}, unowned={"@capi-sync.io/paused": ""}), False),
        (node({P: A}, unowned={"t:NoSchedule": ""}), False),
        (node({P: A}, theirs=A), False),
        (node({P: A}, restored=True), False),
    ],
)
def test_whatever_else_has_changed_takes_a_decision(reply, same):
    ledger = node({P: A})["metadata"]["annotations"]["capi-sync.io/applied"]
    owned = {Key("label", "a"): "1", Key("annotation", "capi-sync.io/applied"): ledger}
    before, after = map(Node.model_validate, (node(), reply))
    assert is_as_requested(before, Apply(owned, owned), after) is same
