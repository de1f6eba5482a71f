"""The limits of a fleet: every budget, and each cluster's queue. The caller supplies the time.

A Node's reconcile calls `restrict`, which leaves out of its plan what must wait, and puts the Node
in its cluster's queue. `review` runs the gate on that queue, and gives places. A Node with a place
is decided again, and its write is wrapped in `send` and `settle`. The manager and `plan` both do
it this way.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.lease import MAIN, shard_of
from capi_sync.api.meta import ObjectKey
from capi_sync.api.store import Store
from capi_sync.decision.decision import Decision
from capi_sync.decision.evidence import Mark, render_record
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.node_plan import NodePlan
from capi_sync.disruption.budget import CARRIED, Budget, Notice
from capi_sync.disruption.changes import Disruption, disruptions, holding
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.queue import ANY_BUDGET, YOUTH, ClusterQueue, WriteResult
from capi_sync.disruption.review import CLOSED, Review
from capi_sync.disruption.stored import Entry, Guard

LAPSE_PATIENCE = 10.0
"""Seconds for other shards to claim their share of an approval."""
CALM_CHECK = 30.0


class Restricted(NamedTuple):
    plan: NodePlan
    going: dict[Disruption, Sequence[str]]
    """The disruptions that count and have a place, each with its budgets."""


@dataclass
class Listener:
    """Whoever runs the limits is told what there is to do."""

    review: Callable[[ObjectKey], None] = lambda _: None
    store: Callable[[Budget], None] = lambda _: None
    notice: Callable[[Budget, Notice], None] = lambda _budget, _notice: None


class Limits:
    def __init__(self, system_namespace: str, clusters: Store[Cluster], shard: str | None) -> None:
        """`clusters` has those of every shard. Without a `shard`, it is a preview of them all."""
        self.listener = Listener()
        self.budgets: dict[str, Budget] = {}
        """Every policy is one, even if it has no `rollout`."""
        self.queues: dict[ObjectKey, ClusterQueue] = {}
        self.preview, self.main = shard is None, shard == MAIN
        self._system_namespace, self._clusters, self._shard = system_namespace, clusters, shard
        self._closed: dict[str, str] = {}
        self._selecting: dict[ObjectKey, tuple[Cluster, list[Budget]]] = {}
        self._absent_since: dict[str, float] = {}

    # What is known of the budgets.

    def update(self, obj: Guard, now: float) -> Budget:
        budget = self.budgets.get(name := source_name(obj))
        if budget is None or budget.object.metadata.uid != obj.metadata.uid:
            served = (str(each.key) for each in self._clusters if self._owns(str(each.key)))
            local = f"{self._system_namespace}/local"
            budget = self.budgets[name] = Budget(obj, self._system_namespace, [*served, local])
            before, flaws = None, []
        else:
            before, flaws = budget.standing, budget.flaws
        budget.update(obj, self._owns, (str(each.key) for each in self._clusters), now)
        for cluster in () if budget.is_policy else self._clusters:
            if self._owns(str(cluster.key)):
                budget.follow(cluster, now)
        for flaw in budget.flaws if self.main else ():
            if flaw not in flaws:
                self.listener.notice(budget, flaw)
        self.changed(budget, before)
        for key in self.queues if budget.claims else ():
            if str(key) in budget.own:
                self.listener.review(key)
        return budget

    def remove(self, name: str) -> None:
        if budget := self.budgets.pop(name, None):
            self.changed(budget, None)

    def close(self, reasons: dict[str, str]) -> None:
        """Say, by namespace, why its budgets are not known. Then nothing disruptive goes there."""
        if reasons != self._closed:
            self._closed = reasons
            for key, queue in self.queues.items():
                for node in [node for node, place in queue.places.items() if not place.sending]:
                    del queue.places[node]
                self.listener.review(key)

    def closed(self, cluster: ObjectKey) -> str:
        return self._closed.get(self._system_namespace) or self._closed.get(cluster.namespace, "")

    def selecting(self, cluster: Cluster) -> list[Budget]:
        """Return the NodeChangeBudgets that guard a cluster."""
        known = self._selecting.get(cluster.key)
        if known is None or known[0] is not cluster:
            found = [
                b for _, b in sorted(self.budgets.items()) if not b.is_policy and b.guards(cluster)
            ]
            known = self._selecting[cluster.key] = cluster, found
        return known[1]

    def touched(self, cluster: Cluster, change: Disruption) -> list[str]:
        """A key is guarded by its holder, by whoever takes it, and by the cluster's budgets."""
        policies = (
            self.budgets.get(name) for name in dict.fromkeys((change.holder, change.source))
        )
        guards = [*filter(None, policies), *self.selecting(cluster)]
        names = [each.name for each in guards if change.kind in each.counts]
        return [*names, CLOSED] if self.closed(cluster.key) else names

    def changed(self, budget: Budget, before: object) -> None:
        """What was let through on other terms says nothing about these."""
        if before != budget.standing:
            if not budget.is_policy:
                self._selecting.clear()
            for key, queue in self._reached(budget):
                queue.revoke(budget.name)
                if queue.waiting or budget.held or budget.approved:
                    self.listener.review(key)
            self.listener.store(budget)

    def _owns(self, cluster: str) -> bool:
        found = self._clusters.get(_key(cluster))
        return self._shard in (None, shard_of(found) if found else MAIN)

    # What is known of the clusters.

    def connected(
        self,
        key: ObjectKey,
        nodes: Iterable[Node],
        population: Callable[[str], Collection[str]],
        now: float,
    ) -> ClusterQueue:
        queue = self.queues.setdefault(key, ClusterQueue(now))
        queue.population, queue.connected, queue.reviewed_at = population, True, -math.inf
        for node in nodes:
            queue.saw(node, now)
        self.listener.review(key)
        return queue

    def disconnected(self, key: ObjectKey) -> None:
        """The marks stay, since they may be all that knows of a write or of a deleted Node."""
        if queue := self.queues.get(key):
            queue.connected, queue.population, queue.stopped_by = False, lambda _: (), {}
            queue.waiting.clear()
            queue.places.clear()

    def cluster_changed(self, key: ObjectKey, now: float, *, served: bool) -> None:
        """Call this when a Cluster comes, goes, changes or moves between shards."""
        self._selecting.pop(key, None)
        if served:
            self.listener.review(key)
        else:
            self.queues.pop(key, None)
        for budget in list(self.budgets.values()):
            if not served:
                budget.new_in -= {str(key)}
                budget.waiting.pop(str(key), None)
            if not budget.is_policy or any(entry.cluster == str(key) for entry in budget.entries):
                self.update(budget.object, now)
                self.listener.store(budget)

    # One Node.

    def disruptions(self, plan: NodePlan, now: float) -> dict[Disruption, Sequence[str]]:
        """Return the changes that count against some budget, each with its budgets."""
        cluster, node = plan.context.cluster, plan.context.node
        queue = self.queues[cluster.key]

        def is_held(change: Disruption) -> bool:
            guards = filter(None, map(self.budgets.get, self.touched(cluster, change)))
            return any(each.holds(change.change) for each in guards)

        def is_new(source: str) -> bool:
            born = node.metadata.creation_timestamp
            if born is None or now - born.timestamp() >= YOUTH:
                return False
            if (policy := self.budgets.get(source)) is None:
                return True
            # The timestamp has whole seconds and another clock, so what we saw counts too.
            seen, joining = queue.first_seen.get(node.metadata.name, (now, False))
            return seen > policy.spec_seen and born.timestamp() + joining > policy.spec_seen

        found = disruptions(
            plan.decision, is_new, is_held, queue.undone.get(node.metadata.name, ())
        )
        return {each: names for each in found if (names := self.touched(cluster, each))}

    def restrict(
        self, plan: NodePlan, now: float, *, paused: bool = False, asks: bool = True
    ) -> Restricted:
        """Return the plan less what must wait. With `asks`, the Node queues for that."""
        key, name = plan.context.cluster.key, plan.context.node.metadata.name
        queue = self.queues[key]
        counted = self.disruptions(plan, now) if self.budgets or self._closed else {}
        if not counted:
            if asks and queue.withdraw(name):
                self.listener.review(key)
            return Restricted(plan, {})
        place = queue.places.get(name)
        granted = place.changes if place and now < place.until and not paused else {}
        going = {
            each: names
            for each, names in counted.items()
            if set(names) <= set(granted.get(each, ()))
        }
        if asks:
            news = queue.wait(name, frozenset(counted), paused, now)
            if place and not going:
                queue.to_the_back(name, now)
            if news or (place and not going):
                self.listener.review(key)
        return Restricted(self.without(plan, counted, going), going)

    def without(
        self,
        plan: NodePlan,
        counted: dict[Disruption, Sequence[str]],
        going: Collection[Disruption],
    ) -> NodePlan:
        if not (blocked := {each: names for each, names in counted.items() if each not in going}):
            return plan
        names = sorted({name for each in blocked.values() for name in each})
        policies = {name for name in names if name in self.budgets and self.budgets[name].is_policy}
        reason = f"waits for {' and '.join(names)}"
        return holding(plan, [d.key for d in blocked], policies, {d.key for d in going}, reason)

    def send(
        self, key: ObjectKey, decision: Decision, going: dict[Disruption, Sequence[str]], now: float
    ) -> Decision:
        """Return the decision with the record that its requests are to leave on the Node."""
        queue, name = self.queues[key], decision.node.metadata.name
        if not going and decision.record is None:
            return decision
        known = {
            b: mark for b, mark in queue.marks.get(name, {}).items() if self.counts(b, mark, now)
        }
        if not going:
            return decision if known else replace(decision, record=None)
        marks: dict[str, Mark] = {}
        for each, names in going.items():
            for budget in map(self.budgets.__getitem__, names):
                earlier = marks.get(budget.name) or known.get(budget.name)
                approval = earlier.approval if earlier else ""
                if budget.approval and budget.approves(each, str(key)):
                    approval = budget.approval.id
                marks[budget.name] = Mark(now, approval)
        queue.send(name, marks)
        record = render_record(known | marks)
        return replace(decision, record=record, disrupts=frozenset(each.key for each in going))

    def settle(
        self,
        key: ObjectKey,
        node: str,
        going: dict[Disruption, Sequence[str]],
        result: WriteResult,
        now: float,
        undone: Collection[Key] = (),
    ) -> None:
        """`undone` has the keys that the reply showed not to be as they were sent."""
        if (queue := self.queues.get(key)) is None:
            return
        lost = {each.key for each in going}.intersection(undone)
        kept = queue.undone.pop(node, set())
        if result is WriteResult.WRITTEN:
            kept.difference_update(each.key for each in going)
        if kept | lost:
            queue.undone[node] = kept | lost
        queue.settle(node, going, WriteResult.UNKNOWN if lost else result, now)
        # While a batch is being written, nothing that the gate reads changes for the better.
        if lost or result is not WriteResult.WRITTEN or not queue.places:
            self.listener.review(key)

    def counts(self, name: str, mark: Mark, now: float) -> bool:
        """Whether a Node's mark still matters."""
        if name == ANY_BUDGET:
            return now - mark.at < max(
                WINDOW, *(each.interval for each in self.budgets.values()), 0
            )
        if (budget := self.budgets.get(name)) is None:
            return now - mark.at < WINDOW or bool(self._closed)
        approved = budget.approved is not None and budget.approved.id == mark.approval
        return approved or now - mark.at < max(WINDOW, budget.interval)

    # One cluster, and one budget.

    def review(
        self, cluster: Cluster, now: float, *, complete: bool = True
    ) -> tuple[list[str], float]:
        """Run the gate. Return the Nodes that got a place, and when to run it again at the latest.

        Every Node must have been decided. Unless `complete`, changes may be pending that no Node
        has asked for, so no hold ends.
        """
        queue = self.queues[cluster.key]
        if not self.preview and now < queue.settles_at():
            return [], queue.settles_at()
        return Review(self, cluster, now, complete).run()

    def forget_absent(self, budget: Budget, now: float) -> float:
        """End the entries of Clusters that have been gone for ten minutes. Return the next time."""
        before = budget.standing
        again_at = self._let_go_of_relabelled(budget, now)
        for name, entry in budget.own.items():
            key = _key(name)
            found = self._clusters.get(key)
            if key in self.queues or (found and found.metadata.deletion_timestamp is None):
                self._absent_since.pop(name, None)
            elif entry.held or entry.guarded or (entry.approval and not entry.finished):
                ends = self._absent_since.setdefault(name, now) + WINDOW
                if now >= ends:
                    ended = Entry(cluster=name, approval=entry.approval, claimed=entry.claimed)
                    budget.left_at.pop(name, None)
                    budget.own[name] = ended.model_copy(update={"finished": bool(entry.approval)})
                else:
                    again_at = min(again_at, ends)
        budget.recount()
        if before != budget.standing:
            self.changed(budget, before)
        return again_at

    def _let_go_of_relabelled(self, budget: Budget, now: float) -> float:
        """Stop guarding each Cluster that has left and has then been calm for ten minutes."""
        for name in list(budget.left_at):
            key = _key(name)
            queue, cluster = self.queues.get(key), self._clusters.get(key)
            decided = queue and queue.connected and queue.reviewed_at > -math.inf
            if not (queue and decided and cluster) or cluster.paused or queue.waiting:
                budget.left_at[name] = now
            elif now >= budget.left_at[name] + WINDOW:
                budget.let_go(name)
        return now + CALM_CHECK if budget.left_at else math.inf

    def ending(self, budget: Budget, now: float, *, connecting: bool) -> Notice | float:
        """Return why the budget's approval ends now, or else when to ask again.

        `connecting` says that a cluster within its reach has not had its first chance to connect.
        """
        if notice := budget.lapse():
            return notice
        if (approval := budget.approval) is None:
            return math.inf
        reached = [queue for _, queue in self._reached(budget) if queue.connected]
        if connecting or any(queue.reviewed_at < budget.approved_seen for queue in reached):
            return now + 1
        from_git, claimed = approval.generation is None, sum(each.claimed for each in budget.claims)
        if not all(each.finished for each in budget.claims) or (from_git and not claimed):
            return math.inf
        ends = -math.inf
        if claimed < approval.nodes:
            sharded = any(shard_of(each) != MAIN for each in self._clusters)
            ends = budget.approved_seen + LAPSE_PATIENCE if sharded or budget.held else ends
            # A cluster that holds something, and that we cannot see, may yet claim its share.
            seen = {str(key) for key, queue in self._reached(budget) if queue.connected}
            if set(budget.held_in) - seen - {each.cluster for each in budget.claims}:
                return math.inf
        if now < ends:
            return ends
        why = "its change is done" if claimed else "no change that it covers is pending"
        return Notice("ApprovalLapsed", f"the approval has lapsed: {why}", warning=not claimed)

    def used(self, budget: Budget) -> int:
        """Return how many of this process's Nodes have been disrupted under the approval."""
        marks = (
            each.get(budget.name)
            for _, queue in self._reached(budget)
            for each in queue.marks.values()
        )
        approval = budget.approval.id if budget.approval else None
        carried = budget.own[CARRIED].claimed if CARRIED in budget.own else 0
        return carried + sum(mark is not None and mark.approval == approval for mark in marks)

    def pending(self, budget: Budget) -> int:
        return sum(queue.pending.get(budget.name, 0) for _, queue in self._reached(budget))

    def waits_for(self, source: str) -> list[str]:
        """Return the other budgets for which a source's changes wait, each with why."""
        found = set()
        for key, queue in self.queues.items():
            for name in queue.stopped_by.get(source, ()):
                if name == CLOSED:
                    found.add(f"the budgets to be known ({self.closed(key)})")
                elif name != source and (budget := self.budgets.get(name)):
                    found.add(f"approval of {name}" if budget.held else f"a batch of {name}")
        return sorted(found)

    def _reached(self, budget: Budget) -> Iterator[tuple[ObjectKey, ClusterQueue]]:
        for key, queue in self.queues.items():
            if budget.reaches_all or key.namespace == budget.object.metadata.namespace:
                yield key, queue


def _key(cluster: str) -> ObjectKey:
    namespace, _, name = cluster.partition("/")
    return ObjectKey(namespace, name)
