"""Node Feature Discovery's NodeFeatures and rules as a source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.api.store import Store
from capi_sync.api.text import some
from capi_sync.decision.context import NodeContext, NodeKey, Workload
from capi_sync.decision.intent import Intent, Keep, Problem, State, source_name, split_source_name
from capi_sync.decision.key_limit import MAX_SOURCE_KEYS, refusal
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import Ledger
from capi_sync.decision.source import Answer, Kind, LiveRead, Question
from capi_sync.gotemplate.steps import MAX_NAME
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.nfd.evaluation import Evaluation, evaluate
from capi_sync.sources.nfd.filtering import KeyFilter
from capi_sync.sources.nfd.intents import feature_intents, feature_problems
from capi_sync.sources.nfd.names import NFD_MASTER, NODE_FEATURE, PREFIXES, is_feature, rule_object
from capi_sync.sources.nfd.takeover import taken_over
from capi_sync.sources.settings import ConfiguredSource

PAGE_SIZE = 25
"""A NodeFeature is some 100 KB, and parsing a page takes several times its size."""
MAX_OBJECTS, MAX_FEATURES = 32, 50_000
"""For one Node."""

_NO_CRD = Keep(State.STALE, "the NodeFeature CRD is gone")
_NOT_LISTED = Keep(State.PAUSED, "the cluster's features are not listed yet")
_SUSPECT = Keep(State.PAUSED, "nfd-master may be running")


@dataclass(frozen=True, slots=True)
class FeatureAnswer(Answer):
    evaluation: Evaluation = field(default_factory=Evaluation)


def _too_many(objects: Sequence[NodeFeature]) -> str | None:
    if len(objects) > MAX_OBJECTS:
        return f"the Node has more than {MAX_OBJECTS} NodeFeatures"
    if sum(len(each.spec.labels) for each in objects) > MAX_SOURCE_KEYS:
        return f"the Node's NodeFeatures have more than {MAX_SOURCE_KEYS:,} labels"
    if any(len(key) > MAX_NAME for each in objects for key in each.spec.labels):
        return f"a NodeFeature of the Node has a label of more than {MAX_NAME:,} characters"
    if sum(each.spec.features.count for each in objects) > MAX_FEATURES:
        return f"the Node's NodeFeatures have more than {MAX_FEATURES:,} features and instances"
    return None


class FeatureSource(ConfiguredSource):
    defers_to_stock = True
    records_features = True
    predecessor = NFD_MASTER
    prefixes = PREFIXES

    @cached_property
    def _keys(self) -> KeyFilter:
        return KeyFilter(self.settings, self.settings.allow_keys)

    def kinds(self) -> list[Kind]:
        objects = Kind(NodeFeature, in_workload=True, optional=True, page_size=PAGE_SIZE)
        rules = Kind(NodeFeatureRule, in_workload=True, optional=True)
        return [objects, rules] if self.settings.features else []

    def affected(self, versions: Sequence[Object], cluster: ObjectKey | None) -> Iterable[NodeKey]:
        if (
            cluster is None
            or (features := self.inventory.workloads[cluster].kept(ClusterFeatures)) is None
        ):
            return ()
        if isinstance(rule := versions[0], NodeFeatureRule):
            if features.rule_objects.get(rule.key) is None:
                features.unchecked[rule.key] = rule
                return ()
            features.rules_changed = True
            return self.inventory.node_keys(cluster) if features.listed else ()
        return [
            NodeKey(cluster, obj.node_name)
            for obj in versions
            if isinstance(obj, NodeFeature) and features.listed and features.trusts(obj)
        ]

    def unavailable(self, workload: Workload) -> Keep | None:
        if (features := workload.kept(ClusterFeatures)) is None:
            return None
        if features.obstacle:
            return Keep(State.PAUSED, features.obstacle.message)
        if not features.listed:
            return _NOT_LISTED
        served = features.served and (features.watch is None or features.watch.served)
        return None if served else _NO_CRD

    def adopt(self, context: NodeContext, ledger: Ledger) -> Ledger:
        node, features = context.node, context.workload.kept(ClusterFeatures)
        if features is None or self.unavailable(context.workload):
            return ledger
        name = node.metadata.name
        ours = features.of_node(name) and name not in features.suspects
        return taken_over(node, ledger) if ours else ledger

    def wants(self, question: Question) -> Answer:
        node, ledger = question.context.node, question.ledger
        if (features := question.context.workload.kept(ClusterFeatures)) is None:
            return Answer()
        objects = features.of_node(node.metadata.name)
        claims = {key: source for key, source in ledger.claims.items() if is_feature(source)}
        if node.metadata.name in features.suspects:
            names = sorted(set(claims.values()))
            return Answer([Intent(n, dict.fromkeys(ledger.keys_of(n), _SUSPECT)) for n in names])
        if why := _too_many(objects):
            kept = [refusal(name, why, ledger) for name in sorted(set(claims.values()))]
            return Answer(kept, [Problem("TooLarge", f"its feature keys stay, since {why}")])
        present = set(map(source_name, objects))
        known = {
            *ledger.features,
            *(s for s in claims.values() if s.startswith(f"{NODE_FEATURE}/")),
        }

        awaited: dict[str, Keep] = {}
        waits = []
        # A watch that is down may be hiding an object's return.
        watching = features.watch is not None and features.watch.failure is None
        for name in sorted(known - present):
            awaited[name] = Keep(State.STALE, f"{name} is gone")
            key = split_source_name(name)[1]
            if key in features.objects.quarantined:
                awaited[name] = Keep(State.REJECTED, f"{name} cannot be parsed")
            elif (found := features.objects.get(key)) and not features.trusts(found):
                awaited[name] = Keep(State.STALE, f"{name} is outside --feature-namespace")
            elif watching and question.history.missing_for and not features.no_features:
                if (left := self.settings.feature_grace - question.history.missing_for(name)) > 0:
                    waits.append(left)
                else:
                    del awaited[name]

        evaluation = evaluate(objects, features.rules, self._keys)
        missing = next(iter(awaited.values()), None)
        intents = feature_intents(node, claims, features, evaluation, missing)
        if self.settings.feature_overwrite:
            intents = [replace(each, overwrites=True) for each in intents]
        return FeatureAnswer(
            intents,
            feature_problems(evaluation, features.rules),
            tuple(sorted(present | awaited.keys())),
            min(waits, default=None),
            evaluation=evaluation,
        )

    def confirm(self, question: Question, key: Key) -> Iterator[LiveRead]:
        # The keys of Machines and policies never wait for features.
        features = question.context.workload.kept(ClusterFeatures)
        if features and is_feature(question.ledger.claims.get(key, "")):
            yield LiveRead(NodeFeatureRule)
            for obj in features.of_node(question.context.node.metadata.name):
                yield LiveRead(NodeFeature, *obj.key)

    def cluster_problems(self, workload: Workload) -> Iterator[Problem]:
        if (features := workload.kept(ClusterFeatures)) is None:
            return
        if features.obstacle:
            yield features.obstacle
        if ignored := sorted(map(str, features.ignored)):
            message = f"NodeFeatures outside --feature-namespace are ignored: {some(ignored)}"
            yield Problem("Untrusted", message)
        for key, item in features.objects.quarantined.items():
            yield Problem("Unparsable", f"NodeFeature {key} cannot be parsed: {item.reason}")
        for name, reason in features.unparsable.items():
            yield Problem("Unparsable", f"NodeFeatureRule {name} cannot be parsed: {reason}")

    def locate(self, name: str, workload: Workload) -> tuple[Store[Object], ObjectKey]:
        rule = rule_object(name)
        return super().locate(f"{NodeFeatureRule.resource.kind}/{rule}" if rule else name, workload)
