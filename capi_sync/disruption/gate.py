"""The gate: which of a cluster's waiting Nodes may be disrupted now. It is one pure function.

It first finds the changes that would pass a budget's limit, which are held. Of the rest, Nodes go
oldest first. A Node goes only if every budget that it touches has room in its current batch, and
it takes a place in all of them or in none.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.disruption.changes import Disruption

WINDOW = 600.0
"""For so many seconds a disrupted Node counts against a limit."""
EVERYTHING = "*"
"""Among the changes that a budget holds, this stands for all."""


@dataclass(frozen=True, slots=True)
class Terms:
    """One budget as it stands in one cluster."""

    limit: int | None = None
    batch: int | None = None
    interval: float = 0
    per_change: bool = False
    """It holds only the changes that pass its limit, and not all."""
    held: Set[str] = frozenset()
    approved: Set[Disruption] = frozenset()
    """The changes that an approval covers. They do not count against the limit."""
    approval_stored: bool = True
    """Until this cluster's share of the approval is stored, the approved changes wait."""
    skips_batches: bool = False
    """The approved changes do not wait for a batch either."""
    not_before: float = -math.inf
    """No batch starts earlier."""


class Waiting(NamedTuple):
    node: str
    changes: Mapping[Disruption, Sequence[str]]
    """Each with the budgets that it counts against."""
    ready: bool = True
    """False while it has a place, or waits after a failure."""


class Usage(NamedTuple):
    """By Node, when it last counted against one budget."""

    disrupted: Mapping[str, float]
    tried: Mapping[str, float]
    """Refused writes, which use a place in a batch but have disrupted nothing."""


@dataclass
class Admission:
    going: dict[str, dict[Disruption, Sequence[str]]] = field(default_factory=dict)
    overruns: dict[str, set[str]] = field(default_factory=dict)
    """By budget, the changes that pass its limit in this cluster."""
    stopped_by: dict[str, set[str]] = field(default_factory=dict)
    """By source, the budgets for which some of its changes wait."""
    again_at: float = math.inf


def gate(
    waiting: Sequence[Waiting], budgets: Mapping[str, Terms], usage: Mapping[str, Usage], now: float
) -> Admission:
    result = Admission(overruns=_overruns(waiting, budgets, usage, now))
    held = {name: terms.held | result.overruns.get(name, set()) for name, terms in budgets.items()}
    in_batch: dict[str, set[str]] = {}
    room: dict[str, float] = {}
    next_batch: dict[str, float] = {}
    for name, terms in budgets.items():
        if terms.batch is not None:
            times = [*usage[name].disrupted.items(), *usage[name].tried.items()]
            recent = [(node, at) for node, at in times if now - at < terms.interval]
            in_batch[name] = {node for node, _ in recent}
            room[name] = terms.batch - len(in_batch[name]) if now >= terms.not_before else -math.inf
            next_batch[name] = max((at for _, at in recent), default=now) + terms.interval
    queued = Counter[str]()

    def stops(name: str, each: Disruption) -> bool:
        if each in budgets[name].approved:
            return not budgets[name].approval_stored
        return each.change in held[name] or EVERYTHING in held[name]

    def note(changes: Iterable[Disruption], names: Iterable[str]) -> None:
        for each in changes:
            result.stopped_by.setdefault(each.source, set()).update(names)

    for node, changes, ready in waiting:
        free, paced = {}, set()
        for each, names in changes.items() if ready else ():
            if stopping := [name for name in names if stops(name, each)]:
                note([each], stopping)
                continue
            free[each] = names
            for name in names:
                terms = budgets[name]
                if name in room and not (terms.skips_batches and each in terms.approved):
                    paced.add(name)
        # A Node that is in the batch already does not need a second place.
        full = [name for name in paced if room[name] + (node in in_batch[name]) < 1]
        if free and not full:
            result.going[node] = free
        elif full:
            note(free, full)
            queued.update(full)
            for name in full:
                starts = (
                    budgets[name].not_before if now < budgets[name].not_before else next_batch[name]
                )
                result.again_at = min(result.again_at, starts)
        # A Node that is next in line keeps its place in its other budgets, or two budgets that
        # are never free at the same moment would starve it.
        if all(queued[name] <= (budgets[name].batch or 0) for name in full):
            for name in paced.difference(full):
                room[name] -= node not in in_batch[name]
    return result


def _overruns(
    waiting: Sequence[Waiting], budgets: Mapping[str, Terms], usage: Mapping[str, Usage], now: float
) -> dict[str, set[str]]:
    nodes: dict[str, dict[str, set[str]]] = {}
    for node, changes, _ in waiting:
        for each, names in changes.items():
            for name in names:
                terms = budgets[name]
                if terms.limit is not None and each not in terms.approved:
                    change = each.change if terms.per_change else EVERYTHING
                    nodes.setdefault(name, {}).setdefault(change, set()).add(node)

    overruns: dict[str, set[str]] = {}
    for name, by_change in nodes.items():
        terms = budgets[name]
        used = {node for node, at in usage[name].disrupted.items() if now - at < WINDOW}
        # Oldest first, so that a change that is under way keeps its room.
        for change, affected in by_change.items():
            if len(used) + len(affected - used) > (terms.limit or 0):
                overruns.setdefault(name, set()).add(change)
            elif change not in terms.held:
                used |= affected
    return overruns
