"""Runs the limits in the manager: feeds them from the watches, and does what they return.

Each cluster is reviewed by the controller `limits`, but only once the Nodes that were queued at
that moment have been decided, so that a change is counted whole. The controllers of policies and of
NodeChangeBudgets call `store`, which writes their objects' annotations.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync import Change, Manager, Objects, Requeue
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cluster_api import Cluster
from capi_sync.controllers.state import ClusterState
from capi_sync.controllers.watches import Watches
from capi_sync.decision.intent import source_name
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.limits import Effects, Limits
from capi_sync.disruption.rule import Rule
from capi_sync.disruption.stored import Notice

TICK = 0.1
"""The least time between two runs of a cluster's gate."""
RECHECK = 2.0
_GATE = "the gate"
"""Its name among the policies that wait for a cluster's Nodes to be decided."""


class LimitsController(Collector):
    def __init__(self, manager: Manager, watches: Watches) -> None:
        self.fleet, self.served, settings = watches.fleet, watches.served, watches.fleet.settings
        clusters = watches.informers[Cluster].store
        self.limits = Limits(Budgets(settings.system_namespace, clusters, settings.shard))
        self.wake: dict[type[Any], Callable[[ObjectKey], None]] = {}
        """By kind, what to call when an object's annotations or status may be out of date."""
        self._management = manager.cache
        self._gates = manager.controller("limits", self._review)
        self.served.on_connect.append(self._connected)
        manager.add_task(partial(self._start, watches))
        manager.metrics.registry.register(self)

    async def _start(self, watches: Watches) -> None:
        watches.informers[Cluster].subscribe(self._cluster_changed)
        self.follow(watches.informers[NodeLabelPolicy])

    def follow(self, informer: Objects[Any]) -> None:
        def changed(change: Change[Any]) -> None:
            if change.new is None:
                self.do(self.limits.remove(source_name(change.versions[0])))
            else:
                self.do(self.limits.update(change.new, time.time()))

        informer.subscribe(changed)
        for obj in informer:
            changed(Change(None, obj))

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        cluster = self.fleet.cluster(change.key)
        served = cluster is not None and cluster.metadata.deletion_timestamp is None
        served = served or change.key in self.served.states
        self.do(self.limits.cluster_changed(change.key, time.time(), served=served))

    def _connected(self, state: ClusterState) -> None:
        def population(rule: Rule) -> Collection[str]:
            return (
                state.policies.statuses(rule.source) if rule.source else state.node_states
            ).keys()

        def node_changed(change: Change[Node]) -> None:
            if change.new is None:
                queue.deleted(change.versions[0])
                self.review_soon(state.key)
            else:
                queue.saw(change.new, time.time(), joining=change.old is None)

        def closed() -> None:
            queue.disconnected()
            cluster = self.fleet.cluster(state.key)
            if cluster is None or cluster.metadata.deletion_timestamp is not None:
                self.do(self.limits.cluster_changed(state.key, time.time(), served=False))

        queue = self.limits.connected(state.key, state.nodes.store, population, time.time())
        state.on_node_change.append(node_changed)
        state.on_close.callback(closed)
        self.review_soon(state.key)

    def do(self, effects: Effects) -> None:
        for key in effects.reviews:
            self.review_soon(key)
        for budget in effects.stores:
            self.wake[type(budget.object)](budget.object.key)
        for budget, notice in effects.notices:
            self._announce(budget, notice)

    def review_soon(self, key: ObjectKey) -> None:
        if state := self.served.states.get(key):
            # The same event may disrupt more Nodes, and the gate must see them all.
            state.policies.wait_for_queued(_GATE)
            self._gates.enqueue(key, after=TICK)

    async def _review(self, key: ObjectKey) -> Requeue | None:
        state, cluster = self.served.states.get(key), self.fleet.cluster(key)
        if state is None or cluster is None:
            return None
        if state.starting or not state.policies.decided(_GATE):
            return Requeue(TICK)
        complete, now = self.fleet.sees_all_changes(cluster, state.workload), time.time()
        placed, again_at, effects = self.limits.review(cluster, now, complete=complete)
        self.do(effects)
        for node in placed:
            state.enqueue(node)
        wait = min(max(again_at - now, TICK), math.inf if complete else RECHECK)
        return None if wait == math.inf else Requeue(wait)

    async def store(self, informer: Objects[Any], budget: Budget) -> float | None:
        """Bring the object's annotations up to date.

        Return None if that took a write, and else the seconds until something may change by itself.
        """
        obj, now, connecting = budget.object, time.time(), self._connecting(budget)
        changes, ending, again_at, effects = self.limits.upkeep(budget, now, connecting=connecting)
        self.do(effects)
        if not changes:
            return max(again_at - now, 0)
        # Other shards and people write these too, so the edit must be of the version that was read.
        # A write that changes nothing we read, such as clusterctl's of managedFields, is announced
        # to nobody, so only the cache has the version that it left.
        if (cached := informer.get(obj.key)) and cached.reads_same(obj):
            obj = cached
        metadata = {"resourceVersion": obj.metadata.resource_version, "annotations": changes}
        await informer.patch(obj.key, {"metadata": metadata})
        if ending:
            self._announce(budget, ending)
        return None

    def _connecting(self, budget: Budget) -> bool:
        return budget.stored.approved is not None and any(
            each.key not in self.served.states and self.served.failure(each.key) is None
            for each in self.fleet.clusters()
            if budget.rule.reaches(each.key)
        )

    def _announce(self, budget: Budget, notice: Notice) -> None:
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
        for each in self.limits.budgets:
            (policies if each.rule.source else budgets).add_metric(
                [str(each.object.key)], each.held_nodes
            )
        about = "Nodes that wait for a batch or for approval"
        waiting = GaugeMetricFamily("capi_sync_budget_waiting_nodes", about, labels=["cluster"])
        about = "NodeChangeBudgets that select the cluster"
        guards = GaugeMetricFamily("capi_sync_cluster_budgets", about, labels=["cluster"])
        for key in self.served.states:
            if cluster := self.fleet.cluster(key):
                waiting.add_metric([str(key)], len(self.limits.queues[key].waiting))
                guards.add_metric([str(key)], len(self.limits.budgets.guarding(cluster)))
        yield from (policies, budgets, waiting, guards)
