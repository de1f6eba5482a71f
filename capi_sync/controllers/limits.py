"""Runs the limits in the manager: feeds them from the watches, and does what they return.

Each cluster is reviewed by the controller `limits`, but only once the Nodes that were queued at
that moment have been decided, so that a change is counted whole. The controllers of policies and of
NodeChangeBudgets call `store`, which writes their objects' annotations.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import structlog

from capi_sync import FRESH, Change, Manager, Objects
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cluster_api import Cluster
from capi_sync.controllers.backlog import catch_up
from capi_sync.controllers.judging import Judging
from capi_sync.controllers.limit_metrics import LimitMetrics
from capi_sync.controllers.rollouts import RolloutTasks
from capi_sync.controllers.state import BULK, ClusterState
from capi_sync.controllers.watches import Watches
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import PAUSED_ANNOTATION
from capi_sync.disruption import changes
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.limits import Effects, Limits
from capi_sync.disruption.queue import VERDICT_RENEWED
from capi_sync.disruption.rule import Rule
from capi_sync.disruption.stored import Notice
from capi_sync.disruption.upkeep import upkeep
from capi_sync.fleet.reviewing import prepare_review
from capi_sync.fleet.verdicts import able_nodes
from capi_sync.impact.effects import Impact
from capi_sync.sources.policy.prepared import PolicySet

TICK = 0.1
"""The least time between two runs of a cluster's gate, unless a verdict has come."""
BARRIER_CHECK, RECHECK = 0.02, 2.0
LONGEST_YIELD = 0.5
ASKED_AT_ONCE = 100
_GATE = "the gate"
"""Its name among the policies that wait for a cluster's Nodes to be decided."""


class _Reviewed(Protocol):
    def __call__(self, cluster: ObjectKey, *, first: bool) -> None: ...


class Kept(NamedTuple):
    wait: float
    """The seconds until something may change by itself."""
    released: bool


class LimitsController:
    def __init__(self, manager: Manager, watches: Watches, is_busy: Callable[[], bool]) -> None:
        """`is_busy` says whether some Node waits for nothing but the processor."""
        self._is_busy, self._stored_at = is_busy, WeakKeyDictionary[Budget, float]()
        self.fleet, self.served, settings = watches.fleet, watches.served, watches.fleet.settings
        clusters = watches.informers[Cluster].store
        self.limits = Limits(Budgets(settings.system_namespace, clusters, settings.shard), self)
        self.wake: dict[type[Any], Callable[[ObjectKey], None]] = {}
        """By kind, what to call when an object's annotations or status may be out of date."""
        self.ask: Callable[[ClusterState, str], None] = lambda *_: None
        """What to call to learn a Node's changes without a worker."""
        self.on_review: list[_Reviewed] = []
        self.on_restraint: list[Callable[[ObjectKey], None]] = []
        """Each is called with a cluster in which an edit or a pause may have begun or ended."""
        self._management = manager.cache
        self._gates = manager.controller("limits", self._review)
        self._judging = Judging(self.limits, self.fleet, self._note_blind, self._use_read)
        self._rollouts = RolloutTasks(self.limits, self.fleet, self._use_read, self._gates.enqueue)
        self.fleet.policy_source.readers.before_edits = self._before_edits
        self.served.on_connect.append(self._connected)
        self.served.on_change.append(self._connection_changed)
        manager.add_task(partial(self._start, watches))
        manager.metrics.registry.register(LimitMetrics(self.limits, self.fleet, self.served))

    @property
    def lag(self) -> float:
        """The seconds between two writes of an object that sums up a large fleet."""
        return 0.2 * self.limits.crowding

    def local(self) -> Cluster | None:
        return self.fleet.local

    def is_down(self, cluster: ObjectKey) -> bool:
        return cluster not in self.served.states and self.served.failure(cluster) is not None

    def never_started(self, cluster: Cluster) -> bool:
        return self.served.pending(cluster)

    def _before_edits(self, cluster: Cluster) -> PolicySet:
        edited = self.limits.budgets.edited_in(cluster)
        earlier = {each.name: each.as_of(each.version_in(str(cluster.key))) for each in edited}
        return self.fleet.policy_source.as_if({n: each for n, each in earlier.items() if each})

    def _connection_changed(self, key: ObjectKey) -> None:
        budgets = self.limits.budgets
        self.do(Effects(stores={e for e in budgets if e.entries.of(str(key)).held or e.news}))

    async def _start(self, watches: Watches) -> None:
        watches.informers[Cluster].subscribe(self._cluster_changed)
        self.follow(watches.informers[NodeLabelPolicy])

    def follow(self, informer: Objects[Any], wanted: Callable[[ObjectKey], bool] = bool) -> None:
        def changed(change: Change[Any]) -> None:
            if wanted(change.key) and change.new is None:
                self.do(self.limits.remove(source_name(change.versions[0]), time.time()))
            elif wanted(change.key) and change.new:
                self.do(self.limits.update(change.new, time.time()))
                # It may have said only now what it wants, as when it gets its finalizer.
                for key in self.limits.edits.undecided_in(source_name(change.new)):
                    self.review_soon(key)
            # A cluster that is not connected has no review to say so.
            for each in self.fleet.clusters() if _differs(change, PAUSED_ANNOTATION) else ():
                for handler in () if each.key in self.served.states else self.on_restraint:
                    handler(each.key)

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
            able = able_nodes(self.fleet, state.key, state.nodes.store)
            return able & state.policies.statuses(rule.source).keys() if rule.source else able

        def node_changed(change: Change[Node]) -> None:
            if change.new is None:
                queue.deleted(change.versions[0])
                self.review_soon(state.key)
            else:
                queue.saw(change.new, time.time(), joining=change.old is None)

        def closed() -> None:
            self.limits.disconnected(state.key)
            cluster = self.fleet.cluster(state.key)
            if cluster is None or cluster.metadata.deletion_timestamp is not None:
                self.do(self.limits.cluster_changed(state.key, time.time(), served=False))

        queue = self.limits.connected(state.key, state.nodes.store, population, time.time())
        state.on_node_change.append(node_changed)
        if rules := state.informers.get(NodeFeatureRule):
            rules.subscribe(lambda _: self.review_soon(state.key))
        state.on_close.callback(closed)
        self.review_soon(state.key)

    def do(self, effects: Effects) -> None:
        for key in effects.reviews:
            self.review_soon(key, BULK)
        for budget in effects.stores:
            self.wake[type(budget.object)](budget.object.key)
        for budget, notice in effects.notices:
            self._announce(budget, notice)

    def review_soon(self, key: ObjectKey, priority: int = FRESH) -> None:
        """A cluster's own news goes first, so that one that has begun a change also finishes it."""
        if state := self.served.states.get(key):
            # The same event may disrupt more Nodes, and the gate must see them all.
            state.policies.wait_for_queued(_GATE)
            queue = self.limits.queues[key]
            due = TICK if queue.fresh else queue.last_review.at + TICK - time.time()
            self._gates.enqueue(key, after=min(max(due, 0), TICK), priority=priority)
            if queue.fresh:
                self._judging.begin_early(state)

    async def _review(self, key: ObjectKey) -> None:
        await catch_up(self._is_busy, LONGEST_YIELD + self.lag / 2)
        self._review_and_requeue(key)

    def _use_read(self, state: ClusterState) -> None:
        """Review without queueing, since a verdict or a reading is good only for a while.

        Behind a thousand other clusters, each would be too old by its turn, and none would go on.
        """

        async def review() -> None:
            await asyncio.sleep(0.001)  # The task that read must end, so that the next can begin.
            self._review_and_requeue(state.key)

        state.start(object(), review)

    def _review_and_requeue(self, key: ObjectKey) -> None:
        if (wait := self._review_now(key)) < math.inf:
            self._gates.enqueue(key, after=wait, priority=FRESH if wait < VERDICT_RENEWED else BULK)

    def _review_now(self, key: ObjectKey) -> float:
        """Return the seconds until the next review."""
        state, cluster = self.served.states.get(key), self.fleet.cluster(key)
        if state is None or cluster is None:
            return math.inf
        waits = state.starting or state.awaits_values or self.served.waits_for_relisting(state)
        if waits or not self._all_have_asked(state):
            return TICK if waits else BARRIER_CHECK
        limits, now = self.limits, time.time()
        queue = limits.queues[key]
        sources = prepare_review(limits, self.fleet, cluster, state.workload)
        self._judging.begin(state, cluster, now)
        was_complete = queue.last_review.complete
        nodes, again_at, effects = limits.review(cluster, now, sources)
        self.do(effects)
        self._rollouts.begin(state, now)
        for node in nodes:
            state.decide_again(node)
        for reviewed in self.on_review:
            reviewed(key, first=not was_complete)
        if state.restraint is not (restraint := limits.edits.restraint(cluster)):
            state.restraint = restraint
            for handler in self.on_restraint:
                handler(key)
        return min(max(again_at - now, TICK), math.inf if sources.complete else RECHECK)

    def _all_have_asked(self, state: ClusterState) -> bool:
        """Nodes ask when a worker takes them. While a worker hangs, they do not wait for one."""
        late = (name for name in state.policies.awaited(_GATE) if not state.node(name).has_asked)
        for name in islice(late, ASKED_AT_ONCE if state.has_stuck_worker else 0):
            self.ask(state, name)
            state.node(name).has_asked = True
        return next(late, None) is None

    def _note_blind(self, key: ObjectKey, why: str) -> None:
        queue = self.limits.queues[key]
        if why and why != queue.blind:
            message = f"each changed label and each new taint counts as harm, because {why}"
            structlog.get_logger().warning(message, reason="PodsUnknown", cluster=str(key))
        if why != queue.blind:
            queue.blind = why
            self.do(Effects(stores={each for each in self.limits.budgets if each.rule.scope}))

    def impact(self, cluster: ObjectKey, change: changes.Change) -> Sequence[Impact]:
        state = self.served.states.get(cluster)
        return state.impact.get(change, ()) if state else ()

    def forget_impact(self, cluster: ObjectKey, change: changes.Change) -> None:
        if state := self.served.states.get(cluster):
            state.impact.pop(change, None)

    async def store(self, informer: Objects[Any], budget: Budget) -> Kept | None:
        """Bring the object's annotations up to date. Return None if that took a write."""
        obj, now = budget.object, time.time()
        annotations, ending, released, again_at, effects = upkeep(self.limits, budget, now)
        self.do(effects)
        if not annotations:
            return Kept(max(again_at - now, 0), released)
        if (wait := self._stored_at.get(budget, -math.inf) + self.lag - time.monotonic()) > 0:
            return Kept(wait, released=False)
        self._stored_at[budget] = time.monotonic()
        # Other shards and people write these too, so the edit must be of the version that was read.
        # A write that changes nothing we read, such as clusterctl's of managedFields, is announced
        # to nobody, so only the cache has the version that it left.
        if (cached := informer.get(obj.key)) and cached.reads_same(obj):
            obj = cached
        metadata = {"resourceVersion": obj.metadata.resource_version, "annotations": annotations}
        await informer.patch(obj.key, {"metadata": metadata})
        if ending:
            self._announce(budget, ending)
        return None

    def _announce(self, budget: Budget, notice: Notice) -> None:
        log = structlog.get_logger()
        (log.warning if notice.warning else log.info)(
            notice.message, reason=notice.reason, budget=budget.name
        )
        if budget.object.metadata.uid:
            self._management.event(
                budget.object, notice.reason, notice.message, warning=notice.warning
            )


def _differs(change: Change[Any], annotation: str) -> bool:
    return len({e and e.metadata.annotations.get(annotation) for e in (change.old, change.new)}) > 1
