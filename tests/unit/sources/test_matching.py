"""The rules of docs/machines.md on which objects are a Node's, and on pausing."""

from tests.support.planner import (
    IN_MD,
    MP,
    POOL,
    RACK,
    M,
    cluster,
    decide,
    deployment,
    machine,
    node,
    policy,
    pool,
    rule,
    table,
    unparsable,
)

WANTS = {POOL: "a"}
PAUSED = "@cluster.x-k8s.io/paused"
MOVED = "@clusterctl.cluster.x-k8s.io/delete-for-move"


@table(
    rule(
        "the same providerID matches, whatever nodeRef says",
        machine(WANTS, node_ref="other"),
        after=WANTS,
    ),
    rule(
        "nodeRef decides if the Machine has no providerID",
        machine(WANTS, providerID="", node_ref="n"),
        after=WANTS,
    ),
    rule(
        "nodeRef decides if the Node has no providerID",
        machine(WANTS, node_ref="n"),
        node(provider_id=""),
        after=WANTS,
    ),
    rule(
        "two different providerIDs never match",
        machine(WANTS, providerID="id://other", node_ref="n"),
        after={},
    ),
    rule(
        "two missing providerIDs are no match",
        machine(WANTS, providerID=""),
        node(provider_id=""),
        after={},
    ),
    rule("a Machine of another Cluster does not match", machine(WANTS, clusterName="us"), after={}),
    rule(
        "a Machine of another namespace does not match", machine(WANTS, namespace="other"), after={}
    ),
    rule(
        "a match by both providerID and nodeRef is one match",
        machine(WANTS, node_ref="n"),
        after=WANTS,
    ),
    rule(
        "the deployment-name label names the MachineDeployment",
        machine(IN_MD),
        deployment({POOL: "b"}, name="other"),
        deployment(WANTS),
        after=WANTS,
    ),
    rule(
        "the pool-name label names the MachinePool",
        machine({"cluster.x-k8s.io/pool-name": "mp"}),
        pool(WANTS, ids=[]),
        keys={POOL: ("synced", None, "a", MP)},
    ),
    rule(
        "an owner reference names the MachinePool",
        machine(meta={"ownerReferences": [{"kind": "MachinePool", "name": "mp"}]}),
        pool(WANTS, ids=[]),
        after=WANTS,
    ),
    rule(
        "a Node without a Machine belongs to the MachinePool that lists it",
        pool(WANTS),
        pool({POOL: "b"}, name="other", ids=["id://other"]),
        keys={POOL: ("synced", None, "a", MP)},
    ),
    rule(
        "a Node with a Machine does not belong to a MachinePool that merely lists it",
        machine(),
        pool(WANTS),
        after={},
    ),
    rule(
        "a name that is too long for a label is found by Cluster API's hash of it",
        machine({"cluster.x-k8s.io/pool-name": "hash_3Aj7xQ_z"}),
        pool(WANTS, name="d" * 64, ids=[]),
        after=WANTS,
    ),
)
def test_matching(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "a Node with two Machines is not written, even by a policy",
        machine(WANTS),
        machine(name="m2"),
        policy({"a": "1"}),
        blocked="it matches Machines m and m2. Remove the wrong one",
        problems=[("AmbiguousMatch", "")],
        steps=[],
    ),
    rule(
        "a second Machine may match by nodeRef",
        machine(WANTS),
        machine(name="m2", providerID="", node_ref="n"),
        problems=[("AmbiguousMatch", "")],
        steps=[],
    ),
    rule(
        "a Machine with two Nodes writes neither",
        machine(WANTS),
        node(),
        node(name="n2"),
        blocked="Machine m matches Nodes n and n2. Delete the Node that is obsolete",
        problems=[("AmbiguousMatch", "")],
        steps=[],
    ),
    rule(
        "a second Node may match by nodeRef",
        machine(WANTS, node_ref="n2"),
        node(),
        node(name="n2", provider_id=""),
        problems=[("AmbiguousMatch", "")],
        steps=[],
    ),
    rule(
        "a Node in two MachinePools is not written",
        pool(WANTS),
        pool(name="mp2"),
        problems=[("AmbiguousMatch", "")],
        steps=[],
    ),
    rule(
        "a MachinePool's providerID on two Nodes writes neither",
        pool(WANTS),
        node(),
        node(name="n2"),
        problems=[("AmbiguousMatch", "")],
        steps=[],
    ),
    rule(
        "another Node's ambiguity does not delay this one",
        machine(WANTS),
        machine(name="x", providerID="id://x"),
        machine(name="y", providerID="id://x"),
        node(),
        node(name="n2", provider_id="id://x"),
        after=WANTS,
    ),
)
def test_ambiguity(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "spec.paused pauses a cluster",
        cluster(paused=True),
        machine(WANTS),
        blocked="the Cluster is paused",
        steps=[],
        problems=[],
    ),
    *(
        rule(
            f"{mark[1:]} pauses a {kind}, even if false",
            *objects,
            policy({"a": "1"}),
            blocked=f"the {kind} is paused",
            steps=[],
        )
        for mark in (PAUSED, MOVED)
        for kind, objects in {
            "Cluster": [cluster({mark: "false"}), machine(WANTS)],
            "Machine": [machine({**WANTS, mark: "false"})],
            "MachinePool": [pool(WANTS, {mark: "false"})],
        }.items()
    ),
    rule(
        "our own annotation pauses one Node, even if false",
        machine(WANTS),
        node(theirs={"@capi-sync.io/paused": "false"}),
        blocked="the Node is paused",
        steps=[],
    ),
    rule(
        "another Node's Machine does not pause this one",
        machine(WANTS),
        machine({PAUSED: ""}, name="m2", providerID="id://other"),
        blocked=None,
        after=WANTS,
    ),
)
def test_pausing(objects, expected):
    assert decide(objects, expected) == expected


@table(
    *(
        rule(
            f"an unparsable {obj['kind']} leaves the Node as it is",
            cluster(),
            machine({**IN_MD, **WANTS}),
            deployment(),
            node({M: {RACK: "7"}}),
            unparsable(obj),
            problems=[("Unparsable", "")],
            steps=[],
        )
        for obj in (cluster(), machine(), deployment(), node())
    ),
    rule(
        "another unparsable Machine does not delay this Node",
        machine(WANTS),
        unparsable(machine(name="m2")),
        after=WANTS,
    ),
)
def test_unparsable_objects(objects, expected):
    assert decide(objects, expected) == expected


@table(
    *(
        rule(
            f"{theirs!r} nearly matches",
            machine({POOL: "a"}, providerID=theirs),
            after={},
            problems=[("NearMatch", M)],
        )
        for theirs in ("id://N", "ID://n", "id:///n", "id://n/", "id://n ")
    ),
    rule(
        "the Machine names the Node, and has another providerID",
        machine({POOL: "a"}, providerID="id://other", node_ref="n"),
        problems=[("NearMatch", M)],
    ),
    rule("a pool nearly lists it", pool({POOL: "a"}, ids=["id://N"]), problems=[("NearMatch", MP)]),
    rule("another ID is not near", machine(providerID="id://n2"), problems=[]),
    rule(
        "nor is a Machine that has its own Node",
        machine(providerID="id://N"),
        node(),
        node(name="other", provider_id="id://N"),
        problems=[],
    ),
)
def test_a_near_match_is_no_match_and_is_reported(objects, expected):
    assert decide(objects, expected) == expected
