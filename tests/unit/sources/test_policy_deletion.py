"""The rules of docs/policies.md on deletion and absence."""

from tests.support.planner import (
    DELETED,
    IN_MD,
    POOL,
    P,
    Q,
    cluster,
    decide,
    given,
    machine,
    node,
    policy,
    pool,
    rule,
    table,
)

A, A2 = {"a": "1"}, {"a": "2"}
KEYS = {"a": "1", "@b": "1", "t:NoSchedule": "1"}
MOVED = {"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}
COPY = {"labelPrefixes": ["a"]}
STALE = {"a": ("stale", "1", "1", P)}


def name_of(kind):
    return [{"key": "a", "kind": kind, "fieldPath": "metadata.name"}]


@table(
    rule(
        "Delete removes the keys and the ledger",
        policy(KEYS, meta=DELETED),
        node({P: KEYS}),
        after={},
        ledger={},
    ),
    rule(
        "Delete leaves a key that another writer shares",
        policy(A, meta=DELETED),
        node({P: A}, theirs=A),
        after=A,
        ledger={},
    ),
    *(
        rule(
            f"{cause} orphans the keys",
            *objects,
            node({P: KEYS}),
            after=KEYS,
            ledger={},
            owners={"a": ["capi-sync-once"], "@b": ["capi-sync-once"]},
        )
        for cause, objects in {
            "Orphan": [policy(KEYS, meta=DELETED, deletionPolicy="Orphan")],
            "deleting a DryRun policy": [policy(KEYS, meta=DELETED, mode="DryRun")],
            "Orphan on a Paused policy": [
                policy(KEYS, meta=DELETED, mode="Paused", deletionPolicy="Orphan")
            ],
            "a terminating CRD or namespace": [
                policy(KEYS, meta=DELETED),
                given(uninstalling=True),
            ],
            "clusterctl move": [policy(KEYS, meta=DELETED | MOVED)],
        }.items()
    ),
    rule(
        "a Paused policy's deletion waits",
        policy(KEYS, meta=DELETED, mode="Paused"),
        node({P: KEYS}),
        steps=[],
        messages={P: "Paused: to finish deleting it, set mode: Enforce or deletionPolicy: Orphan"},
    ),
    rule(
        "a paused Node makes the deletion wait",
        policy(A, meta=DELETED),
        node({P: A}, theirs={"@capi-sync.io/paused": ""}),
        steps=[],
        messages={P: "1 Node to go; the Node is paused on eu/n"},
    ),
    rule(
        "nothing goes before it is known why the policy is deleted",
        policy(KEYS, meta=DELETED),
        node({P: KEYS}),
        given(uninstalling=None),
        steps=[],
    ),
    rule(
        "the mark of clusterctl move stops writes before the deletion",
        policy(A2, meta=MOVED),
        node({P: A}),
        steps=[],
    ),
    rule(
        "a deleted policy leaves the ledger even if its heir has no value",
        machine(),
        policy(A, meta=DELETED),
        policy(name="q", labelsFrom=[{"key": "a", "kind": "Machine", "fieldPath": "spec.version"}]),
        node({P: A}, owner="Machine"),
        after=A,
        ledger={"applied": {Q: ["a"]}},
    ),
)
def test_deletion(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule("its keys are stale", node({P: A}), keys=STALE, steps=[]),
    rule(
        "a Report policy does not overwrite them, whatever its priority",
        policy(A2, name="q", priority=9),
        node({P: A}),
        steps=[],
        status={Q: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "a Report policy that agrees is no conflict",
        policy(A, name="q"),
        node({P: A}),
        after=A,
        problems=[],
    ),
    rule(
        "a Force policy overwrites them",
        policy(A2, name="q", conflictPolicy="Force"),
        node({P: A}),
        after=A2,
        ledger={"applied": {Q: ["a"]}},
    ),
    rule(
        "a Machine overwrites them", machine({POOL: "m"}), node({P: {POOL: "p"}}), after={POOL: "m"}
    ),
    rule(
        "a policy of the same name adopts them",
        policy(A2),
        node({P: KEYS}, restored=True),
        after=A2,
        ledger={"applied": {P: ["a"]}},
    ),
    rule(
        "the keys of another namespace's policy are stale",
        cluster(namespace="other"),
        policy(A),
        node({P: A}),
        keys=STALE,
        steps=[],
    ),
)
def test_a_missing_policy(objects, expected):
    assert decide(objects, expected) == expected


@table(
    *(
        rule(
            f"keys that depend on a vanished Machine by {field} stay",
            policy(**spec),
            node({P: A}, owner="Machine"),
            keys=STALE,
            steps=[],
        )
        for field, spec in {
            "machineSelector": {"labels": A, "machineSelector": {}},
            "propagate": {"propagate": COPY},
            "labelsFrom": {"labelsFrom": name_of("Machine")},
        }.items()
    ),
    *(
        rule(
            f"keys that depend on a vanished MachineDeployment by {field} stay",
            machine(IN_MD),
            policy(**{field: value}),
            node({P: A}, owner="Machine"),
            keys=STALE,
            steps=[],
        )
        for field, value in {"propagate": COPY, "labelsFrom": name_of("MachineDeployment")}.items()
    ),
    rule(
        "keys that were copied from a vanished MachinePool stay",
        policy(propagate=COPY),
        node({P: A}, owner="MachinePool"),
        keys=STALE,
        steps=[],
    ),
    rule(
        "a later origin does not replace the vanished one's value",
        cluster(A2),
        policy(propagate=COPY | {"from": ["Machine", "Cluster"]}),
        node({P: A}, owner="Machine"),
        keys=STALE,
        steps=[],
    ),
    rule(
        "a MachinePool that still lists the Node does not stand for its Machine",
        pool(),
        policy(A, machineSelector={}),
        node({P: A}, owner="Machine"),
        keys=STALE,
        steps=[],
    ),
    rule(
        "keys that do not depend on it are still kept right",
        policy({"b": "2"}, propagate=COPY),
        node({P: {"a": "1", "b": "1", "c": "1"}}, owner="Machine"),
        after={"a": "1", "b": "2"},
    ),
    rule(
        "they stay only as long as the policy lives",
        policy(A, machineSelector={}, meta=DELETED),
        node({P: A}, owner="Machine"),
        after={},
    ),
    rule(
        "a Node that never had a Machine loses the keys to a new machineSelector",
        policy(A, machineSelector={}),
        node({P: A}, owner="Cluster"),
        after={},
    ),
    rule(
        "keys that were set once do not pass to a lower policy",
        policy(A, machineSelector={}, propagation="OnInitialization"),
        policy({"a": "2", "b": "1"}, name="q"),
        node({Q: {"b": "1"}}, once={P: A}, owner="Machine"),
        steps=[],
    ),
)
def test_a_vanished_machine(objects, expected):
    assert decide(objects, expected) == expected
