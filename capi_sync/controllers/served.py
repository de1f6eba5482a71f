"""The clusters that this process serves: Cluster API's, and on request its own."""

from collections.abc import Callable, Iterator

import structlog

from capi_sync import Change, ClusterCache, Manager, Objects, Store, WorkloadClusters
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Namespace, Node
from capi_sync.api.meta import ObjectKey
from capi_sync.fleet.fleet import KUBE_SYSTEM, Fleet
from capi_sync.planning.context import Workload


class ServedClusters:
    def __init__(
        self,
        manager: Manager,
        clusters: Objects[Cluster],
        nodes: type[Node],
        *,
        resync: float,
        fleet: Fleet,
        allow_exec: bool,
    ) -> None:
        self._home = manager.cache
        self._clusters = clusters.store
        self._fleet = fleet
        self._local = local = fleet.inventory.local
        self._local_started = False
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
        return self._fleet.clusters()

    def get(self, key: ObjectKey) -> Cluster | None:
        return self._fleet.cluster(key)

    def connected(self, key: ObjectKey) -> ClusterCache | None:
        if (local := self._fleet.local) and local.key == key:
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

    async def _start(self) -> None:
        self._start_local()

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        # A Cluster with a finalizer lost its connection earlier, so nothing else says that it went.
        key = change.key
        if change.new is None and not self._workloads.connected(key):
            self._connection_changed(key)

    def _connection_changed(self, key: ObjectKey) -> None:
        local = self._fleet.local
        if self._local is not None:
            if namespaces := self._identities.of(key, even_if_paused=True):
                self._fleet.identify(key, _identity(namespaces), _identity(self._local_identity))
            elif self._clusters.get(key) is None:
                self._fleet.identify(key, None, None)
        self._notify(key)
        if self._local is not None and local is not self._fleet.local:
            if local:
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
            if self._fleet.local:
                structlog.get_logger().info("cluster connected", cluster=str(self._local.key))
                self._notify(self._local.key)

    def _notify(self, key: ObjectKey) -> None:
        workloads = self._fleet.inventory.workloads
        if (nodes := self.nodes(key)) is None:
            workloads.pop(key, None)
        elif key not in workloads or workloads[key].nodes is not nodes.store:
            workloads[key] = Workload(nodes.store)
        for handler in self._subscribers:
            handler(key)


def _identity(namespaces: Objects[Namespace]) -> str | None:
    namespace = namespaces.get(KUBE_SYSTEM)
    return namespace.metadata.uid if namespace else None
