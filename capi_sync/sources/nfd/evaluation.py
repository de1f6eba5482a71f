"""All rules against one Node's NodeFeatures: what each of them asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from capi_sync.api.nfd import FeatureRule, NodeFeature
from capi_sync.decision.intent import Keep, State, source_name
from capi_sync.decision.keys import Key
from capi_sync.gotemplate.steps import MAX_NODE_STEPS
from capi_sync.sources.nfd.filtering import KeyFilter, checked_value
from capi_sync.sources.nfd.merging import Merged, in_order, merge
from capi_sync.sources.nfd.rule_set import RuleSet
from capi_sync.sources.nfd.rules import BACKREFERENCES, CompiledRule, Result


@dataclass(slots=True)
class Evaluation:
    wants: dict[str, dict[Key, str | Keep]] = field(default_factory=dict)
    """By source. Later ones win."""
    results: dict[CompiledRule, Result] = field(default_factory=dict)
    refused: list[tuple[str, Key, str]] = field(default_factory=list)
    """The source, key and reason of each key that features may not write."""
    left_out: set[Key] = field(default_factory=set)
    """The keys that are asked for, and that the settings do not let features write."""


def evaluate(objects: Sequence[NodeFeature], rules: RuleSet, keys: KeyFilter) -> Evaluation:
    settings, evaluation = keys.settings, Evaluation()
    home = settings.feature_namespace[0]
    objects = in_order(objects, home)
    features = merge(objects)
    asked: dict[str, Mapping[Key, str]] = {
        source_name(obj): keys.prefixed("label", obj.spec.labels)
        for obj in objects
        if "third-party-labels" not in settings.feature_disable or obj.key == (home, obj.node_name)
    }
    seen = dict(features.attributes.get(BACKREFERENCES, {}))
    steps_left = MAX_NODE_STEPS
    for rule in rules.rules:
        result = evaluation.results[rule] = rules.run(rule, features, steps_left)
        steps_left -= result.steps
        if result.error is None:
            features.attributes[BACKREFERENCES] = seen
        if result.matched:
            seen.update(result.labels)
            seen.update(result.vars)
            if result.asked is None:
                result.asked = asked_by(rule.spec, result.labels, keys)
            asked[rule.source] = result.asked

    for source, values in asked.items():
        wants = evaluation.wants[source] = {}
        for key, value in values.items():
            if not keys.selects(key):
                evaluation.left_out.add(key)
            elif refusal := keys.refusal(key):
                evaluation.left_out.add(key)
                evaluation.refused.append((source, key, refusal))
            else:
                wants[key] = _resolved(key, value, features)
    return evaluation


def asked_by(rule: FeatureRule, labels: Mapping[str, str], keys: KeyFilter) -> dict[Key, str]:
    asked = keys.prefixed("label", labels)
    if rule.annotations:
        asked |= keys.prefixed("annotation", rule.annotations)
    if rule.extended_resources:
        asked |= keys.prefixed("resource", rule.extended_resources)
    return asked | {Key("taint", f"{each.key}:{each.effect}"): each.value for each in rule.taints}


def is_dynamic(key: Key, value: str) -> bool:
    return value.startswith("@") and key.type in ("label", "resource")


def _resolved(key: Key, value: str, features: Merged) -> str | Keep:
    if not is_dynamic(key, value):
        return checked_value(key, value)
    parts = value[1:].split(".", 2)
    if len(parts) < 3:
        return Keep(State.REJECTED, f"{value[:63]} is not of the form @domain.feature.element")
    found = features.attributes.get(".".join(parts[:2]), {}).get(parts[2])
    if found is None:
        return Keep(State.REJECTED, f"the Node has no attribute {value[:63]}")
    return checked_value(key, found)
