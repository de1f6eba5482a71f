"""Turns each change to a source into the keys of the Nodes that it can affect."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from capi_sync import BACKGROUND, FRESH, Change, Controller
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nodes.arrivals import Arrivals
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.policies.tally import PolicyStatusIndex
from capi_sync.controllers.served import ServedClusters
from capi_sync.fleet.fleet import Fleet
from capi_sync.planning.context import NodeKey
from capi_sync.planning.sources.policy.prepared import Policy

BULK = -50
"""The priority of a change to many Nodes, so that a new Node does not wait behind a rollout."""


@dataclass(frozen=True)
class Triggers:
    controller: Controller[NodeKey]
    clusters: ServedClusters
    fleet: Fleet
    tally: PolicyStatusIndex
    arrivals: Arrivals
    metrics: NodeMetrics

    def enqueue(self, key: NodeKey, priority: int = BULK) -> None:
        self.tally.queued(key)
        self.metrics.queued(key)
        self.controller.enqueue(key, priority=priority)

    def features_changed(self, key: NodeKey, bulk: bool) -> None:
        self.enqueue(key, BULK if bulk else FRESH)

    def connection_changed(self, cluster: ObjectKey) -> None:
        nodes = list(self.clusters.node_store(cluster))
        self.arrivals.connected(cluster, nodes)
        self.tally.restart(cluster, connected=self.clusters.connected(cluster) is not None)
        self._add(cluster, nodes, BACKGROUND)
        self.tally.wait_for_queued(cluster)
        if self.clusters.get(cluster) is None:
            self.tally.forget_cluster(cluster)

    def cluster_changed(self, change: Change[Cluster]) -> None:
        key = change.key
        if change.new is None:
            self.tally.forget_cluster(key)
        else:
            self._add(key, self.clusters.node_store(key), min(change.priority, BULK))
            self.tally.wait_for_queued(key)

    def source_changed(self, change: Change[Any]) -> None:
        keys = self.fleet.changed(change.versions)
        for key in keys:
            self.enqueue(key, min(change.priority, BULK) if len(keys) > 1 else change.priority)

    def node_changed(self, cluster: ObjectKey, change: Change[Node]) -> None:
        old, new = change.old, change.new
        if old is None and new is not None:
            self.arrivals.joined(NodeKey(cluster, new.metadata.name), new)
        self._add(cluster, change.versions[:1], change.priority)
        if old is None or new is None or old.spec.provider_id != new.spec.provider_id:
            for node in change.versions:
                rivals = self.fleet.inventory.rivals_of(
                    cluster, node, self.clusters.node_store(cluster)
                )
                self._add(cluster, rivals, change.priority)

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        name = next(policy.name for policy in (new, old) if policy)
        for cluster in self.clusters:
            for node in list(self.tally.statuses(cluster.key, name)):
                self.enqueue(NodeKey(cluster.key, node))
            self.tally.wait_for_queued(cluster.key, name)
        if new is None:
            self.tally.forget_policy(name)

    def _add(self, cluster: ObjectKey, nodes: Iterable[Node], priority: int) -> None:
        for node in nodes:
            self.enqueue(NodeKey(cluster, node.metadata.name), priority)
