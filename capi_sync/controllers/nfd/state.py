"""One cluster's features, and each Node's view of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from capi_sync import Index, Store
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.planning.intent import Keep, State, split_source_name
from capi_sync.planning.problems import Problem
from capi_sync.planning.sources.nfd.filtering import KeyFilter
from capi_sync.planning.sources.nfd.names import rule_object
from capi_sync.planning.sources.nfd.rules import RuleSet
from capi_sync.planning.sources.nfd.sources import FeatureView

PAGE_SIZE = 25
"""A NodeFeature is some 100 KB, and parsing a page takes several times its size."""

UNREADABLE = "FeaturesUnreadable"

_BY_NODE = Index[NodeFeature](lambda obj: [obj.node_name])
_NO_CRD = Keep(State.STALE, "the NodeFeature CRD is gone")
_NOT_LISTED = Keep(State.PAUSED, "the cluster's features are not listed yet")


@dataclass
class ClusterFeatures:
    keys: KeyFilter
    objects: Store[NodeFeature] = field(default_factory=Store)
    rules: RuleSet | None = None
    """None until both kinds are completely listed."""
    served: bool = True
    obstacle: Problem | None = None
    """Why the cluster's feature keys are left as they are."""

    def view(
        self, node: str, expired: Callable[[str], bool] = lambda _: False
    ) -> FeatureView | Keep:
        """`expired` tells whether a NodeFeature has been absent for longer than the grace."""
        if self.obstacle:
            return Keep(State.PAUSED, self.obstacle.message)
        if self.rules is None:
            return _NOT_LISTED
        if not self.served:
            return _NO_CRD
        no_features = self.no_features

        def absence(source: str) -> Keep | None:
            if split_source_name(source)[1] in self.objects.quarantined:
                return Keep(State.REJECTED, f"{source} cannot be parsed")
            if no_features or not expired(source):
                return Keep(State.STALE, f"{source} is gone")
            return None

        objects = [each for each in self.objects.find(_BY_NODE, node) if self.trusts(each)]
        return FeatureView(self.keys, self.rules, objects, no_features, absence)

    def trusts(self, obj: NodeFeature) -> bool:
        return obj.metadata.namespace in self.keys.settings.feature_namespace

    @property
    def no_features(self) -> bool:
        return not any(self.trusts(each) and each.node_name for each in self.objects)

    @property
    def ignored(self) -> list[ObjectKey]:
        return [each.key for each in self.objects if not self.trusts(each)]

    def source(self, name: str) -> Object | None:
        if (rule := rule_object(name)) is None:
            return self.objects.get(split_source_name(name)[1])
        known = self.rules.objects.get(rule) if self.rules else None
        return known[0] if known else None


def rule_set(
    store: Store[NodeFeatureRule],
    crd_problem: str | None,
    previous: RuleSet | None = None,
    proposed: Iterable[NodeFeatureRule] = (),
) -> RuleSet:
    replacing = {rule.key: rule for rule in proposed}
    unparsable = {
        key.name: item.reason for key, item in store.quarantined.items() if key not in replacing
    }
    rules = {rule.key: rule for rule in store} | replacing
    return RuleSet(rules.values(), unparsable, crd_problem, previous)


def unreadable(cause: object) -> Problem:
    return Problem(UNREADABLE, f"features cannot be read: {cause}")


def master_running(sign: str) -> Problem:
    message = f"nfd-master is still running ({sign}). Stop it, and capi-sync takes over"
    return Problem("NfdMasterRunning", message)
