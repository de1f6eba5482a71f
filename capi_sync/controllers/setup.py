"""Wires the controllers to a manager."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from capi_sync import Manager, Objects
from capi_sync.api.cluster_api import Cluster, Machine, MachineDeployment, MachinePool
from capi_sync.api.core import Node, NodeWithCapacity
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.gc.setup import collect_in_fleet
from capi_sync.controllers.hints import HintReconciler, has_hints
from capi_sync.controllers.nfd.fleet import FeatureWatchers
from capi_sync.controllers.nodes.arrivals import Arrivals
from capi_sync.controllers.nodes.freshness import Freshness
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.nodes.reconciler import NodeReconciler
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.nodes.triggers import Triggers
from capi_sync.controllers.policies.catalog import Catalog
from capi_sync.controllers.policies.limits import Limits
from capi_sync.controllers.policies.reconciler import PolicyReconciler
from capi_sync.controllers.policies.shards import Shards
from capi_sync.controllers.policies.status import StatusWriter
from capi_sync.controllers.policies.tally import PolicyStatusIndex
from capi_sync.controllers.served import ServedClusters
from capi_sync.fleet.published import keep_published
from capi_sync.planning.context import local_cluster
from capi_sync.planning.intent import split_source_name
from capi_sync.planning.inventory import Inventory
from capi_sync.planning.node_plan import Planner
from capi_sync.planning.shards import MAIN, shard_of
from capi_sync.settings import Settings

POLICY_WORKERS = 4


@dataclass(frozen=True)
class _Shared:
    manager: Manager
    settings: Settings
    clusters: Objects[Cluster]
    deployments: Objects[MachineDeployment]
    served: ServedClusters
    catalog: Catalog
    planner: Planner
    tally: PolicyStatusIndex
    limits: Limits


def add_controllers(manager: Manager, settings: Settings) -> None:
    # Machines are not filtered: one that lacked the label would look as if it had vanished.
    watch = partial(manager.watch, namespace=settings.namespace)
    plain, served_only = settings.local_cluster, settings.selector
    # One watch for all shards' Clusters, so that one that moves is never in none of them.
    fleet = watch(Cluster, selector=served_only, optional=plain)
    clusters = fleet.where(lambda cluster: shard_of(cluster) == settings.shard)
    machines = watch(Machine, optional=plain)
    deployments = watch(MachineDeployment, optional=plain)
    pools = watch(MachinePool, optional=True)
    catalog = Catalog(watch(NodeLabelPolicy, selector=served_only, optional=True), settings)
    manager.add_task(catalog.start)

    local = local_cluster(settings.system_namespace) if settings.local_cluster else None
    nodes = NodeWithCapacity if settings.features else Node
    served = ServedClusters(
        manager,
        clusters,
        nodes,
        resync=settings.sync_period,
        local=local,
        allow_exec=settings.allow_kubeconfig_exec,
    )
    planner = Planner(settings.managed_keys, catalog.policies)
    shared = _Shared(
        manager,
        settings,
        clusters,
        deployments,
        served,
        catalog,
        planner,
        PolicyStatusIndex(),
        Limits(settings.shard),
    )
    catalog.subscribe(shared.limits.policy_changed)

    inventory = Inventory(clusters.store, machines.store, deployments.store, pools.store, local)
    freshness = Freshness(
        catalog.informer,
        {Cluster: fleet, Machine: machines, MachineDeployment: deployments, MachinePool: pools},
    )
    triggers = _add_node_controller(shared, inventory, freshness)
    clusters.subscribe(triggers.cluster_changed)
    machines.subscribe(triggers.machine_changed)
    deployments.subscribe(triggers.group_changed)
    pools.subscribe(triggers.group_changed)
    if settings.gc:
        collect_in_fleet(manager, settings, served, clusters)
    if not settings.dry_run:
        _add_policy_controller(shared, triggers, fleet)
        _add_hint_controller(shared)
        if settings.shard == MAIN:
            manager.add_task(partial(keep_published, manager.cache.client, settings))


def _add_node_controller(shared: _Shared, inventory: Inventory, freshness: Freshness) -> Triggers:
    arrivals, metrics = Arrivals(), NodeMetrics(shared.manager.metrics.registry)
    settings = shared.settings
    watchers = (
        FeatureWatchers(shared.manager, shared.served, settings) if settings.features else None
    )
    reconciler = NodeReconciler(
        shared.served,
        inventory,
        shared.planner,
        shared.tally,
        shared.limits,
        arrivals,
        Reporter(inventory, shared.manager.cache),
        metrics,
        freshness,
        shared.settings.dry_run,
        watchers,
    )
    controller = shared.manager.controller(
        "nodes",
        reconciler.reconcile,
        workers=shared.settings.workers,
    )
    triggers = Triggers(controller, shared.served, inventory, shared.tally, arrivals, metrics)
    if watchers:
        watchers.enqueue = triggers.features_changed
    shared.served.watch_nodes(triggers.node_changed)
    shared.served.subscribe(reconciler.forget_cluster)
    shared.served.subscribe(shared.catalog.policies.forget_cluster)
    shared.served.subscribe(triggers.connection_changed)
    shared.catalog.subscribe(arrivals.policy_changed)
    shared.catalog.subscribe(triggers.policy_changed)
    return triggers


def _add_policy_controller(shared: _Shared, triggers: Triggers, fleet: Objects[Cluster]) -> None:
    manager, policies = shared.manager, shared.catalog.informer
    reconciler = PolicyReconciler(
        manager.cache.client,
        shared.catalog,
        shared.served,
        shared.tally,
        shared.limits,
        StatusWriter(manager.cache),
        Shards(shared.settings.shard, shared.settings.system_namespace, fleet.store),
        triggers.enqueue,
    )
    manager.metrics.registry.register(shared.limits)
    controller = manager.controller("policies", reconciler.reconcile, workers=POLICY_WORKERS)
    controller.watches(policies)

    def enqueue(key: ObjectKey) -> None:
        controller.enqueue(key, after=reconciler.tick)

    def cluster_changed(cluster: ObjectKey) -> None:
        for policy in policies.store:
            if policy.key.namespace in (cluster.namespace, shared.settings.system_namespace):
                enqueue(policy.key)

    shared.tally.on_change = lambda name: enqueue(split_source_name(name)[1])
    shared.served.subscribe(cluster_changed)
    fleet.subscribe(lambda change: cluster_changed(change.key))


def _add_hint_controller(shared: _Shared) -> None:
    manager, deployments = shared.manager, shared.deployments
    reconciler = HintReconciler(deployments, shared.served, shared.planner)

    def hinted(candidates: Iterable[MachineDeployment]) -> list[ObjectKey]:
        return [deployment.key for deployment in candidates if has_hints(deployment)]

    controller = manager.controller("autoscaler-hints", reconciler.reconcile)
    controller.watches(deployments, lambda deployment: hinted([deployment]))
    controller.watches(shared.clusters, lambda _: hinted(deployments))

    def policy_changed(*_: object) -> None:
        for key in hinted(deployments):
            controller.enqueue(key)

    shared.catalog.subscribe(policy_changed)
