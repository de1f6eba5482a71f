"""Wires the collector to a manager: for a fleet, or for one cluster alone."""

from capi_sync import Manager, Objects
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.gc.collector import Collector, Target
from capi_sync.controllers.gc.objects import NodeIdentity
from capi_sync.controllers.served import ServedClusters
from capi_sync.settings import Settings

_LOCAL = ObjectKey("", "local")


def collect_in_fleet(
    manager: Manager, settings: Settings, served: ServedClusters, clusters: Objects[Cluster]
) -> None:
    def find(key: ObjectKey) -> Target | None:
        cluster, cache = served.get(key), served.connected(key)
        if cluster is None or cluster.paused or cache is None:
            return None
        return Target(cache, served.node_store(key))

    def changed(key: ObjectKey) -> None:
        collector.cluster_changed(key)
        if served.get(key) is None:
            collector.counts.forget(key)

    collector = Collector(manager, settings, find)
    served.watch_nodes(collector.node_changed)
    served.subscribe(changed)
    clusters.subscribe(lambda change: changed(change.key))


def collect_alone(manager: Manager, settings: Settings) -> None:
    nodes = manager.watch(NodeIdentity, metadata_only=True)
    collector = Collector(manager, settings, lambda _: Target(manager.cache, nodes.store))
    nodes.subscribe(lambda change: collector.node_changed(_LOCAL, change))
    collector.cluster_changed(_LOCAL)
