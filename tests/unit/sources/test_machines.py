"""The rules of docs/machines.md on what a Machine gives its Node."""

from tests.support.planner import (
    GATE,
    IN_MD,
    MD,
    POOL,
    RACK,
    M,
    P,
    decide,
    deployment,
    given,
    machine,
    node,
    policy,
    pool,
    rule,
    table,
)

LABELS, ANNOTATIONS = "additional_sync_machine_labels", "additional_sync_machine_annotations"
STOCK_LISTS_TEAM = {"@cluster.x-k8s.io/labels-from-machine": "other,team"}


@table(
    rule(
        "a Machine gives its managed labels and annotations, and its taints",
        machine({POOL: "a", f"@{RACK}": "7", "t:NoSchedule": "x"}),
        keys={
            POOL: ("synced", None, "a", M),
            f"@{RACK}": ("synced", None, "7", M),
            "t:NoSchedule": ("synced", None, "x", M),
        },
        after={POOL: "a", f"@{RACK}": "7", "t:NoSchedule": "x"},
        problems=[],
    ),
    rule(
        "a template gives labels and annotations",
        machine(IN_MD),
        deployment({POOL: "a", f"@{RACK}": "7", "team": "x"}),
        keys={POOL: ("synced", None, "a", MD), f"@{RACK}": ("synced", None, "7", MD)},
    ),
    rule(
        "the Machine beats its template, which is overridden",
        machine({**IN_MD, POOL: "a"}),
        deployment({POOL: "b"}),
        keys={POOL: ("synced", None, "a", M)},
        problems=[("Overridden", MD)],
    ),
    rule(
        "a template that agrees is not overridden",
        machine({**IN_MD, POOL: "a"}),
        deployment({POOL: "a"}),
        problems=[],
    ),
    rule(
        "a MachineDeployment's own metadata is no source",
        machine(IN_MD),
        deployment(own={POOL: "a"}),
        keys={},
    ),
    rule(
        "a Machine overwrites another writer",
        machine({POOL: "a", "t:NoSchedule": "a"}),
        node(theirs={POOL: "b", "t:NoSchedule": "b"}),
        after={POOL: "a", "t:NoSchedule": "a"},
    ),
    rule(
        "a template overwrites another writer",
        machine(IN_MD),
        deployment({POOL: "a"}),
        node(theirs={POOL: "b"}),
        keys={POOL: ("synced", "b", "a", MD)},
    ),
    rule(
        "a key that the Machine drops is removed",
        machine(),
        node({M: {POOL: "a", "t:NoSchedule": ""}}),
        keys={POOL: ("removed", "a", None, M), "t:NoSchedule": ("removed", "", None, M)},
        after={},
    ),
    rule(
        "a key that the Machine drops passes to the template",
        machine(IN_MD),
        deployment({POOL: "b"}),
        node({M: {POOL: "a"}}),
        steps=[("apply", "capi-sync", {POOL: "b", "applied": {MD: [POOL]}})],
    ),
    rule(
        "a Machine that leaves its MachineDeployment loses the template's keys",
        machine(),
        deployment({POOL: "a"}),
        node({MD: {POOL: "a"}}),
        after={},
    ),
    rule("an empty value is a value", machine({POOL: ""}), after={POOL: ""}),
    rule(
        "an invalid value keeps the last good one, and the other keys are written",
        machine({**IN_MD, RACK: "7"}),
        deployment({POOL: "not valid"}),
        node({MD: {POOL: "a"}}),
        keys={POOL: ("rejected", "a", "a", MD), RACK: ("synced", None, "7", M)},
        after={POOL: "a", RACK: "7"},
        problems=[("InvalidValue", MD)],
    ),
)
def test_sources(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "the role domain is for labels only, without subdomains",
        machine(
            {
                "node-role.kubernetes.io/a": "",
                "x.node-role.kubernetes.io/a": "",
                "@node-role.kubernetes.io/a": "",
            }
        ),
        after={"node-role.kubernetes.io/a": ""},
    ),
    rule(
        "the restriction domain is for labels only, with subdomains",
        machine(
            {
                "node-restriction.kubernetes.io/a": "",
                "x.node-restriction.kubernetes.io/a": "",
                "@node-restriction.kubernetes.io/a": "",
            }
        ),
        after={"node-restriction.kubernetes.io/a": "", "x.node-restriction.kubernetes.io/a": ""},
    ),
    rule(
        "Cluster API's node domain is for both, with subdomains",
        machine({f"x.{POOL}": "", f"@x.{POOL}": ""}),
        after={f"x.{POOL}": "", f"@x.{POOL}": ""},
    ),
    rule(
        "a key without a slash is all domain",
        machine({"node.cluster.x-k8s.io": ""}),
        after={"node.cluster.x-k8s.io": ""},
    ),
    rule(
        "a domain that merely looks like a managed one is not copied",
        machine({f"gpu-{POOL}": "", "example.com/node.cluster.x-k8s.io": "", "team": ""}),
        after={},
    ),
    rule(
        "a label pattern adds labels only, and is unanchored",
        machine({"a-team": "a", "@a-team": "a", POOL: "a"}),
        given(**{LABELS: "team"}),
        after={"a-team": "a", POOL: "a"},
    ),
    rule(
        "an annotation pattern adds annotations only",
        machine({"team": "a", "@team": "a"}),
        given(**{ANNOTATIONS: "team"}),
        after={"@team": "a"},
    ),
    rule(
        "no pattern copies bookkeeping",
        machine(
            {
                "capi-sync.io/a": "",
                "@capi-sync.io/paused": "",
                "cluster.x-k8s.io/interruptible": "",
                "@cluster.x-k8s.io/machine": "m",
                "@cluster.x-k8s.io/labels-from-machine": "a",
            }
        ),
        given(**{LABELS: ".*", ANNOTATIONS: ".*"}),
        after={},
    ),
    rule(
        "no pattern copies a deployment tool's tracking keys",
        machine({"app.kubernetes.io/instance": "a", "app.kubernetes.io/name": "a"}),
        given(**{LABELS: "^app"}),
        after={"app.kubernetes.io/name": "a"},
    ),
    rule(
        "the keys of a pattern that is gone are stale",
        machine({"team": "b", "@note": "a"}),
        node({M: {"team": "a", "@note": "a"}}),
        keys={"team": ("stale", "a", "a", M), "@note": ("stale", "a", "a", M)},
        steps=[],
    ),
    rule(
        "and so are a template's",
        machine(IN_MD),
        deployment({"team": "a"}),
        node({MD: {"team": "a"}}),
        keys={"team": ("stale", "a", "a", MD)},
    ),
    rule(
        "prune --stale removes them",
        machine({"team": "a", POOL: "a"}),
        node({M: {"team": "a", POOL: "a"}}),
        given(prune="stale"),
        after={POOL: "a"},
    ),
    rule(
        "dropping a pattern leaves the keys that stock Cluster API lists",
        machine({"team": "a"}),
        node({M: {"team": "a"}}, theirs=STOCK_LISTS_TEAM),
        after={"team": "a", **STOCK_LISTS_TEAM},
        ledger={},
    ),
    *(
        rule(
            f"a Machine cannot set the taint {key}",
            machine({f"{key}:NoSchedule": "", POOL: "a"}),
            after={POOL: "a"},
            problems=[("InvalidValue", M)],
        )
        for key in (
            "node.kubernetes.io/not-ready",
            "node.cloudprovider.kubernetes.io/uninitialized",
            "node.cluster.x-k8s.io/uninitialized",
            "node.cluster.x-k8s.io/outdated-revision",
            "capi-sync.io/uninitialized",
        )
    ),
    rule(
        "an OnInitialization taint is left to stock Cluster API",
        machine({"t:NoSchedule": ""}, propagation="OnInitialization"),
        steps=[],
    ),
    rule(
        "a taint that becomes OnInitialization stays, and leaves the ledger",
        machine({"t:NoSchedule": ""}, propagation="OnInitialization"),
        node({M: {"t:NoSchedule": ""}}),
        after={"t:NoSchedule": ""},
        ledger={},
    ),
)
def test_managed_keys(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "the gate is lifted once the Node has its Machine",
        machine(),
        node(theirs={GATE: ""}),
        after={},
        problems=[],
    ),
    rule("a MachinePool lifts it too", pool(), node(theirs={GATE: ""}), after={}),
    rule(
        "the local cluster needs neither",
        given(local_cluster=True),
        node(theirs={GATE: ""}),
        after={},
        problems=[],
    ),
    rule(
        "it stays until there is a Machine, while policies are written",
        policy({"a": "1"}),
        node(theirs={GATE: ""}),
        after={GATE: "", "a": "1"},
        problems=[("AwaitingMachine", "")],
    ),
    rule(
        "a gate with another effect is reported",
        machine(),
        node(theirs={"capi-sync.io/uninitialized:NoExecute": ""}),
        problems=[("WrongGate", "")],
    ),
    rule("a Node without the gate awaits nothing", problems=[], steps=[]),
    rule(
        "it is lifted after the keys of the Machine and of policies",
        machine({POOL: "a"}),
        policy({"a": "1"}),
        node(theirs={GATE: ""}),
        steps=[
            ("apply", "capi-sync", {POOL: "a", "a": "1", "applied": {M: [POOL], P: ["a"]}}),
            ("patch", "capi-sync", {GATE: None}),
        ],
    ),
    rule(
        "a conflict does not hold it",
        machine(),
        policy({"a": "1"}),
        node(theirs={GATE: "", "a": "2"}),
        after={"a": "2"},
    ),
    rule(
        "a rejected key does not hold it",
        machine(),
        policy({"kubernetes.io/os": "x"}),
        node(theirs={GATE: ""}),
        after={},
    ),
    rule(
        "a policy that cannot write yet holds it",
        machine(),
        policy({"a": "1"}, meta={"finalizers": []}),
        node(theirs={GATE: ""}),
        after={GATE: ""},
    ),
    rule(
        "it stays on a paused Node",
        machine(),
        node(theirs={GATE: "", "@capi-sync.io/paused": ""}),
        steps=[],
    ),
)
def test_the_gate_taint(objects, expected):
    assert decide(objects, expected) == expected
