"""Feeds the manager's limits, runs each cluster's gate, and stores their state."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync import Change, Manager, Objects, Requeue
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cluster_api import Cluster
from capi_sync.controllers.state import ClusterState
from capi_sync.controllers.watches import Watches
from capi_sync.decision.intent import source_name
from capi_sync.disruption.budget import Budget, Notice
from capi_sync.disruption.limits import Limits, Listener

TICK = 0.1
"""The least time between two runs of a cluster's gate."""
RECHECK = 2.0
_GATE = "the gate"
"""Its name among the policies that wait for a cluster's Nodes to be decided."""


class LimitsController(Collector):
    def __init__(self, manager: Manager, watches: Watches, limits: Limits) -> None:
        self.limits, self.fleet, self.served = limits, watches.fleet, watches.served
        self.wake: dict[type[Any], Callable[[ObjectKey], None]] = {}
        """By kind, what to call when an object's annotations or status may be out of date."""
        self._management = manager.cache
        self._gates = manager.controller("limits", self._review)
        limits.listener = Listener(self._wake_gate, self._wake_object, self.announce)
        self.served.on_connect.append(self._connected)
        manager.add_task(partial(self._start, watches))
        manager.metrics.registry.register(self)

    async def _start(self, watches: Watches) -> None:
        watches.informers[Cluster].subscribe(self._cluster_changed)
        self.follow(watches.informers[NodeLabelPolicy])

    def follow(self, informer: Objects[Any]) -> None:
        def changed(change: Change[Any]) -> None:
            if change.new is None:
                self.limits.remove(source_name(change.versions[0]))
            else:
                self.limits.update(change.new, time.time())

        informer.subscribe(changed)
        for obj in informer:
            changed(Change(None, obj))

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        cluster = self.fleet.cluster(change.key)
        served = cluster is not None and cluster.metadata.deletion_timestamp is None
        self.limits.cluster_changed(
            change.key, time.time(), served=served or change.key in self.served.states
        )

    def _connected(self, state: ClusterState) -> None:
        def population(budget: str) -> Collection[str]:
            if self.limits.budgets[budget].is_policy:
                return state.policies.statuses(budget).keys()
            return state.node_states.keys()

        def node_changed(change: Change[Node]) -> None:
            if change.new is None:
                queue.deleted(change.versions[0])
                self._wake_gate(state.key)
            else:
                queue.saw(change.new, time.time(), joining=change.old is None)

        def closed() -> None:
            self.limits.disconnected(state.key)
            cluster = self.fleet.cluster(state.key)
            if cluster is None or cluster.metadata.deletion_timestamp is not None:
                self.limits.cluster_changed(state.key, time.time(), served=False)

        queue = self.limits.connected(state.key, state.nodes.store, population, time.time())
        state.on_node_change.append(node_changed)
        state.on_close.callback(closed)

    def _wake_gate(self, key: ObjectKey) -> None:
        if state := self.served.states.get(key):
            # The same event may disrupt more Nodes, and the gate must see them all.
            state.policies.wait_for_queued(_GATE)
            self._gates.enqueue(key, after=TICK)

    def _wake_object(self, budget: Budget) -> None:
        self.wake[type(budget.object)](budget.object.key)

    async def _review(self, key: ObjectKey) -> Requeue | None:
        state, cluster = self.served.states.get(key), self.fleet.cluster(key)
        if state is None or cluster is None:
            return None
        if state.starting or not state.policies.decided(_GATE):
            return Requeue(TICK)
        complete, now = self.fleet.sees_all_changes(cluster, state.workload), time.time()
        granted, again_at = self.limits.review(cluster, now, complete=complete)
        for node in granted:
            state.resume(node)
        wait = min(max(again_at - now, TICK), math.inf if complete else RECHECK)
        return None if wait == math.inf else Requeue(wait)

    async def store(self, informer: Objects[Any], budget: Budget) -> float | None:
        """Bring the object's annotations up to date.

        Return None if that took a write, and else the seconds until something may change by itself.
        """
        limits, obj, now = self.limits, budget.object, time.time()
        again_at = limits.forget_absent(budget, now)
        ending = (
            limits.ending(budget, now, connecting=self._connecting(budget))
            if limits.main
            else math.inf
        )
        changes = budget.annotation_changes(
            main=limits.main,
            ending=isinstance(ending, Notice),
            with_spec_seen=bool(budget.counts) or bool(self.fleet.inventory.of(NodeChangeBudget)),
        )
        if not changes:
            return max(min(again_at, math.inf if isinstance(ending, Notice) else ending) - now, 0)
        # Other shards and people write these too, so the edit must be of the version that was read.
        # A write that changes nothing we read, such as clusterctl's of managedFields, is announced
        # to nobody, so only the cache has the version that it left.
        if (cached := informer.get(obj.key)) and cached.reads_same(obj):
            obj = cached
        metadata = {"resourceVersion": obj.metadata.resource_version, "annotations": changes}
        await informer.patch(obj.key, {"metadata": metadata})
        if isinstance(ending, Notice):
            self.announce(budget, ending)
        return None

    def _connecting(self, budget: Budget) -> bool:
        return budget.approved is not None and any(
            each.key not in self.served.states and self.served.failure(each.key) is None
            for each in self.fleet.clusters()
            if budget.reaches_all or each.metadata.namespace == budget.object.metadata.namespace
        )

    def announce(self, budget: Budget, notice: Notice) -> None:
        log = structlog.get_logger()
        (log.warning if notice.warning else log.info)(
            notice.message, reason=notice.reason, budget=budget.name
        )
        self._management.event(budget.object, notice.reason, notice.message, warning=notice.warning)

    def collect(self) -> Iterator[Metric]:
        about = "Nodes whose change waits for `capi-sync approve`"
        policies = GaugeMetricFamily("capi_sync_held_nodes", about, labels=["policy"])
        about = "Nodes whose change waits for `capi-sync approve --budget`"
        budgets = GaugeMetricFamily("capi_sync_budget_held_nodes", about, labels=["budget"])
        for each in self.limits.budgets.values():
            (policies if each.is_policy else budgets).add_metric(
                [str(each.object.key)], each.held_nodes
            )
        about = "Nodes that wait for a batch or for approval"
        waiting = GaugeMetricFamily("capi_sync_budget_waiting_nodes", about, labels=["cluster"])
        about = "NodeChangeBudgets that select the cluster"
        guards = GaugeMetricFamily("capi_sync_cluster_budgets", about, labels=["cluster"])
        for key in self.served.states:
            if cluster := self.fleet.cluster(key):
                waiting.add_metric([str(key)], len(self.limits.queues[key].waiting))
                guards.add_metric([str(key)], len(self.limits.selecting(cluster)))
        yield from (policies, budgets, waiting, guards)
