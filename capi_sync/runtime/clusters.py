"""Connections to the workload clusters of a Cluster API management cluster.

One task follows the Clusters, and starts or cancels a `Connection` for each. Every attempt to
connect gets a new cache with all the registered watches. Its changes are passed on only while it is
that cluster's connected cache.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NoReturn

import structlog

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.cluster_secret import SUFFIX
from capi_sync.api.core import SecretVersion
from capi_sync.api.meta import ObjectKey, ObjectT
from capi_sync.api.selector import LabelSelector
from capi_sync.kube.client import Client, Namespaces, Selection
from capi_sync.kube.cluster_secret import OWN, NoKubeconfig, read_cluster_kubeconfig
from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.errors import KubeError
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.connection import Connection, ConnectionOptions
from capi_sync.runtime.failures import traceback_of
from capi_sync.runtime.informer import Watch
from capi_sync.runtime.manager import Manager
from capi_sync.runtime.objects import Objects
from capi_sync.runtime.queue import BACKGROUND
from capi_sync.runtime.replica import Change
from capi_sync.runtime.selected import ClusterKey as ClusterKey
from capi_sync.runtime.selected import Selected

PAGE_SIZE = 100
"""Parsing a page takes several times its size, and many clusters list at once."""

_Handler = Callable[[ObjectKey, Change[ObjectT]], None]


def _is_kubeconfig(secret: ObjectKey) -> bool:
    return secret.name.endswith(SUFFIX)


class WorkloadClusters:
    """Keeps a cache of each Cluster that `clusters` holds, until its deletion begins.

    With `keep_deleting` the cache stays until the Cluster is gone, for a controller to clean up.
    """

    def __init__(
        self,
        manager: Manager,
        clusters: Objects[Cluster] | None = None,
        *,
        allow_exec: bool = False,
        keep_deleting: bool = False,
        options: ConnectionOptions | None = None,
    ) -> None:
        self._manager = manager
        clusters = manager.watch(Cluster) if clusters is None else clusters
        self._informer, self._clusters = clusters, clusters.store
        self._allow_exec, self._keep_deleting = allow_exec, keep_deleting
        self._options = options or ConnectionOptions()
        self._watches: list[tuple[Watch[Any], _Handler[Any]]] = []
        self._subscribers: list[Callable[[ObjectKey], None]] = []
        self.on_resume: list[Callable[[ObjectKey], None]] = []
        """Each is called when a Cluster stops being paused."""
        self._connections: dict[ObjectKey, tuple[Connection, asyncio.Task[NoReturn]]] = {}
        self._reported: dict[ObjectKey, str] = {}
        self._changed: asyncio.Queue[ObjectKey] = asyncio.Queue()
        self._reachable = manager.metrics.gauge(
            "capi_sync_cluster_connected", "1 if the cluster is connected and synced", "cluster"
        )

        # By name, not label: a Secret that a user supplies often lacks Cluster API's label.
        selection = Selection(clusters.watch.selection.namespace, metadata_only=True)
        secrets = manager.cache.informer(Watch(SecretVersion, selection, keep=_is_kubeconfig))
        secrets.subscribe(self._secret_changed)
        manager.add_task(self._run)
        manager.add_flush(self._flush)

    def watch(
        self,
        model: type[ObjectT],
        *,
        namespace: Namespaces = "",
        selector: str = "",
        optional: bool = False,
        metadata_only: bool = False,
        resync: float = 0,
    ) -> "FleetObjects[ObjectT]":
        """Watch a kind in every workload cluster."""
        selection = Selection(namespace, selector, metadata_only)
        watch = Watch(model, selection, optional, resync=resync, page_size=PAGE_SIZE)
        return FleetObjects(self, watch)

    def selected_by(
        self, source: Objects[ObjectT], selector: Callable[[ObjectT], LabelSelector]
    ) -> "Selected[ObjectT]":
        """Pair each object of the management cluster with each Cluster that it selects."""
        selected = Selected(self._informer, source, selector)
        self.subscribe(selected._replay)
        self.on_resume.append(selected._replay)
        return selected

    def paused(self, cluster: ObjectKey) -> bool:
        return (found := self._clusters.get(cluster)) is not None and found.paused

    def follow(self, watch: Watch[ObjectT], handler: _Handler[ObjectT]) -> None:
        """Follow a resource in every cluster. `handler` hears only of connected ones."""
        self._watches.append((watch, handler))

    def subscribe(self, handler: Callable[[ObjectKey], None]) -> None:
        """Call `handler` when a cluster connects, fails or goes."""
        self._subscribers.append(handler)

    def connected(self, cluster: ObjectKey) -> ClusterCache | None:
        return self._connections[cluster][0].cache if cluster in self._connections else None

    def failure(self, cluster: ObjectKey) -> BaseException | None:
        return self._connections[cluster][0].failure if cluster in self._connections else None

    async def _run(self) -> NoReturn:
        # Not before now, or a standby would collect changes for as long as it waits.
        self._informer.subscribe(self._cluster_changed)
        for listed in self._clusters:
            self._changed.put_nowait(listed.key)
        async with asyncio.TaskGroup() as tasks:
            while True:
                key = await self._changed.get()
                cluster = self._clusters.get(key)
                wanted = cluster is not None and (
                    self._keep_deleting or cluster.metadata.deletion_timestamp is None
                )
                if wanted and key not in self._connections:
                    connection = self._connection(key)
                    self._connections[key] = connection, tasks.create_task(connection.run())
                    self._reachable.labels(str(key)).set(0)
                elif not wanted and key in self._connections:
                    self._connections.pop(key)[1].cancel()
                    self._state_changed(key)
        raise AssertionError("unreachable")

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        key = change.key
        self._changed.put_nowait(key)
        if change.old is None and key.name.endswith(OWN):
            self._read_again(key)
        if change.old and change.old.paused and not self.paused(key):
            for handler in self.on_resume:
                handler(key)

    def _connection(self, key: ObjectKey) -> Connection:
        return Connection(
            partial(
                read_cluster_kubeconfig,
                self._manager.client,
                key,
                allow_exec=self._allow_exec or key.namespace in self._options.allow_exec_in,
                prefer_own=self._options.prefer_own_secret,
            ),
            partial(self._open_cache, key),
            partial(self._state_changed, key),
            self._options,
        )

    def _open_cache(self, key: ObjectKey, config: Kubeconfig) -> ClusterCache:
        options = replace(
            self._manager.client.options,
            memory_limit=self._options.memory_limit,
            patience=self._options.patience,
        )
        client = Client(config, options)
        cache = ClusterCache(client, self._manager.name, cluster=str(key))

        def forward(handler: _Handler[Any], change: Change[Any]) -> None:
            if self.connected(key) is cache:
                handler(key, change)

        for watch, handler in self._watches:
            cache.informer(watch).subscribe(partial(forward, handler))
        return cache

    def _secret_changed(self, change: Change[SecretVersion]) -> None:
        namespace, name = change.key
        self._read_again(ObjectKey(namespace, name.removesuffix(SUFFIX)))

    def _read_again(self, cluster: ObjectKey) -> None:
        """The Secret of the cluster NAME-capi-sync may also be our own for the cluster NAME."""
        for key in (cluster, cluster._replace(name=cluster.name.removesuffix(OWN))):
            if entry := self._connections.get(key):
                entry[0].kubeconfig_changed.set()

    def _state_changed(self, key: ObjectKey) -> None:
        log = structlog.get_logger().bind(cluster=str(key))
        failure = self.failure(key)
        previous = self._reported.pop(key, None)
        self._manager.caches.pop(str(key), None)
        if key not in self._connections:
            self._reachable.remove(str(key))
            log.info("cluster is no longer served")
        elif cache := self.connected(key):
            self._manager.caches[str(key)] = cache
            self._reachable.labels(str(key)).set(1)
            log.info("cluster connected")
        else:
            self._reachable.labels(str(key)).set(0)
            if failure is not None:
                self._reported[key] = str(failure)
                if str(failure) != previous:
                    self._report(key, failure)
        for handler in self._subscribers:
            handler(key)

    def _report(self, key: ObjectKey, failure: BaseException) -> None:
        log = structlog.get_logger().bind(cluster=str(key))
        if isinstance(failure, KubeError):
            message = str(failure)
            log.warning("cluster is not connected, and will be retried", error=message)
        else:
            message = f"unexpected {type(failure).__name__}: see the manager's log"
            log.error(
                "cluster connection crashed, and will be retried", exception=traceback_of(failure)
            )
        if cluster := self._clusters.get(key):
            reason = "KubeconfigMissing" if isinstance(failure, NoKubeconfig) else "Unreachable"
            self._manager.cache.event(cluster, reason, message, warning=True)

    async def _flush(self) -> None:
        for key in list(self._connections):
            if cache := self.connected(key):
                await cache.events.flush()


class FleetObjects(Generic[ObjectT]):
    """One kind in every workload cluster. A controller that watches it gets `ClusterKey`s."""

    def __init__(self, clusters: WorkloadClusters, watch: Watch[ObjectT]) -> None:
        self._clusters, self._watch = clusters, watch
        self._handlers: list[Callable[[ClusterKey, ObjectT, int], None]] = []
        clusters.follow(watch, self._changed)
        clusters.subscribe(self._replay)
        clusters.on_resume.append(self._replay)

    def of(self, cluster: ObjectKey, *, even_if_paused: bool = False) -> Objects[ObjectT] | None:
        """Return None while the cluster is paused or not connected. Its keys come again after."""
        if hasattr(cluster, "cluster"):
            raise TypeError("`of` takes the key of a Cluster: pass `key.cluster`")
        cache = self._clusters.connected(cluster)
        if cache is None or (not even_if_paused and self._clusters.paused(cluster)):
            return None
        return cache.informer(self._watch)

    def subscribe(self, handler: _Handler[ObjectT]) -> None:
        """Call `handler` with a connected cluster, and each change after its first list."""
        self._clusters.follow(self._watch, handler)

    def on_change(self, handler: Callable[[ClusterKey, ObjectT, int], None]) -> None:
        self._handlers.append(handler)

    def _changed(self, cluster: ObjectKey, change: Change[ObjectT]) -> None:
        for handler in self._handlers:
            for obj in change.versions:
                handler(ClusterKey(cluster, *obj.key), obj, change.priority)

    def _replay(self, cluster: ObjectKey) -> None:
        for obj in (self._handlers and self.of(cluster)) or ():
            self._changed(cluster, Change(None, obj, BACKGROUND))
