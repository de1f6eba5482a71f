"""How each cluster's Nodes stand, as metrics. None is labelled by Node."""

import asyncio
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync.api.meta import ObjectKey
from capi_sync.fleet.assessment import Assessment
from capi_sync.planning.context import NodeKey

_GAUGES = {
    "capi_sync_nodes_out_of_sync": "Nodes with a change that is not written yet, held ones too",
    "capi_sync_conflicts": "Keys that another writer holds or keeps changing, and ambiguous Nodes",
    "capi_sync_stale_keys": "Keys whose source is gone",
    "capi_sync_rejected_keys": "Keys whose wanted value is missing, invalid or protected",
}

_Counts = tuple[int, int, int, int]


class NodeMetrics(Collector):
    def __init__(self, registry: CollectorRegistry) -> None:
        self._troubled: dict[ObjectKey, dict[str, _Counts]] = {}
        self._changed_at: dict[ObjectKey, dict[str, float]] = {}
        self._latency = Histogram(
            "capi_sync_propagation_seconds",
            "Time from seeing a change to its Node being written",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600),
            registry=registry,
        )
        registry.register(self)

    def queued(self, key: NodeKey) -> None:
        self._changed_at.setdefault(key.cluster, {}).setdefault(key.name, _now())

    def record(self, key: NodeKey, assessment: Assessment, *, written: bool | None) -> None:
        """`written` says whether every change was made. It is None if the write will be retried."""
        changes, conflicts, stale, rejected, paused = assessment.counts
        counts = int(bool(changes and not written and not paused)), conflicts, stale, rejected
        troubled = self._troubled.setdefault(key.cluster, {})
        troubled.pop(key.name, None)
        if any(counts):
            troubled[key.name] = counts
        if written is not None:
            since = self._changed_at.get(key.cluster, {}).pop(key.name, None)
            if since is not None and written and changes:
                self._latency.observe(_now() - since)

    def forget(self, key: NodeKey) -> None:
        self._troubled.get(key.cluster, {}).pop(key.name, None)
        self._changed_at.get(key.cluster, {}).pop(key.name, None)

    def forget_cluster(self, cluster: ObjectKey) -> None:
        self._troubled.pop(cluster, None)
        self._changed_at.pop(cluster, None)

    def collect(self) -> Iterator[Metric]:
        for index, (name, about) in enumerate(_GAUGES.items()):
            family = GaugeMetricFamily(name, about, labels=["cluster"])
            for cluster, nodes in self._troubled.items():
                family.add_metric([str(cluster)], sum(each[index] for each in nodes.values()))
            yield family


def _now() -> float:
    return asyncio.get_running_loop().time()
