"""What becomes of the other keys when admission refuses or undoes one."""

from tests.support.planner import (
    GATE,
    LATER,
    POOL,
    RACK,
    M,
    P,
    decide,
    given,
    machine,
    match,
    node,
    policy,
    rule,
    table,
)

A, EVICTS = {"a": "1"}, {"t:NoExecute": "1"}
DB = {POOL: "db"}


@table(
    rule(
        "a taint rests on the label that selects it",
        machine(DB | {RACK: "1"}),
        policy(EVICTS, nodeSelector=match(DB)),
        premises=[POOL],
    ),
    rule(
        "a removal rests on the label that deselects it",
        machine({POOL: "web"}),
        policy(A, nodeSelector=match(DB)),
        node({M: DB, P: A}),
        premises=[POOL],
    ),
    rule(
        "a label that another selector names is no premise, and hides none",
        machine(DB),
        policy(A, nodeSelector=match(DB)),
        policy(EVICTS, name="q", nodeSelector=match(A)),
        premises=[POOL],
    ),
    rule(
        "a selected label that is there already needs no dry run",
        machine(DB | {RACK: "1"}),
        policy(EVICTS, nodeSelector=match(DB)),
        node({M: DB}),
        premises=[],
    ),
    rule(
        "nor does one from which nothing follows",
        machine({POOL: "web", RACK: "1"}),
        policy(EVICTS, nodeSelector=match(DB)),
        node(theirs={GATE: ""}),
        premises=[],
    ),
    *(
        rule(
            f"a label that is {fact} selects nothing",
            machine(DB),
            policy(EVICTS, nodeSelector=match(DB)),
            given(**{fact: DB}),
            steps=[],
        )
        for fact in ("refused", "altered")
    ),
)
def test_a_selected_label(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "set-once keys go before their ledger, which keeps the one that is refused",
        given(prune="all", refused={"a": None}),
        node(born=LATER, once={P: {"a": "1", "b": "1"}}),
        steps=[
            ("patch", "capi-sync", {"b": None}),
            ("patch", "capi-sync-once", {"once": {P: ["a"]}}),
        ],
    ),
)
def test_prune(objects, expected):
    assert decide(objects, expected) == expected
