"""The manager's side of the limits: the budgets, and a queue for each cluster that it serves.

A change takes this path:

1. A Node's reconcile calls `restrict`. That leaves out of its plan what must wait, and queues it.
2. `to_judge` says which changes need a verdict on what they do to Pods.
3. `review` holds what is past a limit, and gives places to the Nodes that may go.
4. A Node with a place is decided again, and its write is wrapped in `send` and `settle`.
5. `upkeep` says what to store on a budget's object. An approval comes back through `update`, and
   lets Nodes go at a later review, once their cluster's claim is stored.

The caller supplies the time. Nothing is called back: what is to be done next is returned as
`Effects`.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.lease import MAIN
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import EVICTING, Key
from capi_sync.disruption.budget import UNHEALTHY, Budget, Standing, labels_digest, skip_advice
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Change, Disruption, Harm
from capi_sync.disruption.edits import UNRESTRAINED, Edits, Restraint
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.health import Reading
from capi_sync.disruption.queue import STAGE_PATIENCE, ClusterQueue, Going, WriteResult
from capi_sync.disruption.review import (
    ClusterReview,
    Pending,
    Population,
    Situation,
    claims,
    review,
)
from capi_sync.disruption.rollouts import Pace, Rollouts, keep_stage
from capi_sync.disruption.rule import Guard
from capi_sync.disruption.stages import Connections, all_clusters
from capi_sync.disruption.stored import CARRIED, Notice, cluster_key

DOUBT_PATIENCE = 2.0
"""Seconds after which a Node's other changes no longer wait for the answer to one."""
VERDICT_PATIENCE = 5.0
"""Seconds after which a joining Node no longer waits for the verdict on an edit."""
CONNECTED_PATIENCE, CONNECTING_PATIENCE = 60.0, 3.0
"""Seconds for which an edit waits in one cluster for another to judge it."""
_MOST_OPEN = 64

Asked = Mapping[str, frozenset[Disruption]]
"""By Node."""


@dataclass
class Effects:
    """What whoever runs the limits has to do."""

    reviews: set[ObjectKey] = field(default_factory=set)
    """The clusters to review soon."""
    stores: set[Budget] = field(default_factory=set)
    """The budgets whose annotations or status may be out of date."""
    notices: list[tuple[Budget, Notice]] = field(default_factory=list)


class Reviewed(NamedTuple):
    nodes: list[str]
    """Those to decide again, since they now have a place or an answer."""
    again_at: float
    effects: Effects


class Sources(NamedTuple):
    """How far one cluster's sources of keys have spoken."""

    complete: bool = True
    """None is still to say what it wants."""
    is_known: Callable[[str], bool] = lambda _: True
    """The same of one policy."""
    rules: str = ""
    """The version of the feature rules."""


class Limits:
    def __init__(self, budgets: Budgets, connections: Connections) -> None:
        self.budgets, self.connections, self.main = budgets, connections, budgets.shard == MAIN
        self.queues: dict[ObjectKey, ClusterQueue] = {}
        self.edits = Edits(budgets, self._served, self._patience)
        self.restrained: dict[ObjectKey, dict[str, Restraint]] = {}
        """By cluster and Node, the restraint under which it was last decided, if any."""
        self.calm_since: dict[tuple[str, str], float] = {}
        """By budget and cluster, since when there has been no reason to keep its entry."""

    @property
    def crowding(self) -> int:
        """Work that is done again and again for each cluster waits longer in a large fleet."""
        return len(self.queues) // 50

    def clusters(self) -> Iterator[Cluster]:
        return all_clusters(self.budgets, self.connections)

    def _served(self) -> Iterator[Cluster]:
        return (each for each in self.clusters() if self.budgets.owns(str(each.key)))

    def _patience(self, key: ObjectKey) -> float:
        if key in self.queues and self.queues[key].population:
            return CONNECTED_PATIENCE + 10 * self.crowding
        return 0 if self.connections.is_down(key) else CONNECTING_PATIENCE

    # What is known of the budgets.

    def update(self, obj: Guard, now: float) -> Effects:
        known = self.budgets.get(source_name(obj))
        before, flaws = (known.standing, known.stored.flaws) if known else (None, ())
        rule = known and known.rule
        unstored = (
            {e.cluster for e in known.claims if not known.claim_is_stored(e.cluster)}
            if known
            else set()
        )
        budget, effects = self.budgets.update(obj, now), Effects()
        if budget is not known:
            before, flaws = None, ()
        self.edits.changed()
        if budget.rule.source and (
            budget is not known or (rule and rule.version != budget.rule.version)
        ):
            self.edits.superseded(budget.name)
            effects.reviews.update(key for key, _ in self.reached(budget))
            effects.stores.update(each for each in self.budgets if each.rule.scope and each.held)
        effects.stores.update(each for each in self.budgets if budget.name in each.entries.steps)
        if budget.rule.scope and budget.rule != rule:  # Their stages may now contradict its own.
            effects.stores.update(each for each in self.budgets if each.rule.stages)
        for cluster in self._served() if budget.rule.scope else ():
            if budget.rule.reaches(cluster.key):
                _follow(budget, cluster)
        if self.main:
            effects.notices += [(budget, e) for e in budget.stored.flaws if e not in flaws]
        self.changed(budget, before, effects)
        # A claim may have been stored. And one that waits for more of its change may now end.
        for entry in budget.claims:
            queue = self.queues.get(key := cluster_key(entry.cluster))
            idle = queue and not (entry.finished or queue.last_review.pending.get(budget.name))
            if queue and (idle or entry.cluster in unstored or budget is not known):
                effects.reviews.add(key)
        return effects

    def remove(self, name: str, now: float) -> Effects:
        if name == self.budgets.built_in.name:
            return self.update(self.budgets.stand_in, now)
        effects = Effects()
        if budget := self.budgets.remove(name):
            self.edits.superseded(name)
            self.changed(budget, None, effects)
            effects.stores.update(
                each for each in self.budgets if name in each.entries.steps or each.rule.stages
            )
        return effects

    def close(self, reasons: dict[str, str], *, listed: bool) -> Effects:
        """Say, by namespace, why its budgets are not known. Then nothing disruptive goes there.

        Until a list has been tried, any of them may say that all is paused.
        """
        if not self.budgets.close(reasons, listed=listed):
            return Effects()
        self.edits.changed()
        for queue in self.queues.values():
            queue.revoke()
        return Effects(reviews=set(self.queues))

    def changed(self, budget: Budget, before: Standing | None, effects: Effects) -> None:
        """What was let through on other terms says nothing about these."""
        if before != budget.standing:
            self.edits.changed()
            has_news = bool(budget.held or budget.stored.approved)
            for key, queue in self.reached(budget):
                queue.revoke(budget.rule.source)
                if queue.waiting or has_news or self.restrained.get(key) or self.edits.has_any(key):
                    effects.reviews.add(key)
            effects.stores.add(budget)
            # A policy's status says so if another object holds its change.
            for each in budget.held ^ (before.held if before else frozenset()):
                if isinstance(each, Change) and (policy := self.budgets.get(each.subject)):
                    effects.stores.add(policy)

    def reached(self, budget: Budget) -> Iterator[tuple[ObjectKey, ClusterQueue]]:
        return ((key, queue) for key, queue in self.queues.items() if budget.rule.reaches(key))

    # What is known of the clusters.

    def connected(
        self, key: ObjectKey, nodes: Iterable[Node], population: Population, now: float
    ) -> ClusterQueue:
        """The cluster must then be reviewed."""
        queue = self.queues.setdefault(key, ClusterQueue(now))
        queue.population = population
        for node in nodes:
            queue.saw(node, now)
        return queue

    def disconnected(self, key: ObjectKey) -> None:
        if queue := self.queues.get(key):
            queue.disconnected()
        self.edits.forget(key)
        self.restrained.pop(key, None)

    def cluster_changed(self, key: ObjectKey, now: float, *, served: bool) -> Effects:
        """Call this when a Cluster comes, goes, changes or moves between shards."""
        effects = Effects(reviews={key} if served else set())
        if not served:
            self.disconnected(key)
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
            if owned and cluster:
                _follow(budget, cluster)
            self.changed(budget, before, effects)
            effects.stores.add(budget)
        if cluster and (queue := self.queues.get(key)):  # Other budgets may guard it now.
            queue.revoke_if(lambda e, c: c.guards != self.budgets.charge(cluster, e, Harm()).guards)
        self.edits.changed()
        return effects

    # One Node.

    def settle(
        self,
        cluster: ObjectKey,
        node: str,
        going: Going,
        result: WriteResult,
        now: float,
        undone: Collection[Key],
    ) -> bool:
        """Return whether to review the cluster. `undone` has the keys that admission took back."""
        if (queue := self.queues.get(cluster)) is None:
            return False
        keys, written = {each.key for each in going}, result is WriteResult.WRITTEN
        lost = {each.key for each, charge in going.items() if charge.counts}.intersection(undone)
        queue.note_undone(node, lost, keys if written else ())
        queue.settle(node, going, WriteResult.UNKNOWN if lost else result, now)
        # While a batch is being written, nothing that the gate reads changes for the better.
        return bool(lost) or not written or not queue.places or node in queue.waiting

    def begun(
        self,
        cluster: ObjectKey,
        node: str,
        result: WriteResult,
        now: float,
        undone: Collection[Key],
    ) -> WriteResult:
        """Take the result of writing the taint that precedes evictions, and return what it is."""
        refused = result is WriteResult.REFUSED or EVICTING in undone
        if (queue := self.queues.get(cluster)) and (known := queue.waiting.get(node)):
            known.refusal = f"admission keeps off the taint {EVICTING.name}" if refused else ""
            known.tried_at = now
        return WriteResult.REFUSED if refused else result

    # One cluster.

    def to_judge(
        self, cluster: Cluster, now: float, busy: Set[Change] = frozenset()
    ) -> tuple[Asked, Asked]:
        """Return the changes that need a verdict, and all those that are not stopped.

        Those that are `busy` are being judged already.
        """
        queue = self.queues[cluster.key]
        due = queue.unjudged(now, partial(self.budgets.needs_verdict, cluster), busy)
        asked, others = {}, {}
        for name, known in queue.waiting.items() if due else ():
            changes = frozenset() if known.asking.paused else known.asking.changes
            if own := frozenset(each for each in changes if each.part_of in due):
                asked[name] = own
            if rest := frozenset(e for e in changes if not queue.last_review.stops(e)):
                others[name] = rest
        return asked, others

    def review(self, cluster: Cluster, now: float, sources: Sources = Sources()) -> Reviewed:  # noqa: B008
        """Every Node must have been decided."""
        queue, effects = self.queues[cluster.key], Effects()
        if now < queue.settles_at() or queue.population is None:
            return Reviewed([], max(queue.settles_at(), now), effects)
        queue.held_patience = min(30.0 * self.crowding, STAGE_PATIENCE)
        asking = queue.begin_review(now, partial(self.budgets.still_counts, now=now))
        pending = Pending(self.budgets, cluster, asking, now)
        situation = Situation(
            cluster=str(cluster.key),
            pending=pending,
            marks=queue.marks,
            population=queue.population,
            complete=sources.complete
            and not cluster.paused
            and not self.budgets.closed(cluster.key),
            batch_bases=queue.last_review.batch_bases,
            taken_over_at=queue.taken_over_at,
            blind=queue.blind,
        )

        def is_known(policy: str) -> bool:
            return self.budgets.listed and sources.is_known(policy)

        unknown = frozenset(e.name for e in self.budgets.edited_in(cluster) if not is_known(e.name))
        self._claim(situation, now, effects)
        rollouts = Rollouts(
            self.budgets,
            self.connections,
            cluster,
            queue,
            pending,
            situation.complete,
            unknown,
            now,
        )
        pace = self._advance(rollouts, effects)
        result = self._hold_and_place(replace(situation, brakes=pace.brakes), queue, now, effects)
        result = result._replace(waits=pace.waits)
        queue.read_at = now if pace.unread & result.slowed else pace.read_at
        if result.not_due:
            queue.revoke_if(lambda each, _: each.part_of in result.not_due)
        # The others were judged without a change that was stopped, so all are judged again.
        if queue.outdate(released := result.released_since(queue.last_review)):
            queue.outdate(others := pending.asked.keys() - result.stopped)
            unjudged = result.unjudged | released | others
            queue.last_review = result._replace(holds=[], going={}, unjudged=unjudged)
            return Reviewed([], now, effects)

        overdue = now >= queue.in_doubt_since + VERDICT_PATIENCE
        effects.reviews |= self.edits.decide(cluster, pending, result, is_known, overdue=overdue)
        placed = self._place(cluster.key, queue, result, pace, effects)
        if situation.complete:
            self._finish_edits(cluster, pending, sources.rules, effects)
        again_at = min(result.again_at, self._note_open(cluster, situation, result, effects))
        answered, patience = self._answer(cluster, queue, pending, now)
        queue.last_review = result._replace(holds=[], going={})
        nodes = list(dict.fromkeys((*placed, *answered)))
        again_at = min(again_at, pace.again_at, queue.read_at if queue.read_at > now else math.inf)
        return Reviewed(nodes, min(again_at, patience, queue.next_expiry(now)), effects)

    def _claim(self, situation: Situation, now: float, effects: Effects) -> None:
        for budget, entry, progressed_at in claims(situation, now):
            before = budget.standing
            if approved := budget.claim(entry, progressed_at):
                effects.notices.append((budget, approved))
            self.changed(budget, before, effects)

    def _advance(self, rollouts: Rollouts, effects: Effects) -> Pace:
        name, queue, kept = str(rollouts.cluster.key), rollouts.queue, set[tuple[str, str]]()
        for budget in rollouts.pending.budgets:
            before, entry, steps = budget.standing, budget.entries.of(name), rollouts.steps(budget)
            kept.update((budget.name, each.change.subject) for each in steps)
            if steps != entry.steps:
                budget.put(entry._replace(steps=steps))
                effects.stores.add(budget)
                self.changed(budget, before, effects)
            for change in sorted(budget.halted - before.held):
                message = budget.held_message(self.budgets.name_of, change)
                effects.notices.append((budget, Notice(UNHEALTHY, message)))
        queue.clocks = {key: each for key, each in queue.clocks.items() if key in kept}
        if not kept:
            queue.reading, queue.evicted_at = None, {}
        return rollouts.pace

    def _hold_and_place(
        self, situation: Situation, queue: ClusterQueue, now: float, effects: Effects
    ) -> ClusterReview:
        # Only now, since a claim that makes an approval lapse takes its places back.
        placed = {node: place.changes for node, place in queue.places.items()}
        last, result = queue.last_review, review(replace(situation, placed=placed), now)
        for budget, entry, waiting, held in result.holds:
            before = budget.standing
            budget.hold(entry, waiting)
            self.changed(budget, before, effects)
            effects.stores.add(budget)
            effects.notices += [(budget, held)] if held else []
        for budget in (each for each in situation.pending.budgets if each.approval):
            for each in {ask.change for ask in situation.pending.of(budget)}:
                progress = queue.progress.get(each.part_of)
                if progress and (approver := budget.approver(each, situation.cluster)):
                    progress.approved_by = approver
        # A policy's status says what it waits for.
        names = set[str]().union(*last.sources.values(), *result.sources.values())
        effects.stores.update(filter(None, map(self.budgets.get, names)))
        return result

    def _place(
        self,
        cluster: ObjectKey,
        queue: ClusterQueue,
        result: ClusterReview,
        pace: Pace,
        effects: Effects,
    ) -> list[str]:
        for edit in result.nodes:
            policy = self.budgets.get(edit.subject)
            if policy and not policy.rule.deleted and self.edits.is_through(cluster, edit):
                policy.put(policy.entries.of(str(cluster))._replace(begun=edit.version))
                effects.stores.add(policy)

        def may_go(each: Disruption) -> bool:
            of_policy = each.cause == "edit" and self.budgets.get(each.part_of.subject)
            return not of_policy or self.edits.is_through(cluster, each.part_of)

        def reading(going: Going) -> Reading | None:
            return queue.reading if any(each.part_of in pace.watched for each in going) else None

        placed = [
            node
            for node, (changes, until) in result.going.items()
            if (going := {each: charge for each, charge in changes.items() if may_go(each)})
            if queue.give_place(node, going, until, reading(going))
        ]
        begun = {each.part_of for node in placed for each in queue.places[node].changes}
        for budget in self.budgets if begun else ():
            if keep_stage(budget, str(cluster), begun):
                effects.stores.add(budget)
        return placed

    def _finish_edits(
        self, cluster: Cluster, pending: Pending, rules: str, effects: Effects
    ) -> None:
        name, built_in = str(cluster.key), self.budgets.built_in
        for policy in self.budgets.edited_in(cluster):
            edit = Change(policy.name, policy.rule.version)
            done = edit not in pending.asked and not policy.rule.deleted
            if done and self.edits.is_through(cluster.key, edit):
                policy.done_in(name, edit.version)
                # Its last Nodes may have left it unchanged, but nobody has withdrawn it.
                self.queues[cluster.key].finished.add(edit.origin_of_edit)
                effects.stores.add(policy)
        entry, asked = built_in.entries.of(name), (e for p in pending.asked.values() for e in p)
        if entry.spec != rules and not any(
            each.cause == "edit" and not self.budgets.get(each.part_of.subject) for each in asked
        ):
            built_in.put(entry._replace(spec=rules))
            effects.stores.add(built_in)

    def _note_open(
        self, cluster: Cluster, situation: Situation, result: ClusterReview, effects: Effects
    ) -> float:
        """Keep the list of the changes from which going back is free. Return when to look again.

        A change is open from when it has to wait until it is done. If it is withdrawn, it stays
        open for ten minutes, since a revert may reach the Nodes one by one. One that shows no sign
        of either after a restart may have been done just before, and so is taken to be.
        """
        queue, built_in, now = self.queues[cluster.key], self.budgets.built_in, result.at
        entry, asked = built_in.entries.of(situation.cluster), situation.pending.asked
        waits = {*result.waits_for, *result.waits, *situation.pending.paused_changes}
        origins = {each.origin: each.part_of in waits for parts in asked.values() for each in parts}
        known = dict(entry.open)
        still = not situation.complete or self.budgets.pauses(cluster)
        queue.witnessed = (queue.witnessed & known.keys()) | origins.keys()
        queue.calm_since = {
            each: now if still else queue.calm_since.get(each, now)
            for each in known
            if each not in origins and each not in queue.finished
            if still or each in queue.witnessed
        }
        found = {each for each, waiting in origins.items() if waiting or each in known}
        found |= {each for each, since in queue.calm_since.items() if now < since + WINDOW}
        queue.finished.clear()
        if (listed := sorted(found)[:_MOST_OPEN]) != list(known):
            # With the same times in all clusters, their entries are stored together.
            times = ((each, int(min(self.budgets.open_since(each), now))) for each in listed)
            built_in.put(entry._replace(open=tuple(times)))
            effects.stores.add(built_in)
        return min(
            (at + WINDOW for at in queue.calm_since.values() if at + WINDOW > now), default=math.inf
        )

    def _answer(
        self, cluster: Cluster, queue: ClusterQueue, pending: Pending, now: float
    ) -> tuple[list[str], float]:
        """Return the Nodes that were waiting for this review's answer, and when to look again."""
        restraint = self.edits.restraint(cluster)
        for known in queue.waiting.values():
            parts = {each.part_of for each in known.asking.changes}
            if pending.unjudged.isdisjoint(parts):
                known.answered = known.asking.changes
        in_doubt = bool(pending.unjudged or restraint.undecided)
        queue.in_doubt_since = min(queue.in_doubt_since, now) if in_doubt else math.inf
        nodes, ends = list[str](), queue.in_doubt_since + DOUBT_PATIENCE
        if not in_doubt or now >= ends:
            nodes, queue.deferred = sorted(queue.deferred), set()
        restrained = self.restrained.get(cluster.key, {})
        freed = [node for node, under in restrained.items() if under is not restraint]
        for node in freed:
            del restrained[node]
        pools = (
            any(each.asking.pool for each in queue.waiting.values()) and restraint is UNRESTRAINED
        )
        undecided = restraint.undecided or self.edits.awaits_verdict(cluster.key)
        again_at = now if pools else now + 1 if undecided else math.inf
        return nodes + freed, min(again_at, ends if now < ends else math.inf)

    # One budget.

    def used(self, budget: Budget) -> int:
        """Return how many of this process's Nodes have been disrupted under the approval."""
        carried = budget.entries.own[CARRIED].claimed if CARRIED in budget.entries.own else 0
        if (approval := budget.approval) is None:
            return carried
        queues = self.reached(budget)
        return carried + sum(len(q.marks.under(budget.name, approval.id)) for _, q in queues)

    def pending(self, budget: Budget) -> int:
        return sum(q.last_review.pending.get(budget.name, 0) for _, q in self.reached(budget))

    def waits_for(self, source: str) -> list[str]:
        reviews = {key: queue.last_review for key, queue in self.queues.items()}
        found = [
            (change, words)
            for each in reviews.values()
            for change, words in each.waits.items()
            if source in each.sources.get(change, ())
        ]
        if found:
            change, words = min(found)
            return [f"{words}. {skip_advice(self.budgets.name_of(change))}"]
        return self.budgets.waits_for(source, {key: e.waits_for for key, e in reviews.items()})


def _follow(budget: Budget, cluster: Cluster) -> None:
    """Record whether a budget guards one of this process's Clusters."""
    if (scope := budget.rule.scope) is None:
        return
    entry = budget.entries.of(str(cluster.key))
    if scope.selects(cluster):
        # A deleted budget lets a Cluster go once that is calm.
        keeps = entry.guarded or not budget.rule.deleted
        budget.put(entry._replace(guarded=labels_digest(cluster) if keeps else ""))
    elif not budget.guards(cluster):
        budget.put(entry.unheld()._replace(guarded=""))
