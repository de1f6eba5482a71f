"""One manager in virtual time: the real planner and limits, called as the controllers call them."""

import math

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.lease import shard_of
from capi_sync.decision.requests import requests_for
from capi_sync.decision.source import History
from capi_sync.disruption.budget import Notice
from capi_sync.disruption.limits import Limits, Listener
from capi_sync.disruption.queue import WriteResult
from capi_sync.disruption.verdict import used_condition
from tests.simulation.servers import SETTINGS

TICK = 0.1
_NODE, _OBJECT, _GATE = range(3)
_NO_HISTORY = History()


class Crash(Exception):
    pass


class Process:
    def __init__(self, world, shard):
        self._world, self._servers, self.shard = world, world.servers, shard
        self._due, self._backoff, self.clusters = {}, {}, set()
        clusters = self._servers.fleet.inventory.of(Cluster)
        self.limits = Limits(SETTINGS.system_namespace, clusters, shard)
        self.limits.listener = Listener(
            lambda key: self._queue(_GATE, key.name, TICK),
            lambda budget: self._queue(_OBJECT, budget.name),
            self._notice,
        )
        for guard in world.model.guards.values():
            self.saw_guard(guard)
        for name in self._servers.clusters:
            self.saw_cluster(name)

    def _queue(self, kind, name, after=0):
        at = self._servers.now + after
        self._due[kind, name] = min(self._due.get((kind, name), math.inf), at)

    def _notice(self, budget, notice):
        if notice.reason == "ApprovalRequired":
            guard = self._world.model.guards[budget.name]
            self._world.model.begins_to_hold(guard, self._reviewing, self._servers.now)

    def saw_guard(self, guard):
        self.limits.update(self._servers.objects[guard], self._servers.now)
        self._queue(_OBJECT, guard.name)

    def saw_cluster(self, name):
        cluster, now = self._servers.clusters[name], self._servers.now
        served, nodes = shard_of(cluster) == self.shard, self._servers.workloads[name].nodes
        self.limits.cluster_changed(cluster.key, now, served=served)
        if served and name not in self.clusters:
            self.clusters.add(name)
            self._world.model.restarted(name)
            self.limits.connected(cluster.key, nodes, lambda _: [n.key.name for n in nodes], now)
            for host in self._world.model.in_cluster(name):
                self.decide(host)
        elif not served:
            self.clusters.discard(name)

    def saw_node(self, host, *, deleted=None, joining=False):
        if host.cluster in self.clusters:
            queue = self.limits.queues[self._servers.clusters[host.cluster].key]
            if deleted:
                queue.deleted(deleted)
                self._queue(_GATE, host.cluster, TICK)
            else:
                queue.saw(self._servers.nodes[host], self._servers.now, joining=joining)
                self.decide(host)

    def decide(self, host):
        if host.cluster in self.clusters:
            self._queue(_NODE, host.name)

    def next(self):
        return min(((at, *what) for what, at in self._due.items()), default=(math.inf,))

    def step(self):
        _, kind, name = self.next()
        del self._due[kind, name]
        (self._reconcile, self._store, self._review)[kind](name)

    def _reconcile(self, name):
        servers, host = self._servers, self._world.model.hosts.get(name)
        if host is None or host.cluster not in self.clusters:
            return
        cluster, workload = servers.clusters[host.cluster], servers.workloads[host.cluster]
        assessment = servers.fleet.assess(cluster, workload, servers.nodes[host], _NO_HISTORY)
        plan, placed = self.limits.restrict(assessment.plan, servers.now)
        changing = {each.key for each in plan.decision.changes}
        going = {each: names for each, names in placed.items() if each.key in changing}
        decision = self.limits.send(cluster.key, plan.decision, going, servers.now)
        result, undone = WriteResult.WRITTEN if going else WriteResult.NOT_SENT, set()
        failed = landed = False
        for request in requests_for(decision):
            fault = self._world.fault(host)
            servers.attempt(host, request)
            if fault in (None, "altered", "lost reply", "crash"):
                undone |= servers.carry_out(host, request, altered=fault == "altered")
                servers.put_node(host)
                self._world.model.changed(servers.now)
                landed = True
            if fault == "crash":
                raise Crash
            if failed := fault not in (None, "altered"):
                answers = {"refused": WriteResult.REFUSED, "stale": WriteResult.STALE}
                result = answers.get(fault, WriteResult.UNKNOWN)
                break
            self._saw_own_write(host)
        if placed:
            self.limits.settle(cluster.key, name, going, result, servers.now, undone)
        if landed and failed:
            self._saw_own_write(host)
        if failed or undone:
            self._backoff[name] = min(self._backoff.get(name, 0.25) * 3, 60)
            self._queue(_NODE, name, 0 if result is WriteResult.STALE else self._backoff[name])
        elif landed:
            self._backoff.pop(name, None)
            self.decide(host)

    def _saw_own_write(self, host):
        queue = self.limits.queues[self._servers.clusters[host.cluster].key]
        queue.saw(self._servers.nodes[host], self._servers.now)

    def _review(self, name):
        if name in self.clusters:
            self._reviewing, now = name, self._servers.now
            granted, again_at = self.limits.review(self._servers.clusters[name], now)
            for node in granted:
                self._queue(_NODE, node)
            self._queue(_GATE, name, max(again_at - now, TICK))

    def _store(self, name):
        limits, now, guard = self.limits, self._servers.now, self._world.model.guards[name]
        budget, stored = limits.budgets[name], self._servers.stored[guard]
        ending = limits.ending(budget, now, connecting=False) if limits.main else math.inf
        ends = isinstance(ending, Notice)
        if changes := budget.annotation_changes(main=limits.main, ending=ends, with_spec_seen=True):
            self._world.annotate(guard, changes)
            return
        self._queue(_OBJECT, name, math.inf if ends else max(ending - now, TICK))
        if limits.main:
            conditions = [
                each.model_dump(mode="json", by_alias=True) for each in used_condition(budget)
            ]
            status = {"conditions": conditions}
            if budget.held:
                status["hold"] = {"nodes": 1, "clusters": budget.held_in}
                status["hold"] |= {} if budget.is_policy else {"changes": sorted(budget.held)}
            if status != stored.get("status"):
                self._world.publish(guard, status, budget.entries)
