"""The clusters that this process serves: Cluster API's, and on request its own."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import structlog

from capi_sync import Change, ClusterCache, Manager, Objects, Store, WorkloadClusters
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Namespace, Node
from capi_sync.api.meta import ObjectKey

KUBE_SYSTEM = ObjectKey("", "kube-system")
"""The UID of this Namespace identifies a cluster."""


class NodeKey(NamedTuple):
    cluster: ObjectKey
    name: str

    def __str__(self) -> str:
        return f"{self.cluster}/{self.name}"


class ServedClusters:
    def __init__(
        self,
        manager: Manager,
        clusters: Objects[Cluster],
        nodes: type[Node],
        *,
        resync: float,
        local: Cluster | None,
        allow_exec: bool,
    ) -> None:
        self._home = manager.cache
        self._clusters = clusters.store
        self._local = local
        self._local_started = False
        self._twins: set[ObjectKey] = set()
        """The Clusters that turned out to be the local cluster."""
        self._subscribers: list[Callable[[ObjectKey], None]] = []
        self._workloads = WorkloadClusters(manager, clusters, allow_exec=allow_exec)
        self._workloads.subscribe(self._connection_changed)
        self._nodes = self._workloads.watch(nodes, resync=resync)
        if local is not None:
            self._local_nodes = manager.watch(nodes, resync=resync)
            selector = f"kubernetes.io/metadata.name={KUBE_SYSTEM.name}"
            self._local_identity = manager.watch(Namespace, selector=selector, metadata_only=True)
            self._identities = self._workloads.watch(
                Namespace, selector=selector, metadata_only=True
            )
            clusters.subscribe(self._cluster_changed)
            manager.add_task(self._start)

    def __iter__(self) -> Iterator[Cluster]:
        yield from (each for each in self._clusters if each.metadata.deletion_timestamp is None)
        if local := self._served_local():
            yield local

    def get(self, key: ObjectKey) -> Cluster | None:
        local = self._served_local()
        return local if local and local.key == key else self._clusters.get(key)

    def connected(self, key: ObjectKey) -> ClusterCache | None:
        if (local := self._served_local()) and local.key == key:
            return self._home if self._local_started else None
        return self._workloads.connected(key)

    def failure(self, key: ObjectKey) -> BaseException | None:
        return self._workloads.failure(key)

    def nodes(self, key: ObjectKey) -> Objects[Node] | None:
        if self.connected(key) is self._home:
            return self._local_nodes
        return self._nodes.of(key, even_if_paused=True)

    def node_store(self, key: ObjectKey) -> Store[Node]:
        nodes = self.nodes(key)
        return nodes.store if nodes else Store()

    def subscribe(self, handler: Callable[[ObjectKey], None]) -> None:
        """Call `handler` when a cluster connects, fails or goes."""
        self._subscribers.append(handler)

    def watch_nodes(self, handler: Callable[[ObjectKey, Change[Node]], None]) -> None:
        self._nodes.subscribe(handler)
        if local := self._local:

            def forward(change: Change[Node]) -> None:
                if self.connected(local.key) is self._home:
                    handler(local.key, change)

            self._local_nodes.subscribe(forward)

    def _served_local(self) -> Cluster | None:
        if self._local is None or self._twins or self._clusters.get(self._local.key):
            return None
        return self._local

    async def _start(self) -> None:
        self._start_local()

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        # A Cluster with a finalizer lost its connection earlier, so nothing else says that it went.
        key = change.key
        if change.new is None and not self._workloads.connected(key):
            self._connection_changed(key)

    def _connection_changed(self, key: ObjectKey) -> None:
        had_twins = bool(self._twins)
        if self._local is not None:
            if namespaces := self._identities.of(key, even_if_paused=True):
                same = _identity(namespaces) == _identity(self._local_identity)
                (self._twins.add if same else self._twins.discard)(key)
            elif self._clusters.get(key) is None:
                self._twins.discard(key)
        self._notify(key)
        if self._local is not None and had_twins != bool(self._twins):
            if self._twins:
                structlog.get_logger().info("the local cluster is served as", cluster=str(key))
            self._notify(self._local.key)
        self._start_local()

    def _start_local(self) -> None:
        """Serve the local cluster once every Cluster has had one chance to prove to be it."""
        if self._local is None or self._local_started:
            return
        others = [cluster.key for cluster in self if cluster is not self._local]
        if all(self._workloads.connected(key) or self.failure(key) for key in others):
            self._local_started = True
            if self._served_local():
                structlog.get_logger().info("cluster connected", cluster=str(self._local.key))
                self._notify(self._local.key)

    def _notify(self, key: ObjectKey) -> None:
        for handler in self._subscribers:
            handler(key)


def _identity(namespaces: Objects[Namespace]) -> object:
    namespace = namespaces.get(KUBE_SYSTEM)
    return namespace.metadata.uid if namespace else object()
