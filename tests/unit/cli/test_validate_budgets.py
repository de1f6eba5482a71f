import pytest

from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.manifests import read_manifests
from capi_sync.cli.files.own_kinds import read_budgets, read_policies
from tests.support.validation import budget_text, findings_in, policy_text

GOOD = budget_text()
APPROVAL = "capi-sync.io/approved-change"


@pytest.mark.parametrize(
    ("content", "line", "field", "fix"),
    [
        (budget_text("maxDisruptedNode: 1"), 6, "spec.maxDisruptedNode", "'maxDisruptedNodes'?"),
        (budget_text("interval: 2m"), 4, "spec", "maxStrandedWorkloads or stages"),
        (budget_text("maxDisruptedNodes: 101%"), 6, "spec.maxDisruptedNodes", "0% to 100%"),
        (budget_text("maxDisruptedNodes: '5'"), 6, "spec.maxDisruptedNodes", "without quotes"),
        (budget_text("batchSize: 0%"), 6, "spec.batchSize", "1% to 100%"),
        (budget_text("batchSize: 2.5%"), 6, "spec.batchSize", "1% to 100%"),
        (budget_text(selector="clusterSelector:"), 5, "spec.clusterSelector", "{}"),
        (budget_text(selector="clusterSelector: {matchLabels: }"), 5,
         "spec.clusterSelector.matchLabels", "the budget would select more"),
        (budget_text(selector="clusterSelector: {matchLabels: {on: a}}"), 5,
         "spec.clusterSelector.matchLabels[on]", 'Write "on"'),
        (GOOD + "  maxDisruptedNodes:", 7, "spec.maxDisruptedNodes", "limit would not apply"),
        (GOOD + "  interval: 1d", 7, "spec.interval", "like 90s, 10m or 1h30m"),
        (GOOD + "  interval: 0s", 7, "spec.interval", "1ms or longer"),
        (GOOD + "  counts: [LabelRemove]", 7, "spec.counts[0]", "Did you mean 'LabelRemoved'?"),
        (GOOD + "  counts: LabelRemoved", 7, "spec.counts", "must be a list"),
        (budget_text("stages: [{name: a b, clusterSelector: {}}]"), 6, "spec.stages[0].name",
         "such as canary"),
        (budget_text("stages: [{name: a, clusterSelector: {matchLabels: }}]"), 6,
         "spec.stages[0].clusterSelector.matchLabels", "select more"),
        (budget_text("stages: [{name: a, clusterSelector: {}, soak: }]"), 6, "spec.stages[0].soak",
         "would not apply"),
        (GOOD + "  stages:", 7, "spec.stages", "would not apply"),
        (GOOD + "  counts: []", 7, "spec.counts", "may not be empty"),
        (GOOD + "interval: 2m", 7, "interval", "belongs in spec"),
        (GOOD.replace("Budget", "Budgets"), 2, "kind", "Did you mean 'NodeChangeBudget'?"),
        (GOOD.replace("NodeChangeB", "B"), 2, "kind", "Did you mean 'NodeChangeBudget'?"),
        (GOOD.replace("capi-sync.io", "capisync.io"), 1, "apiVersion", "capi-sync.io/v1alpha1"),
        (f"{GOOD}---\n{GOOD}", 10, "metadata.name", "given twice"),
    ],
)  # fmt: skip
def test_a_mistake_gets_its_line_field_and_fix(content, line, field, fix):
    (finding,) = findings_in(content)
    assert (finding["severity"], finding["field"]) == ("error", field)
    assert finding["message"].startswith(f"standard input:{line}: ")
    assert fix in finding["message"]


@pytest.mark.parametrize(
    ("spec", "namespace", "expected"),
    [
        ("interval: 2m", "team", [("warning", "spec.interval")]),
        ("interval: 2m\n  batchSize: 1", "team", []),
        (
            "stages: [{name: a, clusterSelector: {}}, {name: b, clusterSelector: {}}]",
            "team",
            [("warning", "spec.stages[1].clusterSelector")],
        ),
        ("counts:", "team", [("warning", "spec.counts")]),
        ("allNamespaces: true", "capi-sync-system", [("error", "spec.allNamespaces")]),
        ("allNamespaces: true", "''", [("warning", "spec.allNamespaces")]),
        ("allNamespaces: true", "ops", []),
    ],
)
def test_guardrails(spec, namespace, expected):
    content = budget_text(f"maxDisruptedNodes: 0\n  {spec}", f"{{name: b, namespace: {namespace}}}")
    findings = findings_in(content, "--system-namespace=ops")
    assert [(each["severity"], each["field"]) for each in findings] == expected


@pytest.mark.parametrize("text", [budget_text, policy_text])
@pytest.mark.parametrize(
    ("value", "valid"),
    [
        ("3fa9c2d1-140", True),
        ("3fa9c2d100000000-999999999", True),
        ("", False),
        ("true", False),
        ("3fa9c2d1", False),
        ("3fa9c2d-1", False),
        ("3fa9c2d1a-1", False),
        ("3FA9C2D1-1", False),
        ("3fa9c2d1-0", False),
        ("3fa9c2d1-1000000000", False),
        (r"3fa9c2d1-1\n", False),
    ],
)
def test_an_approved_change_must_be_an_id(text, value, valid):
    findings = findings_in(text(metadata=f'{{name: a, annotations: {{{APPROVAL}: "{value}"}}}}'))
    expected = [] if valid else [("error", f"metadata.annotations[{APPROVAL}]")]
    assert [(each["severity"], each["field"]) for each in findings] == expected


@pytest.fixture
def documents(tmp_path):
    def read(*texts):
        (tmp_path / "a.yaml").write_text("---\n".join(texts))
        return read_manifests([str(tmp_path / "a.yaml")])

    return read


def test_each_reader_takes_its_own_kind_and_leaves_the_rest(documents):
    metadata = f"{{name: b, annotations: {{{APPROVAL}: 3fa9c2d1-1}}}}"
    other = "apiVersion: policy/v1\nkind: PodDisruptionBudget\n"
    given = documents(policy_text(), budget_text(metadata=metadata), other)
    (budget,), others = read_budgets(given, "team")
    assert (str(budget.key), budget.spec.batch_size) == ("team/b", 1)
    assert budget.metadata.annotations == {APPROVAL: "3fa9c2d1-1"}
    assert others == [given[0], given[2]]
    assert read_policies(given, "team")[1] == given[1:]


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([budget_text("batchSize: 0")], r"a\.yaml:6: spec\.batchSize: must be"),
        ([GOOD.replace("Budget", "Bugdet")], "Did you mean 'NodeChangeBudget'"),
        ([GOOD, budget_text(metadata="{name: b, namespace: team}")], "team/b is given twice"),
    ],
)
def test_reading_an_invalid_budget_is_an_error(documents, texts, words):
    with pytest.raises(CommandError, match=words):
        read_budgets(documents(*texts), "team")
