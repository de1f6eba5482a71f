"""The rules of docs/policies.md on mode, conflictPolicy and propagation."""

from tests.support.planner import (
    DELETED,
    LATER,
    POLICY_MADE,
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
    unparsable,
)

A, A2, T = {"a": "1"}, {"a": "2"}, {"t:NoSchedule": "1"}
FORCE, ONCE = {"conflictPolicy": "Force"}, {"propagation": "OnInitialization"}
ZONE = [{"key": "zone", "kind": "Machine", "fieldPath": "spec.failureDomain"}]
NOT_READY = {"node.kubernetes.io/not-ready:NoSchedule": ""}


@table(
    rule("DryRun writes nothing", policy(A | T, mode="DryRun"), steps=[]),
    rule(
        "DryRun outranks nothing",
        policy(A, mode="DryRun", priority=9),
        policy(A2, name="q"),
        after=A2,
    ),
    rule(
        "DryRun leaves the keys of an earlier Enforce",
        policy(A2, mode="DryRun"),
        node({P: {"a": "1", "b": "1"}}),
        steps=[],
    ),
    rule(
        "DryRun gives its key to a lower policy",
        policy(A, mode="DryRun"),
        policy(A2, name="q"),
        node({P: A}),
        after=A2,
        ledger={"applied": {Q: ["a"]}},
    ),
    rule(
        "Paused adds, changes and removes nothing",
        policy({"a": "2", "c": "1"}, mode="Paused"),
        node({P: {"a": "1", "b": "1"}}),
        keys={"a": ("paused", "1", "1", P), "b": ("paused", "1", "1", P)},
        steps=[],
    ),
    rule(
        "Paused repairs nothing",
        policy(A | T, mode="Paused"),
        node({P: A | T}, theirs=A2, lost=T),
        steps=[],
    ),
    rule(
        "Paused gives nothing to a lower policy",
        policy(A, mode="Paused"),
        policy(A2, name="q"),
        node({P: A}),
        steps=[],
    ),
    rule(
        "Paused keeps its keys on a Node that no longer matches",
        policy(A, mode="Paused", clusterSelector=match(A)),
        node({P: A}),
        steps=[],
    ),
    rule(
        "a paused policy's keys survive an apply for others",
        policy(A, mode="Paused"),
        policy({"b": "1"}, name="q"),
        node({P: A}),
        after={"a": "1", "b": "1"},
    ),
    rule(
        "a policy that no longer parses keeps its keys",
        policy(A2),
        unparsable(policy()),
        node({P: A}),
        steps=[],
    ),
    rule(
        "a policy without its finalizer writes nothing, and lets no lower one in",
        policy(A, meta={"finalizers": []}),
        policy(A2, name="q"),
        steps=[],
    ),
)
def test_mode(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "Report leaves another writer's value, as a conflict",
        policy(A),
        node(theirs=A2),
        keys={"a": ("conflict", "2", "2", P)},
        reasons={"a": "belongs to kubectl"},
        problems=[("Conflict", P)],
        steps=[],
    ),
    rule(
        "Report leaves an agreeing key theirs, and in sync",
        policy(A),
        node(theirs=A),
        keys={"a": ("shared", "1", "1", P)},
        steps=[],
        status={P: ("Synced", 1, 1, 0)},
    ),
    rule(
        "Report leaves another writer's taint",
        policy(T),
        node(theirs={"t:NoSchedule": "2"}),
        keys={"t:NoSchedule": ("conflict", "2", "2", P)},
        steps=[],
    ),
    rule("Report does not claim an agreeing taint", policy(T), node(theirs=T), steps=[]),
    rule(
        "Report leaves a key whose writer is unknown",
        policy(A),
        node(unowned=A2),
        keys={"a": ("conflict", "2", "2", P)},
        steps=[],
    ),
    rule(
        "Force overwrites, and claims the keys",
        policy(A | T, **FORCE),
        node(theirs={"a": "2", "t:NoSchedule": "2"}),
        after=A | T,
        ledger={"applied": {P: ["a"]}, "taints": {P: ["t:NoSchedule"]}},
    ),
    rule(
        "Force removes a dropped key that another writer shares",
        policy(**FORCE),
        node({P: A}, theirs=A),
        after={},
    ),
    rule(
        "Force removes it on deletion too",
        policy(A, meta=DELETED, **FORCE),
        node({P: A}, theirs=A),
        after={},
    ),
    rule(
        "Force removes it from a Node that stops matching",
        policy(A, clusterSelector=match(A), **FORCE),
        node({P: A}, theirs=A),
        after={},
    ),
    *(
        rule(
            f"Force never takes what stock Cluster API lists in {kind}-from-machine",
            policy({key: "1"}, **FORCE),
            node(theirs={key: "2", f"@cluster.x-k8s.io/{kind}-from-machine": key.lstrip("@")}),
            reasons={key: "belongs to Cluster API"},
            steps=[],
        )
        for kind, key in (("labels", "a"), ("annotations", "@a"), ("taints", "a:NoSchedule"))
    ),
    rule(
        "Force never removes what stock Cluster API lists",
        policy(**FORCE),
        node({P: A}, theirs={**A, "@cluster.x-k8s.io/labels-from-machine": "a"}),
        keys={"a": ("released", "1", "1", P)},
        ledger={},
    ),
)
def test_conflict_policy(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "a newer Node gets the keys, under their own manager and ledger",
        policy(A | T, **ONCE),
        node(born=LATER, unowned=NOT_READY),
        steps=[("patch", "capi-sync-once", {**A, **T, "once": {P: ["a", "t:NoSchedule"]}})],
    ),
    rule(
        "an older Node gets nothing", policy(A, **ONCE), steps=[], status={P: ("Synced", 1, 1, 0)}
    ),
    rule(
        "a Node of the same second is not newer",
        policy(A, **ONCE),
        node(born=POLICY_MADE),
        steps=[],
    ),
    rule(
        "unless it was seen to join after the policy",
        policy(A, **ONCE),
        node(born=POLICY_MADE),
        given(seen_joining=True),
        after=A,
    ),
    rule(
        "a newer Node that does not match gets nothing",
        policy(A, machineSelector={}, **ONCE),
        node(born=LATER),
        steps=[],
    ),
    rule(
        "keys are never restored",
        policy(A | T, **ONCE),
        node(born=LATER, once={P: A | T}, theirs=A2, lost=T),
        steps=[],
    ),
    rule(
        "nor after prune, when the entry is written again without other writers' keys",
        policy(A | T | {"b": "1"}, **ONCE, **FORCE),
        node(born=LATER, theirs={"b": "2"}, unowned=NOT_READY, marks=[f"initialized {P}"]),
        steps=[("patch", "capi-sync-once", {"once": {P: ["a", "t:NoSchedule"]}})],
    ),
    rule(
        "an edit changes, adds and removes nothing",
        policy({"a": "2", "b": "1"}, **ONCE),
        node(born=LATER, once={P: A | T}),
        steps=[],
    ),
    rule(
        "a Node that stops matching keeps them",
        policy(A, clusterSelector=match(A), **ONCE),
        node(born=LATER, once={P: A}),
        steps=[],
    ),
    rule(
        "deletion keeps them, and drops the entry",
        policy(A | T, meta=DELETED, **ONCE),
        node(born=LATER, once={P: A | T}),
        after=A | T,
        ledger={},
    ),
    rule(
        "a lower policy does not take them",
        policy(A, **ONCE),
        policy(A2, name="q"),
        node(born=LATER, once={P: A}),
        steps=[],
    ),
    rule(
        "nor does it while the policy is paused",
        policy(A, mode="Paused", **ONCE),
        policy(A2, name="q"),
        node(born=LATER, once={P: A}),
        steps=[],
    ),
    rule(
        "a Node that had every key is still marked as initialised",
        policy(A, **ONCE),
        node(born=LATER, theirs=A),
        ledger={"once": {P: []}},
    ),
    rule(
        "an entry without keys is enough to set nothing again",
        policy(A, **ONCE),
        node(born=LATER, once={P: {}}),
        steps=[],
    ),
    rule(
        "Report leaves another writer's value",
        policy(A, **ONCE),
        node(born=LATER, theirs=A2),
        after=A2,
    ),
    rule(
        "Force overwrites it once", policy(A, **ONCE, **FORCE), node(born=LATER, theirs=A2), after=A
    ),
    rule(
        "keys from a Machine make all keys wait for it",
        policy(A, labelsFrom=ZONE, **ONCE),
        node(born=LATER),
        steps=[],
    ),
    rule(
        "propagate waits for the Machine too",
        policy(A, propagate={"labelPrefixes": ["x"]}, **ONCE),
        node(born=LATER),
        steps=[],
    ),
    rule(
        "keys from the Cluster wait for nothing",
        cluster(A),
        policy(propagate={"labelPrefixes": ["a"], "from": ["Cluster"]}, **ONCE),
        node(born=LATER),
        after=A,
    ),
    rule(
        "they are set when the Machine is there",
        machine(failureDomain="z1"),
        policy(A, labelsFrom=ZONE, **ONCE),
        node(born=LATER),
        after={"a": "1", "zone": "z1"},
    ),
    rule(
        "a missing value does not hold up the rest",
        machine(),
        policy(A, labelsFrom=ZONE, **ONCE),
        node(born=LATER),
        ledger_text={
            "once": f'{{"version":1,"sources":{{"{P}":{{"labels":["a"]}}}},'
            f'"unset":{{"{P}":{{"labels":["zone"]}}}}}}'
        },
    ),
    rule(
        "status names it for as long as it is missing",
        machine(),
        policy(A, labelsFrom=ZONE, **ONCE),
        node(born=LATER, once={P: A}, unset={P: {"zone": ""}}),
        status={P: ("InvalidValue", 1, 0, 0)},
        steps=[],
    ),
    rule(
        "it is set when it comes",
        machine(failureDomain="z1"),
        policy(A, labelsFrom=ZONE, **ONCE),
        node(born=LATER, once={P: A}, unset={P: {"zone": ""}}),
        after={"a": "1", "zone": "z1"},
        ledger={"once": {P: ["a", "zone"]}},
    ),
    rule(
        "an older Node that is still gated counts as new",
        machine(),
        policy(T, **ONCE),
        node(unowned={"capi-sync.io/uninitialized:NoSchedule": ""}),
        after=T,
    ),
    rule(
        "a label that the policy did not ask for then is not set later",
        machine(failureDomain="z1"),
        policy(A, labelsFrom=ZONE, **ONCE),
        node(born=LATER, once={P: A}),
        steps=[],
    ),
    rule(
        "a taint that the Node registered with and lost is not put back",
        policy(T, **ONCE),
        node(born=LATER, unowned=NOT_READY),
        given(registered_with={"t:NoSchedule"}),
        after=NOT_READY,
    ),
    rule(
        "a taint that the Node did not register with is set",
        policy(T, **ONCE),
        node(born=LATER),
        given(registered_with=set()),
        after=T,
    ),
    rule(
        "keys from a time of Always stay, and are no longer kept right",
        policy(A, **ONCE),
        node({P: A}),
        after=A,
        ledger={},
        owners={"a": ["capi-sync-once"]},
    ),
    rule(
        "a change to Always takes over the keys that were set once",
        policy({"a": "2", "t:NoSchedule": "2"}),
        node(once={P: A | T}),
        after={"a": "2", "t:NoSchedule": "2"},
    ),
    rule(
        "a Node that joined unseen and has no taint left gets none",
        policy(A | T, **ONCE),
        node(born=LATER),
        after=A,
    ),
    rule(
        "a Node that joined unseen gets no taint if a stranger has edited its taints",
        policy(T, **ONCE),
        node(born=LATER, theirs=NOT_READY),
        after=NOT_READY,
    ),
)
def test_set_once(objects, expected):
    assert decide(objects, expected) == expected


def without(label):
    return {"nodeSelector": {"matchExpressions": [{"key": label, "operator": "DoesNotExist"}]}}


@table(
    rule(
        "a Node that another policy's label excludes gets nothing, even in the same write",
        policy(T, **without("a")),
        policy(A, name="q"),
        after=A,
        status={P: ("Synced", 0, 0, 0), Q: ("Progressing", 1, 0, 0)},
    ),
    rule(
        "it loses the keys when that label comes, unless admission keeps the label off",
        policy(T, **without("a")),
        policy(A, name="q"),
        node({P: T}),
        after=A,
        premises=["a"],
    ),
    rule(
        "a set-once policy waits for a gated Node's Machine, which may bring that label",
        policy(T, **without("a"), **ONCE),
        node(born=LATER, unowned={"capi-sync.io/uninitialized:NoSchedule": ""}),
        steps=[],
    ),
    rule(
        "it gets the keys when that label goes",
        policy(T, **without("a")),
        policy(name="q"),
        node({Q: A}),
        after=T,
    ),
    rule(
        "two policies that exclude each other come to rest",
        policy(A, **without("b")),
        policy({"b": "1"}, name="q", **without("a")),
        after=A | {"b": "1"},
        again=[],
    ),
)
def test_a_selector_that_excludes_by_another_policys_label(objects, expected):
    assert decide(objects, expected) == expected
