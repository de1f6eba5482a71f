"""`capi-sync validate` and the CRD must agree with a real API server and a real kubectl."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from capi_sync.api.budget import DEFAULT_COUNTS
from capi_sync.api.validation.own_kinds import check_policy
from capi_sync.cli.files.documents import read_documents
from capi_sync.cli.scalars import key_survives
from envtest import ApiError
from tests.support.validation import HEAD, budget_text, findings_in, policy_text
from tests.support.waiting import wait_for

API = Path(__file__).parents[2] / "api"
DRY_RUN = (
    "/apis/capi-sync.io/v1alpha1/namespaces/default/nodelabelpolicies"
    "?dryRun=All&fieldValidation=Strict"
)
SCALARS = """
    true True tRue y Y n yes NO on Off oN 1.30 1.0 1. .5 ._5 .1_0 1e3 1E+3 1e 1e999 0o17 0O17 017 08
    0 -0 +1 0x1F 0X1f 0xg 0b11 0b2 1_000 1_ _1 12:30 1:2:3.5 2026-01-01 2026-01-01T10:00:00Z 1.2.3
    123 1234567890123456789012 0x1ffffffffffffffff 3.14159265 = v1 1234e56 inf nan
""".split()  # noqa: SIM905
GOOD = [
    "labels: {a: 'true', b: '', example.com/c: 2026-01-01}",
    f"labels: {{{'k' * 63}: {'v' * 63}}}",
    "annotations: {Example.com/A: any text}",
    "priority: 1e3",
    "priority: -2147483648",
    "machineSelector:",
    "mode:",
    "taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoExecute, value: null}]",
    "labelsFrom: [{key: a, kind: Cluster, fieldPath: \"metadata.labels['a.io/b']\"}]",
    "rollout: {batchSize: 100%, interval: 1h30m, maxDisruptedNodes: 0}",
    "rollout: {interval: 1ms}",
    "propagate: {from: [Host, InfrastructureMachine, Machine, MachineDeployment, Cluster]}",
    "labelsFrom: [{key: a, kind: Node, fieldPath: spec.providerID, transform: [Sanitize]}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: \"status.nics[0]['a.b']\", default: ''}]",
    "labelsFrom: [{key: a, kind: Node, fieldPath: metadata.name, "
    "lookup: {configMap: a.b, key: A.csv, match: Serial no., take: Row}}]",
]
BAD = [
    "lables: {}",
    "labels: {a: true}",
    "labels: {a: 1.30}",
    "labels: {a: null}",
    "labels: {a: b c}",
    "labels: {a/b/c: d}",
    'labels: {"a\\n": b}',
    f"labels: {{{'k' * 64}: v}}",
    f"labels: {{a: {'v' * 64}}}",
    f"labels: {{{', '.join(f'k{n}: v' for n in range(257))}}}",
    "labels: [a]",
    "annotations: {a: 1}",
    "annotations: {\u212a: kelvin sign}",
    "annotations: {\u017f: long s}",
    "priority: '1'",
    "priority: 1.5",
    "priority: 2147483648",
    "allNamespaces: 'true'",
    "mode: enforce",
    "taints: [null]",
    "taints: [{key: a}]",
    "taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoSchedule, value: b}]",
    "labelsFrom: [{key: a, kind: Cluster, fieldPath: spec.version}]",
    "propagate: {from: []}",
    "propagate: {from: [Node]}",
    "labelsFrom: [{key: a, kind: Node, fieldPath: metadata.namespace}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: .status.host}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: status}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: status.a, default: false}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: status.a, default: a b}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: status.a, transform: [lowercase]}]",
    "labelsFrom: [{key: a, kind: Host, fieldPath: status.a, lookup: {configMap: a}}]",
    "labelsFrom: [{key: a, kind: Node, fieldPath: metadata.name, "
    "lookup: {configMap: other/a, key: a, match: a, take: a}}]",
    "propagate: {labelPrefixes: ['']}",
    "nodeSelector: {matchExpressions: [{key: a, operator: Gt, values: ['1']}]}",
    "nodeSelector: {matchExpressions: [{key: a, operator: In}]}",
    "nodeSelector: {matchLabels: {a: b}}\n  labels: {a: b}",
    "rollout: {batchSize: 0}",
    "rollout: {batchSize: '5'}",
    "rollout: {batchSize: true}",
    "rollout: {interval: 0s}",
    "rollout: {interval: 1ns}",
    "rollout: {interval: 1d}",
    "rollout: {interval: 9999999999h}",
]
BAD_METADATA = [
    "{}",
    "{name: A}",
    "{name: p, lables: {}}",
    "{name: p, labels: {a: 1}}",
    "{name: p, labels: {a: b c}}",
    "{name: p, annotations: {a b: c}}",
]


def refusal(management, body, path=DRY_RUN):
    """Return the reasons for which the server refuses an object, or None if it accepts it."""
    try:
        management.api.request("POST", path, body)
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        return {cause.get("reason") for cause in error.body.get("details", {}).get("causes", ())}
    return None


GOOD_BUDGETS = [
    "maxDisruptedNodes: 0",
    "maxDisruptedNodes: 0%",
    "batchSize: 100%",
    "maxDisruptedNodes: 1\n  interval: 1h30m",
    "batchSize: 1\n  counts: [ResourceReduced, LabelRemoved]",
    "batchSize: 1\n  counts:",
    "stages: [{name: a, clusterSelector: {}, soak: 0s}, {name: B, clusterSelector: {}}]",
    "batchSize: 1\n  stages: []\n  healthTimeout: 1h",
]
BAD_BUDGETS = [
    "stages: []",
    "healthTimeout: 1m",
    "batchSize: 1\n  healthTimeout: 0s",
    "stages: [{name: a}]",
    "stages: [{clusterSelector: {}}]",
    "stages: [{name: '', clusterSelector: {}}]",
    "stages: [{name: a b, clusterSelector: {}}]",
    "stages: [{name: a, clusterSelector: {}, soak: -1s}]",
    "stages: [{name: a, clusterSelector: {}, soak: 30}]",
    "stages: [{name: a, clusterSelector: {}, sock: 1m}]",
    "stages: [{name: a, clusterSelector: {matchLabels: {'a b': c}}}]",
    "stages: [{name: a, clusterSelector: {matchExpressions: [{key: a, operator: In}]}}]",
    "stages: [{name: a, clusterSelector: {}}, {name: a, clusterSelector: {}}]",
    f"stages: {[{'name': each, 'clusterSelector': {}} for each in 'abcdefghi']}",
    "interval: 2m",
    "batchSize:",
    "batchSize: 0",
    "batchSize: '5'",
    "maxDisruptedNodes: -1",
    "maxDisruptedNodes: 101%",
    "batchSize: 1\n  batchSise: 1",
    "batchSize: 1\n  interval: 1d",
    "batchSize: 1\n  interval: 0s",
    "batchSize: 1\n  counts: []",
    "batchSize: 1\n  counts: [LabelAdded]",
    "batchSize: 1\n  allNamespaces: 'true'",
]
BUDGET_DRY_RUN = DRY_RUN.replace("nodelabelpolicies", "nodechangebudgets")


@pytest.mark.parametrize("spec", GOOD_BUDGETS + BAD_BUDGETS)
def test_a_budgets_schema_findings_are_what_the_server_refuses(management, spec):
    theirs = refusal(management, yaml.safe_load(budget_text(spec)), BUDGET_DRY_RUN)
    ours = {each["reason"] for each in findings_in(budget_text(spec)) if each["check"] == "schema"}
    assert (theirs is None) == (not ours) == (spec in GOOD_BUDGETS)
    assert not theirs or ours <= theirs


def test_the_server_defaults_a_budget_and_says_what_an_empty_one_lacks(management):
    body = yaml.safe_load(budget_text())
    stored = management.api.request("POST", BUDGET_DRY_RUN, body)
    assert stored["spec"]["counts"] == list(DEFAULT_COUNTS)
    del body["spec"]["batchSize"]
    with pytest.raises(ApiError, match="Set maxDisruptedNodes, batchSize, maxStrandedWorkloads"):
        management.api.request("POST", BUDGET_DRY_RUN, body)


def test_schema_findings_are_what_the_server_refuses(management, tmp_path):
    cases = {policy_text(spec): spec in GOOD for spec in GOOD + BAD}
    cases |= {policy_text(metadata=metadata): False for metadata in BAD_METADATA}
    cases |= {f"{HEAD}metadata: {{name: p}}\n": False, policy_text() + "extra: 1\n": False}
    cases[policy_text(metadata="{name: p, labels: {a: null}}")] = True
    disagreements = []
    for content, good in cases.items():
        (tmp_path / "p.yaml").write_text(content)
        theirs = refusal(management, read_documents(str(tmp_path / "p.yaml"))[0].data)
        ours = {each["reason"] for each in findings_in(content) if each["check"] == "schema"}
        # An unknown field is refused while decoding, with no reason given.
        if (theirs is None, not ours) != (good, good) or (theirs and not ours <= theirs):
            disagreements.append((content[len(HEAD) :][:150], ours, theirs))
    assert disagreements == []


def mostly(good, *bad):
    return st.sampled_from([*good * 12, *bad, None])


def some(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


keys = st.sampled_from([*["a", "b", "a.io/B", "a.io/c_d"] * 8, "", "A.io/b", "a-", "/a"])
values = mostly(["a", "", "1.30"], "-", "é", True, 1)
maps = st.dictionaries(keys, values, max_size=2)
counts = mostly([1, "10%"], 0, -1, "0%", "101%", "1", 1.5)
kinds = mostly(["Machine", "Cluster"], "Node")
operators = mostly(["In", "Exists"], "in")
expressions = some({"key": keys, "operator": operators}, values=st.lists(values, max_size=1))
selectors = some(matchLabels=maps, matchExpressions=st.lists(expressions, max_size=1))
paths = mostly(["metadata.name", "spec.version"], "metadata.labels['']", "spec")
effects = mostly(["NoSchedule", "NoExecute"], "")
specs = some(
    {"clusterSelector": selectors},
    nodeSelector=selectors | st.none(),
    priority=mostly([0, -5], "1", 2**31, False),
    labels=maps,
    annotations=maps,
    labelsFrom=st.lists(some({"key": keys, "kind": kinds, "fieldPath": paths}), max_size=2),
    taints=st.lists(some({"key": keys, "effect": effects}, value=values), max_size=2),
    propagate=some(labelPrefixes=st.lists(keys, max_size=1), **{"from": st.lists(kinds)}),
    rollout=some(
        batchSize=counts, maxDisruptedNodes=counts, interval=mostly(["2m", ".5s"], "0", "-1s", 5)
    ),
)


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(spec=specs)
def test_random_policies_get_the_servers_verdict(management, spec):
    body = yaml.safe_load(HEAD) | {"metadata": {"name": "p"}, "spec": spec}
    policy, findings = check_policy(body, "default")
    assert (policy is None) == (refusal(management, body) is not None), findings


def test_unquoted_scalars_are_read_as_kubectl_reads_them(management, tmp_path):
    path = tmp_path / "scalars.yaml"
    lines = "".join(f"  - {typed}: {typed}\n" for typed in SCALARS)
    path.write_text(f"{HEAD}metadata: {{name: p}}\nspec:\n{lines}")
    printed = management.kubectl("label", "--local", "-f", path, "a=b", "-o", "json").stdout
    (document,) = read_documents(str(path))
    pairs = zip(SCALARS, document.data["spec"], json.loads(printed)["spec"], strict=True)
    for typed, ours, theirs in pairs:
        ((key, value),) = theirs.items()
        assert (ours[typed], type(ours[typed])) == (value, type(value)), typed
        assert key_survives(typed) == (key == typed), typed


def test_the_examples_apply_with_defaults_and_columns(management):
    management.kubectl("create", "namespace", "capi-sync-system", check=False)
    management.kubectl("apply", "-f", API / "examples")
    spec = management.api.get("NodeLabelPolicy", "team-labels", "default")["spec"]
    assert spec["propagate"]["from"] == ["Machine", "MachineDeployment"]
    assert (spec["mode"], spec["conflictPolicy"], spec["priority"]) == ("Enforce", "Report", 0)

    heading, row = management.kubectl("get", "nlp", "gpu-pool").stdout.splitlines()
    assert " ".join(heading.split()) == "NAME MODE MATCHED SYNCED CONFLICTS READY REASON AGE"
    assert row.split()[:2] == ["gpu-pool", "Enforce"]

    stored = management.kubectl("get", "nlp,ncb", "-A", "-o", "yaml", "--show-managed-fields")
    assert findings_in(stored.stdout) == []

    budget = "ncb", "default", "--namespace=capi-sync-system"
    ready = {"type": "Ready", "status": "False", "reason": "ApprovalRequired"}
    held = {"status": {"hold": {"nodes": 140}, "conditions": [ready]}}
    management.kubectl(
        "patch", *budget, "--subresource=status", "--type=merge", "-p", json.dumps(held)
    )
    management.kubectl("patch", *budget, "--type=merge", "-p", '{"spec": {"batchSize": 3}}')
    heading, row = management.kubectl("get", *budget).stdout.splitlines()
    assert " ".join(heading.split()) == "NAME MAX-DISRUPTED BATCH INTERVAL HELD READY REASON AGE"
    assert row.split()[:-1] == ["default", "10%", "3", "2m", "140", "False", "ApprovalRequired"]


def test_kubectl_explains_the_fields(management):
    def explained():
        return management.kubectl("explain", "nlp.spec.rollout", check=False).stdout

    text = " ".join(wait_for(explained, message="the published schema").split())
    assert "The most Nodes to disrupt per cluster and interval" in text


def test_the_kustomization_holds_only_the_crds(management):
    crds = yaml.safe_load_all(management.kubectl("kustomize", API).stdout)
    names = {crd["metadata"]["name"] for crd in crds}
    assert names == {
        f"node{each}.capi-sync.io" for each in ("labelpolicies", "changebudgets", "changes")
    }
