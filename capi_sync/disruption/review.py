"""The review of one cluster: two pure functions, which change nothing and return what is to be.

First `claims` says how much of each approval the cluster needs. The caller records that, since an
approval lapses if all clusters together need too much. Then `review` runs the gate, and says which
changes the cluster holds and which Nodes get a place. The manager and `plan` both do it this way.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.text import count
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import CLOSED, Budgets, Counted
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.gate import EVERYTHING, WINDOW, Terms, Usage, Waiting, gate
from capi_sync.disruption.marks import Marks
from capi_sync.disruption.rule import Rule
from capi_sync.disruption.stored import Entry, Notice

SHORTEST_PLACE = 5.0
"""Seconds that a place lasts even if batches are shorter, since a write may need live reads."""
GIT_PATIENCE = WINDOW
"""Seconds for which an approval from Git waits for more of its change, which may come in parts."""

_VERBS = {
    "LabelChanged": "change {} on",
    "LabelRemoved": "remove {} from",
    "TaintRemoved": "remove the taint {} from",
    "NoExecuteAdded": "add the taint {} to",
    "NoScheduleAdded": "add the taint {} to",
    "ResourceReduced": "reduce {} on",
}

Population = Callable[[Rule], Collection[str]]
"""Gives the cluster's Nodes of which a rule's percentages are taken."""


class Asking(NamedTuple):
    """One Node with changes that count."""

    changes: frozenset[Disruption]
    paused: bool = False
    ready: bool = True
    """False while it has a place, or waits after a failure."""


class Pending:
    """What a cluster's Nodes ask for, sorted by budget."""

    def __init__(self, budgets: Budgets, cluster: Cluster, nodes: Mapping[str, Asking]) -> None:
        self.queue: list[Waiting] = []
        """Oldest first. Paused Nodes are not here."""
        self.active: dict[str, list[tuple[str, Disruption]]] = {}
        """By budget, each change with its Node."""
        self.paused: dict[str, set[Disruption]] = {}
        touched: dict[Disruption, list[str]] = {}
        for node, asking in nodes.items():
            changes = {}
            for each in sorted(asking.changes, key=attrgetter("change")):
                if each not in touched:
                    touched[each] = budgets.touched(cluster, each)
                changes[each] = touched[each]
                for name in touched[each]:
                    if asking.paused:
                        self.paused.setdefault(name, set()).add(each)
                    else:
                        self.active.setdefault(name, []).append((node, each))
            if not asking.paused:
                self.queue.append(Waiting(node, changes, asking.ready))
        where = str(cluster.key)
        self.budgets = [b for b in budgets if b.name in self.active or b.concerns(where)]
        """Those that something waits for, or that may have a hold or a claim to end."""

    def of(self, budget: Budget) -> list[tuple[str, Disruption]]:
        return self.active.get(budget.name, [])


@dataclass(frozen=True)
class Situation:
    """All that a review reads of one cluster."""

    cluster: str
    pending: Pending
    marks: Marks
    population: Population
    complete: bool
    """No change can be pending that a Node has not asked for. Only then may anything end."""
    placed: Mapping[str, Counted] = field(default_factory=dict)
    """The Nodes that have a place already."""
    batch_bases: Mapping[str, int] = field(default_factory=dict)
    taken_over_at: float | None = None
    """When this process began to serve the cluster. None for a command, which writes nothing."""


class Claim(NamedTuple):
    budget: Budget
    entry: Entry
    progressed_at: float | None


class ClusterHold(NamedTuple):
    budget: Budget
    entry: Entry
    waiting: int | None
    """The Nodes that wait here for an approval, whichever cluster caused the hold."""
    notice: Notice | None


class ClusterReview(NamedTuple):
    at: float
    holds: list[ClusterHold]
    going: Mapping[str, tuple[Counted, float]]
    """The Nodes that get a place, each with its changes and the time at which the place ends."""
    again_at: float
    limits: Mapping[str, int | None]
    """By budget, in Nodes."""
    pending: Mapping[str, int]
    """By budget, the Nodes that asked."""
    stopped_by: Mapping[str, Collection[str]]
    """By source, the budgets for which some of its changes wait."""
    batch_bases: Mapping[str, int]
    """By budget, its largest population during this change, so that batches do not shrink."""


NO_REVIEW = ClusterReview(-math.inf, [], {}, math.inf, {}, {}, {}, {})


def claims(situation: Situation, now: float) -> Iterator[Claim]:
    """Yield the cluster's share of each approval: the Nodes that it has covered, or will."""
    for budget in situation.pending.budgets:
        entry = budget.entries.of(situation.cluster)
        if (approval := budget.approval) is None or entry.finished:
            continue
        to_do = {node for node, _ in _covered(situation, budget)}
        done = situation.marks.under(budget.name, approval.id)
        if not (claimed := max(entry.claimed, len(done | to_do))):
            continue
        paused = situation.pending.paused.get(budget.name, ())
        more_may_come = (
            approval.from_git
            and budget.claimed - entry.claimed + claimed < approval.nodes
            and now < budget.progressed_at + GIT_PATIENCE
        )
        goes_on = (
            to_do or more_may_come or any(budget.approves(e, situation.cluster) for e in paused)
        )
        finished = situation.complete and not goes_on
        entry = entry.but(approval=approval.id, claimed=claimed, finished=finished)
        yield Claim(budget, entry, now if to_do else None)


def review(situation: Situation, now: float) -> ClusterReview:
    pending = situation.pending
    usage = {CLOSED: Usage({}, {})} | {b.name: _usage(situation, b, now) for b in pending.budgets}
    terms, bases = {CLOSED: Terms(batch=0, not_before=math.inf)}, {}
    for budget in pending.budgets:
        size = _population(situation, budget.rule, usage[budget.name], now)
        bases[budget.name] = max(size, situation.batch_bases.get(budget.name, 0))
        terms[budget.name] = _terms(situation, budget, size, bases[budget.name])

    admission = gate(pending.queue, terms, usage, now)
    patience = [each.progressed_at + GIT_PATIENCE for each in pending.budgets if each.approval]
    return ClusterReview(
        at=now,
        holds=[
            _hold(situation, each, terms[each.name], admission.overruns.get(each.name, set()))
            for each in pending.budgets
        ],
        going={
            node: (changes, now + _lifetime_of_place(changes, terms))
            for node, changes in admission.going.items()
        },
        again_at=min([admission.again_at, *(at for at in patience if at > now)]),
        limits={name: each.limit for name, each in terms.items()},
        pending={name: len({node for node, _ in asked}) for name, asked in pending.active.items()},
        stopped_by=admission.stopped_by,
        batch_bases={name: base for name, base in bases.items() if name in pending.active},
    )


def _covered(situation: Situation, budget: Budget) -> list[tuple[str, Disruption]]:
    """Return the pending changes that the budget's approval covers, each with its Node."""
    asked = situation.pending.of(budget) if budget.approval else ()
    return [(node, each) for node, each in asked if budget.approves(each, situation.cluster)]


def _usage(situation: Situation, budget: Budget, now: float) -> Usage:
    usage = situation.marks.usage(budget.name, now)
    # A Node with a place may be written at any moment.
    placed = {
        node: now
        for node, changes in situation.placed.items()
        if any(budget.name in names for names in changes.values())
    }
    return usage._replace(disrupted={**usage.disrupted, **placed})


def _population(situation: Situation, rule: Rule, usage: Usage, now: float) -> int:
    nodes = situation.population(rule)
    if not rule.source:
        return len(nodes)
    # A Node that has just lost the source's last key is still one of its Nodes.
    lately = (node for node, at in usage.disrupted.items() if now - at < WINDOW)
    return len(nodes) + sum(node not in nodes for node in lately)


def _terms(situation: Situation, budget: Budget, size: int, batch_base: int) -> Terms:
    rule, since = budget.rule, situation.taken_over_at
    # Whoever served the cluster before may have sent writes that have not landed yet.
    follows_another = since is not None and not budget.is_new_in(situation.cluster)
    return Terms(
        limit=rule.limit.of(size) if rule.limit else None,
        batch=rule.batch.of(batch_base) if rule.batch else None,
        interval=rule.interval,
        per_change=not rule.holds_everything,
        held=budget.held,
        approved={each for _, each in _covered(situation, budget)},
        approval_stored=since is None or budget.claim_is_stored(situation.cluster),
        skips_batches=budget.approval is not None and budget.approval.now,
        not_before=since + rule.interval if since is not None and follows_another else -math.inf,
    )


def _lifetime_of_place(changes: Counted, terms: Mapping[str, Terms]) -> float:
    paced = (terms[n].interval for names in changes.values() for n in names if terms[n].batch)
    return max(min(paced, default=math.inf), SHORTEST_PLACE)


def _hold(situation: Situation, budget: Budget, terms: Terms, overrun: set[str]) -> ClusterHold:
    """Return the cluster's entry with the holds that go on, and those that begin with `overrun`."""
    entry = budget.entries.of(situation.cluster)
    held = _still_held(situation, budget, terms, entry.held) | overrun

    # A change that another cluster holds waits here too, and is counted for status.
    everywhere = held | budget.held_outside(situation.cluster)
    waiting = [
        (node, each)
        for node, each in situation.pending.of(budget)
        if not everywhere.isdisjoint((each.change, EVERYTHING)) and each not in terms.approved
    ]
    nodes = len({node for node, _ in waiting})
    known = bool(nodes or (held and situation.complete))
    why = _describe(each for _, each in waiting) if waiting else entry.why

    notice = None
    if not all(map(budget.holds, overrun)):
        notice = Notice(
            "ApprovalRequired",
            f"{why} in {situation.cluster}, past the limit of {terms.limit}. "
            f"Revert the change, or run: {budget.rule.approve_command}",
        )
    if held:
        entry = entry.but(held=tuple(sorted(held)), nodes=nodes if known else entry.nodes, why=why)
    else:
        entry = entry.but(held=(), nodes=0, why="")
    return ClusterHold(budget, entry, nodes if known else None, notice)


def _still_held(
    situation: Situation, budget: Budget, terms: Terms, held: Iterable[str]
) -> set[str]:
    """A hold ends once its change is no longer asked for, or is approved wherever it is."""
    released = terms.approved if terms.approval_stored else frozenset()
    if not (situation.complete or released):
        return set(held)  # What looks like a revert may be a source that is not listed yet.
    asked = {each.change for _, each in situation.pending.of(budget) if each not in released}
    # A paused Node keeps a hold up. But it is no part of an approval, and must not block one.
    paused = {each.change for each in situation.pending.paused.get(budget.name, ())}
    asked |= paused - {each.change for each in released}
    return {each for each in held if each in asked or (each == EVERYTHING and asked)}


def _describe(changes: Iterable[Disruption]) -> str:
    """Describe the change that has the most Nodes."""
    by_change: dict[str, list[Disruption]] = {}
    for each in changes:
        by_change.setdefault(each.change, []).append(each)
    largest = max(by_change.values(), key=len)
    sources, first = sorted({each.source for each in largest}), largest[0]
    who = sources[0] + (f" and {len(sources) - 1} more" if sources[1:] else "")
    return f"{who} would {_VERBS[first.kind].format(first.key.name)} {count(len(largest), 'Node')}"
