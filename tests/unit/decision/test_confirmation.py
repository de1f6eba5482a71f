"""Which changes wait for live reads, and for which: "Before a key goes" in docs/ownership.md."""

from tests.support.planner import (
    GATE,
    IN_MD,
    POOL,
    M,
    P,
    decide,
    deployment,
    given,
    machine,
    match,
    node,
    policy,
    rule,
    table,
)

ALWAYS = ["Cluster/fleet/eu", "NodeLabelPolicy/capi-sync-system", "NodeLabelPolicy/fleet"]
WITH_MACHINE = sorted([*ALWAYS, "Machine/fleet/m"])
WITH_BOTH = sorted([*WITH_MACHINE, "MachineDeployment/fleet/md"])
LISTS_POOL = {"@cluster.x-k8s.io/labels-from-machine": POOL}
LISTS_NONE = {"@cluster.x-k8s.io/labels-from-machine": ""}


@table(
    rule("adding a key needs none", machine({POOL: "a"}), reads=[]),
    rule("changing a key needs none", machine({POOL: "b"}), node({M: {POOL: "a"}}), reads=[]),
    rule("lifting the gate needs none", machine(), node(theirs={GATE: ""}), reads=[]),
    rule(
        "a managed key may have moved to the Machine, its template or a policy",
        machine(IN_MD),
        deployment(),
        policy(),
        node({P: {POOL: "a"}}),
        reads=WITH_BOTH,
    ),
    rule(
        "a taint may have moved to the Machine, but not to its template",
        machine(IN_MD),
        deployment(),
        policy(),
        node({P: {"t:NoSchedule": ""}}),
        reads=WITH_MACHINE,
    ),
    rule(
        "any other key may only have moved to a policy",
        machine(IN_MD),
        deployment(),
        policy(),
        node({P: {"team": "a"}}),
        reads=ALWAYS,
    ),
    rule(
        "a policy that names the key and selects by Machine makes that count",
        machine(),
        policy({"team": "a"}, machineSelector=match({"pool": "gpu"})),
        node({P: {"team": "a"}}),
        reads=WITH_MACHINE,
    ),
    rule(
        "a namespace that is not served is not read",
        policy(),
        node({P: {"team": "a"}}),
        given(namespace="fleet"),
        reads=["Cluster/fleet/eu", "NodeLabelPolicy/fleet"],
    ),
    rule(
        "a policy's key does not wait for features",
        policy(),
        node({P: {"team": "a"}}),
        given(features=True),
        reads=ALWAYS,
    ),
    rule(
        "drift is repaired at once where stock Cluster API does not serve the Node",
        machine({POOL: "a"}),
        node({M: {POOL: "a"}}, theirs={POOL: "b"}),
        reads=[],
    ),
    rule(
        "a value that stock Cluster API lists may be newer than the Machine",
        machine({POOL: "a"}),
        node({M: {POOL: "a"}}, theirs={POOL: "b", **LISTS_POOL}),
        reads=WITH_MACHINE,
    ),
    rule(
        "so may a key's absence, although it has left the list",
        machine({POOL: "a"}),
        node({M: {POOL: "a"}}, theirs=LISTS_NONE, lost=[POOL]),
        reads=WITH_MACHINE,
    ),
    rule(
        "our own value is replaced at once, even if stock Cluster API lists it",
        machine({POOL: "b"}),
        node({M: {POOL: "a"}}, theirs=LISTS_POOL),
        reads=[],
    ),
    rule(
        "a policy's key is repaired at once beside stock Cluster API",
        machine(),
        policy({"team": "a"}),
        node({P: {"team": "a"}}, theirs=LISTS_POOL, lost=["team"]),
        reads=[],
    ),
)
def test_live_reads(objects, expected):
    assert decide(objects, expected) == expected
