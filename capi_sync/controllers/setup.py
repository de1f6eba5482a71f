"""Wires the controllers to a manager."""

from capi_sync.api.cluster_api import (
    WATCH_FILTER_LABEL,
    Cluster,
    Machine,
    MachineDeployment,
    MachinePool,
)
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nodes.inventory import Inventory
from capi_sync.controllers.nodes.reconciler import NodeReconciler
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.nodes.triggers import Triggers
from capi_sync.controllers.settings import Settings
from capi_sync.kube.client import Selection
from capi_sync.kube.kubeconfig import Kubeconfig
from capi_sync.kube.transport import ClientOptions
from capi_sync.planning.stock import ManagedKeys
from capi_sync.runtime.clusters import WorkloadClusters
from capi_sync.runtime.informer import Watch
from capi_sync.runtime.manager import Manager, ManagerOptions


def build_manager(config: Kubeconfig, settings: Settings) -> Manager:
    options = ManagerOptions(
        client=ClientOptions(qps=settings.kube_api_qps, burst=settings.kube_api_burst),
        metrics_address=settings.metrics_bind_address,
        probe_address=settings.health_probe_bind_address,
    )
    manager = Manager("capi-sync", config, options)

    # Only Clusters are filtered: a Machine that lacked the label would look as if it had vanished.
    in_namespace = Selection(settings.namespace)
    selector = f"{WATCH_FILTER_LABEL}={settings.watch_filter}" if settings.watch_filter else ""
    clusters = manager.cache.informer(Watch(Cluster, Selection(settings.namespace, selector)))
    machines = manager.cache.informer(Watch(Machine, in_namespace))
    deployments = manager.cache.informer(Watch(MachineDeployment, in_namespace))
    pools = manager.cache.informer(Watch(MachinePool, in_namespace, optional=True))
    inventory = Inventory(clusters.store, machines.store, deployments.store, pools.store)

    workloads = WorkloadClusters(manager, clusters, allow_exec=settings.allow_kubeconfig_exec)
    nodes = Watch(Node, resync=settings.sync_period)
    managed = ManagedKeys(
        settings.additional_sync_machine_labels, settings.additional_sync_machine_annotations
    )
    reporter = Reporter(inventory, manager.cache.events)
    reconciler = NodeReconciler(workloads, nodes, inventory, managed, reporter)
    controller = manager.controller(
        "nodes", reconciler.reconcile, workers=settings.workers, group=lambda key: key.cluster
    )

    def connection_changed(cluster: ObjectKey) -> None:
        reconciler.forget_cluster(cluster)
        triggers.connection_changed(cluster)

    triggers = Triggers(controller.queue, workloads, nodes, inventory)
    workloads.watch(nodes, triggers.node_changed)
    workloads.subscribe(connection_changed)
    clusters.subscribe(triggers.cluster_changed)
    machines.subscribe(triggers.machine_changed)
    deployments.subscribe(triggers.group_changed)
    pools.subscribe(triggers.group_changed)
    return manager
