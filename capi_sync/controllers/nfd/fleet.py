"""Keeps a FeatureWatcher for each connected cluster."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import structlog
from prometheus_client import Gauge

from capi_sync import Change, Manager
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nfd.watcher import FeatureWatcher
from capi_sync.controllers.served import ServedClusters
from capi_sync.fleet.fleet import Fleet
from capi_sync.planning.context import NodeKey
from capi_sync.planning.intent import Problem
from capi_sync.runtime.backoff import Backoff
from capi_sync.runtime.failures import being_cancelled


class FeatureWatchers:
    def __init__(self, manager: Manager, served: ServedClusters, fleet: Fleet) -> None:
        self.enqueue: Callable[[NodeKey, bool], None] = lambda _key, _bulk: None
        """Takes a Node, and whether all of its cluster's are coming."""
        self._served, self._fleet, self._home = served, fleet, manager.cache
        self._followers: dict[ObjectKey, FeatureWatcher] = {}
        self._changed: asyncio.Queue[ObjectKey] = asyncio.Queue()
        gauge = partial(Gauge, labelnames=["cluster"], registry=manager.metrics.registry)
        self._active = gauge(
            "capi_sync_features_active", "1 if the features are listed and acted on"
        )
        self._ignored = gauge(
            "capi_sync_features_ignored", "NodeFeatures outside the trusted namespaces"
        )
        served.subscribe(self._connection_changed)
        served.watch_nodes(self._node_changed)
        manager.add_task(self._run)

    def get(self, cluster: ObjectKey) -> FeatureWatcher | None:
        return self._followers.get(cluster)

    def _connection_changed(self, cluster: ObjectKey) -> None:
        cache, known = self._served.connected(cluster), self._followers.get(cluster)
        if cache is (known and known.cache):
            return
        if cache is None:
            del self._followers[cluster]
            self._active.remove(str(cluster))
            self._ignored.remove(str(cluster))
        else:
            callbacks = partial(self._enqueue, cluster), partial(self._obstructed, cluster)
            workload = self._fleet.inventory.workloads[cluster]
            watcher = FeatureWatcher(
                cache, str(cluster), self._fleet.settings, workload, *callbacks
            )
            self._followers[cluster] = watcher
            watcher.objects.subscribe(partial(self._changed_in, cluster))
            watcher.rules.subscribe(partial(self._changed_in, cluster))
            features = self._followers[cluster].features
            self._active.labels(str(cluster)).set_function(
                lambda: features.listed and features.obstacle is None
            )
            self._ignored.labels(str(cluster)).set_function(lambda: len(features.ignored))
        self._changed.put_nowait(cluster)

    def _changed_in(self, cluster: ObjectKey, change: Change[Any]) -> None:
        if cluster in self._followers:
            keys = self._fleet.changed(change.versions, cluster)
            for key in keys:
                self.enqueue(key, len(keys) > 1)

    def _node_changed(self, cluster: ObjectKey, change: Change[Node]) -> None:
        if watcher := self._followers.get(cluster):
            watcher.node_changed(change)

    def _enqueue(self, cluster: ObjectKey, name: str | None) -> None:
        nodes = self._served.node_store(cluster)
        if name is None:
            for node in nodes:
                self.enqueue(NodeKey(cluster, node.metadata.name), True)
        elif nodes.get(ObjectKey("", name)):
            self.enqueue(NodeKey(cluster, name), False)

    def _obstructed(self, key: ObjectKey, problem: Problem) -> None:
        # The local cluster is no object, and has no UID.
        if (cluster := self._served.get(key)) and cluster.metadata.uid:
            self._home.event(cluster, problem.reason, problem.message, warning=True)

    async def _run(self) -> NoReturn:
        running: dict[ObjectKey, tuple[FeatureWatcher, asyncio.Task[NoReturn]]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                key = await self._changed.get()
                watcher = self._followers.get(key)
                if key in running and running[key][0] is not watcher:
                    running.pop(key)[1].cancel()
                if watcher and key not in running:
                    running[key] = watcher, tasks.create_task(_keep_running(key, watcher))
        raise AssertionError("unreachable")


async def _keep_running(cluster: ObjectKey, watcher: FeatureWatcher) -> NoReturn:
    backoff = Backoff()
    while True:
        try:
            await watcher.run()
        except Exception as error:
            if being_cancelled():
                raise asyncio.CancelledError from None
            # Whatever one cluster does must not reach the task group that holds the others.
            structlog.get_logger().error(
                "following features crashed", cluster=str(cluster), exc_info=error
            )
        await asyncio.sleep(backoff.next())
