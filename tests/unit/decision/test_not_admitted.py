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
DB, B = {POOL: "db"}, {"b": "1"}
ONCE = {"propagation": "OnInitialization"}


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


WITHOUT_A = (
    f'{{"version":1,"sources":{{"{P}":{{"labels":["b"]}}}},"unset":{{"{P}":{{"labels":["a"]}}}}}}'
)


@table(
    rule(
        "a refused key is listed as unset, and the others are set",
        policy(A | B, **ONCE),
        node(born=LATER),
        given(refused=A),
        after=B,
        ledger_text={"once": WITHOUT_A},
    ),
    rule(
        "so is one that the reply lacked",
        policy(A | B, **ONCE),
        node(born=LATER, once={P: A | B}, lost=A),
        given(altered=A),
        ledger_text={"once": WITHOUT_A},
    ),
    rule(
        "status says so for as long as it is refused",
        policy(A | B, **ONCE),
        node(born=LATER, once={P: B}, unset={P: A}),
        given(refused=A),
        status={P: ("InvalidValue", 1, 0, 0)},
        steps=[],
    ),
    rule(
        "a label is set once admission allows it, and nothing else is",
        policy(A | B | {"c": "1"}, **ONCE),
        node(born=LATER, once={P: B}, unset={P: A}, lost=B),
        premises=["a"],
        after=A,
        ledger_text={"once": f'{{"version":1,"sources":{{"{P}":{{"labels":["a","b"]}}}}}}'},
    ),
    rule(
        "a taint is not set late, and status says so",
        policy(EVICTS, **ONCE),
        node(born=LATER, once={P: {}}, unset={P: EVICTS}),
        status={P: ("InvalidValue", 1, 0, 0)},
        steps=[],
    ),
    rule(
        "setting it by hand settles that",
        policy(EVICTS, **ONCE),
        node(born=LATER, once={P: {}}, unset={P: EVICTS}, theirs=EVICTS),
        ledger_text={"once": f'{{"version":1,"sources":{{"{P}":{{}}}}}}'},
    ),
    rule(
        "and so does dropping it from the policy",
        policy(**ONCE),
        node(born=LATER, once={P: {}}, unset={P: EVICTS}),
        status={P: ("Synced", 1, 1, 0)},
    ),
    rule(
        "a policy that has become Always lists nothing as unset",
        policy(A | B),
        node(born=LATER, once={P: B}, lost=B),
        given(refused=A | B),
        steps=[],
    ),
)
def test_a_set_once_key(objects, expected):
    assert decide(objects, expected) == expected


REPELS = {"t:NoSchedule": "1"}


@table(
    rule(
        "lifting the old effect rests on setting the new one",
        policy(EVICTS),
        node({P: REPELS}),
        premises=["t:NoExecute"],
        after=EVICTS,
    ),
    *(
        rule(
            f"the old effect stays while the new one is {fact}, and other taints go",
            policy(EVICTS),
            node({P: REPELS | {"u:NoSchedule": "1"}}),
            given(**{fact: EVICTS}),
            after=REPELS,
            ledger={"taints": {P: [*REPELS]}},
        )
        for fact in ("refused", "altered")
    ),
    rule(
        "another source's taint does not keep it",
        policy(),
        policy(EVICTS, name="q"),
        node({P: REPELS}),
        given(refused=EVICTS),
        after={},
    ),
)
def test_a_taint_whose_effect_changes(objects, expected):
    assert decide(objects, expected) == expected


DEDICATED, GATED = {"d:NoSchedule": "1"}, node(theirs={GATE: ""})


@table(
    *(
        rule(
            f"{how} {taint}",
            machine(),
            policy(taint | A, **spec),
            node(theirs={GATE: ""}, born=LATER),
            given(**{how: taint}, registered_with=set()),
            after={GATE: "", **A},
        )
        for how in ("refused", "altered")
        for taint, spec in ((DEDICATED, {}), (EVICTS, {}), ({"o:NoSchedule": "1"}, ONCE))
    ),
    rule(
        "a Machine's taint, and an Event says so",
        machine(DEDICATED),
        GATED,
        given(refused=DEDICATED),
        after={GATE: ""},
        problems=[("AwaitingTaint", ""), ("Refused", M)],
    ),
    rule(
        "a set-once taint that admission now accepts is set, and the gate lifts",
        machine(),
        policy(DEDICATED, **ONCE),
        node(theirs={GATE: ""}, once={P: {}}, unset={P: DEDICATED}, born=LATER),
        after=DEDICATED,
    ),
    rule("an invalid taint", machine({"d:NoSchedule": "a b"}), GATED, after={GATE: ""}),
    rule(
        "a paused policy's taint",
        machine(),
        policy(DEDICATED | A, mode="Paused"),
        GATED,
        after={GATE: ""},
    ),
    rule("but not a dry run's", machine(), policy(DEDICATED, mode="DryRun"), GATED, after={}),
    rule(
        "nor a taint that only prefers, or a label",
        machine(),
        policy({"p:PreferNoSchedule": "1"} | A),
        GATED,
        given(refused={"p:PreferNoSchedule": "1"} | A),
        after={},
    ),
    rule(
        "lifting the gate rests on the taint",
        machine(),
        policy(DEDICATED | A),
        GATED,
        premises=["d:NoSchedule"],
        after=DEDICATED | A,
    ),
)
def test_the_gate_stays_while_a_wanted_taint_is_missing(objects, expected):
    assert decide(objects, expected) == expected
