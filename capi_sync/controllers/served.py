"""The clusters that this process serves, each with a ClusterState while it is connected.

Each change to a connection compares the cluster's cache with the one that its state was made for.
If they differ, the old state is closed, and a new one is made if there is a cache. So nothing that
was known of a cluster's Nodes outlasts its connection.
"""

from collections.abc import Callable, Iterator
from functools import partial

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync import Change, ClusterCache, Manager, Objects, WorkloadClusters
from capi_sync.api.core import Namespace, Node, NodeWithCapacity
from capi_sync.api.meta import ObjectKey
from capi_sync.cluster_api import Cluster
from capi_sync.controllers.machines import ShardMachines
from capi_sync.controllers.state import ClusterState, Queue
from capi_sync.controllers.supervisor import Supervisor
from capi_sync.decision.context import Workload
from capi_sync.fleet.fleet import KUBE_SYSTEM, Fleet
from capi_sync.runtime.connection import ConnectionOptions

_RELISTING = ("relisting",)


class ServedClusters(Collector):
    def __init__(
        self,
        manager: Manager,
        fleet: Fleet,
        clusters: Objects[Cluster],
        queue: Queue,
        machines: ShardMachines,
    ) -> None:
        self.states: dict[ObjectKey, ClusterState] = {}
        self.left_behind: dict[ObjectKey, frozenset[str]] = {}
        """For each cluster that has lost its connection, the policies that had keys there."""
        self.on_connect: list[Callable[[ClusterState], None]] = []
        self.on_change: list[Callable[[ObjectKey], None]] = []
        """Each is called when a cluster connects, fails or goes."""
        self._fleet, self._queue, self._home = fleet, queue, manager.cache
        self._machines = machines
        self._supervisor, self._registry = Supervisor(), manager.metrics.registry
        manager.add_task(self._supervisor.run)

        settings = fleet.settings
        model = NodeWithCapacity if settings.features else Node
        options = ConnectionOptions(
            memory_limit=settings.cluster_memory_limit << 20,
            patience=settings.cluster_timeout,
            allow_exec_in=settings.allow_kubeconfig_exec_in,
            prefer_own_secret=True,
        )
        self._workloads = WorkloadClusters(
            manager, clusters, allow_exec=settings.allow_kubeconfig_exec, options=options
        )
        self._workloads.subscribe(self._connection_changed)
        self.failure = self._workloads.failure
        self._nodes = self._workloads.watch(model, resync=settings.sync_period)
        self._nodes.subscribe(self._node_changed)
        manager.add_task(partial(self._start, clusters))
        self._local_started = False
        if local := fleet.inventory.local:
            self._local_nodes = manager.watch(model, resync=settings.sync_period)
            self._local_nodes.subscribe(partial(self._local_node_changed, local.key))
            selector = f"kubernetes.io/metadata.name={KUBE_SYSTEM.name}"
            self._local_identity = manager.watch(Namespace, selector=selector, metadata_only=True)
            self._identities = self._workloads.watch(
                Namespace, selector=selector, metadata_only=True
            )

    def pending(self, cluster: Cluster) -> bool:
        """Whether the Cluster is still being created, as far as anything shows."""
        has_connected = cluster.key in self.states or cluster.key in self.left_behind
        return not has_connected and self._fleet.never_started(cluster)

    def waits_for_relisting(self, state: ClusterState) -> bool:
        """Whether its caches may disagree about a restore, or lack its Machines.

        Its Nodes are queued once that is over.
        """
        events = [each.relisting.done for each in (self._home, state.cache)]
        events += filter(None, [self._machines.awaited(state.key)])

        async def wait() -> None:
            while late := [each for each in events if not each.is_set()]:
                await late[0].wait()
            state.stop(_RELISTING)  # So that a Node which must wait again starts a new task.
            state.enqueue_all()

        if waits := not all(each.is_set() for each in events):
            state.start(_RELISTING, wait)
        return waits

    def collect(self) -> Iterator[Metric]:
        about = "1 if the Cluster has never had a control plane, and so cannot be connected"
        pending = GaugeMetricFamily("capi_sync_cluster_pending", about, labels=["cluster"])
        for cluster in self._fleet.clusters():
            pending.add_metric([str(cluster.key)], self.pending(cluster))
        yield pending

    async def _start(self, clusters: Objects[Cluster]) -> None:
        clusters.subscribe(self._cluster_changed)
        # A standby connects to nothing, so it cannot say which cluster has been connected.
        self._registry.register(self)
        self._start_local()

    def _node_changed(self, cluster: ObjectKey, change: Change[Node]) -> None:
        if state := self.states.get(cluster):
            for handler in state.on_node_change:
                handler(change)

    def _local_node_changed(self, local: ObjectKey, change: Change[Node]) -> None:
        if self._fleet.local:
            self._node_changed(local, change)

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        # A Cluster with a finalizer lost its connection earlier, so nothing else says that it went.
        if change.new is None and change.key not in self.states:
            self._connection_changed(change.key)
        elif self._local_started and len(change.versions) == 1:
            self._update(change.key)  # It may have the local cluster's name.

    def _connection_changed(self, key: ObjectKey) -> None:
        fleet, served_before = self._fleet, self._fleet.local
        if (local := fleet.inventory.local) is not None:
            if namespaces := self._identities.of(key, even_if_paused=True):
                fleet.identify(key, _identity(namespaces), _identity(self._local_identity))
            elif fleet.inventory.of(Cluster).get(key) is None:
                fleet.identify(key, None, None)
        self._update(key)
        if local is not None and fleet.local is not served_before:
            if served_before:
                structlog.get_logger().info("the local cluster is served as", cluster=str(key))
            self._update(local.key)
        self._start_local()

    def _start_local(self) -> None:
        """Serve the local cluster once every Cluster has had one chance to prove to be it."""
        if (local := self._fleet.inventory.local) is None or self._local_started:
            return
        others = [cluster.key for cluster in self._fleet.clusters() if cluster is not local]
        if all(key in self.states or self.failure(key) for key in others):
            self._local_started = True
            if self._fleet.local:
                structlog.get_logger().info("cluster connected", cluster=str(local.key))
                self._update(local.key)

    def _connection(self, key: ObjectKey) -> tuple[ClusterCache | None, Objects[Node] | None]:
        if (local := self._fleet.local) and local.key == key:
            return (self._home, self._local_nodes) if self._local_started else (None, None)
        return self._workloads.connected(key), self._nodes.of(key, even_if_paused=True)

    def _update(self, key: ObjectKey) -> None:
        cache, nodes = self._connection(key)
        workloads = self._fleet.inventory.workloads
        if key in self.states and self.states[key].cache is not cache:
            dropped = self.states.pop(key)
            dropped.close()
            del workloads[key]
            self._fleet.policies.forget_cluster(key)
            self.left_behind[key] = dropped.policies.in_ledgers()
        if cache and nodes and key not in self.states:
            workloads[key] = workload = Workload(nodes.store)
            state = ClusterState(key, cache, nodes, workload, self._queue, self._supervisor)
            self.states[key] = state
            for connected in self.on_connect:
                connected(state)
        if key in self.states or self._fleet.cluster(key) is None:
            self.left_behind.pop(key, None)
        for handler in self.on_change:
            handler(key)


def _identity(namespaces: Objects[Namespace]) -> str | None:
    namespace = namespaces.get(KUBE_SYSTEM)
    return namespace.metadata.uid if namespace else None
