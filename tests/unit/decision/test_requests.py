"""The rules of docs/ownership.md on how a Node is written, and on its ledger."""

from tests.support.nfd import a_feature_rule, a_node_feature
from tests.support.planner import (
    GATE,
    LATER,
    POOL,
    RACK,
    SYSTEM,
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
)

A, OLD, NEW = {"a": "1"}, "old:NoSchedule", "new:NoSchedule"
APPLIED = "@capi-sync.io/applied"
EPC, RULE = "#sgx.intel.com/epc", "NodeFeatureRule/sgx/epc"
SGX = (
    given(features=True),
    a_node_feature("n"),
    a_feature_rule("sgx", {"name": "epc", "extendedResources": {"sgx.intel.com/epc": "8"}}),
)
LISTS_EPC = (
    '{"version":1,"sources":{"NodeFeatureRule/sgx/epc":{"resources":["sgx.intel.com/epc"]}},'
    '"features":["NodeFeature/node-feature-discovery/n"]}'
)
LISTS_POOL = (
    '{"version":1,"sources":{"Machine/fleet/m":'
    '{"labels":["node.cluster.x-k8s.io/pool","node.cluster.x-k8s.io/rack"]}}}'
)


SINCE = {"effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}


def lists_a(owner):
    sources = '"sources":{"NodeLabelPolicy/fleet/p":{"labels":["a"]}}'
    return {"applied": f'{{"version":1,"owner":"{owner}",{sources}}}'}


@table(
    rule(
        "set-once keys, new taints, the apply, lifted taints, and then resources",
        *SGX,
        policy({"a": "1", NEW: ""}),
        policy({"b": "1"}, name="q", propagation="OnInitialization"),
        node({P: {OLD: ""}}, born=LATER),
        steps=[
            ("patch", "capi-sync-once", {"b": "1", "once": {Q: ["b"]}}),
            ("patch", "capi-sync", {NEW: "", "taints": {P: [NEW, OLD]}}),
            ("apply", "capi-sync", {"a": "1", "applied": {P: ["a"]}}),
            ("patch", "capi-sync", {OLD: None, "taints": {P: [NEW]}}),
            ("status", "capi-sync", {EPC: "8", "resources": {RULE: [EPC]}}),
        ],
    ),
    rule(
        "without an apply, the two taint patches are one",
        policy({NEW: ""}),
        node({P: {OLD: ""}}),
        steps=[("patch", "capi-sync", {NEW: "", OLD: None, "taints": {P: [NEW]}})],
    ),
    rule(
        "a changed taint goes before the apply",
        policy({"a": "1", OLD: "2"}),
        node({P: {OLD: "1"}}),
        steps=[
            ("patch", "capi-sync", {OLD: "2"}),
            ("apply", "capi-sync", {"a": "1", "applied": {P: ["a"]}}),
        ],
    ),
    rule(
        "an apply removes a key that only we own",
        policy(A),
        node({P: {"a": "1", "b": "1"}}),
        steps=[("apply", "capi-sync", {"b": None, "applied": {P: ["a"]}})],
    ),
    rule(
        "a key that needs a patch stays listed until that patch",
        policy(A),
        node({P: {"b": "1"}}, restored=True),
        steps=[
            ("apply", "capi-sync", {"a": "1", "applied": {P: ["a", "b"]}}),
            ("patch", "capi-sync", {"b": None, "applied": {P: ["a"]}}),
        ],
    ),
)
def test_order(objects, expected):
    assert decide(objects, expected) == expected


VALUES_PATH = "/metadata/annotations/capi-sync.io~1values"


def digests(*pairs):
    """The digests are spelt out, since they are a stored format."""
    return '{"version":1,"keys":{' + ",".join(pairs) + "}}"


@table(
    rule(
        "an apply names the uid and version, and every key of ours but no other",
        machine({POOL: "b", RACK: "7"}),
        node({M: {POOL: "a", RACK: "7"}}, theirs=A),
        requests=[
            (
                "apply",
                "capi-sync",
                {
                    "metadata": {
                        "name": "n",
                        "uid": "uid-n",
                        "resourceVersion": "1",
                        "labels": {POOL: "b", RACK: "7"},
                        "annotations": {
                            "capi-sync.io/applied": LISTS_POOL,
                            "capi-sync.io/values": digests(
                                '"d53f5c4a":"041ff914"', '"de44ab37":"3af51197"'
                            ),
                        },
                    }
                },
            )
        ],
    ),
    rule(
        "an apply of nothing has no empty maps",
        policy(),
        node({P: A}),
        requests=[
            (
                "apply",
                "capi-sync",
                {"metadata": {"name": "n", "uid": "uid-n", "resourceVersion": "1"}},
            )
        ],
    ),
    rule(
        "a taint patch names the version, and sends everyone else's taints back",
        policy({OLD: "2"}),
        node({P: {OLD: "1"}}, theirs={"x:NoExecute": "y"}),
        requests=[
            (
                "patch",
                "capi-sync",
                [
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": "1"},
                    {"op": "add", "path": VALUES_PATH, "value": digests('"9321bbad":"836b246a"')},
                    {
                        "op": "add",
                        "path": "/spec/taints",
                        "value": [
                            {"key": "old", "value": "2", "effect": "NoSchedule"},
                            {"key": "x", "value": "y", "effect": "NoExecute"},
                        ],
                    },
                ],
            )
        ],
    ),
    rule(
        "a resource goes into capacity and allocatable, with its ledger",
        *SGX,
        requests=[
            (
                "status",
                "capi-sync",
                {
                    "metadata": {
                        "uid": "uid-n",
                        "resourceVersion": "1",
                        "annotations": {
                            "capi-sync.io/resources": LISTS_EPC,
                            "capi-sync.io/values": digests('"ba947044":"a5290b92"'),
                        },
                    },
                    "status": {
                        "capacity": {"sgx.intel.com/epc": "8"},
                        "allocatable": {"sgx.intel.com/epc": "8"},
                    },
                },
            )
        ],
    ),
    rule(
        "a taint patch keeps the times that evictions are counted from",
        policy({"t:NoExecute": "2"}),
        node({P: {"t:NoExecute": "1"}})
        | {"spec": {"taints": [{"key": "t", "value": "1", **SINCE}, {"key": "x", **SINCE}]}},
        requests=[
            (
                "patch",
                "capi-sync",
                [
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": "1"},
                    {"op": "add", "path": VALUES_PATH, "value": digests('"df4686f1":"a55e8581"')},
                    {
                        "op": "add",
                        "path": "/spec/taints",
                        "value": [{"key": "t", "value": "2", **SINCE}, {"key": "x", **SINCE}],
                    },
                ],
            )
        ],
    ),
)
def test_bodies(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "each kind of request has its annotation, and once has no owner",
        machine(),
        policy({"b": "1", "a": "1", "@c": "1", NEW: ""}),
        policy({"d": "1"}, name="q", propagation="OnInitialization"),
        node(born=LATER),
        ledger_text={
            "applied": '{"version":1,"owner":"Machine","sources":'
            '{"NodeLabelPolicy/fleet/p":{"annotations":["c"],"labels":["a","b"]}}}',
            "taints": '{"version":1,"owner":"Machine","sources":'
            '{"NodeLabelPolicy/fleet/p":{"taints":["new:NoSchedule"]}}}',
            "once": '{"version":1,"sources":{"NodeLabelPolicy/fleet/q":{"labels":["d"]}}}',
        },
    ),
    rule(
        "the owner is left out while no policy is named",
        machine({POOL: "a", RACK: "7"}),
        ledger_text={"applied": LISTS_POOL},
    ),
    rule(
        "the owner is MachinePool without a Machine",
        pool(),
        policy(A),
        ledger_text=lists_a("MachinePool"),
    ),
    rule("the owner is Cluster without either", policy(A), ledger_text=lists_a("Cluster")),
    rule(
        "the owner is recorded when a Machine appears",
        machine(),
        policy(A),
        node({P: A}),
        ledger_text=lists_a("Machine"),
    ),
    rule(
        "the owner stays when the Machine vanishes",
        pool(),
        policy(A),
        node({P: A}, owner="Machine"),
        ledger_text=lists_a("Machine"),
    ),
    rule(
        "the local cluster is no owner",
        given(local_cluster=True),
        policy(A, namespace=SYSTEM),
        ledger_text={
            "applied": '{"version":1,"sources":'
            '{"NodeLabelPolicy/capi-sync-system/p":{"labels":["a"]}}}'
        },
    ),
    rule(
        "features are named only where a feature source is",
        *SGX,
        policy(A),
        ledger_text=lists_a("Cluster") | {"resources": LISTS_EPC},
    ),
    rule(
        "an annotation with nothing to list is removed",
        policy(A),
        node({P: {"a": "1", OLD: ""}}),
        ledger={"applied": {P: ["a"]}},
    ),
    rule(
        "a resource that is kept leaves the ledger",
        given(prune="all", keep_keys=True),
        node({RULE: {EPC: "8"}}),
        after={EPC: "8"},
        ledger={},
    ),
    rule(
        "a resource that is pruned goes with its ledger",
        given(prune="all"),
        node({RULE: {EPC: "8"}}),
        steps=[("status", "capi-sync", {EPC: None, "resources": None})],
    ),
)
def test_the_ledger(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "a damaged ledger removes nothing, and is written afresh",
        policy(A),
        node({P: {"a": "1", "b": "1"}}, theirs={APPLIED: "{"}),
        after={"a": "1", "b": "1"},
        ledger={"applied": {P: ["a"], "Unknown": ["b"]}},
        problems=[("LedgerDamaged", ""), ("Stale", "Unknown")],
    ),
    rule(
        "a deleted ledger removes nothing, and is written afresh",
        policy(A),
        node({P: {"a": "1", "b": "1"}}, lost=[APPLIED]),
        keys={"a": ("synced", "1", "1", P), "b": ("stale", "1", "1", "Unknown")},
        ledger={"applied": {P: ["a"], "Unknown": ["b"]}},
    ),
    rule(
        "a source changes a key that only managedFields shows to be ours",
        policy({"a": "2"}),
        node({P: A}, lost=[APPLIED]),
        after={"a": "2"},
    ),
    rule(
        "a damaged taint ledger lifts nothing, and spares the other annotations",
        policy(),
        node({P: {"a": "1", OLD: ""}}, theirs={"@capi-sync.io/taints": "[]"}),
        after={OLD: ""},
        ledger={},
    ),
    rule(
        "a damaged once ledger removes nothing",
        node(once={P: A}, theirs={"@capi-sync.io/once": "{"}),
        after=A,
        ledger={},
    ),
    *(
        rule(
            f"a later version of {name} stops every write",
            machine({POOL: "a"}),
            node(theirs={f"@capi-sync.io/{name}": '{"version":2}', GATE: ""}),
            problems=[("LedgerTooNew", "")],
            steps=[],
        )
        for name in ("applied", "taints", "once", "resources")
    ),
)
def test_a_ledger_that_cannot_be_read(objects, expected):
    assert decide(objects, expected) == expected
