"""Source 5 for one Node: what features ask for, and which keys must stay all the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from capi_sync.api.core import Node
from capi_sync.api.nfd import NodeFeature
from capi_sync.api.quantity import parse_quantity
from capi_sync.planning.intent import Intent, Keep, State, source_name
from capi_sync.planning.keys import Key, value_on
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.problems import Problem
from capi_sync.planning.sources.nfd.evaluation import Evaluation, evaluate
from capi_sync.planning.sources.nfd.filtering import KeyFilter
from capi_sync.planning.sources.nfd.names import NFD_MASTER, NODE_FEATURE, is_feature, rule_object
from capi_sync.planning.sources.nfd.rules import CompiledRule, RuleSet
from capi_sync.planning.sources.nfd.takeover import taken_over

_Wants = dict[str, dict[Key, str | Keep]]

_LEFT_OVER = Keep(State.STALE, "nfd-master set it, and no rule or NodeFeature wants it")
_NO_FEATURES = Keep(State.STALE, "the cluster has no NodeFeature")


@dataclass(frozen=True, slots=True)
class FeatureView:
    """What is known of one Node's features."""

    keys: KeyFilter
    rules: RuleSet
    objects: Sequence[NodeFeature]
    no_features: bool
    """No Node of the cluster has a NodeFeature."""
    absence: Callable[[str], Keep | None]
    """What becomes of the keys that rested on an absent NodeFeature. None lets them go."""


@dataclass(frozen=True, slots=True)
class FeaturePlan:
    ledger: Ledger
    """With the keys that are taken over from nfd-master."""
    sources: list[Intent]
    inputs: tuple[str, ...]
    """The NodeFeatures that the keys rest on."""
    evaluation: Evaluation = field(default_factory=Evaluation)
    problems: list[Problem] = field(default_factory=list)


def plan_features(node: Node, ledger: Ledger, view: FeatureView | Keep) -> FeaturePlan:
    """`view` is a Keep if the cluster's features cannot be acted on at all."""
    if isinstance(view, Keep):
        wants: _Wants = {}
        for key, source in _claims(ledger).items():
            wants.setdefault(source, {})[key] = view
        return FeaturePlan(ledger, _sources(wants), ledger.features)

    present = set(map(source_name, view.objects))
    if present:
        ledger = taken_over(node, ledger)
    claims = _claims(ledger)
    known = {*ledger.features, *(s for s in claims.values() if s.startswith(f"{NODE_FEATURE}/"))}
    awaited = {name: keep for name in sorted(known - present) if (keep := view.absence(name))}
    evaluation = evaluate(view.objects, view.rules, view.keys)
    wants = {source: _as_stored(node, asked) for source, asked in evaluation.wants.items()}
    if awaited:
        # Features that are only missing can make a rule match, too.
        wants = {
            source: {key: want for key, want in asked.items() if key in claims}
            for source, asked in wants.items()
        }

    winners = {key: want for asked in wants.values() for key, want in asked.items()}
    unsure = _unsure(view, evaluation, set(claims.values()))
    for key, source in claims.items():
        keep = next(iter(awaited.values()), None) or unsure.get(source)
        if source == NFD_MASTER and not keep and not isinstance(winners.get(key), str):
            keep = _LEFT_OVER
        if keep and (key not in winners or winners[key] != value_on(node, key)):
            for asked in wants.values():
                asked.pop(key, None)
            wants.setdefault(source, {})[key] = keep
    # A source that is named gives up the keys that it does not ask for.
    wants = {source: {} for source in claims.values()} | wants
    order = [name for name in wants if name not in evaluation.wants] + list(evaluation.wants)
    return FeaturePlan(
        ledger,
        _sources({name: wants[name] for name in order}),
        tuple(sorted(present | awaited.keys())),
        evaluation,
        _problems(evaluation),
    )


def _claims(ledger: Ledger) -> dict[Key, str]:
    return {key: source for key, source in ledger.claims.items() if is_feature(source)}


def _sources(wants: _Wants) -> list[Intent]:
    return [Intent(name, asked) for name, asked in reversed(wants.items())]


def _as_stored(node: Node, asked: dict[Key, str | Keep]) -> dict[Key, str | Keep]:
    """The server stores 1000 as 1k, which is no difference."""
    stored = dict(asked)
    for key, want in asked.items():
        if key.type == "resource" and isinstance(want, str):
            current = value_on(node, key)
            if current and parse_quantity(current) == parse_quantity(want):
                stored[key] = current
    return stored


def _unsure(view: FeatureView, evaluation: Evaluation, claimants: set[str]) -> dict[str, Keep]:
    """Return the rules whose silence about a key does not mean that they gave it up."""
    rules, unsure = view.rules, dict[str, Keep]()
    failed: list[CompiledRule] = []
    for rule, result in evaluation.results.items():
        if result.error:
            unsure[rule.source] = Keep(State.REJECTED, "its rule fails, so its value stays")
            failed.append(rule)
        elif rule.reads_rules and (rules.unparsable or any(map(rule.may_read, failed))):
            unsure[rule.source] = Keep(State.REJECTED, "its rule reads from one that fails")
            failed.append(rule)
        elif rule.reads_rules and rules.crd_problem:
            unsure[rule.source] = Keep(State.STALE, rules.crd_problem)

    # One edit can both rename a rule and break it.
    broken = {rule_object(rule.source) for rule in failed}.union(rules.unparsable)
    for source in claimants.difference(rule.source for rule in rules.rules):
        if (name := rule_object(source)) is None:
            continue
        if name in broken:
            unsure[source] = Keep(State.REJECTED, "its NodeFeatureRule fails, so its value stays")
        elif name not in rules.objects and (rules.crd_problem or view.no_features):
            unsure[source] = (
                Keep(State.STALE, rules.crd_problem) if rules.crd_problem else _NO_FEATURES
            )
    return unsure


def _problems(evaluation: Evaluation) -> list[Problem]:
    failures = [
        Problem("RuleFailed", f"{rule.source} fails: {result.error}", rule.source)
        for rule, result in evaluation.results.items()
        if result.error
    ]
    return failures + [
        Problem("InvalidValue", f"{key}: {reason}", source)
        for source, key, reason in evaluation.refused
    ]
