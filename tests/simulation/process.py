"""One manager in virtual time: the shipped decision, verdicts, limits and write sequence.

It does what `controllers/limits.py`, `controllers/rollouts.py` and the reconcilers do around them,
with a list of what is due in place of their queues and tasks.
"""

import math
from collections import deque
from functools import lru_cache, partial

from capi_sync import ApiError
from capi_sync.api.cluster_api import Cluster
from capi_sync.controllers.budgets import STATUS_DELAY
from capi_sync.controllers.judging import BLIND_AGE
from capi_sync.controllers.limits import TICK
from capi_sync.controllers.rollouts import FIRST_RETRY, LONGEST_RETRY
from capi_sync.decision.source import History
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.evictions import still_goes, take_note, to_look_at
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.disruption.limits import Effects, Limits
from capi_sync.disruption.shortcut import place_harmless, to_judge_early
from capi_sync.disruption.stored import LET_THROUGH
from capi_sync.disruption.upkeep import upkeep
from capi_sync.fleet.carry_out import carry_out
from capi_sync.fleet.evictions import Evictor
from capi_sync.fleet.health import read_health
from capi_sync.fleet.pods import read_pods
from capi_sync.fleet.reviewing import prepare_review
from capi_sync.fleet.verdicts import able_nodes, judge, leaving_nodes, nodes_to_read
from capi_sync.fleet.writer import StaleNode
from capi_sync.impact.pods import ClusterPods
from tests.simulation.pod_server import PodServer
from tests.simulation.recorder import Recorder
from tests.simulation.servers import SETTINGS

READ_TIME = 0.05
"""Seconds from a list of Pods to its verdict, in which anything may happen."""
_NODE, _OBJECT, _VERDICT, _EARLY, _HEALTH, _EVICT, _GATE = range(7)
_MOST_UNDONE = 20


class Crash(Exception):
    pass


def _run(coroutine):
    """Nothing here waits, so one step takes a coroutine to its end."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited for I/O")


class Attempt:
    """What `carry_out` does to one Node goes to the model's servers, and meets their faults."""

    def __init__(self, process, world, host):
        self._process, self._world, self._host = process, world, host
        self.landed = self.altered = False

    def now(self):
        return self._world.now

    def review_soon(self):
        self._process.review_soon(self._host.site.name)

    def unconfirmed(self, plan):
        return frozenset()  # These caches are never behind.

    def decide(self, without, earlier):
        servers, host = self._world.servers, self._host
        where = servers.clusters[host.site], servers.workloads[host.site], servers.nodes[host]
        return servers.fleet.assess(*where, History(earlier=earlier)).plan

    async def write(self, plan, requests, undone):
        servers, host = self._world.servers, self._host
        for request in requests:
            fault = self._world.fault(host, request)
            servers.attempt(host, request)
            if fault in (None, "altered", "lost reply", "crash"):
                undone |= servers.carry_out(host, request, altered=fault == "altered")
                servers.put_node(host)
                self._world.changed()
                self.landed, self.altered = True, bool(undone)
            if fault in ("crash", "stale"):
                raise Crash if fault == "crash" else StaleNode
            if fault not in (None, "altered"):
                raise ApiError("patch", 403 if fault == "refused" else 504, {})
            self._process.saw_own_write(host)


class Process:
    def __init__(self, world, shard):
        self._world, self._servers, self._state = world, world.servers, world.state
        self.shard, self.sites = shard, []
        self._due, self._backoff, self._reading, self._early = {}, {}, {}, {}
        self._health, self._eviction_pause, self._undone_at = {}, {}, {}
        clusters = self._servers.fleet.inventory.of(Cluster)
        self.limits = Limits(Budgets(SETTINGS.system_namespace, clusters, shard), self)
        self._recorder = Recorder(self.limits, self._servers.records)
        for guard in self._state.guards.values():
            self.saw_guard(guard)
        for site in self._state.sites.values():
            self.saw_cluster(site)

    # What the limits ask of the manager.

    def local(self):
        return None

    def is_down(self, cluster):
        site = self._state.sites[cluster.name]
        return site.down and site.shard == self.shard

    def never_started(self, cluster):
        return False

    # What its watches show.

    def saw_guard(self, guard):
        self._do(self.limits.update(self._servers.objects[guard], self._world.now))
        for key in self.limits.edits.undecided_in(guard.name):
            self.review_soon(key.name)
        self._queue(_OBJECT, guard.name)

    def saw_deletion(self, guard):
        self._do(self.limits.remove(guard.name, self._world.now))

    def saw_cluster(self, site):
        key, now, served = (
            self._servers.clusters[site].key,
            self._world.now,
            site.shard == self.shard,
        )
        self._do(self.limits.cluster_changed(key, now, served=served))
        if served and not site.down and site not in self.sites:
            self._connect(site, key)
        elif site in self.sites and (site.down or not served):
            self.sites.remove(site)
            self._reading.pop(site, None)
            self._early.pop(site, None)
            self._health.pop(site, None)
            self.limits.disconnected(key)
        budgets = self.limits.budgets
        self._do(Effects(stores={e for e in budgets if e.entries.of(str(key)).held or e.news}))
        for host in self._state.hosts_of(site):
            self.decide(host)

    def _connect(self, site, key):
        fleet, nodes = self._servers.fleet, self._servers.workloads[site].nodes
        self.sites.append(site)
        self._world.referee.restarted(site, self._world.now)
        able = lru_cache(maxsize=1)(lambda _: able_nodes(fleet, key, nodes))
        self.limits.connected(key, nodes, lambda _: able(self._servers.version), self._world.now)
        self.review_soon(site.name)

    def saw_node(self, host, *, deleted=None, joining=False):
        if host.site in self.sites:
            queue = self._queue_of(host.site)
            if deleted:
                queue.deleted(deleted)
                self.review_soon(host.site.name)
            else:
                queue.saw(self._servers.nodes[host], self._world.now, joining=joining)
                self.decide(host)

    def saw_own_write(self, host):
        self._queue_of(host.site).saw(self._servers.nodes[host], self._world.now)

    # What is due.

    def decide(self, host):
        if host.site in self.sites:
            self._queue(_NODE, host.name)

    def review_soon(self, name):
        self._queue(_GATE, name, TICK)
        self._begin_early(self._state.sites[name])

    def _begin_early(self, site):
        if site in self.sites and site not in self._early:
            asked, others = to_judge_early(self.limits, self._servers.clusters[site])
            if asked:
                self._early[site] = asked, others, self._world.now
                self._queue(_EARLY, site.name, READ_TIME)

    def next(self):
        return min(((at, *what) for what, at in self._due.items()), default=(math.inf,))

    def step(self):
        _, kind, name = self.next()
        del self._due[kind, name]
        steps = self._reconcile, self._store, self._judge, self._judge_early
        (*steps, self._take_health, self._evict, self._review)[kind](name)

    def _queue(self, kind, name, after=0):
        self._due[kind, name] = min(self._due.get((kind, name), math.inf), self._world.now + after)

    def _queue_of(self, site):
        return self.limits.queues[self._servers.clusters[site].key]

    def _do(self, effects):
        for key in sorted(effects.reviews):
            self.review_soon(key.name)
        for budget in effects.stores:
            self._queue(_OBJECT, budget.name, STATUS_DELAY)

    def _reconcile(self, name):
        host = self._state.hosts.get(name)
        if host is None or host.site not in self.sites:
            return
        # The manager leaves a key alone for a minute if admission undoes it. This tries more often.
        lately = self._undone_at.setdefault(name, deque(maxlen=_MOST_UNDONE))
        if len(lately) == _MOST_UNDONE and (wait := lately[0] + 60 - self._world.now) > 0.001:
            self._queue(_NODE, name, wait)
            return
        attempt, failure, plan = Attempt(self, self._world, host), None, None
        try:
            plan, _ = _run(carry_out(self.limits, attempt.decide((), {}), attempt))
        except (ApiError, StaleNode) as error:
            failure = error
        host.arriving &= not (plan and host.has_machine and not host.gated)
        lately.extend([self._world.now] * attempt.altered)
        if attempt.landed and failure:
            self.saw_own_write(host)
        if failure or attempt.altered:
            self._backoff[name] = min(self._backoff.get(name, 0.25) * 3, 60)
            self._queue(_NODE, name, 0 if isinstance(failure, StaleNode) else self._backoff[name])
        elif attempt.landed:
            self._backoff.pop(name, None)
            self.decide(host)

    def _review(self, name):
        if (site := self._state.sites[name]) not in self.sites:
            return
        servers, now = self._servers, self._world.now
        cluster = servers.clusters[site]
        sources = prepare_review(self.limits, servers.fleet, cluster, servers.workloads[site])
        if site not in self._reading and (due := self.limits.to_judge(cluster, now))[0]:
            self._reading[site] = *due, now
            self._queue(_VERDICT, name, READ_TIME)
        nodes, again_at, effects = self.limits.review(cluster, now, sources)
        self._do(effects)
        for budget, notice in effects.notices:
            if notice.reason == "ApprovalRequired":
                self._world.begins_to_hold(self._state.guards[budget.name], site, notice.message)
            elif notice.reason == "Unhealthy":
                self._world.begins_to_halt(self._state.guards[budget.name], notice.message)
        self._begin_rollout_tasks(site)
        for node in nodes:
            self._queue(_NODE, node)
        if self._world.recording:
            self._recorder.reviewed(cluster.key, now)
        self._queue(_GATE, name, max(again_at - now, TICK))

    def _begin_rollout_tasks(self, site):
        servers, now = self._servers, self._world.now
        if now >= self._queue_of(site).read_at and site not in self._health:
            key, nodes = servers.clusters[site].key, servers.workloads[site].nodes
            leaving, times = leaving_nodes(servers.fleet, key, nodes), iter((now, now + READ_TIME))
            server = PodServer(self._world, site)
            self._health[site] = _run(read_health(server, leaving, times.__next__))
            self._queue(_HEALTH, site.name, READ_TIME)
        if site not in self._eviction_pause and self._looks(site):
            self._eviction_pause[site] = FIRST_RETRY
            self._queue(_EVICT, site.name, READ_TIME)

    def _take_health(self, name):
        if (site := self._state.sites[name]) in self._health:
            self._queue_of(site).reading = self._health.pop(site)
            self._queue(_GATE, name, 0.001)

    def _looks(self, site):
        if site not in self.sites:
            return []
        key, queue = str(self._servers.clusters[site].key), self._queue_of(site)
        return list(to_look_at(self.limits.budgets, key, queue, self._world.now))

    def _evict(self, name):
        site = self._state.sites[name]
        pause = self._eviction_pause.pop(site)
        if not (looks := self._looks(site)):
            return
        evictor, queue = _run(Evictor.start(PodServer(self._world, site))), self._queue_of(site)
        for look in looks:
            found = _run(evictor.look(look, partial(still_goes, queue, look)))
            if take_note(queue, look, found, self._world.now):
                self._queue(_GATE, name, 0.001)
            if found.pods_left is False or (found.pods_left and not look.evicts):
                self._queue(_NODE, look.node)
        if left := {(each.node, each.evicts) for each in self._looks(site)}:
            stuck = left <= {(each.node, each.evicts) for each in looks}
            self._eviction_pause[site] = min(2 * pause, LONGEST_RETRY) if stuck else pause
            self._queue(_EVICT, name, pause if stuck else READ_TIME)

    def _judge(self, name):
        if (site := self._state.sites[name]) in self._reading:
            for found in self._verdicts(site, *self._reading.pop(site)):
                self._queue_of(site).judged(*found, self._world.now)
            self._queue(_GATE, name, 0.001)

    def _judge_early(self, name):
        if (site := self._state.sites[name]) in self._early:
            cluster, now = self._servers.clusters[site], self._world.now
            for found in self._verdicts(site, *self._early.pop(site)):
                for node in place_harmless(self.limits, cluster, *found, now):
                    self._queue(_NODE, node)
            self._begin_early(site)

    def _verdicts(self, site, asked, others, read_at):
        servers = self._servers
        where = servers.fleet, servers.clusters[site], servers.workloads[site]
        nodes, server = nodes_to_read(asked), PodServer(self._world, site)
        for _ in range(2):
            pods = ClusterPods() if nodes is None else _run(read_pods(server, nodes))
            verdicts = list(judge(*where, asked, others, pods, nodes or ()))
            if not (more := {node for each in verdicts for node in each.unread}):
                break
            nodes = more.union(nodes or ())
        return [(e.harms, e.basis, read_at - BLIND_AGE * pods.fit_unread) for e in verdicts]

    def _store(self, name):
        if (guard := self._state.guards.get(name)) is None:
            return
        now, budget, stored = (
            self._world.now,
            self.limits.budgets[name],
            self._servers.stored[guard],
        )
        kept = upkeep(self.limits, budget, now)
        self._do(kept.effects)
        if kept.annotations:
            self._world.annotate(guard, kept.annotations)
            return
        self._queue(_OBJECT, name, max(kept.again_at - now, TICK))
        if self.limits.main and kept.released:
            self._world.release(guard)
        elif self.limits.main and (status := _status(budget, stored)) != stored.get("status"):
            # Another shard's entry that was made up again from status is no new hold.
            entries = (e for e in budget.entries if e.changes or e.cluster in budget.entries.own)
            self._world.publish(guard, status, entries)
            halted = filter(self.limits.budgets.is_current, sorted(budget.halted))
            self._world.publish_halts(guard, [each.subject for each in halted])


def _status(budget, stored):
    used, _ = budget.used_status()
    status = {"usedApprovals": used and used.model_dump(mode="json")}
    if budget.held:
        status["hold"] = {"nodes": 1, "clusters": budget.held_in}
    if budget.rule.source:
        status["letThrough"] = stored["annotations"].get(LET_THROUGH)
    elif budget.held and EVERYTHING not in budget.held:
        status["hold"]["changes"] = sorted(e for e in budget.held if isinstance(e, str))
    return status
