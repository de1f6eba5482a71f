"""Turns each change to a source into the keys of the Nodes that it can affect."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from capi_sync import BACKGROUND, FRESH, Change, Controller
from capi_sync.api.cluster_api import Cluster, Machine, MachineGroup
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nodes.arrivals import Arrivals
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.policies.tally import PolicyStatusIndex
from capi_sync.controllers.served import NodeKey, ServedClusters
from capi_sync.planning.context import NodeContext
from capi_sync.planning.inventory import Inventory
from capi_sync.planning.ledger import may_name, read_ledger
from capi_sync.planning.node_plan import selectable_labels
from capi_sync.planning.sources.policy.prepared import Policy

BULK = -50
"""The priority of a change to many Nodes, so that a new Node does not wait behind a rollout."""

_GroupT = TypeVar("_GroupT", bound=MachineGroup)


@dataclass(frozen=True)
class Triggers:
    controller: Controller[NodeKey]
    clusters: ServedClusters
    inventory: Inventory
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

    def group_changed(self, change: Change[_GroupT]) -> None:
        for group in change.versions:
            nodes = self.inventory.nodes_of_group(group, self.clusters.node_store(group.cluster))
            self._add(group.cluster, nodes, min(change.priority, BULK))

    def machine_changed(self, change: Change[Machine]) -> None:
        for machine in change.versions:
            if nodes := self.clusters.nodes(machine.cluster):
                matched = self.inventory.nodes_of(machine, nodes.store)
                self._add(machine.cluster, matched, change.priority)

    def node_changed(self, cluster: ObjectKey, change: Change[Node]) -> None:
        old, new = change.old, change.new
        if old is None and new is not None:
            self.arrivals.joined(NodeKey(cluster, new.metadata.name), new)
        self._add(cluster, change.versions[:1], change.priority)
        if old is None or new is None or old.spec.provider_id != new.spec.provider_id:
            for node in change.versions:
                rivals = self.inventory.rivals_of(cluster, node, self.clusters.node_store(cluster))
                self._add(cluster, rivals, change.priority)

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        name = next(policy.name for policy in (new, old) if policy)
        # With the same spec, each Node that it matches has a status or is queued already.
        same = old is not None and new is not None and old.spec == new.spec
        for cluster in self.clusters:
            key = cluster.key
            affected = set(self.tally.statuses(key, name))
            selected = new is not None and not same and not new.cluster_mismatch(cluster)
            for node in self.clusters.node_store(key) if selected or old is None else ():
                if node.metadata.name in affected:
                    continue
                # A policy that is back after a restore may find its keys on any Node.
                if (old is None and may_name(node, name)) or (
                    new and selected and self._matches(new, cluster, node)
                ):
                    affected.add(node.metadata.name)
            for node_name in sorted(affected):
                self.enqueue(NodeKey(key, node_name))
            self.tally.wait_for_queued(key, name)
        if new is None:
            self.tally.forget_policy(name)

    def _matches(self, policy: Policy, cluster: Cluster, node: Node) -> bool:
        labels: dict[str, str] = {}
        if selector := policy.spec.node_selector:
            names = [key for key, _, _ in selector.requirements if key in node.metadata.labels]
            labels = selectable_labels(node, read_ledger(node), (), names) if names else {}
        machines = (
            self.inventory.machines_of(cluster.key, node) if policy.spec.machine_selector else []
        )
        context = NodeContext(cluster, node, next(iter(machines), None))
        return policy.node_mismatch(context, labels) is None

    def _add(self, cluster: ObjectKey, nodes: Iterable[Node], priority: int) -> None:
        for node in nodes:
            self.enqueue(NodeKey(cluster, node.metadata.name), priority)
