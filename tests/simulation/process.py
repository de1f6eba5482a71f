"""One manager in virtual time: the real decision, limits and write sequence, with no I/O."""

import math

from capi_sync import ApiError
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.lease import shard_of
from capi_sync.decision.source import History
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.limits import Limits
from capi_sync.fleet.carry_out import carry_out
from capi_sync.fleet.writer import StaleNode
from tests.simulation.servers import SETTINGS

TICK = 0.1
_NODE, _OBJECT, _GATE = range(3)
_NO_HISTORY = History()


class Crash(Exception):
    pass


class Attempt:
    """What `carry_out` does to one Node goes to the model's servers, and meets their faults."""

    def __init__(self, process, world, host):
        self._process, self._world, self._host = process, world, host
        self.landed = self.altered = False

    def now(self):
        return self._world.servers.now

    def review_soon(self):
        self._process.queue(_GATE, self._host.cluster, TICK)

    def unconfirmed(self, plan):
        return frozenset()  # These caches are never behind.

    async def write(self, plan, requests, undone):
        servers, host = self._world.servers, self._host
        for request in requests:
            fault = self._world.fault(host)
            servers.attempt(host, request)
            if fault in (None, "altered", "lost reply", "crash"):
                undone |= servers.carry_out(host, request, altered=fault == "altered")
                servers.put_node(host)
                self._world.model.changed(servers.now)
                self.landed, self.altered = True, bool(undone)
            if fault in ("crash", "stale"):
                raise Crash if fault == "crash" else StaleNode
            if fault not in (None, "altered"):
                raise ApiError("patch", 403 if fault == "refused" else 504, {})
            self._process.saw_own_write(host)


class Process:
    def __init__(self, world, shard):
        self._world, self._servers, self.shard = world, world.servers, shard
        self._due, self._backoff, self.clusters = {}, {}, set()
        clusters = self._servers.fleet.inventory.of(Cluster)
        self.limits = Limits(Budgets(SETTINGS.system_namespace, clusters, shard))
        for guard in world.model.guards.values():
            self.saw_guard(guard)
        for name in self._servers.clusters:
            self.saw_cluster(name)

    def queue(self, kind, name, after=0):
        at = self._servers.now + after
        self._due[kind, name] = min(self._due.get((kind, name), math.inf), at)

    def _do(self, effects):
        for key in effects.reviews:
            self.queue(_GATE, key.name, TICK)
        for budget in effects.stores:
            self.queue(_OBJECT, budget.name)

    def saw_guard(self, guard):
        self._do(self.limits.update(self._servers.objects[guard], self._servers.now))
        self.queue(_OBJECT, guard.name)

    def saw_cluster(self, name):
        cluster, now = self._servers.clusters[name], self._servers.now
        served, nodes = shard_of(cluster) == self.shard, self._servers.workloads[name].nodes
        self._do(self.limits.cluster_changed(cluster.key, now, served=served))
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
                self.queue(_GATE, host.cluster, TICK)
            else:
                queue.saw(self._servers.nodes[host], self._servers.now, joining=joining)
                self.decide(host)

    def saw_own_write(self, host):
        queue = self.limits.queues[self._servers.clusters[host.cluster].key]
        queue.saw(self._servers.nodes[host], self._servers.now)

    def decide(self, host):
        if host.cluster in self.clusters:
            self.queue(_NODE, host.name)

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
        attempt, failure = Attempt(self, self._world, host), None
        try:
            # Nothing here waits, so one step takes the coroutine to its end.
            carry_out(self.limits, assessment.plan, attempt).send(None)
        except StopIteration:
            pass
        except (ApiError, StaleNode) as error:
            failure = error
        if attempt.landed and failure:
            self.saw_own_write(host)
        if failure or attempt.altered:
            self._backoff[name] = min(self._backoff.get(name, 0.25) * 3, 60)
            self.queue(_NODE, name, 0 if isinstance(failure, StaleNode) else self._backoff[name])
        elif attempt.landed:
            self._backoff.pop(name, None)
            self.decide(host)

    def _review(self, name):
        if name in self.clusters:
            now, model = self._servers.now, self._world.model
            placed, again_at, effects = self.limits.review(self._servers.clusters[name], now)
            self._do(effects)
            for budget, notice in effects.notices:
                if notice.reason == "ApprovalRequired":
                    model.begins_to_hold(model.guards[budget.name], name, now)
            for node in placed:
                self.queue(_NODE, node)
            self.queue(_GATE, name, max(again_at - now, TICK))

    def _store(self, name):
        now, guard = self._servers.now, self._world.model.guards[name]
        budget, stored = self.limits.budgets[name], self._servers.stored[guard]
        upkeep = self.limits.upkeep(budget, now, connecting=False)
        self._do(upkeep.effects)
        if upkeep.annotations:
            self._world.annotate(guard, upkeep.annotations)
            return
        self.queue(_OBJECT, name, max(upkeep.again_at - now, TICK))
        if self.limits.main:
            used, _ = budget.used_status()
            status = {"usedApprovals": used and used.model_dump(mode="json")}
            if budget.held:
                status["hold"] = {"nodes": 1, "clusters": budget.held_in}
                status["hold"] |= {} if guard.keys is not None else {"changes": sorted(budget.held)}
            if status != stored.get("status"):
                self._world.publish(guard, status, budget.entries)
