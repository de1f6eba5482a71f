"""The rules of docs/how-to.md and docs/stored-formats.md on autoscaler hints."""

import pytest

from capi_sync.decision.keys import Key
from capi_sync.sources.policy.hints import advice
from tests.support.planner import IN_MD, POOL, decide, deployment, match, policy, rule, table

LABELS = "capacity.cluster-autoscaler.kubernetes.io/labels"
TAINTS = "capacity.cluster-autoscaler.kubernetes.io/taints"
LEDGER = "capi-sync.io/autoscaler-hints-applied"
A, LISTS_A = {"a": "1"}, '{"version":1,"labels":["a=1"]}'
ADDS_A = {LABELS: "a=1", LEDGER: LISTS_A}


def hinted(template=None, has=None, opt_in="true", **template_spec):
    annotations = {"capi-sync.io/autoscaler-hints": opt_in} if opt_in else {}
    own = {f"@{name}": value for name, value in (annotations | (has or {})).items()}
    return deployment(template, own, **template_spec)


def reads(path):
    return [{"key": "a", "kind": "Machine", "fieldPath": path}]


@table(
    rule(
        "labels and taints are hinted, and annotations are not",
        hinted(),
        policy({"b": "2", "a": "1", "@c": "3", "t:NoSchedule": "x"}),
        hints={
            LABELS: "a=1,b=2",
            TAINTS: "t=x:NoSchedule",
            LEDGER: '{"version":1,"labels":["a=1","b=2"],"taints":["t=x:NoSchedule"]}',
        },
    ),
    rule("nothing is hinted without the opt-in", hinted(opt_in=None), policy(A), hints={}),
    rule(
        "true may have any case",
        hinted(opt_in="True"),
        policy({"a": "1"}),
        hints={LABELS: "a=1", LEDGER: '{"version":1,"labels":["a=1"]}'},
    ),
    rule("only true opts in", hinted(opt_in="false"), policy(A), hints={}),
    rule(
        "set-once labels are included, and set-once taints are not",
        hinted(),
        policy({"a": "1", "t:NoSchedule": "x"}, propagation="OnInitialization"),
        hints={LABELS: "a=1", LEDGER: '{"version":1,"labels":["a=1"]}'},
    ),
    rule(
        "the template stands for the Machine in a selector",
        hinted({"tier": "gpu"}),
        policy(A, machineSelector=match({"tier": "gpu", **IN_MD})),
        policy({"b": "1"}, name="q", machineSelector=match({"tier": "cpu"})),
        hints=ADDS_A,
    ),
    rule(
        "the template stands for the Machine in labelsFrom",
        hinted(failureDomain="1"),
        policy(labelsFrom=reads("spec.failureDomain")),
        hints=ADDS_A,
    ),
    rule(
        "a label read from a Machine's name is left out",
        hinted(),
        policy(labelsFrom=reads("metadata.name")),
        hints={},
    ),
    rule(
        "a policy must select the Cluster", hinted(), policy(A, clusterSelector=match(A)), hints={}
    ),
    rule(
        "only the winner is hinted", hinted(), policy(A), policy({"a": "2"}, name="q"), hints=ADDS_A
    ),
    rule(
        "a managed label of the template is hinted, and beats a policy's",
        hinted({POOL: "md", "x": "y"}),
        policy({POOL: "p"}),
        hints={LABELS: f"{POOL}=md", LEDGER: f'{{"version":1,"labels":["{POOL}=md"]}}'},
    ),
    rule(
        "a taint of the template is hinted if it is there to stay",
        hinted(
            taints=[
                {"key": "t", "effect": "NoSchedule", "propagation": "Always"},
                {"key": "u", "effect": "NoSchedule", "propagation": "OnInitialization"},
            ]
        ),
        hints={TAINTS: "t=:NoSchedule", LEDGER: '{"version":1,"taints":["t=:NoSchedule"]}'},
    ),
    rule("a protected key is not hinted", hinted(), policy({"kubernetes.io/os": "x"}), hints={}),
    rule("a dry run is not hinted", hinted(), policy(A, mode="DryRun"), hints={}),
    rule(
        "a paused policy's hints stay as they are",
        hinted(has=ADDS_A),
        policy({"a": "2", "b": "1"}, mode="Paused"),
        hints={},
    ),
    rule(
        "a nodeSelector may name a managed label of the template",
        hinted({POOL: "gpu"}),
        policy(A, nodeSelector=match({POOL: "gpu"})),
        hints={LABELS: f"a=1,{POOL}=gpu", LEDGER: f'{{"version":1,"labels":["a=1","{POOL}=gpu"]}}'},
    ),
    rule(
        "a nodeSelector may name a label in someone else's hint",
        hinted(has={LABELS: "x=y"}),
        policy(A, nodeSelector=match({"x": "y"})),
        hints={LABELS: "x=y,a=1", LEDGER: LISTS_A},
    ),
    rule(
        "a nodeSelector on any other label does not count, even if it would match",
        hinted({"x": "y"}),
        policy(A, nodeSelector={"matchExpressions": [{"key": "x", "operator": "DoesNotExist"}]}),
        hints={},
    ),
    rule(
        "an empty value is hinted",
        hinted(),
        policy({"a": ""}),
        hints={LABELS: "a=", LEDGER: '{"version":1,"labels":["a="]}'},
    ),
)
def test_what_is_hinted(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule("hints that are right are not written again", hinted(has=ADDS_A), policy(A), hints={}),
    rule(
        "our entry follows the policy",
        hinted(has={LABELS: "a=0", LEDGER: '{"version":1,"labels":["a=0"]}'}),
        policy(A),
        hints=ADDS_A,
    ),
    rule("someone else's label wins", hinted(has={LABELS: "a=2"}), policy(A), hints={}),
    rule(
        "someone else's taint wins by key and effect",
        hinted(has={TAINTS: "t=x:NoSchedule"}),
        policy({"t:NoSchedule": "y", "t:NoExecute": "y"}),
        hints={
            TAINTS: "t=x:NoSchedule,t=y:NoExecute",
            LEDGER: '{"version":1,"taints":["t=y:NoExecute"]}',
        },
    ),
    rule(
        "an entry of ours that someone edits becomes theirs",
        hinted(has={LABELS: "a=2", LEDGER: LISTS_A}),
        policy(A),
        hints={LEDGER: None},
    ),
    rule(
        "removing the opt-in removes only ours",
        hinted(has={LABELS: "x=y,a=1", LEDGER: LISTS_A}, opt_in=None),
        policy(A),
        hints={LABELS: "x=y", LEDGER: None},
    ),
    rule(
        "an annotation goes with its last entry",
        hinted(has=ADDS_A),
        hints={LABELS: None, LEDGER: None},
    ),
    rule(
        "a damaged ledger removes nothing",
        hinted(has={LABELS: "a=1", LEDGER: "{"}),
        hints={LEDGER: None},
    ),
    rule("a deleted ledger removes nothing", hinted(has={LABELS: "a=1"}), hints={}),
)
def test_merging(objects, expected):
    assert decide(objects, expected) == expected


@pytest.mark.parametrize(
    ("declared", "wanted", "said"),
    [
        ("t:NoSchedule", "", ""),
        ("t=:NoSchedule,theirs=x:NoExecute", "", ""),
        ("", "a", "Add t=a:NoSchedule"),
        ("t=b:NoSchedule", "a", "Add t=a:NoSchedule in place of t=b:NoSchedule"),
        ("t=a:NoSchedule,once:NoSchedule", "a", "Remove once:NoSchedule, which is set only once"),
    ],
)
def test_what_the_owner_of_an_annotation_is_told(declared, wanted, said):
    hints, startup = {Key("taint", "t:NoSchedule"): wanted}, [Key("taint", "once:NoSchedule")]
    told = advice({TAINTS: declared}, hints, startup, TAINTS)
    assert told.removesuffix(" and keeps the pool from growing") == said
