"""The gate: which of a cluster's waiting Nodes may be changed now. It is one pure function.

It first finds the changes that would pass a budget's limit, which are held. If any part of an edit
is held or paused, all of it is. Of the rest, Nodes go oldest first. A change that counts goes only
if each of its budgets has room in its current batch, and it takes a place in all of them or none.

A change that is not due in this stage is stopped as a held one is. One that waits for its health
only goes no further for now, as if its batch were full.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.disruption.changes import Change, Disruption

WINDOW = 600.0
"""For so many seconds a disrupted Node counts against a limit."""
EVERYTHING = "*"
"""Among the changes that a budget holds, this stands for all that count."""


@dataclass(frozen=True, slots=True)
class Terms:
    """One budget as it stands in one cluster."""

    limit: int | None = None
    max_stranded: int | None = None
    batch: int | None = None
    interval: float = 0
    per_change: bool = False
    """It holds only the changes that pass its limit, and not all."""
    held: Set[str | Change] = frozenset()
    paused: bool = False
    approved: Set[Disruption] = frozenset()
    """The changes that an approval covers. They do not count against the limit."""
    approval_stored: bool = True
    """Until this cluster's share of the approval is stored, the approved changes wait."""
    hurried: Set[Disruption] = frozenset()
    """The approved changes that do not wait for a batch, a stage or health either."""
    not_before: float = -math.inf
    """No batch starts earlier."""
    halted: Set[Change] = frozenset()
    """The changes that are held as unhealthy."""
    not_due: Set[Change] = frozenset()
    slowed: Set[tuple[str, Disruption]] = frozenset()
    """What waits for health, each with its Node."""


class Charge(NamedTuple):
    """Which budgets have a say in one change to one Node."""

    guards: Sequence[str]
    """Their holds and pauses stop it."""
    counts: Sequence[str]
    """Those of them against whose limits and batches it counts."""
    strands: frozenset[str] = frozenset()
    judged: bool = True
    """False while it is not known what it does to Pods. It may then count against more."""
    watchers: Sequence[str] = ()
    """The budgets whose batches or stages it goes by, and which therefore watch its health."""

    def waits_for(self, name: str, each: Disruption) -> bool:
        """Whether the budget can make it wait, other than by a limit."""
        return name in self.watchers or each.evicts

    def concerns(self, name: str, max_stranded: int | None) -> bool:
        """Whether it could pass one of the budget's limits, and so may need its approval."""
        return name in self.counts or bool(self.strands and max_stranded is not None)


class Waiting(NamedTuple):
    node: str
    changes: Mapping[Disruption, Charge]
    ready: bool = True
    """False while it has a place, or waits after a failure."""


class Usage(NamedTuple):
    """By Node, when it last counted against one budget."""

    disrupted: Mapping[str, float]
    tried: Mapping[str, float]
    """Refused writes, which use a place in a batch but have disrupted nothing."""


@dataclass
class Admission:
    going: dict[str, dict[Disruption, Charge]] = field(default_factory=dict)
    overruns: dict[str, set[Disruption]] = field(default_factory=dict)
    """By budget, the changes that pass its limit in this cluster."""
    stopped: set[Change] = field(default_factory=set)
    """Those of which some part is held or paused."""
    loose: set[Disruption] = field(default_factory=set)
    """Their parts that may go all the same, since only an edit is stopped whole."""
    waits_for: dict[Change, set[str]] = field(default_factory=dict)
    """The budgets for whose approval, batch or pause some part of each change waits."""
    held_by: dict[Change, set[str]] = field(default_factory=dict)
    """Those of them whose approval it needs."""
    slowed: set[Change] = field(default_factory=set)
    """Those of which some part waits only for health."""
    again_at: float = math.inf


def gate(
    waiting: Sequence[Waiting],
    budgets: Mapping[str, Terms],
    usage: Mapping[str, Usage],
    now: float,
) -> Admission:
    result = Admission(overruns=_overruns(waiting, budgets, usage, now))
    held = {
        name: terms.held | held_by(result.overruns.get(name, ()), terms)
        for name, terms in budgets.items()
    }

    def is_held(name: str, each: Disruption, charge: Charge) -> bool:
        terms = budgets[name]
        if terms.halted and each.part_of in terms.halted:
            return each not in terms.hurried
        counts = charge.concerns(name, terms.max_stranded)
        return each not in terms.approved and holds(held[name], each, counts=counts)

    def stops(name: str, each: Disruption, charge: Charge) -> bool:
        terms = budgets[name]
        unclaimed = each in terms.approved and not terms.approval_stored
        early = each.part_of in terms.not_due and name in charge.watchers
        return (
            terms.paused
            or (early and each not in terms.hurried)
            or (unclaimed and charge.concerns(name, terms.max_stranded))
            or is_held(name, each, charge)
        )

    blocked, unready = set[tuple[str, object]](), set[Change]()
    for node, changes, _ in waiting:
        for each, charge in changes.items():
            if stopping := [name for name in charge.guards if stops(name, each, charge)]:
                result.waits_for.setdefault(each.part_of, set()).update(stopping)
                result.stopped.add(each.part_of)
                for name in (name for name in stopping if is_held(name, each, charge)):
                    result.held_by.setdefault(each.part_of, set()).add(name)
            elif each.cause != "edit":
                result.loose.add(each)
            if stopping or not charge.judged:
                unready.add(each.part_of)
                blocked.add((node, _bundle(each, charge)))
    result.loose = {each for each in result.loose if each.part_of in result.stopped}

    batches = _Batches(budgets, usage, now)
    for node, changes, ready in waiting:
        free = {
            each: charge
            for each, charge in (changes.items() if ready else ())
            if not (each.cause == "edit" and each.part_of in unready)
            and not (blocked and (node, _bundle(each, charge)) in blocked)
        }
        for each, charge in list(free.items()):
            if slowing := [n for n in charge.watchers if (node, each) in budgets[n].slowed]:
                full = batches.full(node, batches.pacing(each, charge))
                result.waits_for.setdefault(each.part_of, set()).update(full or slowing)
                result.slowed.update([] if full else [each.part_of])
                result.again_at = min([result.again_at, *map(batches.next_at, full)])
                free = {e: c for e, c in free.items() if _bundle(e, c) != _bundle(each, charge)}
        paced = {each: names for each, c in free.items() if (names := batches.pacing(each, c))}
        if full := batches.take(node, set().union(*paced.values())):
            late = {_bundle(each, free[each]) for each in paced}
            for each in paced:
                result.waits_for.setdefault(each.part_of, set()).update(full)
            free = {each: c for each, c in free.items() if _bundle(each, c) not in late}
            result.again_at = min(result.again_at, *map(batches.next_at, full))
        if free:
            result.going[node] = free
    return result


def holds(held: Set[str | Change], each: Disruption, *, counts: bool) -> bool:
    whole = each.cause == "edit" and each.part_of in held
    # Putting the old value back must not wait with the new one.
    by_key = each.change in held and (counts or each.cause != "repair")
    return whole or by_key or (counts and EVERYTHING in held)


def held_by(overrun: Iterable[Disruption], terms: Terms) -> set[str | Change]:
    """Return what a budget holds because of changes that have passed its limit."""
    names = {each.change if terms.per_change else EVERYTHING for each in overrun}
    return {*names, *(each.part_of for each in overrun)}


def _bundle(each: Disruption, charge: Charge) -> object:
    """On one Node, the changes of one bundle go together, so that a rename is never half done."""
    whole = each.cause == "edit" or each.part_of.subject in charge.guards
    if whole or not each.part_of.version:
        return each.part_of
    return each.part_of, each.key.name.rpartition(":")[0] or each.key


class _Batches:
    """The room that is left in each budget's current batch."""

    def __init__(
        self, budgets: Mapping[str, Terms], usage: Mapping[str, Usage], now: float
    ) -> None:
        self._budgets, self._now = budgets, now
        self._in_batch: dict[str, set[str]] = {}
        self._room: dict[str, float] = {}
        self._ends: dict[str, float] = {}
        self._queued = Counter[str]()
        for name, terms in budgets.items():
            if terms.batch is not None:
                times = [*usage[name].disrupted.items(), *usage[name].tried.items()]
                recent = [(node, at) for node, at in times if now - at < terms.interval]
                self._in_batch[name] = nodes = {node for node, _ in recent}
                self._room[name] = (
                    terms.batch - len(nodes) if now >= terms.not_before else -math.inf
                )
                self._ends[name] = max((at for _, at in recent), default=now) + terms.interval

    def pacing(self, each: Disruption, charge: Charge) -> set[str]:
        terms = ((name, self._budgets[name]) for name in charge.counts if name in self._room)
        return {name for name, own in terms if each not in own.hurried}

    def full(self, node: str, names: set[str]) -> list[str]:
        # A Node that is in the batch already does not need a second place.
        return [name for name in names if self._room[name] + (node in self._in_batch[name]) < 1]

    def take(self, node: str, names: set[str]) -> list[str]:
        """Give the Node a place in each of these batches, or return those that are full."""
        full = self.full(node, names)
        self._queued.update(full)
        # A Node that is next in line keeps its place in its other budgets, or two budgets that
        # are never free at the same moment would starve it.
        if all(self._queued[name] <= (self._budgets[name].batch or 0) for name in full):
            for name in names.difference(full):
                self._room[name] -= node not in self._in_batch[name]
        return full

    def next_at(self, name: str) -> float:
        first = self._budgets[name].not_before
        return first if self._now < first else self._ends[name]


@dataclass
class _Demand:
    """What one change asks of one budget."""

    parts: set[Disruption] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    strands: set[frozenset[str]] = field(default_factory=set)
    """As its Nodes give them. Most give the same, which may be thousands of workloads."""


def _overruns(
    waiting: Sequence[Waiting], budgets: Mapping[str, Terms], usage: Mapping[str, Usage], now: float
) -> dict[str, set[Disruption]]:
    demands: dict[str, dict[object, _Demand]] = {}
    for node, changes, _ in waiting:
        for each, charge in changes.items():
            for name in charge.guards:
                terms = budgets[name]
                if charge.concerns(name, terms.max_stranded) and each not in terms.approved:
                    whole = each.part_of if each.cause == "edit" else each.change
                    by_change = demands.setdefault(name, {})
                    demand = by_change.setdefault(terms.per_change and whole, _Demand())
                    demand.parts.add(each)
                    demand.nodes.update([node] * (name in charge.counts))
                    demand.strands.add(charge.strands)

    overruns: dict[str, set[Disruption]] = {}
    for name, by_change in demands.items():
        terms = budgets[name]
        used = {node for node, at in usage[name].disrupted.items() if now - at < WINDOW}
        # Oldest first, so that a change that is under way keeps its room.
        for demand in by_change.values():
            too_many = terms.limit is not None and len(used | demand.nodes) > terms.limit
            stranded = len(frozenset[str]().union(*demand.strands))
            strands = terms.max_stranded is not None and stranded > terms.max_stranded
            if strands or (too_many and demand.nodes):
                overruns.setdefault(name, set()).update(demand.parts)
            elif not any(holds(terms.held, each, counts=True) for each in demand.parts):
                used |= demand.nodes
    return overruns
