"""The rules of docs/policies.md on which Nodes a policy selects, and which source wins."""

from tests.support.planner import (
    DELETED,
    IN_MD,
    MD,
    POOL,
    SYSTEM,
    M,
    P,
    Q,
    cluster,
    decide,
    deployment,
    given,
    machine,
    match,
    node,
    policy,
    pool,
    rule,
    table,
)

A = {"a": "1"}
GPU = {"tier": "gpu"}
FLEET_WIDE = {"namespace": SYSTEM, "allNamespaces": True}
S = "NodeLabelPolicy/capi-sync-system/p"


def where(operator, *values):
    return {"matchExpressions": [{"key": "tier", "operator": operator, "values": values}]}


@table(
    rule("an empty clusterSelector is every Cluster in the namespace", policy(A), after=A),
    rule("a policy does not reach another namespace", policy(A, namespace="other"), after={}),
    rule("nor does one in the system namespace, unasked", policy(A, namespace=SYSTEM), after={}),
    rule("allNamespaces reaches it from the system namespace", policy(A, **FLEET_WIDE), after=A),
    rule(
        "allNamespaces reaches nothing more from elsewhere",
        policy(A, namespace="other", allNamespaces=True),
        after={},
    ),
    rule(
        "allNamespaces elsewhere applies at home, and is invalid",
        policy(A, allNamespaces=True),
        after=A,
        status={P: ("InvalidValue", 1, 0, 0)},
    ),
    *(
        rule(
            f"{name} {'matches' if after else 'does not match'} {labels.get('tier', 'no label')}",
            cluster(labels),
            policy(A, clusterSelector=selector),
            after=after,
        )
        for name, selector, results in (
            ("matchLabels gpu", match(GPU), (A, {}, {})),
            ("In gpu and tpu", where("In", "gpu", "tpu"), (A, {}, {})),
            ("NotIn gpu", where("NotIn", "gpu"), ({}, A, A)),
            ("Exists", where("Exists"), (A, A, {})),
            ("DoesNotExist", where("DoesNotExist"), ({}, {}, A)),
        )
        for labels, after in zip((GPU, {"tier": "cpu"}, {}), results, strict=True)
    ),
    rule(
        "labels and expressions must both match",
        cluster(GPU),
        policy(A, clusterSelector=match(GPU) | where("DoesNotExist")),
        after={},
    ),
    rule(
        "a machineSelector reads the Machine's labels",
        machine(GPU),
        policy(A, machineSelector=match(GPU)),
        after=A,
    ),
    rule(
        "even an empty machineSelector needs a Machine",
        pool(),
        policy(A, machineSelector={}),
        after={},
    ),
    rule(
        "every selector must match",
        machine(GPU),
        policy(A, machineSelector=match(GPU), nodeSelector=match(GPU)),
        after={},
    ),
    *(
        rule(
            f"a Node that stops matching the {selector} loses the keys",
            machine(),
            policy(A, **{selector: match(GPU)}),
            node({P: A}, owner="Machine"),
            keys={"a": ("removed", "1", None, P)},
            after={},
        )
        for selector in ("clusterSelector", "machineSelector", "nodeSelector")
    ),
)
def test_selection(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "it sees another writer's label",
        policy(A, nodeSelector=match(GPU)),
        node(theirs=GPU),
        after=GPU | A,
    ),
    rule(
        "it sees a Machine's label in the write that brings it",
        machine({POOL: "a"}),
        policy(A, nodeSelector=match({POOL: "a"})),
        after={POOL: "a", **A},
    ),
    rule(
        "it misses a Machine's label in the write that removes it",
        machine(),
        policy(A, nodeSelector=match({POOL: "a"})),
        node({M: {POOL: "a"}, P: A}, owner="Machine"),
        after={},
    ),
    rule(
        "it is blind to a label that a policy is about to create",
        policy(A, nodeSelector=match(GPU)),
        policy(GPU, name="q"),
        after=GPU,
    ),
    rule(
        "it is blind to a label that a policy created",
        policy(A, nodeSelector=match(GPU)),
        policy(GPU, name="q"),
        node({Q: GPU}),
        after=GPU,
    ),
    rule(
        "it is blind to a label that a policy set once",
        policy(A, nodeSelector=match(GPU)),
        node(once={Q: GPU}, restored=True),
        after=GPU,
    ),
    rule(
        "it is blind to an orphaned label",
        policy(A, nodeSelector=match(GPU)),
        node(theirs=GPU, writer="capi-sync-once"),
        after=GPU,
    ),
    rule(
        "it sees a label with which a policy merely agrees",
        policy(A, nodeSelector=match(GPU)),
        policy(GPU, name="q"),
        node(theirs=GPU),
        after=GPU | A,
    ),
)
def test_node_selector(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "a Machine beats every policy",
        machine({POOL: "m"}),
        policy({POOL: "p"}, priority=9, conflictPolicy="Force", **FLEET_WIDE),
        keys={POOL: ("synced", None, "m", M)},
        status={S: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "a template beats a policy",
        machine(IN_MD),
        deployment({POOL: "md"}),
        policy({POOL: "p"}),
        keys={POOL: ("synced", None, "md", MD)},
    ),
    rule(
        "allNamespaces beats any priority",
        policy({"a": "2"}, priority=9),
        policy(A, **FLEET_WIDE),
        keys={"a": ("synced", None, "1", S)},
    ),
    rule(
        "an allNamespaces that is not honoured beats nothing",
        policy(A),
        policy({"a": "2"}, name="q", allNamespaces=True),
        after=A,
    ),
    rule(
        "the higher priority wins",
        policy(A),
        policy({"a": "2"}, name="q", priority=1),
        keys={"a": ("synced", None, "2", Q)},
    ),
    rule(
        "the default priority beats a negative one",
        policy(A, priority=-1),
        policy({"a": "2"}, name="q"),
        after={"a": "2"},
    ),
    rule(
        "the earlier name wins, and the loser reports a conflict",
        policy({"a": "2"}, name="q"),
        policy(A),
        node({P: A}),
        steps=[],
        status={P: ("Synced", 1, 1, 0), Q: ("Conflict", 1, 0, 1)},
    ),
    rule(
        "a loser with the same value is in sync",
        policy(A),
        policy(A, name="q"),
        node({P: A}),
        status={P: ("Synced", 1, 1, 0), Q: ("Synced", 1, 1, 0)},
    ),
    rule(
        "a loser's other keys are written",
        policy(A),
        policy({"a": "2", "b": "2"}, name="q"),
        after={"a": "1", "b": "2"},
    ),
    rule(
        "a higher policy takes a key from a lower one",
        policy(A),
        policy({"a": "2"}, name="q"),
        node({Q: {"a": "2"}}),
        keys={"a": ("synced", "2", "1", P)},
    ),
    rule(
        "a label passes to the next policy without being absent",
        policy(A, meta=DELETED),
        policy({"a": "2"}, name="q"),
        node({P: A}),
        steps=[("apply", "capi-sync", {"a": "2", "applied": {Q: ["a"]}})],
    ),
    rule(
        "a taint passes to the next policy without being absent",
        policy(),
        policy({"t:NoSchedule": ""}, name="q"),
        node({P: {"t:NoSchedule": ""}}),
        steps=[("patch", "capi-sync", {"taints": {Q: ["t:NoSchedule"]}})],
    ),
    rule(
        "taints with different effects do not compete",
        policy({"t:NoSchedule": "1"}),
        policy({"t:NoExecute": "2"}, name="q"),
        after={"t:NoSchedule": "1", "t:NoExecute": "2"},
    ),
)
def test_precedence(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "it takes the policies of the system namespace",
        given(local_cluster=True),
        policy(A, namespace=SYSTEM),
        policy({"b": "1"}),
        after=A,
    ),
    rule(
        "it has no labels",
        given(local_cluster=True),
        policy(A, namespace=SYSTEM, clusterSelector=where("Exists")),
        after={},
    ),
    rule(
        "it has no Machines",
        given(local_cluster=True),
        machine({POOL: "a"}, namespace=SYSTEM, clusterName="local"),
        policy(A, namespace=SYSTEM, machineSelector={}),
        after={},
    ),
    rule(
        "it is called local",
        given(local_cluster=True),
        policy(
            namespace=SYSTEM,
            labelsFrom=[{"key": "a", "kind": "Cluster", "fieldPath": "metadata.name"}],
        ),
        after={"a": "local"},
    ),
    rule(
        "a policy that stops selecting it loses its keys",
        given(local_cluster=True),
        policy(A, namespace=SYSTEM, clusterSelector=match(GPU)),
        node({S: A}, owner=None),
        after={},
    ),
    rule(
        "keys from a policy that selected a Cluster are stale",
        given(local_cluster=True),
        policy(A, clusterSelector=match(GPU), **FLEET_WIDE),
        node({S: A}),
        keys={"a": ("stale", "1", "1", S)},
        steps=[],
    ),
    rule(
        "values that were read from a Cluster are stale",
        given(local_cluster=True),
        policy(
            labelsFrom=[{"key": "a", "kind": "Cluster", "fieldPath": "metadata.name"}], **FLEET_WIDE
        ),
        node({S: {"a": "eu"}}),
        keys={"a": ("stale", "eu", "eu", S)},
        steps=[],
    ),
)
def test_the_local_cluster(objects, expected):
    assert decide(objects, expected) == expected
