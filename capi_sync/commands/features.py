"""What the commands say about features beyond the keys themselves."""

from collections.abc import Iterator
from dataclasses import dataclass

from capi_sync.commands.records import some
from capi_sync.controllers.nfd.state import ClusterFeatures
from capi_sync.planning.node_plan import NodePlan
from capi_sync.planning.problems import Problem
from capi_sync.planning.sources.nfd.merging import Values
from capi_sync.planning.sources.nfd.rules import Result


@dataclass(frozen=True)
class ExplainedRule:
    rule: str
    matches: bool
    reason: str


def explained_rules(plan: NodePlan) -> list[ExplainedRule]:
    results = plan.features.evaluation.results if plan.features else {}
    return [ExplainedRule(rule.source, each.matched, _why(each)) for rule, each in results.items()]


def _why(result: Result) -> str:
    if result.error:
        return f"fails: {result.error}"
    if not result.matched:
        return f"no match in {' or '.join(dict.fromkeys(result.missed))}"
    terms = [
        f"{feature} ({some(list(map(_element, elements)))})" if elements else feature
        for feature, elements in result.matches
    ]
    return f"matched {' and '.join(terms) or 'unconditionally'}"


def _element(element: Values) -> str:
    if "Name" in element and element.keys() <= {"Name", "Value"}:
        return "=".join(filter(None, element.values()))
    return " ".join(f"{name}={value}" for name, value in sorted(element.items()))


def cluster_problems(features: ClusterFeatures | None) -> Iterator[Problem]:
    if features is None:
        return
    if features.obstacle:
        yield features.obstacle
    if ignored := sorted(map(str, features.ignored)):
        message = f"NodeFeatures outside --feature-namespace are ignored: {some(ignored)}"
        yield Problem("Untrusted", message)
    for key, item in features.objects.quarantined.items():
        yield Problem("Unparsable", f"NodeFeature {key} cannot be parsed: {item.reason}")
    for name, reason in features.rules.unparsable.items() if features.rules else ():
        yield Problem("Unparsable", f"NodeFeatureRule {name} cannot be parsed: {reason}")
