"""What features ask of one Node, and which keys must stay all the same."""

from collections.abc import Mapping

from capi_sync.api.core import Node
from capi_sync.decision.intent import Intent, Keep, Problem, State
from capi_sync.decision.keys import Key, has_value, value_on
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.nfd.evaluation import Evaluation
from capi_sync.sources.nfd.names import NFD_MASTER, RULE, rule_object
from capi_sync.sources.nfd.rule_set import RuleSet
from capi_sync.sources.nfd.rules import Failed

_LEFT_OVER = Keep(State.STALE, "nfd-master set it, and no rule or NodeFeature wants it")
_LEFT_OUT = Keep(State.STALE, "the settings no longer let features write it")
_NO_FEATURES = Keep(State.STALE, "the cluster has no NodeFeature")


def feature_intents(
    node: Node,
    claims: Mapping[Key, str],
    features: ClusterFeatures,
    evaluation: Evaluation,
    awaited: Keep | None,
) -> list[Intent]:
    """`awaited` is what becomes of the claims if one of the Node's NodeFeatures is missing."""
    wants = {source: _as_stored(node, asked) for source, asked in evaluation.wants.items()}
    if awaited:
        # Features that are only missing can make a rule match, too.
        wants = {
            source: {key: want for key, want in asked.items() if key in claims}
            for source, asked in wants.items()
        }

    winners = {key: want for asked in wants.values() for key, want in asked.items()}
    unsure = _unsure(features, evaluation, set(claims.values()))
    kept: dict[Key, Keep] = {}
    for key, source in claims.items():
        keep = awaited or unsure.get(source)
        if not keep and key in evaluation.left_out:
            keep = _LEFT_OUT  # A forgotten flag must not strip a fleet.
        if source == NFD_MASTER and not keep and not isinstance(winners.get(key), str):
            keep = _LEFT_OVER
        if keep and (key not in winners or winners[key] != value_on(node, key)):
            kept[key] = keep
    for asked in wants.values() if kept else ():
        for key in [key for key in asked if key in kept]:
            del asked[key]
    for key, keep in kept.items():
        wants.setdefault(claims[key], {})[key] = keep
    # A source that is named gives up the keys that it does not ask for.
    wants = {source: {} for source in claims.values()} | wants
    order = [name for name in wants if name not in evaluation.wants] + list(evaluation.wants)
    return [Intent(name, wants[name]) for name in reversed(order)]


def _as_stored(node: Node, asked: dict[Key, str | Keep]) -> dict[Key, str | Keep]:
    """Spell each extended resource as the Node does."""
    stored = dict(asked)
    for key, want in asked.items():
        if key.type == "resource" and isinstance(want, str) and has_value(node, key, want):
            stored[key] = value_on(node, key) or want
    return stored


def _unsure(
    features: ClusterFeatures, evaluation: Evaluation, claimants: set[str]
) -> dict[str, Keep]:
    """Return the rules whose silence about a key does not mean that they gave it up."""
    rules, unsure = features.rules, dict[str, Keep]()
    failed = Failed()
    for rule, result in evaluation.results.items():
        if result.error:
            unsure[rule.source] = Keep(State.REJECTED, "its rule fails, so its value stays")
            failed.add(rule)
        elif rule.reads_rules and (rules.unparsable or rule.may_read(failed)):
            unsure[rule.source] = Keep(State.REJECTED, "its rule reads from one that fails")
            failed.add(rule)
        elif rule.reads_rules and rules.crd_problem:
            unsure[rule.source] = Keep(State.STALE, rules.crd_problem)

    # One edit can both rename a rule and break it.
    broken = failed.objects.union(rules.unparsable)
    for source in claimants.difference(rule.source for rule in rules.rules):
        if (name := rule_object(source)) is None:
            continue
        if name in broken:
            unsure[source] = Keep(State.REJECTED, "its NodeFeatureRule fails, so its value stays")
        elif name not in rules.objects and (rules.crd_problem or features.no_features):
            unsure[source] = (
                Keep(State.STALE, rules.crd_problem) if rules.crd_problem else _NO_FEATURES
            )
    return unsure


def feature_problems(evaluation: Evaluation, rules: RuleSet) -> list[Problem]:
    failures = [
        Problem("RuleFailed", f"{RULE}/{name} is not used: {why}", f"{RULE}/{name}/")
        for name, why in rules.too_large.items()
    ]
    failures += [
        Problem("RuleFailed", f"{rule.source} fails: {result.error}", rule.source)
        for rule, result in evaluation.results.items()
        if result.error
    ]
    return failures + [
        Problem("InvalidValue", f"{key}: {reason}", source)
        for source, key, reason in evaluation.refused
    ]
