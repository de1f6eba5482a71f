"""Wires the controllers to a manager."""

from collections.abc import Iterable
from functools import partial

from capi_sync import Index, Manager
from capi_sync.api.cluster_api import MachineGroup
from capi_sync.api.lease import MAIN
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cluster_api import Cluster, MachineDeployment, MachinePool
from capi_sync.controllers.budgets import BudgetController
from capi_sync.controllers.changes import ChangeRecorder
from capi_sync.controllers.crds import require_a_fleet, require_current_crds
from capi_sync.controllers.hints import HintReconciler
from capi_sync.controllers.limits import LimitsController
from capi_sync.controllers.nodes.confirmer import Confirmer
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.nodes.reconciler import NodeReconciler
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.policies.reconciler import PolicyReconciler
from capi_sync.controllers.policies.state import PolicyStates
from capi_sync.controllers.policies.status import StatusWriter
from capi_sync.controllers.state import ClusterState
from capi_sync.controllers.values import ValueWatcher
from capi_sync.controllers.watches import Watches
from capi_sync.decision.context import NodeKey
from capi_sync.decision.intent import split_source_name
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.published import keep_published
from capi_sync.settings import Settings
from capi_sync.sources.policy.hints import has_hints
from capi_sync.sources.policy.shards import Shards

POLICY_WORKERS = 4
_BY_CLUSTER = Index[MachineGroup](lambda group: [group.cluster])


def add_controllers(manager: Manager, settings: Settings) -> None:
    def queue(key: NodeKey, priority: int) -> None:
        nodes.enqueue(key, priority=priority)

    def is_busy() -> bool:
        return nodes.queue.ready

    if not settings.dry_run:
        manager.add_precondition(partial(require_current_crds, manager.cache.client))
    if not settings.local_cluster:
        manager.add_precondition(partial(require_a_fleet, manager.cache.client, settings))
    fleet, registry = Fleet(settings), manager.metrics.registry
    fleet.policy_source.writing = not settings.dry_run
    watches = Watches(manager, fleet, queue)
    served, policies = watches.served, PolicyStates(watches)
    manager.add_task(policies.start)
    ValueWatcher(manager, watches, policies)
    limits = None if settings.dry_run else LimitsController(manager, watches, is_busy)
    reconciler = NodeReconciler(
        fleet,
        served,
        policies,
        limits,
        Confirmer(watches.informers),
        Reporter(fleet, manager.cache),
        NodeMetrics(registry, served),
        lambda key: nodes.queue.favouring_fresh(key),
    )
    nodes = manager.controller("nodes", reconciler.reconcile, workers=settings.workers)
    if settings.features:  # What is off is not loaded either.
        from capi_sync.controllers.nfd import FeatureMetrics, watch_features

        served.on_connect.append(partial(watch_features, fleet, manager.cache))
        registry.register(FeatureMetrics(fleet))
    if settings.gc:
        _collect_in_fleet(manager, watches)
    if limits:
        limits.ask = reconciler.ask
        BudgetController(manager, limits)
        ChangeRecorder(manager, limits)
        _add_policy_controller(manager, watches, policies, limits)
        _add_hint_controller(
            manager, watches, policies, limits, MachineDeployment, "autoscaler-hints"
        )
        _add_hint_controller(
            manager, watches, policies, limits, MachinePool, "autoscaler-pool-hints"
        )
        if settings.shard == MAIN:
            manager.add_task(partial(keep_published, manager.cache.client, settings))


def _add_policy_controller(
    manager: Manager, watches: Watches, policies: PolicyStates, runner: LimitsController
) -> None:
    settings, all_clusters = watches.fleet.settings, watches.informers[Cluster]
    reconciler = PolicyReconciler(
        manager.cache.client,
        watches.fleet,
        watches.served,
        policies,
        runner,
        StatusWriter(manager.cache, policies.informer.store),
        Shards(
            settings.shard,
            settings.system_namespace,
            all_clusters.store,
            watches.fleet.never_started,
        ),
    )
    controller = manager.controller("policies", reconciler.reconcile, workers=POLICY_WORKERS)
    controller.watches(policies.informer)

    def enqueue(key: ObjectKey) -> None:
        controller.enqueue(key, after=reconciler.tick)

    def cluster_changed(cluster: ObjectKey) -> None:
        for policy in policies.informer.store:
            if policy.key.namespace in (cluster.namespace, settings.system_namespace):
                enqueue(policy.key)

    policies.wake = lambda name: enqueue(split_source_name(name)[1])
    runner.wake[NodeLabelPolicy] = enqueue
    watches.served.on_change.append(cluster_changed)
    all_clusters.subscribe(lambda change: cluster_changed(change.key))


def _add_hint_controller(
    manager: Manager,
    watches: Watches,
    policies: PolicyStates,
    runner: LimitsController,
    kind: type[MachineGroup],
    name: str,
) -> None:
    groups = watches.informers[kind]
    reconciler = HintReconciler(manager.cache.client, groups, watches.fleet, runner.limits)

    def hinted(candidates: Iterable[MachineGroup]) -> list[ObjectKey]:
        return [group.key for group in candidates if has_hints(group)]

    controller = manager.controller(name, reconciler.reconcile)
    controller.watches(groups, lambda group: hinted([group]))
    controller.watches(watches.clusters, lambda each: hinted(groups.find(_BY_CLUSTER, each.key)))

    def policy_changed() -> None:
        for key in hinted(groups):
            controller.enqueue(key)

    def restraint_changed(cluster: ObjectKey) -> None:
        for key in hinted(groups.find(_BY_CLUSTER, cluster)):
            controller.enqueue(key)

    policies.on_change.append(policy_changed)
    runner.on_restraint.append(restraint_changed)


def _collect_in_fleet(manager: Manager, watches: Watches) -> None:
    from capi_sync.gc.collector import ClusterCollector, Collector

    fleet, collector = watches.fleet, Collector(manager, watches.fleet.settings)

    def connected(state: ClusterState) -> None:
        def active() -> bool:
            cluster = fleet.cluster(state.key)
            return not state.closed and cluster is not None and not cluster.paused

        def follow_pause() -> None:
            state.start(("gc",), sweeps.run) if active() else state.stop(("gc",))

        sweeps = ClusterCollector(collector, state.key, state.cache, state.nodes, active)
        state.on_node_change.append(sweeps.node_changed)
        state.on_cluster_change.append(follow_pause)
        state.on_close.callback(sweeps.forget_counts)
        follow_pause()

    watches.served.on_connect.append(connected)
