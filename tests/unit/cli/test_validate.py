import json

import pytest
import yaml

from tests.support.process import capi_sync
from tests.support.validation import HEAD, findings_in, invoke, policy_text

GOOD = policy_text()
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\ndata: {on: off}\n"


def verdicts(content, *flags, **variables):
    findings = findings_in(content, *flags, **variables)
    return [(each["severity"], each["check"], each["field"]) for each in findings]


@pytest.mark.parametrize("typed", ["true", "no", "y", "123", "1.30", "1e3", "0o17", "1_000"])
def test_an_unquoted_value_is_shown_as_typed_with_its_fix(typed):
    (finding,) = findings_in(policy_text(f"labels: {{example.com/a: {typed} }}"))
    message = finding.pop("message")
    assert finding == {
        "object": "NodeLabelPolicy p",
        "severity": "error",
        "check": "schema",
        "field": "spec.labels[example.com/a]",
        "reason": "FieldValueTypeInvalid",
    }
    assert message.startswith(f"standard input:6: {typed} is read as")
    assert f'Write "{typed}"' in message
    assert findings_in(policy_text(f'labels: {{example.com/a: "{typed}"}}')) == []


@pytest.mark.parametrize(
    ("content", "line", "field", "reason", "fix"),
    [
        (policy_text("lables: {a: b}"), 6, "spec.lables", "Invalid", "Did you mean 'labels'?"),
        (policy_text(metadata="{nmae: p}"), 3, "metadata.nmae", "Invalid", "mean 'name'?"),
        (GOOD.replace("spec:", "sepc:"), 4, "sepc", "Invalid", "Did you mean 'spec'?"),
        (GOOD + "taints: []", 7, "taints", "Invalid", "belongs in spec: check the indentation"),
        (policy_text(selector="clusterSelector: {env: prod}"), 5, "spec.clusterSelector.env",
         "Invalid", "under matchLabels"),
        (policy_text(selector="clusterSelector:"), 5, "spec.clusterSelector", "Required", "{}"),
        (policy_text("labels: {A.io/b: c}"), 6, "spec.labels[A.io/b]", "Invalid", "lower-case"),
        (policy_text("labels:\n    a:"), 7, "spec.labels[a]", "Invalid", 'Write ""'),
        (policy_text("labels: {a: null}"), 6, "spec.labels[a]", "Invalid", 'Write "null"'),
        (GOOD.replace("kind: ", "kind:\xa0"), 3, "", "Invalid", "no-break spaces"),
        (policy_text("labels: [a=b]"), 6, "spec.labels", "TypeInvalid", "must be a map"),
        (policy_text("priority: '1'"), 6, "spec.priority", "TypeInvalid", "without quotes"),
        (policy_text("mode: dryrun"), 6, "spec.mode", "NotSupported", "Did you mean 'DryRun'?"),
        (policy_text("nodeSelector: {matchExpressions: [{key: a, operator: Gt}]}"), 6,
         "spec.nodeSelector.matchExpressions[0].operator", "NotSupported", "In, NotIn, Exists"),
        (policy_text("propagate: {from: [Node]}"), 6, "spec.propagate.from[0]", "NotSupported",
         "Use one of Machine"),
        (policy_text(metadata="{name: My_Policy}"), 3, "metadata.name", "Invalid", "a-z"),
        (GOOD.replace("NodeLabelP", "NodeLableP"), 2, "kind", "NotSupported", "'NodeLabelPolicy'"),
        (GOOD.replace("v1alpha1", "v1"), 1, "apiVersion", "NotSupported", "capi-sync.io/v1alpha1"),
        (GOOD.replace("capi-sync.io", "capisync.io"), 1, "apiVersion", "NotSupported", "mean"),
        (GOOD.replace("kind:", "Kind:"), 1, "kind", "Required", "Is 'Kind' a misspelling"),
        ("- a\n", 1, "", "TypeInvalid", "not a Kubernetes object"),
        (policy_text("labels: {on: a}"), 6, "spec.labels[on]", "TypeInvalid", 'Write "on"'),
        (f"{GOOD}---\n{GOOD}", 10, "metadata.name", "Duplicate", "first at standard input:1"),
        (policy_text("labels: {a: b, a: c}"), 6, "", "Invalid", "appears twice"),
        (f"{HEAD}metadata:\n\tname: p\n", 4, "", "Invalid", "spaces, not tabs"),
    ],
)  # fmt: skip
def test_a_mistake_gets_its_line_field_and_fix(content, line, field, reason, fix):
    (finding,) = findings_in(content)
    assert (finding["severity"], finding["field"]) == ("error", field)
    assert finding["reason"] == f"FieldValue{reason}"
    assert finding["message"].startswith(f"standard input:{line}: ")
    assert fix in finding["message"]


@pytest.mark.parametrize(
    ("addition", "severity", "field"),
    [
        ("machineSelector:", "error", "spec.machineSelector"),
        ("nodeSelector: {matchLabels: null}", "error", "spec.nodeSelector.matchLabels"),
        ("rollout:", "warning", "spec.rollout"),
        ("taints: [{key: a, effect: NoExecute}]", "warning", "spec.taints[0].effect"),
        ("annotations: {capi-sync.io/a: b}", "error", "spec.annotations[capi-sync.io/a]"),
        ("allNamespaces: true", "warning", "spec.allNamespaces"),
    ],
)
def test_guardrails(addition, severity, field):
    assert verdicts(f"{GOOD}  {addition}\n") == [(severity, "guardrail", field)]


def test_a_policy_that_sets_nothing_gets_a_warning():
    assert verdicts(policy_text("priority: 1")) == [("warning", "guardrail", "spec")]


def test_guardrails_follow_flags_variables_and_the_config_file(tmp_path):
    content = policy_text(
        "labels: {kubernetes.io/os: linux}\n  allNamespaces: true", "{name: p, namespace: ops}"
    )
    config = tmp_path / "config.yaml"
    config.write_text("system-namespace: ops\nallow-keys: [/os$]\n")
    protected = ("error", "guardrail", "spec.labels[kubernetes.io/os]")
    reach = ("error", "guardrail", "spec.allNamespaces")
    assert verdicts(content) == [protected, reach]
    assert verdicts(content, "--allow-keys=/os$") == [reach]
    assert verdicts(content, CAPI_SYNC_SYSTEM_NAMESPACE="ops") == [protected]
    assert verdicts(content, "--config", config) == []


def test_other_kinds_are_named_as_skipped_in_every_format():
    content = f"{GOOD}---\n{CONFIG_MAP}"
    table = invoke("validate", "-f", "-", input=content)
    assert table.stdout.splitlines() == [
        "Valid: 1 object checked, 0 errors, 0 warnings, 1 skipped",
        "skipped ConfigMap other (standard input:8): not a kind that is checked",
    ]
    data = invoke("validate", "-f", "-", "-o", "yaml", input=content)
    assert yaml.safe_load(data.stdout) == {"findings": []}
    assert "skipped ConfigMap other" in data.stderr


def test_checking_nothing_is_never_a_silent_success():
    assert verdicts("# nothing\n---\n") == [("error", "schema", "")]
    assert verdicts(CONFIG_MAP) == [("warning", "guardrail", "")]


def test_a_broken_file_does_not_hide_the_others(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [")
    (tmp_path / "b.yml").write_text(policy_text("labels: {a: 1}"))
    result = invoke("validate", "-f", tmp_path, "-o", "json")
    first, second = json.loads(result.stdout)["findings"]
    assert result.exit_code == 1
    assert "a.yaml:2: not valid YAML" in first["message"]
    assert second["field"] == "spec.labels[a]"


@pytest.mark.parametrize("args", [[], ["-f", "/nonexistent.yaml"], ["-f-", "--allow-keys=("]])
def test_what_cannot_be_checked_exits_with_2(args):
    result = invoke("validate", *args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1


def test_the_command_needs_no_cluster_and_prints_a_file_as_text():
    content = policy_text(r'labels: {"[red]\e[2J": a}', r'{name: "\e]0;x\a"}')
    result = capi_sync("validate", "-f-", "--kubeconfig=/nonexistent", "--context=x", input=content)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.startswith("Invalid: 1 object checked, 2 errors")
    assert r"spec.labels[[red]\x1b[2J]" in result.stdout
    assert "\x1b" not in result.stdout


def test_an_ascii_terminal_gets_escapes():
    content = policy_text(r'labels: {a: "\xe9"}')
    result = capi_sync("validate", "-f-", input=content, env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (1, "")
    assert r"the value '\xe9'" in result.stdout
