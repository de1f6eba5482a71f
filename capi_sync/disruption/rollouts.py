"""Moves one cluster's steps on, and says which of its changes wait for a stage or for health.

A step is *waiting* while Nodes ask for its change, *watching* once they have it, and *passed* when
they have stayed healthy for the soak. It is kept only while some cluster waits for the change, or
a policy's edit is unfinished, since the Nodes' baselines are enough to work it out again.

Trouble that lasts for the health timeout holds the change. The clocks for that are in memory, so a
restart only makes the wait longer.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.text import some
from capi_sync.decision.evidence import Baseline, digest
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import REPAIRED, Change, Disruption
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.queue import Clocks, ClusterQueue
from capi_sync.disruption.review import Ask, Brakes, Pending
from capi_sync.disruption.stages import Connections, stage_for, stage_wait
from capi_sync.disruption.steps import Step, listed, unexcused

READING_LASTS = 10.0
"""Seconds for which a reading of the health can let a batch go."""
SHORTEST_SOAK = 3.0
"""A reading in the very moment of a write could show nothing."""
UNTOUCHED_AFTER = 3.0
"""Seconds for the Machines or the rules of an earlier stage to get what a later one has got."""
LONGEST_PAUSE, TROUBLED_PAUSE = 30.0, 5.0
"""Seconds between two readings."""
_SAME_START = 60
_LONGEST_TROUBLE = 400


@dataclass
class Pace:
    """What one review needs to know of the steps."""

    brakes: dict[str, Brakes] = field(default_factory=dict)
    """By budget."""
    waits: dict[Change, str] = field(default_factory=dict)
    """What each change waits for, if that is a stage, health or an eviction."""
    watched: set[Change] = field(default_factory=set)
    """Their Nodes are to record a baseline."""
    unread: set[Change] = field(default_factory=set)
    """They need a new reading before any more Nodes go."""
    read_at: float = math.inf
    """When the next reading is due anyway."""
    again_at: float = math.inf

    @property
    def not_due(self) -> set[Change]:
        return {change for each in self.brakes.values() for change in each.not_due}


@dataclass(frozen=True)
class Rollouts:
    """One review's work on one cluster's steps."""

    budgets: Budgets
    connections: Connections
    cluster: Cluster
    queue: ClusterQueue
    pending: Pending
    settled: bool
    """Every Node has asked for all that it needs."""
    unknown: frozenset[str]
    """The edited policies that have not told the Nodes what they want yet."""
    now: float
    pace: Pace = field(default_factory=Pace)

    def steps(self, budget: Budget) -> tuple[Step, ...]:
        """Return the cluster's steps under a budget as they now are, and note what waits."""
        stored = budget.entries.of(str(self.cluster.key)).steps
        known = {each.change.subject: _unless_released(budget, each) for each in stored}
        asks: dict[str, list[Ask]] = {}
        for ask in self.pending.of(budget) if known or budget.rule.has_a_say else ():
            subject = ask.change.part_of.subject
            if budget.name in ask.charge.watchers or subject in known or self.refusal(ask):
                asks.setdefault(subject, []).append(ask)
        changes = {subject: each.change for subject, each in known.items()}
        if (stage := budget.stage_of(self.cluster)) is not None:
            later = (e for _, e in budget.entries.all_steps() if e.phase == "waiting")
            changes |= {e.change.subject: e.change for e in later if e.stage > stage}
            changes |= {e.subject: e for e in self.pending.asked if _is_staged(e)}
            changes |= {e.name: Change(e.name) for e in self.budgets.edited_in(self.cluster)}
        changes |= {subject: own[0].change.part_of for subject, own in asks.items()}
        found = (
            _Rollout(self, budget, change, asks.get(subject, ())).advance(known.get(subject))
            for subject, each in sorted(changes.items())
            if (change := self.budgets.current(each))
        )
        return tuple(filter(None, found))

    def refusal(self, ask: Ask) -> str:
        return self.queue.waiting[ask.node].refusal if ask.change.evicts else ""


def _is_staged(change: Change) -> bool:
    return not change.subject.startswith(REPAIRED)


class _Rollout:
    """One change under one budget."""

    def __init__(self, of: Rollouts, budget: Budget, change: Change, asks: Sequence[Ask]) -> None:
        self.of, self.budget, self.change, self.asks = of, budget, change, asks
        self.now, self.where, self.reading = of.now, str(of.cluster.key), of.queue.reading
        everywhere = budget.entries.steps.get(change.subject, {})
        own = everywhere.get(self.where)
        self.stage = stage_for(budget, of.cluster, own) if _is_staged(change) else None
        self.others = {name: step for name, step in everywhere.items() if step.change == change}
        self.others.pop(self.where, None)
        self.clocks = of.queue.clocks.setdefault((budget.name, change.subject), Clocks(of.now))
        self.brakes = of.pace.brakes.setdefault(budget.name, Brakes(set(), set()))
        self.policy = of.budgets.get(change.subject)
        self.settled = of.settled and change.subject not in of.unknown

    @property
    def has_later_stage(self) -> bool:
        return self.stage is not None and self.stage < len(self.budget.rule.stages)

    @property
    def soak(self) -> float:
        if self.stage is None or not self.has_later_stage:
            return self.budget.rule.interval
        return self.budget.rule.stages[self.stage].soak or SHORTEST_SOAK

    def advance(self, known: Step | None) -> Step | None:
        step = self._in_its_stage(known)
        rounds = [each.round for each in self.others.values() if each.phase == "waiting"]
        if step.phase == "passed":
            answer = max([step.round, *rounds]) if self.settled else step.round
            return step._replace(round=answer) if rounds or self._is_unfinished else None
        if step.phase == "watching" and not rounds:  # Nobody waits for its health.
            if not self.settled:
                return known and step
            self.clocks.troubled_since = None
            return step.untroubled() if known and self._is_unfinished else None

        baselines = self._baselines(step)
        times = (min(each.at, self.now) for _, each in baselines)
        self.clocks.changed_at = max([self.clocks.changed_at, *times])
        if step.touched and self.clocks.changed_at == -math.inf:
            self.clocks.changed_at = self.now  # No Node bears out when, so the soak starts again.
        step = self._excusing_stranded(step._replace(touched=step.touched or bool(baselines)))
        symptoms = self._symptoms(step, baselines)
        if self._may_yet_mend(baselines, symptoms):
            self.clocks.troubled_since = None
        step = self._with_trouble(step, symptoms, watched=bool(baselines))
        if step.phase == "waiting":
            self._brake(step, baselines, symptoms)
        elif self._has_passed(step, watched=bool(baselines)):
            return step._replace(phase="passed", round=max(rounds))
        return step

    @property
    def _is_unfinished(self) -> bool:
        return self.policy is not None and self.policy.is_unfinished

    # The stage.

    def _in_its_stage(self, known: Step | None) -> Step:
        """Return the step as waiting, if Nodes ask for its change or an edit is not due."""
        asked = bool(self.asks) or self.change in self.of.pending.asked
        step = known or self._new(None)
        if step.phase == "passed" and (asked or step.change != self.change):
            step = self._new(step)
        elif step.change != self.change:
            # It stays answerable for what the superseded edit has done here.
            step = Step(self.change, "watching", step.since, touched=step.touched)
        step = step._replace(stage=self.stage or 0)
        # An edit that no Node asks for still needs its turn, for joining Nodes, but only once.
        had_turn = step.phase == "passed" or (step.phase == "watching" and step.round > 0)
        if not (asked or (self._is_edited and not had_turn)):
            return step._replace(phase="watching") if self._stops_waiting(step) else step

        asker = step
        if step.phase != "waiting":
            earlier = (e for e in self.others.values() if e.stage < step.stage)
            answers = [each.round for each in earlier if each.phase == "passed"]
            asker = step._replace(phase="waiting", round=max(answers, default=0) + 1)
        waits = map(self._stage_wait, (asker, *self._steps_taken_over()))
        if wait := next(filter(None, waits), ""):
            self.brakes.not_due.add(self.change)
            self.of.pace.waits[self.change] = wait
        if asked or wait:
            return asker
        return step._replace(phase="watching") if self._stops_waiting(step) else step

    def _stage_wait(self, step: Step) -> str:
        return stage_wait(self.of.budgets, self.of.connections, self.budget, step)

    def _steps_taken_over(self) -> Iterator[Step]:
        """Yield the waiting steps of the policies whose keys this change takes.

        A renamed policy has nothing to do where its predecessor has been, and would skip the soak.
        """
        for holder in sorted({each.change.holder for each in self.asks} - {self.change.subject}):
            step = self.budget.entries.steps.get(holder, {}).get(self.where)
            if step and step.phase == "waiting":
                yield step

    @property
    def _is_edited(self) -> bool:
        """Whether an edit has yet to be let through here.

        A cluster that is ahead of the others may be going back, which waits for nothing.
        """
        if self.policy is None:
            return False
        entry = self.policy.entries.of(self.where)
        return not (entry.spec or entry.begun) and self.policy.is_edited_in(self.of.cluster)

    def _stops_waiting(self, step: Step) -> bool:
        return step.phase == "waiting" and self.settled

    def _new(self, passed: Step | None) -> Step:
        self.clocks.restart(self.now)
        # With the same time in all clusters, their steps are stored together.
        recent = [e.since for e in self.others.values() if 0 <= self.now - e.since < _SAME_START]
        if self.policy and self.policy.is_edited_in(self.of.cluster):
            recent.append(int(self.policy.edited_at))  # An earlier step may have been lost.
        if origins := self._begun_before():
            found = (each for own in self.of.queue.marks.baselines.values() for each in own)
            recent += [int(each.at) for each in found if each.origin in origins]
        return Step(self.change, "watching", int(self.now if passed else min([self.now, *recent])))

    def _begun_before(self) -> set[str]:
        """Return the origins that are known to have been under way here before this step."""
        if self.policy and self.policy.entries.of(self.where).spec == self.change.version:
            return {self.change.origin_of_edit}  # It was down while that was reverted and remade.
        entry = self.budget.entries.of(self.where)
        only_in_status = entry.held and not entry.changes
        return {each.change.origin for each in self.asks} if only_in_status else set()

    def _has_passed(self, step: Step, *, watched: bool) -> bool:
        if not self.settled or step.trouble:
            return False
        if step.touched:
            ends = self.clocks.changed_at + self.soak
        else:
            ends = self.clocks.began + UNTOUCHED_AFTER * (not self._is_unfinished)
        if watched and not (self.reading and self._is_fresh(ends)):
            self._read_by(ends)
            return False
        self._again_at(ends)
        return self.now >= ends

    # Health.

    def _baselines(self, step: Step) -> list[tuple[str, Baseline]]:
        edits = {each.change.origin for each in self.asks if each.change.cause == "edit"}
        if self._is_unfinished or (self.change.version and not self.policy):
            edits.add(self.change.origin_of_edit)

        def began(each: Baseline) -> float:
            if each.edit and each.origin not in edits:
                return step.since
            edited_at = math.inf
            if each.edit:  # Nothing says when a feature rule was edited.
                edited_at = self.policy.edited_at if self.policy else -math.inf
            # Machines are edited one by one, so the change may have begun before this step did.
            # If the step was lost, the built-in budget still knows when that was.
            since = min(step.since, self.of.budgets.open_since(each.origin))
            return min(edited_at, since - max(WINDOW, self.soak))

        return [
            (node, each)
            for node, own in self.of.queue.marks.baselines.items()
            for each in own
            if each.subject == self.change.subject and each.at >= began(each)
        ]

    def _excusing_stranded(self, step: Step) -> Step:
        # Most Nodes give the same set.
        stranding = {each.charge.strands: each for each in self.asks if each.charge.strands}
        for names, (_, change, charge) in stranding.items():
            guards = filter(None, map(self.of.budgets.get, charge.guards))
            if any(each.approves(change, self.where) for each in guards):
                step = step.excusing(map(digest, names))
        return step

    def _symptoms(
        self, step: Step, baselines: Iterable[tuple[str, Baseline]]
    ) -> dict[str, dict[str, str]]:
        """Return those that are not excused, by the origin of the baselines that show them."""
        by_origin: dict[str, list[tuple[str, Baseline]]] = {}
        for node, each in baselines:
            by_origin.setdefault(each.origin, []).append((node, each))
        found = {
            o: self.reading.symptoms(self.where, own)
            for o, own in by_origin.items()
            if self.reading
        }
        if not any(found.values()):
            return {}
        excused = {key for each in (step, *self.others.values()) for key in each.excused}
        left = unexcused(set[str]().union(*found.values()), excused)
        return {o: {k: own[k] for k in own if k in left} for o, own in found.items()}

    def _may_yet_mend(
        self, baselines: Sequence[tuple[str, Baseline]], symptoms: Mapping[str, Mapping[str, str]]
    ) -> bool:
        """Whether all trouble is a superseded edit's, on whose Nodes this one has not had its turn.

        The wait for that turn may well be longer than the health timeout.
        """
        own = self.change.origin_of_edit
        if not self._is_unfinished or symptoms.get(own) or any(map(self.of.refusal, self.asks)):
            return False
        reached = {node for node, each in baselines if symptoms.get(each.origin)}
        return any(each.node in reached and each.change.origin == own for each in self.asks)

    def _with_trouble(
        self, step: Step, by_origin: Mapping[str, Mapping[str, str]], *, watched: bool
    ) -> Step:
        if step.held:
            self.clocks.troubled_since = None
            return step
        timeout = self.of.budgets.health_timeout(self.of.cluster)
        if self.reading or not watched:  # After a restart, the stored trouble stands until then.
            symptoms = {key: words for own in by_origin.values() for key, words in own.items()}
            refusals = {self.of.refusal(each) for each in self.asks} - {""}
            trouble = some([*sorted(symptoms.values()), *sorted(refusals)], 3, "; ")
            step = step._replace(trouble=trouble[:_LONGEST_TROUBLE], symptoms=listed(symptoms))
        if watched:
            self._read_now_and_then(timeout, troubled=bool(step.symptoms))
        elsewhere = self._unhealthy_elsewhere() if step.phase == "waiting" else None
        if not (step.trouble or (elsewhere and not elsewhere[1].held)):
            self.clocks.troubled_since = None
            return step

        if not step.symptoms and self.change in self.of.queue.last_review.stopped:
            # No eviction is tried meanwhile, and no other cluster can be mended.
            self.clocks.troubled_since = None
        self.clocks.troubled_since = since = self.clocks.troubled_since or self.now
        evicted_at = self.of.queue.evicted_at.get(self.change.subject, -math.inf)
        ends = max(since, self.clocks.changed_at, evicted_at) + timeout
        if not step.trouble and elsewhere:
            # That cluster holds the change by itself, unless it has gone down meanwhile.
            ends += timeout
            if self.now >= ends:
                trouble = f"it waits for {elsewhere[0]}, which last said: {elsewhere[1].trouble}"
                step = step._replace(trouble=trouble, symptoms=elsewhere[1].symptoms)
        elif step.symptoms and not (self.reading and self.reading.began >= ends):
            self._read_by(ends)
            return step
        elif not step.symptoms and self.now >= ends and self._refused_at() < ends - TROUBLED_PAUSE:
            return step  # The cause may be gone, which shows only when the Node has its next turn.
        self._again_at(ends)
        return self.budget.halting(step) if self.now >= ends else step

    def _refused_at(self) -> float:
        refused = (self.of.queue.waiting[each.node] for each in self.asks if self.of.refusal(each))
        return max((each.tried_at for each in refused), default=math.inf)

    def _unhealthy_elsewhere(self) -> tuple[str, Step] | None:
        """Each cluster that was unhealthy must have got well once, but not all at the same moment.

        In a large fleet, there may never be such a moment.
        """
        sick = {c for c, each in self.others.items() if each.symptoms and not self._is_behind(c)}
        clocks = self.clocks
        if clocks.awaited is None or clocks.awaited_after != clocks.changed_at:
            clocks.awaited, clocks.awaited_after = sick or None, clocks.changed_at
        if clocks.awaited is None or not self.asks or self.change in self.brakes.not_due:
            clocks.awaited = None
            return None
        clocks.awaited &= sick
        if not clocks.awaited:
            return None
        return (first := min(clocks.awaited)), self.others[first]

    def _is_behind(self, other: str) -> bool:
        """Whether a cluster waits for this one to pass an edit, and so cannot be mended first."""
        for budget in self.of.budgets.guarding(self.of.cluster) if self._is_unfinished else ():
            step = budget.entries.steps.get(self.change.subject, {}).get(other)
            stage = budget.stage_of(self.of.cluster)
            if step and stage is not None and step.phase == "waiting" and step.stage > stage:
                return True
        return False

    def _brake(
        self,
        step: Step,
        baselines: Sequence[tuple[str, Baseline]],
        symptoms: Mapping[str, Mapping[str, str]],
    ) -> None:
        pace, rule = self.of.pace, self.budget.rule
        if step.trouble:
            cause = "health" if step.symptoms else "evictions"
            pace.waits.setdefault(self.change, f"{cause} in {self.where}: {step.trouble}")
        elif elsewhere := self._unhealthy_elsewhere():
            pace.waits.setdefault(self.change, f"health in {elsewhere[0]}: {elsewhere[1].trouble}")
        if self.change in self.brakes.not_due or step.held:
            return
        # A batch shows its effect only after its interval.
        matured = (e.at + rule.interval for _, e in baselines if e.at + rule.interval <= self.now)
        fresh = self._is_fresh(max(matured, default=-math.inf) if rule.batch else -math.inf)
        reached, unwell = (
            {node for node, _ in baselines},
            bool(step.symptoms or self.clocks.awaited),
        )

        begun = {(node, each.origin) for node, each in baselines}

        def waits(node: str, each: Disruption) -> bool:
            if self.of.pending.nodes[node].evicting and (node, each.origin) in begun:
                return False  # Its batch is under way, and has its baseline.
            # The edit that mends a Node must not wait for what its predecessor has broken.
            return not fresh or (bool(symptoms.get(each.origin)) if node in reached else unwell)

        for node, each, charge in self.asks:
            paced = rule.batch is not None and self.budget.name in charge.counts
            if self.budget.name not in charge.watchers or not (paced or self.has_later_stage):
                continue
            if not self.budget.hurries(each, self.where):
                pace.watched.add(self.change)
                pace.unread.update([self.change] * (not fresh))
                if waits(node, each):
                    self.brakes.slowed.add((node, each))

    # Readings.

    def _is_fresh(self, not_before: float) -> bool:
        if self.reading is None:
            return False
        return self.reading.began >= not_before and self.now < self.reading.ended + READING_LASTS

    def _read_now_and_then(self, timeout: float, *, troubled: bool) -> None:
        if self.reading is None:
            return self._read_by(self.now)
        pause = min(TROUBLED_PAUSE if troubled else LONGEST_PAUSE, max(timeout / 10, 0.5))
        # A cluster that takes long to read is not read all the time.
        pause = max(pause, 3 * (self.reading.ended - self.reading.began))
        return self._read_by(max(self.reading.ended, self.clocks.changed_at) + pause)

    def _read_by(self, at: float) -> None:
        self.of.pace.read_at = min(self.of.pace.read_at, at)

    def _again_at(self, at: float) -> None:
        if at > self.now:
            self.of.pace.again_at = min(self.of.pace.again_at, at)


def _unless_released(budget: Budget, step: Step) -> Step:
    return step.excusing(step.symptoms).untroubled() if budget.is_released(step) else step


def keep_stage(budget: Budget, cluster: str, begun: Set[Change]) -> bool:
    """From its first place on, a relabelled cluster keeps its stage. Return if that is news."""
    entry = budget.entries.of(cluster)
    if not budget.rule.stages or all(e.touched or e.change not in begun for e in entry.steps):
        return False
    steps = (e._replace(touched=True) if e.change in begun else e for e in entry.steps)
    budget.put(entry._replace(steps=tuple(steps)))
    return True


def tidy(budgets: Budgets, budget: Budget) -> None:
    """End what needs no review to end, since a cluster that is down gets none."""
    waiting = {step.change for _, step in budget.entries.all_steps() if step.phase == "waiting"}
    awaited = {each.subject for each in waiting if budgets.is_current(each)}
    for entry in [each for each in budget.entries.own.values() if each.steps]:
        left = []
        for step in entry.steps:
            if budgets.is_current(step.change) and step.change.subject in awaited:
                left.append(_unless_released(budget, step))
            elif (policy := budgets.get(step.change.subject)) and policy.is_unfinished:
                left.append(step.untroubled())
        budget.put(entry._replace(steps=tuple(left)))


def news(budgets: Budgets, connections: Connections, budget: Budget) -> object:
    """Return all that a review reads of other clusters' steps. If it changes, they are reviewed."""
    steps = list(budget.entries.all_steps())
    waiting = (each for _, each in steps if each.phase == "waiting")
    askers = {Step(each.change, "waiting", 0, each.stage, each.round) for each in waiting}
    waits = {each: stage_wait(budgets, connections, budget, each) for each in askers}
    unwell = {(cluster, each.change) for cluster, each in steps if each.symptoms}
    return (waits, unwell, {each.excused for _, each in steps} - {()}) if steps else None
