"""Wires the controllers to a manager."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from capi_sync import Manager, Objects
from capi_sync.api.cluster_api import Cluster, MachineDeployment
from capi_sync.api.core import Node, NodeWithCapacity
from capi_sync.api.meta import Object, ObjectKey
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
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.published import keep_published
from capi_sync.planning.intent import split_source_name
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
    fleet: Fleet
    tally: PolicyStatusIndex
    limits: Limits


def add_controllers(manager: Manager, settings: Settings) -> None:
    model = Fleet(settings)
    model.policy_source.writing = not settings.dry_run
    informers: dict[type[Object], Objects[Any]] = {
        kind.model: manager.watch(
            kind.model, namespace=settings.namespace, selector=kind.selector, optional=kind.optional
        )
        for kind in model.kinds.values()
        if not kind.in_workload
    }
    # One watch for all shards' Clusters, so that one that moves is never in none of them.
    fleet, deployments = informers[Cluster], informers[MachineDeployment]
    clusters = fleet.where(lambda cluster: shard_of(cluster) == settings.shard)
    model.inventory.stores.update({kind: each.store for kind, each in informers.items()})
    model.inventory.stores[Cluster] = clusters.store
    catalog = Catalog(informers[NodeLabelPolicy], model)
    manager.add_task(catalog.start)

    nodes = NodeWithCapacity if settings.features else Node
    served = ServedClusters(
        manager,
        clusters,
        nodes,
        resync=settings.sync_period,
        fleet=model,
        allow_exec=settings.allow_kubeconfig_exec,
    )
    shared = _Shared(
        manager,
        settings,
        clusters,
        deployments,
        served,
        catalog,
        model,
        PolicyStatusIndex(),
        Limits(settings.shard),
    )
    catalog.subscribe(shared.limits.policy_changed)

    triggers = _add_node_controller(shared, Freshness(catalog.informer, informers))
    catalog.enqueue = triggers.enqueue
    clusters.subscribe(triggers.cluster_changed)
    for kind in informers.keys() - {Cluster, NodeLabelPolicy}:
        informers[kind].subscribe(triggers.source_changed)
    if settings.gc:
        collect_in_fleet(manager, settings, served, clusters)
    if not settings.dry_run:
        _add_policy_controller(shared, triggers, fleet)
        _add_hint_controller(shared)
        if settings.shard == MAIN:
            manager.add_task(partial(keep_published, manager.cache.client, settings))


def _add_node_controller(shared: _Shared, freshness: Freshness) -> Triggers:
    arrivals, metrics = Arrivals(), NodeMetrics(shared.manager.metrics.registry)
    settings = shared.settings
    watchers = (
        FeatureWatchers(shared.manager, shared.served, shared.fleet) if settings.features else None
    )
    reconciler = NodeReconciler(
        shared.served,
        shared.fleet,
        shared.tally,
        shared.limits,
        arrivals,
        Reporter(shared.fleet, shared.manager.cache),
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
    triggers = Triggers(controller, shared.served, shared.fleet, shared.tally, arrivals, metrics)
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
    reconciler = HintReconciler(deployments, shared.fleet)

    def hinted(candidates: Iterable[MachineDeployment]) -> list[ObjectKey]:
        return [deployment.key for deployment in candidates if has_hints(deployment)]

    controller = manager.controller("autoscaler-hints", reconciler.reconcile)
    controller.watches(deployments, lambda deployment: hinted([deployment]))
    controller.watches(shared.clusters, lambda _: hinted(deployments))

    def policy_changed(*_: object) -> None:
        for key in hinted(deployments):
            controller.enqueue(key)

    shared.catalog.subscribe(policy_changed)
