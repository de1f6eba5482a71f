"""Turns each change to a source into the keys of the Nodes that it can affect."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from capi_sync.api.cluster_api import Cluster, Machine, MachineGroup
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nodes.inventory import Inventory
from capi_sync.controllers.nodes.reporting import NodeKey
from capi_sync.runtime.clusters import WorkloadClusters
from capi_sync.runtime.informer import Change, Watch
from capi_sync.runtime.queue import BACKGROUND, WorkQueue
from capi_sync.runtime.store import Store

BULK = -50
"""The priority of a change to many Nodes, so that a new Node does not wait behind a rollout."""

_GroupT = TypeVar("_GroupT", bound=MachineGroup)


@dataclass(frozen=True)
class Triggers:
    queue: WorkQueue[NodeKey]
    clusters: WorkloadClusters
    nodes: Watch[Node]
    inventory: Inventory

    def connection_changed(self, cluster: ObjectKey) -> None:
        self._add(cluster, self._nodes(cluster), BACKGROUND)

    def cluster_changed(self, change: Change[Cluster]) -> None:
        if change.new is not None:
            self._add(change.new.key, self._nodes(change.new.key), min(change.priority, BULK))

    def group_changed(self, change: Change[_GroupT]) -> None:
        for group in change.versions:
            nodes = self.inventory.nodes_of_group(group, self._nodes(group.cluster))
            self._add(group.cluster, nodes, min(change.priority, BULK))

    def machine_changed(self, change: Change[Machine]) -> None:
        for machine in change.versions:
            if self.clusters.connected(machine.cluster):
                nodes = self.inventory.nodes_of(machine, self._nodes(machine.cluster))
                self._add(machine.cluster, nodes, change.priority)

    def node_changed(self, cluster: ObjectKey, change: Change[Node]) -> None:
        old, new = change.old, change.new
        self._add(cluster, change.versions[:1], change.priority)
        if old is None or new is None or old.spec.provider_id != new.spec.provider_id:
            for node in change.versions:
                rivals = self.inventory.rivals_of(cluster, node, self._nodes(cluster))
                self._add(cluster, rivals, change.priority)

    def _nodes(self, cluster: ObjectKey) -> Store[Node]:
        cache = self.clusters.connected(cluster)
        return cache.informer(self.nodes).store if cache else Store()

    def _add(self, cluster: ObjectKey, nodes: Iterable[Node], priority: int) -> None:
        for node in nodes:
            self.queue.add(NodeKey(cluster, node.metadata.name), priority=priority)
