"""Before a key goes, live reads confirm that no source wants it whose watch is merely behind.

A person who moves a key adds it to one object and then drops it from another. Those are watched
separately, so the second change can arrive first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from capi_sync import Objects
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.api.objects import generation_of
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.nodes.shared_reads import SharedReads
from capi_sync.controllers.state import ClusterState
from capi_sync.planning.keys import GATE
from capi_sync.planning.node_plan import NodePlan
from capi_sync.planning.sources.nfd.names import is_feature


class Behind(Exception):
    """A cache was out of date, so the decision must be made again."""


@dataclass(frozen=True)
class Freshness:
    policies: Objects[NodeLabelPolicy]
    informers: Mapping[type[Object], Objects[Any]]
    _reads: SharedReads = field(default_factory=SharedReads)

    async def confirm(self, plan: NodePlan, cluster: ClusterState) -> None:
        """Call this with no await since the plan was made, so that the caches are the plan's."""
        going = [each for each in plan.decision.changes if each.new is None and each.key != GATE]
        if not going:
            return
        context = plan.context
        await self._confirm_all(self.policies, {each.key: each for each in self.policies.store})
        for obj in (None if context.local else context.cluster, context.group, context.machine):
            if obj is not None:
                await self._confirm(self.informers[type(obj)], obj)
        from_features = any(is_feature(each.source) for each in going)
        if from_features and (features := cluster.workload.features):
            rules = {rule.key: rule for rule, _ in features.rules.objects.values()}
            await self._confirm_all(cluster.informers[NodeFeatureRule], rules)
            for feature in features.of_node(context.node.metadata.name):
                await self._confirm(cluster.informers[NodeFeature], feature)

    async def _confirm(self, informer: Objects[Any], used: Object) -> None:
        exists = await self._reads.get((informer, used.key), partial(informer.refresh, used.key))
        cached = informer.store.get(used.key)
        if not exists or cached is None or not cached.reads_same(used):
            raise Behind

    async def _confirm_all(self, informer: Objects[Any], used: Mapping[ObjectKey, Any]) -> None:
        live = await self._reads.get(informer, informer.live_generations)
        for key, generation in live.items():
            known = generation_of(used[key]) if key in used else None
            if known != generation and key not in informer.store.quarantined:
                raise Behind
