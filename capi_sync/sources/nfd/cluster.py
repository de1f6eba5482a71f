"""One cluster's NodeFeatures and rules, with what live reads have shown about them.

Deleting a CRD deletes its objects, and the watch shows that as ordinary deletions. So a rule that
is seen to go stays in force until a live read of its CRD has told a deletion from an uninstall.
"""

from collections.abc import Hashable
from typing import Protocol

from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.api.store import Index
from capi_sync.decision.context import Workload
from capi_sync.decision.intent import Problem
from capi_sync.decision.source import UNREADABLE
from capi_sync.sources.nfd.rule_set import RuleSet
from capi_sync.sources.settings import FeatureSettings

_ANY_NODE, _UNTRUSTED = ("any Node",), ("untrusted",)


class _Watch(Protocol):
    @property
    def served(self) -> bool: ...
    @property
    def failure(self) -> Exception | None: ...


class ClusterFeatures:
    def __init__(
        self, settings: FeatureSettings, workload: Workload, watch: _Watch | None = None
    ) -> None:
        """`watch` is that of the NodeFeatures, in a manager."""
        self.objects, self.rule_objects = workload.of(NodeFeature), workload.of(NodeFeatureRule)
        self.watch = watch
        self.listed = False
        """Both kinds are completely listed, and the live reads have been made."""
        self.served = True
        self.obstacle: Problem | None = None
        """Why the cluster's feature keys are left as they are."""
        self.crd_problem: str | None = None
        """Why a rule that is absent may not have been deleted."""
        self.unchecked: dict[ObjectKey, NodeFeatureRule] = {}
        """The rules that have gone since their CRD was last read."""
        self.suspects: set[str] = set()
        """The Nodes with signs of an nfd-master that may have started since the last look."""
        self.rules_changed = True
        self._trusted = settings.feature_namespace
        self._rules = RuleSet()
        self._index = Index[NodeFeature](self._found_by)

    @property
    def rules(self) -> RuleSet:
        if self.rules_changed:
            self.rules_changed = False
            objects = self.unchecked | {rule.key: rule for rule in self.rule_objects}
            self._rules = RuleSet(objects.values(), self.unparsable, self.crd_problem, self._rules)
        return self._rules

    @property
    def unparsable(self) -> dict[str, str]:
        return {key.name: item.reason for key, item in self.rule_objects.quarantined.items()}

    def of_node(self, node: str) -> list[NodeFeature]:
        return self.objects.find(self._index, node)

    def _found_by(self, obj: NodeFeature) -> list[Hashable]:
        if not self.trusts(obj):
            return [_UNTRUSTED]
        return [obj.node_name, _ANY_NODE] if obj.node_name else []

    def trusts(self, obj: NodeFeature) -> bool:
        return obj.metadata.namespace in self._trusted

    @property
    def no_features(self) -> bool:
        return not self.objects.has(self._index, _ANY_NODE)

    @property
    def ignored(self) -> list[ObjectKey]:
        return [each.key for each in self.objects.find(self._index, _UNTRUSTED)]


def unreadable(cause: object) -> Problem:
    return Problem(f"Features{UNREADABLE}", f"features cannot be read: {cause}")


def master_running(sign: str) -> Problem:
    message = f"nfd-master is still running ({sign}). Stop it, and capi-sync takes over"
    return Problem("NfdMasterRunning", message)
