"""Feeds the Fleet from watches, and queues the Nodes that each change can affect."""

from functools import partial
from typing import Any

import structlog

from capi_sync import BACKGROUND, Change, KubeError, Manager, Objects
from capi_sync.api.core import Node
from capi_sync.api.lease import shard_of
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.cluster_api import Cluster, Machine
from capi_sync.controllers.machines import ShardMachines
from capi_sync.controllers.served import ServedClusters
from capi_sync.controllers.state import BULK, Arrival, ClusterState, Queue, moment
from capi_sync.decision.intent import source_name
from capi_sync.fleet.fleet import Fleet
from capi_sync.runtime.all_clusters import AllClusters


class Watches:
    def __init__(self, manager: Manager, fleet: Fleet, queue: Queue) -> None:
        self.fleet, settings = fleet, fleet.settings
        watch = partial(manager.watch, namespace=settings.namespace)
        self.informers: dict[type[Object], Objects[Any]] = {
            model: watch(model, selector=kind.selector, optional=kind.optional)
            for model, kind in fleet.kinds.items()
            if not kind.in_workload and model is not Machine
        }
        self.informers[Cluster] = AllClusters(manager, self.informers[Cluster])
        machines = ShardMachines(manager, self.informers[Cluster], settings)
        self.informers[Machine] = machines.informer
        # One watch for all shards' Clusters, so that one that moves is never in none of them.
        self.clusters: Objects[Cluster] = self.informers[Cluster].where(
            lambda cluster: shard_of(cluster) == settings.shard
        )
        self._served_only = self.informers | {Cluster: self.clusters}
        fleet.inventory.stores.update({m: each.store for m, each in self._served_only.items()})
        self.served = ServedClusters(manager, fleet, self.clusters, queue, machines)
        self.served.on_connect.append(self._connected)
        manager.add_task(self._start)

    async def _start(self) -> None:
        """Begin as the leader. A standby only fills its stores."""
        self.fleet.load()
        for informer in self._served_only.values():
            informer.subscribe(self.changed)
        self.clusters.subscribe(self._cluster_changed)

    def changed(self, change: Change[Any], cluster: ObjectKey | None = None) -> None:
        keys = self.fleet.changed(change.versions, cluster)
        priority = min(change.priority, BULK) if len(keys) > 1 else change.priority
        for key in keys:
            if state := self.served.states.get(key.cluster):
                state.enqueue(key.name, priority)

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        if change.new is not None and (state := self.served.states.get(change.key)):
            state.enqueue_all(min(change.priority, BULK))
            state.policies.wait_for_queued()
            for handler in state.on_cluster_change:
                handler()

    def _connected(self, state: ClusterState) -> None:
        for model, kind in self.fleet.kinds.items():
            if kind.in_workload:
                # Detached, so that the connection and the other sources never wait for it.
                state.informers[model] = informer = state.cache.detached(
                    model, selector=kind.selector, optional=kind.optional, page_size=kind.page_size
                )
                state.workload.stores[model] = informer.store
                state.workload.unread[model] = "they are not listed yet"
                informer.subscribe(partial(self._changed_in, state))
                state.start((model, "watch"), partial(_follow, state, model))
                state.start((model, "list"), partial(_first_list, state, model))
        state.on_node_change.append(partial(self._node_changed, state))
        state.enqueue_all(BACKGROUND)
        state.policies.wait_for_queued()

    def _changed_in(self, state: ClusterState, change: Change[Any]) -> None:
        if not state.closed:
            state.reported.pop(source_name(change.versions[0]), None)
            self.changed(change, state.key)

    def _node_changed(self, state: ClusterState, change: Change[Node]) -> None:
        old, new, name = change.old, change.new, change.key.name
        if old is None and new is not None:
            taints = frozenset(taint.id for taint in new.spec.taints)
            state.node(name).arrival = Arrival(moment(), taints)
        state.node_changed(name, change.priority)
        if old is None or new is None or old.spec.provider_id != new.spec.provider_id:
            for node in change.versions:
                for rival in self.fleet.inventory.rivals_of(state.key, node, state.nodes.store):
                    state.enqueue(rival.metadata.name, change.priority)


async def _follow(state: ClusterState, model: type[Object]) -> None:
    try:
        await state.informers[model].run()
    except KubeError as error:
        # The first list was refused. The supervisor tries again.
        if state.workload.unread.get(model) != str(error):
            structlog.get_logger().warning(str(error), cluster=str(state.key))
        state.workload.unread[model] = str(error)
        raise


async def _first_list(state: ClusterState, model: type[Object]) -> None:
    await state.informers[model].synced.wait()
    del state.workload.unread[model]
    if not state.starting:
        state.enqueue_all()
