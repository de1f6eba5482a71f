"""A paused MachineDeployment or MachinePool holds back edits of its template."""

from tests.support.planner import (
    GATE,
    IN_MD,
    MD,
    MP,
    POOL,
    RACK,
    M,
    P,
    decide,
    deployment,
    machine,
    node,
    policy,
    pool,
    rule,
    table,
)

PAUSED = {"@cluster.x-k8s.io/paused": ""}
FROM_TEMPLATE = {"labelPrefixes": ["team"], "from": ["MachineDeployment"]}


def paused(template):
    return deployment(template, PAUSED)


def rollout_paused(template):
    obj = deployment(template)
    return obj | {"spec": obj["spec"] | {"paused": True}}


@table(
    rule(
        "a changed, a dropped and a new key all wait",
        machine(IN_MD),
        paused({POOL: "b", f"@{RACK}": "new"}),
        node({MD: {POOL: "a", RACK: "1"}}),
        after={POOL: "a", RACK: "1"},
        steps=[],
    ),
    rule(
        "spec.paused holds nothing back, since Cluster API passes the edit on",
        machine(IN_MD),
        rollout_paused({POOL: "b", "team": "b"}),
        policy(propagate=FROM_TEMPLATE),
        node({MD: {POOL: "a"}, P: {"team": "a"}}),
        after={POOL: "b", "team": "b"},
    ),
    rule(
        "and on a MachinePool that has Machines",
        machine({"cluster.x-k8s.io/pool-name": "mp"}),
        pool({POOL: "b"}, PAUSED),
        node({MP: {POOL: "a"}}),
        keys={POOL: ("paused", "a", "a", MP)},
    ),
    rule(
        "the Machine's own value goes on",
        machine({**IN_MD, POOL: "c"}),
        paused({POOL: "b"}),
        node({MD: {POOL: "a"}}),
        keys={POOL: ("synced", "a", "c", M)},
    ),
    rule(
        "a key that passes from the Machine to the template is never absent",
        machine(IN_MD),
        paused({POOL: "b"}),
        node({M: {POOL: "a"}}),
        after={POOL: "a"},
    ),
    rule(
        "a policy keeps a key that the template is yet to take",
        machine(IN_MD),
        paused({POOL: "b"}),
        policy({POOL: "c"}),
        node({P: {POOL: "a"}}),
        keys={POOL: ("synced", "a", "c", P)},
    ),
    rule(
        "a policy does not propagate the edit",
        machine(IN_MD),
        paused({"team": "b", "team2": "new"}),
        policy(propagate=FROM_TEMPLATE),
        node({P: {"team": "a", "team3": "dropped"}}),
        after={"team": "a", "team3": "dropped"},
    ),
    rule(
        "but a new Node gets what had reached its Machine",
        machine({**IN_MD, "team": "a"}),
        paused({"team": "a", "team2": "new"}),
        policy(propagate=FROM_TEMPLATE),
        after={"team": "a"},
    ),
    rule(
        "a gate does not lift without the template's keys",
        machine(IN_MD),
        paused({POOL: "a", "team": "a"}),
        policy(propagate=FROM_TEMPLATE),
        node(theirs={GATE: ""}),
        after={POOL: "a", "team": "a"},
    ),
    rule(
        "behind the gate, the value that had reached the Machine beats an edit",
        machine({**IN_MD, POOL: "a", "team": "a"}),
        paused({POOL: "b", "team": "b"}),
        policy(propagate=FROM_TEMPLATE),
        node(theirs={GATE: ""}),
        after={POOL: "a", "team": "a"},
    ),
    rule(
        "and so does the value that the Node has",
        machine(IN_MD),
        paused({POOL: "b", "team": "b"}),
        policy(propagate=FROM_TEMPLATE),
        node({MD: {POOL: "a"}, P: {"team": "a"}}, theirs={GATE: ""}),
        after={POOL: "a", "team": "a"},
    ),
)
def test_a_paused_template(objects, expected):
    assert decide(objects, expected) == expected
