"""A NodeFeatureRule as a person writes it, checked as NFD's CRD checks it."""

from collections.abc import Mapping
from typing import Any, Literal

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.schema import Spec
from capi_sync.api.validation.manifest import Manifest, type_findings, without_noise
from capi_sync.api.validation.strict import Spelling, parse_strictly


class _Expression(Spec):
    op: Literal[
        "In", "NotIn", "InRegexp", "Exists", "DoesNotExist", "IsTrue", "IsFalse",
        "Gt", "Ge", "Lt", "Le", "GtLt", "GeLe",
    ]  # fmt: skip
    value: tuple[str, ...] = ()
    type: str = ""


class _Term(Spec):
    feature: str
    match_expressions: Mapping[str, object] | None = None
    """Checked one by one: the strict parser does not look into a map of models."""
    match_name: _Expression | None = None


class _Alternative(Spec):
    match_features: tuple[_Term, ...]


class _Taint(Spec):
    key: str
    value: str = ""
    effect: str
    time_added: str = ""


class _Rule(Spec):
    name: str
    labels: Mapping[str, str] = {}
    labels_template: str = ""
    annotations: Mapping[str, str] = {}
    vars: Mapping[str, str] = {}
    vars_template: str = ""
    taints: tuple[_Taint, ...] = ()
    extended_resources: Mapping[str, str] = {}
    match_features: tuple[_Term, ...] = ()
    match_any: tuple[_Alternative, ...] = ()


class _RuleSpec(Spec):
    rules: tuple[_Rule, ...]


class _RuleManifest(Manifest):
    spec: _RuleSpec


def check_feature_rule(
    data: Mapping[str, Any], spelling: Spelling = lambda _: None
) -> tuple[NodeFeatureRule | None, list[Finding]]:
    """Return the object as a server would store it, or None if it would not, and the findings."""
    parsed = parse_strictly(_RuleManifest, without_noise(data), spelling)
    findings = [*type_findings(data, NodeFeatureRule.resource), *parsed.findings]
    if parsed.value is None:
        return None, findings
    spec = parsed.value.spec.model_dump(by_alias=True)
    for index, rule in enumerate(spec["rules"]):
        groups = [((), rule), *((("matchAny", i), each) for i, each in enumerate(rule["matchAny"]))]
        for parent, group in groups:
            for number, term in enumerate(group["matchFeatures"]):
                path = ("spec", "rules", index, *parent, "matchFeatures", number)
                findings += _check_expressions(term, (*path, "matchExpressions"), spelling)
    if findings:
        return None, findings
    for path in parsed.dropped:
        if str(path[-1]) in ("matchFeatures", "matchAny", "matchExpressions", "matchName"):
            message = "has no value, so the rule would match more. Indent its content, or remove it"
            findings.append(Finding(path, Reason.REQUIRED, message, "guardrail", "warning"))
    metadata = {"name": parsed.value.metadata.name}
    return NodeFeatureRule.model_validate({"metadata": metadata, "spec": spec}), findings


def _check_expressions(
    term: dict[str, Any], path: tuple[str | int, ...], spelling: Spelling
) -> list[Finding]:
    def check(name: str) -> list[Finding]:
        if not isinstance(expressions[name], dict):
            message = "must be a map such as {op: In, value: [a, b]}"
            return [Finding((*path, name), Reason.TYPE_INVALID, message)]
        parsed = parse_strictly(
            _Expression, expressions[name], lambda rest: spelling((*path, name, *rest))
        )
        expressions[name] = parsed.value and parsed.value.model_dump()
        return [Finding((*path, name, *f.path), f.reason, f.message) for f in parsed.findings]

    expressions = term["matchExpressions"] or {}
    return [finding for name in list(expressions) for finding in check(name)]
