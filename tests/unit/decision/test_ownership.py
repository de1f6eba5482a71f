"""The rules of docs/ownership.md on the promises and other writers, and what prune takes."""

from tests.support.planner import (
    IN_MD,
    LATER,
    MD,
    POOL,
    RACK,
    M,
    P,
    Q,
    decide,
    given,
    machine,
    node,
    policy,
    pool,
    rule,
    table,
    unparsable,
)

A, A2, T = {"a": "1"}, {"a": "2"}, {"t:NoSchedule": "1"}
OURS = {POOL: "a", f"@{RACK}": "7", **T}
STOCK = {"@cluster.x-k8s.io/labels-from-machine": POOL}
ALL, STALE = given(prune="all"), given(prune="stale")


@table(
    rule(
        "a vanished Machine's keys are stale",
        node({M: {POOL: "a", **T}}),
        keys={POOL: ("stale", "a", "a", M), "t:NoSchedule": ("stale", "1", "1", M)},
        problems=[("Stale", M), ("Stale", M)],
        steps=[],
    ),
    rule(
        "a vanished MachineDeployment's keys are stale",
        machine(IN_MD),
        node({MD: {POOL: "a"}}),
        keys={POOL: ("stale", "a", "a", MD)},
        steps=[],
    ),
    rule("a stale key is not repaired", node({M: OURS}, theirs={POOL: "b"}, lost=T), steps=[]),
    rule(
        "a stale key survives an apply for others",
        policy(A),
        node({M: OURS}),
        after=OURS | A,
        ledger={"applied": {M: [f"@{RACK}", POOL], P: ["a"]}, "taints": {M: ["t:NoSchedule"]}},
    ),
    rule(
        "an apply for others does not take back a stale key that someone changed",
        policy(A),
        node({M: {POOL: "a"}}, theirs={POOL: "b"}),
        owners={"a": ["capi-sync"], POOL: ["kubectl"]},
    ),
    rule(
        "no later source changes a stale key, even by force",
        policy({POOL: "b"}, conflictPolicy="Force"),
        node({M: {POOL: "a"}}),
        steps=[],
        problems=[("Conflict", P)],
    ),
    rule(
        "no later source claims a stale key with which it agrees",
        pool({POOL: "a"}),
        node({M: {POOL: "a"}}),
        steps=[],
        problems=[],
    ),
    rule(
        "an earlier source takes a stale key",
        machine({POOL: "b"}),
        node({MD: {POOL: "a"}}),
        after={POOL: "b"},
    ),
    rule(
        "a Machine takes the key of the one that it replaces",
        machine({POOL: "b"}, name="m2"),
        node({M: {POOL: "a", RACK: "7"}}),
        after={POOL: "b", RACK: "7"},
    ),
    rule(
        "other writers' keys are left alone, in managed domains too",
        machine(),
        node({M: OURS}, theirs={RACK: "9", "u:NoExecute": ""}, unowned={"@x": "1"}),
        after={RACK: "9", "u:NoExecute": "", "@x": "1"},
    ),
    rule(
        "nothing is written without a difference",
        machine(OURS),
        policy(A),
        node({M: OURS, P: A}, owner="Machine"),
        steps=[],
    ),
    rule(
        "a restore that wiped managedFields is no difference",
        machine(OURS),
        policy(A),
        node({M: OURS, P: A}, owner="Machine", restored=True),
        steps=[],
    ),
    rule(
        "a bad key delays no other",
        machine({POOL: "a", "t:NoSchedule": "not valid", "u:Never": ""}),
        after={POOL: "a"},
    ),
)
def test_promises(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "a changed key is put back",
        policy(A | T),
        node({P: A | T}, theirs={"a": "2", "t:NoSchedule": "2"}),
        after=A | T,
    ),
    rule("a deleted key is put back", machine(OURS), node({M: OURS}, lost=OURS), after=OURS),
    rule(
        "a contested key is left, while others are repaired",
        policy(A | T),
        node({P: A | T}, theirs=A2, lost=T),
        given(contested=A),
        after=A2 | T,
        reasons={"a": "kubectl keeps changing it"},
        problems=[("Contested", P)],
    ),
    rule(
        "a contested key that was deleted is left too",
        policy(A),
        node({P: A}, lost=A),
        given(contested=A),
        keys={"a": ("contested", None, None, P)},
        steps=[],
    ),
    rule(
        "a new value in the source ends the wait",
        policy({"a": "3"}),
        node({P: A}, theirs=A2),
        given(contested=A),
        after={"a": "3"},
    ),
    rule(
        "a dropped key that another manager shares stays, as theirs",
        machine(),
        node({M: {POOL: "a"}}, theirs={POOL: "a"}),
        keys={POOL: ("released", "a", "a", M)},
        owners={POOL: ["kubectl"]},
        ledger={},
    ),
    rule(
        "a dropped key that another manager overwrote stays",
        policy(),
        node({P: A}, theirs=A2),
        after=A2,
        ledger={},
    ),
    rule(
        "a dropped key that is gone already only leaves the ledger",
        policy(),
        node({P: A}, lost=A),
        steps=[("apply", "capi-sync", {"applied": None})],
    ),
    rule(
        "a dropped key without an owner is removed by patch",
        policy(),
        node({P: A}, restored=True),
        steps=[("patch", "capi-sync", {"a": None, "applied": None})],
    ),
    rule(
        "a dropped key whose other owner is unknown is removed by patch",
        policy(),
        node({P: A}, theirs=A, writer="before-first-apply"),
        steps=[("patch", "capi-sync", {"a": None, "applied": None})],
    ),
    # The server would delete the whole map along with its last owned key.
    rule(
        "our last label goes by patch if others have no owner",
        policy(),
        node({P: A}, unowned={"b": "1"}),
        steps=[("patch", "capi-sync", {"a": None, "applied": None})],
    ),
)
def test_other_writers(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "prune removes every key and ledger of ours",
        ALL,
        machine(OURS),
        policy(A),
        node({M: OURS, P: A}, once={Q: {"b": "1"}}, theirs={"c": "1"}),
        after={"c": "1"},
        ledger={},
    ),
    rule(
        "prune leaves a key that another writer shares",
        ALL,
        node({P: A}, theirs=A),
        after=A,
        ledger={},
    ),
    rule(
        "prune leaves a key that stock Cluster API lists",
        ALL,
        node({M: {POOL: "a"}}, theirs=STOCK),
        after={POOL: "a", **STOCK},
        ledger={},
    ),
    rule(
        "prune removes a damaged ledger",
        ALL,
        node(
            theirs={
                "@capi-sync.io/applied": "{",
                "@capi-sync.io/taints": "{",
                "@capi-sync.io/once": "{",
            }
        ),
        ledger={},
    ),
    rule(
        "prune does not write a Node that has nothing of ours",
        ALL,
        machine(OURS),
        node(theirs=A),
        steps=[],
    ),
    rule(
        "keep-keys removes only the ledgers",
        given(prune="all", keep_keys=True),
        node({M: OURS}, once={P: A}),
        after=OURS | A,
        ledger={},
    ),
    rule(
        "keep-keys takes labels out of our apply",
        given(prune="all", keep_keys=True),
        node({P: A}),
        owners={"a": ["capi-sync-once"]},
    ),
    rule(
        "stale removes only keys whose source is gone",
        STALE,
        policy(A),
        node({M: OURS, P: A}),
        after=A,
        ledger={"applied": {P: ["a"]}},
    ),
    rule(
        "stale adds, changes and removes nothing else",
        STALE,
        policy({"a": "2", "c": "1"}),
        node({P: {"a": "1", "b": "1"}}),
        steps=[],
    ),
    rule(
        "stale passes a key to a source that wants it",
        STALE,
        policy(A2, name="q"),
        node({P: A}),
        after=A2,
        ledger={"applied": {Q: ["a"]}},
    ),
    rule(
        "stale removes a policy's keys that depended on a vanished Machine",
        STALE,
        policy(A, machineSelector={}),
        node({P: A}, owner="Machine"),
        after={},
    ),
    rule(
        "stale leaves a paused policy's keys", STALE, policy(mode="Paused"), node({P: A}), steps=[]
    ),
    rule(
        "stale leaves the keys of a source that does not parse",
        STALE,
        unparsable(machine()),
        node({M: OURS}),
        steps=[],
    ),
    rule(
        "stale leaves a key that stock Cluster API lists",
        STALE,
        node({M: {POOL: "a"}}, theirs=STOCK),
        after={POOL: "a", **STOCK},
        ledger={},
    ),
    rule(
        "stale forgets a missing set-once policy, and leaves its keys",
        STALE,
        node(once={P: A}),
        after=A,
        ledger={},
    ),
    rule(
        "stale with keep-keys only takes them out of the ledger",
        given(prune="stale", keep_keys=True),
        policy(A),
        node({M: OURS, P: A}),
        after=OURS | A,
        ledger={"applied": {P: ["a"]}},
    ),
    rule(
        "stale passes no key to a set-once policy",
        STALE,
        policy(A2, name="q", propagation="OnInitialization"),
        node({P: A}, born=LATER),
        after={},
        ledger={},
    ),
)
def test_prune(objects, expected):
    assert decide(objects, expected) == expected
