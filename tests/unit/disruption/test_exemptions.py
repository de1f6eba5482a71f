"""What goes ahead without a place, because the Node proves that it is harmless."""

from tests.support.planner import GATE, P, decide, given, node, policy, rule, table

LIMIT, EVICT = {"maxDisruptedNodes": 0}, "t:NoExecute"
WROTE_1 = {"@capi-sync.io/values": '{"version":1,"keys":{"cc8d5b9d":"12f9d877"}}'}
"""The digest of the label a=1."""
DRIFT = {"a": "drift"}


def limited(keys):
    return policy(keys, rollout=LIMIT)


@table(
    rule(
        "an absent key is put back",
        limited({"a": "1"}),
        node({P: {"a": "1"}}, lost="a"),
        at_once=["a"],
    ),
    rule(
        "the value that was last written is put back",
        limited({"a": "1"}),
        node({P: {"a": "1"}}, theirs=DRIFT, unowned=WROTE_1),
        at_once=["a"],
    ),
    rule(
        "another value is no repair, although someone else wrote last",
        limited({"a": "2"}),
        node({P: {"a": "1"}}, theirs=DRIFT, unowned=WROTE_1),
        limited=[P],
        at_once=[],
    ),
    rule(
        "a policy's new label waits with its disruption, but its repair does not",
        limited({"a": "1", "b": "1", EVICT: ""}),
        node({P: {"a": "1"}}, theirs=DRIFT, unowned=WROTE_1),
        at_once=["a"],
    ),
    rule(
        "nor does it on a restored Node, where only the digest proves it",
        limited({"a": "1", "b": "1", EVICT: ""}),
        node({P: {"a": "1"}}, theirs=DRIFT, unowned=WROTE_1, restored=True),
        at_once=["a"],
    ),
    rule(
        "a restored Node without a digest proves nothing",
        limited({"a": "1"}),
        node({P: {"a": "1"}}, theirs=DRIFT, restored=True),
        at_once=[],
    ),
    rule("an old Node's first taint counts", limited({EVICT: ""}), at_once=[]),
    rule("a new Node's does not", limited({EVICT: ""}), given(new=True), at_once=[EVICT]),
    rule(
        "a new Node's second value counts",
        limited({"a": "2"}),
        node({P: {"a": "1"}}),
        given(new=True),
        at_once=[],
    ),
    rule(
        "nothing counts behind the gate taint",
        limited({"a": "2"}),
        node({P: {"a": "1"}}, theirs={GATE: ""}),
        limited=[],
    ),
)
def test_exemptions(objects, expected):
    assert decide(objects, expected) == expected
