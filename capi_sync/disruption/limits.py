"""The manager's side of the limits: the budgets, and a queue for each cluster that it serves.

A change takes this path:

1. A Node's reconcile calls `restrict`. That leaves out of its plan what must wait, and queues it.
2. `review` holds what is past a limit, and gives places to the Nodes that may go.
3. A Node with a place is decided again, and its write is wrapped in `send` and `settle`.
4. `upkeep` says what to store on a budget's object. An approval comes back through `update`, and
   lets Nodes go at a later review, once their cluster's claim is stored.

The caller supplies the time. Nothing is called back: what is to be done next is returned as
`Effects`.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.lease import MAIN, shard_of
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.decision import Decision
from capi_sync.decision.evidence import Mark, render_record
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.node_plan import NodePlan
from capi_sync.disruption.budget import Budget, Standing
from capi_sync.disruption.budgets import Budgets, Counted, cluster_key
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.queue import ClusterQueue, Place, WriteResult
from capi_sync.disruption.review import Pending, Population, Situation, claims, review
from capi_sync.disruption.rule import Guard
from capi_sync.disruption.stored import CARRIED, Entry, Notice

LAPSE_PATIENCE = 10.0
"""Seconds for other shards to claim their share of an approval."""
CALM_CHECK = 30.0


@dataclass
class Effects:
    """What whoever runs the limits has to do."""

    reviews: set[ObjectKey] = field(default_factory=set)
    """The clusters to review soon."""
    stores: set[Budget] = field(default_factory=set)
    """The budgets whose annotations or status may be out of date."""
    notices: list[tuple[Budget, Notice]] = field(default_factory=list)


class Restricted(NamedTuple):
    plan: NodePlan
    going: Counted
    """The changes that count and have a place."""
    news: bool = False
    """The cluster must be reviewed."""


class Reviewed(NamedTuple):
    placed: list[str]
    """The Nodes to decide again, since they now have a place."""
    again_at: float
    effects: Effects


class Upkeep(NamedTuple):
    annotations: dict[str, str | None]
    """What to write to the budget's object. None removes one."""
    ending: Notice | None
    """Why that ends its approval. Announce it once it is written."""
    again_at: float
    effects: Effects


class Limits:
    def __init__(self, budgets: Budgets) -> None:
        self.budgets, self.main = budgets, budgets.shard == MAIN
        self.queues: dict[ObjectKey, ClusterQueue] = {}
        self._strayed: dict[str, dict[str, float]] = {}
        """By budget, the Clusters that it guards but no longer selects, each calm since when."""
        self._absent_since: dict[str, float] = {}

    # What is known of the budgets.

    def update(self, obj: Guard, now: float) -> Effects:
        known = self.budgets.get(source_name(obj))
        before, flaws = (known.standing, known.stored.flaws) if known else (None, ())
        budget, effects = self.budgets.update(obj, now), Effects()
        if budget is not known:
            before, flaws = None, ()
            self._strayed.pop(budget.name, None)
        for cluster in self.budgets.clusters if budget.rule.scope else ():
            if budget.rule.reaches(cluster.key) and self.budgets.owns(str(cluster.key)):
                self._follow(budget, cluster, now)
        if self.main:
            effects.notices += [(budget, e) for e in budget.stored.flaws if e not in flaws]
        self._changed(budget, before, effects)
        if budget.claimed:  # A claim may have been stored, or another shard's may have ended.
            effects.reviews |= self.queues.keys() & map(cluster_key, budget.entries.own)
        return effects

    def remove(self, name: str) -> Effects:
        effects = Effects()
        self._strayed.pop(name, None)
        if budget := self.budgets.remove(name):
            self._changed(budget, None, effects)
        return effects

    def close(self, reasons: dict[str, str]) -> Effects:
        """Say, by namespace, why its budgets are not known. Then nothing disruptive goes there."""
        if not self.budgets.close(reasons):
            return Effects()
        for queue in self.queues.values():
            queue.revoke_unused()
        return Effects(reviews=set(self.queues))

    def _changed(self, budget: Budget, before: Standing | None, effects: Effects) -> None:
        """What was let through on other terms says nothing about these."""
        if before != budget.standing:
            has_news = bool(budget.held or budget.stored.approved)
            for key, queue in self._reached(budget):
                queue.revoke(budget.name)
                if queue.waiting or has_news:
                    effects.reviews.add(key)
            effects.stores.add(budget)

    def _follow(self, budget: Budget, cluster: Cluster, now: float) -> None:
        """Record whether a budget guards one of this process's Clusters."""
        if (scope := budget.rule.scope) is None:
            return
        name, guards = str(cluster.key), budget.guards(cluster)
        strayed = self._strayed.setdefault(budget.name, {})
        if guards and not scope.selects(cluster):
            strayed.setdefault(name, now)
        else:
            strayed.pop(name, None)
        entry, guarded = budget.entries.of(name), scope.digest if guards else ""
        if entry.guarded != guarded:
            budget.put(entry.but(guarded=guarded))

    # What is known of the clusters.

    def connected(
        self, key: ObjectKey, nodes: Iterable[Node], population: Population, now: float
    ) -> ClusterQueue:
        """The cluster must then be reviewed."""
        queue = self.queues.setdefault(key, ClusterQueue(now))
        queue.population, queue.last_review = population, queue.last_review._replace(at=-math.inf)
        for node in nodes:
            queue.saw(node, now)
        return queue

    def cluster_changed(self, key: ObjectKey, now: float, *, served: bool) -> Effects:
        """Call this when a Cluster comes, goes, changes or moves between shards."""
        effects = Effects(reviews={key} if served else set())
        if not served:
            self.queues.pop(key, None)
        self.budgets.reconsider(key)
        name, cluster = str(key), self.budgets.clusters.get(key)
        owned = self.budgets.owns(name)
        for budget in self.budgets:
            if not served:
                budget.stop_serving(name)
            in_scope = budget.rule.scope is not None and budget.rule.reaches(key)
            has_entry = budget.concerns(name) or name in budget.stored.entries
            if not (in_scope or has_entry or budget.stored.damaged):
                continue
            before = budget.standing
            if budget.stored.damaged:
                self.budgets.update(budget.object, now)  # The damaged entry may be this Cluster's.
            if owned:
                budget.take_over(name)
            else:
                budget.hand_over(name)
                self._strayed.get(budget.name, {}).pop(name, None)
            if owned and cluster:
                self._follow(budget, cluster, now)
            self._changed(budget, before, effects)
            effects.stores.add(budget)
        return effects

    def _reached(self, budget: Budget) -> Iterator[tuple[ObjectKey, ClusterQueue]]:
        return ((key, queue) for key, queue in self.queues.items() if budget.rule.reaches(key))

    # One Node.

    def restrict(
        self, plan: NodePlan, now: float, *, paused: bool = False, asks: bool = True
    ) -> Restricted:
        """Return the plan less what must wait. With `asks`, the Node queues for that."""
        queue, name = self.queues[plan.context.cluster.key], plan.context.node.metadata.name
        counted = self.budgets.counted(plan, now, queue.young.get(name), queue.undone.get(name, ()))
        if not counted:
            return Restricted(plan, {}, asks and queue.withdraw(name))
        place = queue.places.get(name)
        granted = place.changes if place and now < place.until and not paused else {}
        going = {e: names for e, names in counted.items() if set(names) <= set(granted.get(e, ()))}
        news = asks and queue.wait(name, frozenset(counted), paused, now)
        if asks and place and not going:
            queue.to_the_back(name, now)
            news = True
        return Restricted(self.budgets.without(plan, counted, going), going, news)

    def send(self, cluster: ObjectKey, decision: Decision, going: Counted, now: float) -> Decision:
        """Return the decision with the record that its requests are to leave on the Node."""
        if not going and decision.record is None:
            return decision
        queue, node = self.queues[cluster], decision.node.metadata.name
        earlier = queue.marks.of(node).items()
        kept = {name: mark for name, mark in earlier if self.budgets.still_counts(name, mark, now)}
        if not going:
            return decision if kept else replace(decision, record=None)
        marks: dict[str, Mark] = {}
        for change, names in going.items():
            for name in names:
                budget, approval = self.budgets[name], (kept | marks).get(name, Mark(now)).approval
                if budget.approval and budget.approves(change, str(cluster)):
                    approval = budget.approval.id
                marks[name] = Mark(now, approval)
        queue.send(node, marks)
        disrupts = frozenset(each.key for each in going)
        return replace(decision, record=render_record(kept | marks), disrupts=disrupts)

    def settle(
        self,
        cluster: ObjectKey,
        node: str,
        going: Counted,
        result: WriteResult,
        now: float,
        undone: Collection[Key],
    ) -> bool:
        """Return whether to review the cluster. `undone` has the keys that admission took back."""
        if (queue := self.queues.get(cluster)) is None:
            return False
        keys, written = {each.key for each in going}, result is WriteResult.WRITTEN
        lost = keys.intersection(undone)
        queue.note_undone(node, lost, keys if written else ())
        queue.settle(node, going, WriteResult.UNKNOWN if lost else result, now)
        # While a batch is being written, nothing that the gate reads changes for the better.
        return bool(lost) or not written or not queue.places

    # One cluster.

    def review(self, cluster: Cluster, now: float, *, complete: bool = True) -> Reviewed:
        """Every Node must have been decided. Unless `complete`, a source is still to speak."""
        queue, effects = self.queues[cluster.key], Effects()
        if now < queue.settles_at() or queue.population is None:
            return Reviewed([], max(queue.settles_at(), now), effects)
        asking = queue.begin_review(now, partial(self.budgets.still_counts, now=now))
        situation = Situation(
            cluster=str(cluster.key),
            pending=Pending(self.budgets, cluster, asking),
            marks=queue.marks,
            population=queue.population,
            complete=complete and not cluster.paused and not self.budgets.closed(cluster.key),
            batch_bases=queue.last_review.batch_bases,
            taken_over_at=queue.taken_over_at,
        )
        for budget, entry, progressed_at in claims(situation, now):
            before = budget.standing
            if approved := budget.claim(entry, progressed_at):
                effects.notices.append((budget, approved))
            self._changed(budget, before, effects)

        # Only now, since a claim that makes an approval lapse takes its places back.
        placed = {node: place.changes for node, place in queue.places.items()}
        last, result = queue.last_review, review(replace(situation, placed=placed), now)
        for budget, entry, waiting, held in result.holds:
            before = budget.standing
            budget.hold(entry, waiting)
            self._changed(budget, before, effects)
            effects.stores.add(budget)
            effects.notices += [(budget, held)] if held else []
        for source in last.stopped_by.keys() | result.stopped_by.keys():
            # A policy's status names the budgets that it waits for.
            moved = last.stopped_by.get(source) != result.stopped_by.get(source)
            if moved and (policy := self.budgets.get(source)):
                effects.stores.add(policy)
        queue.places |= {node: Place(*place) for node, place in result.going.items()}
        queue.last_review = result._replace(holds=[], going={})
        return Reviewed(list(result.going), min(result.again_at, queue.next_expiry(now)), effects)

    # One budget.

    def upkeep(self, budget: Budget, now: float, *, connecting: bool) -> Upkeep:
        """End what time has ended, and return what to store.

        `connecting` says that a cluster within its reach has not had its first chance to connect.
        """
        before, effects = budget.standing, Effects()
        again_at = min(self._let_strays_go(budget, now, effects), self._forget_absent(budget, now))
        self._changed(budget, before, effects)
        ending = self._ending(budget, now, connecting) if self.main else math.inf
        notice, again_at = (
            (ending, again_at) if isinstance(ending, Notice) else (None, min(ending, again_at))
        )
        # Only a budget ever asks whether a Node is new to a spec.
        asked = bool(budget.rule.counts) or any(each.rule.scope for each in self.budgets)
        annotations = budget.annotation_changes(
            main=self.main, ending=notice is not None, with_spec_seen=asked
        )
        return Upkeep(annotations, notice, again_at, effects)

    def _let_strays_go(self, budget: Budget, now: float, effects: Effects) -> float:
        """Stop guarding each Cluster that has left and has then been calm for ten minutes."""
        strayed = self._strayed.get(budget.name, {})
        for name, calm_since in list(strayed.items()):
            key = cluster_key(name)
            queue, cluster = self.queues.get(key), self.budgets.clusters.get(key)
            decided = queue and queue.population and queue.last_review.at > -math.inf
            if not budget.entries.of(name).guarded:
                del strayed[name]
            elif not (queue and decided and cluster) or cluster.paused or queue.waiting:
                strayed[name] = now
            elif now >= calm_since + WINDOW:
                del strayed[name]
                budget.put(budget.entries.of(name).but(guarded=""))
                self.budgets.reconsider(key)
                effects.stores.add(budget)
        return now + CALM_CHECK if strayed else math.inf

    def _forget_absent(self, budget: Budget, now: float) -> float:
        """End the entries of Clusters that have been gone for ten minutes. Return the next time."""
        again_at = math.inf
        for name, entry in list(budget.entries.own.items()):
            found = self.budgets.clusters.get(key := cluster_key(name))
            if key in self.queues or (found and found.metadata.deletion_timestamp is None):
                self._absent_since.pop(name, None)
            elif entry.held or entry.guarded or (entry.approval and not entry.finished):
                if now < (ends := self._absent_since.setdefault(name, now) + WINDOW):
                    again_at = min(again_at, ends)
                    continue
                spent = Entry(cluster=name, approval=entry.approval, claimed=entry.claimed)
                budget.put(spent.but(finished=bool(entry.approval)))
        return again_at

    def _ending(self, budget: Budget, now: float, connecting: bool) -> Notice | float:
        """Return why the budget's approval ends now, or else when to ask again."""
        if notice := budget.lapse():
            return notice
        if (approval := budget.approval) is None:
            return math.inf
        seen = {str(key): queue for key, queue in self._reached(budget) if queue.population}
        if connecting or any(each.last_review.at < budget.approved_at for each in seen.values()):
            return now + 1
        shares, claimed = budget.claims, budget.claimed
        if not all(each.finished for each in shares) or (approval.from_git and not claimed):
            return math.inf
        if claimed < approval.nodes:
            # A cluster that holds something, and that we cannot see, may yet claim its share.
            if set(budget.held_in) - seen.keys() - {each.cluster for each in shares}:
                return math.inf
            sharded = any(shard_of(each) != MAIN for each in self.budgets.clusters)
            if (sharded or budget.held) and now < (ends := budget.approved_at + LAPSE_PATIENCE):
                return ends
        why = "its change is done" if claimed else "no change that it covers is pending"
        return Notice("ApprovalLapsed", f"the approval has lapsed: {why}", warning=not claimed)

    def used(self, budget: Budget) -> int:
        """Return how many of this process's Nodes have been disrupted under the approval."""
        carried = budget.entries.own[CARRIED].claimed if CARRIED in budget.entries.own else 0
        if (approval := budget.approval) is None:
            return carried
        queues = self._reached(budget)
        return carried + sum(len(q.marks.under(budget.name, approval.id)) for _, q in queues)

    def pending(self, budget: Budget) -> int:
        return sum(q.last_review.pending.get(budget.name, 0) for _, q in self._reached(budget))

    def waits_for(self, source: str) -> list[str]:
        stopped_by = {key: queue.last_review.stopped_by for key, queue in self.queues.items()}
        return self.budgets.waits_for(source, stopped_by)
