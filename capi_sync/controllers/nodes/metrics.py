"""How each connected cluster's Nodes stand, read from its state at each scrape."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync.controllers.served import ServedClusters
from capi_sync.controllers.state import NodeState, now
from capi_sync.fleet.assessment import NO_COUNTS, Counts

_GAUGES: dict[str, tuple[str, Callable[[Counts], int]]] = {
    "capi_sync_nodes_out_of_sync": (
        "Nodes with a change that is not written yet, held and refused ones too",
        lambda counts: bool(counts.changes or counts.refused) and not counts.paused,
    ),
    "capi_sync_conflicts": (
        "Keys that another writer holds or keeps changing, and ambiguous Nodes",
        lambda counts: counts.conflicts,
    ),
    "capi_sync_stale_keys": ("Keys whose source is gone", lambda counts: counts.stale),
    "capi_sync_rejected_keys": (
        "Keys whose wanted value is missing, invalid or protected",
        lambda counts: counts.rejected,
    ),
}


class NodeMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, clusters: ServedClusters) -> None:
        self._clusters = clusters
        self._latency = Histogram(
            "capi_sync_propagation_seconds",
            "Time from seeing a change to its Node being written",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600),
            registry=registry,
        )
        registry.register(self)

    def record(self, state: NodeState, counts: Counts, *, written: bool | None) -> None:
        """`written` says whether every change was made. It is None if the write will be retried."""
        if written is not None:
            if written and counts.changes and state.changed_at is not None:
                self._latency.observe(now() - state.changed_at)
            state.changed_at = None
        counts = counts._replace(changes=0) if written else counts
        state.counts = counts if any(counts) else NO_COUNTS

    def collect(self) -> Iterator[Metric]:
        troubled = {
            str(key): [each.counts for each in cluster.node_states.values() if any(each.counts)]
            for key, cluster in self._clusters.states.items()
        }
        for name, (about, share) in _GAUGES.items():
            family = GaugeMetricFamily(name, about, labels=["cluster"])
            for cluster, nodes in troubled.items():
                family.add_metric([cluster], sum(map(share, nodes)))
            yield family
