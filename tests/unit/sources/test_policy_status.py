"""The rules of docs/policies.md on what counts against a limit, and on status."""

from tests.support.planner import (
    DELETED,
    GATE,
    LATER,
    POOL,
    P,
    Q,
    cluster,
    decide,
    given,
    machine,
    match,
    node,
    policy,
    rule,
    table,
)

A, A2 = {"a": "1"}, {"a": "2"}
SOFT, HARD = "t:NoSchedule", "t:NoExecute"
LISTS_A = '{"version":1,"owner":"Cluster","sources":{"NodeLabelPolicy/fleet/p":{"labels":["a"]}}}'
PROTECTED = {"kubernetes.io/os": "x"}


def limited(keys=None, **spec):
    return policy(keys, rollout={"maxDisruptedNodes": 1}, **spec)


def other(name, *ours, **options):
    return node(*ours, name=name, provider_id=f"id://{name}", **options)


@table(
    *(
        rule(
            f"{change} {'counts' if counts else 'does not count'}",
            limited(new),
            node({P: old}),
            limited=[P] if counts else [],
            after=new,
        )
        for change, old, new, counts in (
            ("adding a label", {}, A, False),
            ("changing a label", A, A2, True),
            ("removing a label", A, {}, True),
            ("keeping a label", A, A, False),
            ("changing an annotation", {"@a": "1"}, {"@a": "2"}, False),
            ("removing an annotation", {"@a": "1"}, {}, False),
            ("adding a NoSchedule taint", {}, {SOFT: ""}, True),
            ("changing a NoSchedule taint", {SOFT: "1"}, {SOFT: "2"}, True),
            ("removing a NoSchedule taint", {SOFT: ""}, {}, True),
            ("adding a NoExecute taint", {}, {HARD: ""}, True),
            ("changing a NoExecute taint", {HARD: "1"}, {HARD: "2"}, True),
            ("removing a NoExecute taint", {HARD: ""}, {}, True),
        )
    ),
    rule(
        "a relabelled Cluster counts",
        limited(A, clusterSelector=match(A)),
        node({P: A}),
        limited=[P],
    ),
    rule(
        "a relabelled Machine counts",
        machine(A2),
        limited(propagate={"labelPrefixes": ["a"]}),
        node({P: A}),
        limited=[P],
    ),
    rule("deleting the policy counts", limited(A, meta=DELETED), node({P: A}), limited=[P]),
    rule(
        "orphaning does not count",
        limited(A, meta=DELETED, deletionPolicy="Orphan"),
        node({P: A}),
        limited=[],
    ),
    rule(
        "forcing another writer's label counts",
        limited(A, conflictPolicy="Force"),
        node(theirs=A2),
        limited=[P],
    ),
    rule(
        "repairing a changed label does not count",
        limited(A),
        node({P: A}, theirs=A2),
        limited=[],
        after=A,
    ),
    rule(
        "restoring a NoExecute taint counts",
        limited({HARD: ""}),
        node({P: {HARD: ""}}, lost=[HARD]),
        limited=[P],
        after={HARD: ""},
    ),
    rule(
        "repairing the value of a NoExecute taint counts",
        limited({HARD: "1"}),
        node({P: {HARD: "1"}}, theirs={HARD: "2"}),
        limited=[P],
    ),
    rule(
        "an edit after a restore is not taken for a repair",
        limited(A2),
        node({P: A}, restored=True),
        limited=[P],
    ),
    rule(
        "a Node behind the gate does not count",
        machine(),
        limited({HARD: ""}),
        node(theirs={GATE: ""}),
        limited=[],
    ),
    rule("a new Node's first keys do not count", limited({HARD: ""}), given(new=True), limited=[]),
    rule(
        "a new Node that awaits its Machine counts once it has had its first keys",
        limited(A2),
        node({P: A}),
        given(new=True),
        limited=[P],
    ),
    rule(
        "a paused Node does not count",
        limited(A2),
        node({P: A}, theirs={"@capi-sync.io/paused": ""}),
        limited=[],
    ),
    rule("a dry run does not count", limited(A2, mode="DryRun"), node({P: A}), limited=[]),
    rule(
        "an edit counts when the tool that restored the Node owns every key",
        limited(A2),
        node(theirs={**A, "@capi-sync.io/applied": LISTS_A}, writer="velero"),
        limited=[P],
    ),
    rule(
        "a new Node counts for a key that its ledger lists, even if its Machine brings the value",
        machine(A2),
        limited(propagate={"labelPrefixes": ["a"], "from": ["Machine", "Cluster"]}),
        node({P: A}),
        given(new=True),
        limited=[P],
        after=A2,
    ),
)
def test_what_is_a_disruption(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "a batch size is a limit", policy(A2, rollout={"batchSize": 1}), node({P: A}), limited=[P]
    ),
    rule(
        "an interval alone is no limit",
        policy(A2, rollout={"interval": "1m"}),
        node({P: A}),
        limited=[],
    ),
    rule("a policy without rollout has no limit", policy(A2), node({P: A}), limited=[]),
    rule(
        "a policy that merely matches the Node is not charged",
        limited(A2),
        limited({"b": "1"}, name="q"),
        node({P: A}),
        limited=[P],
    ),
    rule(
        "a takeover is charged to the holder and the winner",
        limited(A),
        limited(A2, name="q"),
        node({Q: A2}),
        limited=[P, Q],
    ),
    rule(
        "a handover is charged to the giver and the taker",
        limited(),
        limited(A2, name="q"),
        node({P: A}),
        limited=[P, Q],
    ),
    rule(
        "a handover of the same value is charged to nobody",
        limited(),
        limited(A, name="q"),
        node({P: A}),
        limited=[],
    ),
    rule(
        "a Machine that takes a key is charged to the policy that held it",
        machine({POOL: "m"}),
        limited(),
        node({P: {POOL: "p"}}),
        limited=[P],
        after={POOL: "m"},
    ),
)
def test_whose_disruption_it_is(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "Synced when every matched Node has the keys",
        policy(A),
        node({P: A}),
        status={P: ("Synced", 1, 1, 0)},
    ),
    rule(
        "Synced when no Node matches",
        policy(A, machineSelector={}),
        status={P: ("Synced", 0, 0, 0)},
    ),
    rule(
        "Progressing while a Node is to be written", policy(A), status={P: ("Progressing", 1, 0, 0)}
    ),
    rule(
        "Progressing while a Node that left is to be cleaned",
        policy(A, machineSelector={}),
        node({P: A}),
        status={P: ("Progressing", 0, 0, 0)},
    ),
    rule(
        "Progressing while only the ledger is to be written",
        policy(A, propagation="OnInitialization"),
        node(theirs=A, born=LATER),
        status={P: ("Progressing", 1, 0, 0)},
    ),
    rule(
        "Progressing while a paused Node lacks the keys",
        cluster(paused=True),
        policy(A),
        status={P: ("Progressing", 1, 0, 0)},
    ),
    rule(
        "Synced if a paused Node has them",
        cluster(paused=True),
        policy(A),
        node({P: A}),
        status={P: ("Synced", 1, 1, 0)},
    ),
    *(
        rule(
            f"Progressing if {mode} would change something",
            policy(A2, mode=mode),
            node({P: A}),
            status={P: ("Progressing", 1, 0, 0)},
        )
        for mode in ("DryRun", "Paused")
    ),
    *(
        rule(
            f"Synced if {mode} would change nothing",
            policy(A, mode=mode),
            node({P: A}),
            status={P: ("Synced", 1, 1, 0)},
        )
        for mode in ("DryRun", "Paused")
    ),
    rule(
        "DryRun reports the conflict that it would meet",
        policy(A, mode="DryRun"),
        node(theirs=A2),
        status={P: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "Conflict if the match is ambiguous",
        machine(),
        machine(name="m2"),
        policy(A),
        status={P: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "Conflict while another writer keeps undoing a key",
        policy(A),
        node({P: A}, theirs=A2),
        given(contested=A),
        status={P: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "InvalidValue for a protected key, even with no Node",
        policy(PROTECTED, machineSelector={}),
        status={P: ("InvalidValue", 0, 0, 0)},
    ),
    rule(
        "Unreachable comes before Progressing",
        policy(A),
        given(unreachable=True),
        status={P: ("Unreachable", 1, 0, 0)},
    ),
    rule(
        "InvalidValue comes before Unreachable",
        policy(PROTECTED),
        given(unreachable=True),
        status={P: ("InvalidValue", 1, 0, 0)},
    ),
    rule(
        "Conflict comes before InvalidValue",
        policy(A | PROTECTED),
        node(theirs=A2),
        status={P: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "ApprovalRequired comes before Conflict",
        policy(A),
        node(theirs=A2),
        given(held=True),
        status={P: ("ApprovalRequired", 1, 0, 1)},
    ),
    rule(
        "the counts add up over Nodes, and the message gives one example",
        policy(A, nodeSelector={"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}),
        other("synced", {P: A}),
        other("agrees", theirs=A),
        other("pending"),
        other("y", theirs=A2),
        other("x", theirs=A2),
        other("unmatched", theirs={"skip": ""}),
        status={P: ("Conflict", 5, 2, 2)},
        messages={P: "a belongs to kubectl on eu/x and 1 more"},
    ),
)
def test_ready(objects, expected):
    assert decide(objects, expected) == expected
