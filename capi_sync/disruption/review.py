"""The review of one cluster: two pure functions, which change nothing and return what is to be.

First `claims` says how much of each approval the cluster needs. The caller records that, since an
approval lapses if all clusters together need too much. Then `review` runs the gate, and says which
changes the cluster holds and which Nodes get a place. The manager and `plan` both do it this way.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.text import count, some
from capi_sync.decision.keys import OUT_OF_SERVICE
from capi_sync.disruption.budget import UNHEALTHY, Budget, held_message
from capi_sync.disruption.budgets import CLOSED, Budgets
from capi_sync.disruption.changes import HARMLESS, Change, Disruption, Harm
from capi_sync.disruption.entries import MOST_LISTED, Entry
from capi_sync.disruption.gate import (
    EVERYTHING,
    WINDOW,
    Charge,
    Terms,
    Usage,
    Waiting,
    gate,
    held_by,
    holds,
)
from capi_sync.disruption.marks import Marks
from capi_sync.disruption.rule import Rule
from capi_sync.disruption.stored import Notice

SHORTEST_PLACE = 5.0
"""Seconds that a place lasts even if batches are shorter, since a write may need live reads."""
GIT_PATIENCE = WINDOW
"""Seconds for which an approval from Git waits for more of its change, which may come in parts."""

_VERBS = {
    "LabelAdded": "add {} to",
    "Other": "change {} on",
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
    """One Node with changes that are not exempt."""

    changes: frozenset[Disruption]
    paused: bool = False
    late: frozenset[Change] = frozenset()
    """The edits since which it has joined. For these it takes nothing of an approval's count."""
    pool: bool = False
    """It stands for the Nodes that an empty pool would get. Nothing is written to it."""
    ready: bool = True
    """False while it has a place, or waits after a failure."""
    harms: Mapping[Disruption, Harm] = {}
    judged_until: float = math.inf
    evicting: bool = False
    """It has the taint that precedes evictions."""
    leaving: bool = False
    """It is being deleted, so only its evictions are waited for."""
    down: bool = False


class Brakes(NamedTuple):
    """What waits under one budget, other than for a limit or a batch."""

    not_due: set[Change]
    slowed: set[tuple[str, Disruption]]


class Ask(NamedTuple):
    node: str
    change: Disruption
    charge: Charge


class Pending:
    """What a cluster's Nodes ask for, sorted by budget."""

    def __init__(
        self, budgets: Budgets, cluster: Cluster, nodes: Mapping[str, Asking], now: float
    ) -> None:
        self.nodes, self.all_budgets = nodes, budgets
        self.queue: list[Waiting] = []
        """Oldest first. Paused Nodes are not here."""
        self.asked: dict[Change, set[Disruption]] = {}
        self.nodes_of: dict[Change, set[str]] = {}
        """Less those that only ask for a repair which counts against nothing."""
        self.unjudged: set[Change] = set()
        self.paused_changes: set[Change] = set()
        self._active: dict[str, list[Ask]] = {}
        self._paused: dict[str, set[Disruption]] = {}
        charges: dict[tuple[Disruption, Harm, bool], Charge] = {}
        in_order = cache(partial(sorted, key=attrgetter("change", "part_of")))
        for node, asking in nodes.items():
            changes = {}
            for each in in_order(asking.changes):
                known = each in asking.harms and now < asking.judged_until
                if (case := (each, asking.harms.get(each, HARMLESS), known)) not in charges:
                    judged = known or not budgets.needs_verdict(cluster, each)
                    charges[case] = budgets.charge(cluster, *case[:2])._replace(judged=judged)
                changes[each] = charges[case]
                if asking.leaving:
                    changes[each] = Charge(charges[case].guards, ())
                elif asking.down and each.key == OUT_OF_SERVICE:
                    changes[each] = charges[case]._replace(watchers=())
                self._add(Ask(node, each, changes[each]), paused=asking.paused)
            if not asking.paused:
                self.queue.append(Waiting(node, changes, asking.ready))
        where = str(cluster.key)
        self.budgets = [b for b in budgets if b.name in self._active or b.concerns(where)]
        """Those that something waits for, or that may have a hold or a claim to end."""

    def _add(self, ask: Ask, *, paused: bool) -> None:
        node, each, charge = ask
        if each.cause != "repair" or charge.counts or charge.strands:
            self.nodes_of.setdefault(each.part_of, set()).add(node)
        self.asked.setdefault(each.part_of, set()).add(each)
        if paused:
            self.paused_changes.add(each.part_of)
        elif not charge.judged:
            self.unjudged.add(each.part_of)
        for name in charge.guards:
            if not paused:
                self._active.setdefault(name, []).append(ask)
            elif (budget := self.all_budgets.get(name)) and _may_concern(budget, charge):
                self._paused.setdefault(name, set()).add(each)

    def of(self, budget: Budget) -> list[Ask]:
        return self._active.get(budget.name, [])

    def concerning(self, budget: Budget) -> list[Ask]:
        """Return the changes that could pass one of the budget's limits."""
        return [each for each in self.of(budget) if concerns(budget, each.charge)]

    def paused(self, budget: Budget) -> Set[Disruption]:
        return self._paused.get(budget.name, set())


def concerns(budget: Budget, charge: Charge) -> bool:
    return charge.concerns(budget.name, budget.rule.max_stranded)


def _may_concern(budget: Budget, charge: Charge) -> bool:
    return concerns(budget, charge) or (budget.rule.judges_pods and not charge.judged)


@dataclass(frozen=True)
class Situation:
    """All that a review reads of one cluster."""

    cluster: str
    pending: Pending
    marks: Marks
    population: Population
    complete: bool
    """No change can be pending that a Node has not asked for. Only then may anything end."""
    placed: Mapping[str, Mapping[Disruption, Charge]] = field(default_factory=dict)
    """The Nodes that have a place already."""
    batch_bases: Mapping[str, int] = field(default_factory=dict)
    taken_over_at: float | None = None
    """When this process began to serve the cluster. None for a command, which writes nothing."""
    blind: str = ""
    """Why the Pods could not be read."""
    brakes: Mapping[str, Brakes] = field(default_factory=dict)
    """By budget."""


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
    going: Mapping[str, tuple[Mapping[Disruption, Charge], float]]
    """The Nodes that get a place, each with its changes and the time at which the place ends."""
    again_at: float
    limits: Mapping[str, int | None]
    """By budget, in Nodes."""
    pending: Mapping[str, int]
    """By budget, the Nodes that asked."""
    stopped: Set[Change]
    waits_for: Mapping[Change, Collection[str]]
    """The budgets for which some part of each change waits."""
    held_by: Mapping[Change, Collection[str]]
    why: Mapping[Change, str]
    """For each change that is held, a few words on what it would do."""
    nodes: Mapping[Change, Set[str]]
    unjudged: Set[Change]
    complete: bool
    batch_bases: Mapping[str, int]
    """By budget, its largest population during this change, so that batches do not shrink."""
    slowed: Set[Change] = frozenset()
    not_due: Set[Change] = frozenset()
    waits: Mapping[Change, str] = {}
    """For each change that waits for a stage, for health or for evictions, the words for that."""
    sources: Mapping[Change, Set[str]] = {}
    """Whose wish each change is. A repair's name does not say."""
    loose: Set[Disruption] = frozenset()

    def stops(self, each: Disruption) -> bool:
        return each.part_of in self.stopped and each not in self.loose

    def released_since(self, earlier: "ClusterReview") -> Set[Change]:
        """Return the changes of which more may go than then."""
        return (earlier.stopped - self.stopped) | {
            e.part_of for e in self.loose if earlier.stops(e)
        }


NO_REVIEW = ClusterReview(
    -math.inf, [], {}, math.inf, {}, {}, set(), {}, {}, {}, {}, set(), False, {}
)


def claims(situation: Situation, now: float) -> Iterator[Claim]:
    """Yield the cluster's share of each approval: the Nodes that it has covered, or will."""
    for budget in situation.pending.budgets:
        entry = budget.entries.of(situation.cluster)
        if (approval := budget.approval) is None or entry.finished:
            continue
        # A pool's Nodes ask for the same.
        pending, approves = (
            situation.pending,
            cache(partial(budget.approves, cluster=situation.cluster)),
        )
        paced = [e for e in pending.of(budget) if e.charge.waits_for(budget.name, e.change)]
        paced = [each for each in paced if approves(each.change)]
        covered = paced + [
            e for e in pending.of(budget) if _may_concern(budget, e.charge) and approves(e.change)
        ]
        to_do = [each for each in covered if concerns(budget, each.charge)]
        counted = {e.node for e in to_do if e.change.part_of not in pending.nodes[e.node].late}
        done = situation.marks.under(budget.name, approval.id)
        claimed = max(entry.claimed, len(done | counted))
        if not (claimed or to_do or paced or entry.approval):
            continue
        more_may_come = (
            approval.from_git
            and budget.claimed - entry.claimed + claimed < approval.nodes
            and now < budget.progressed_at + GIT_PATIENCE
        )
        # The rest of an edit that it names may be harmless only for now, as during a pause.
        asks = pending.of(budget) if approval.digests else ()
        edits = (each.change for each in asks if each.change.cause == "edit")
        goes_on = covered or more_may_come or any(map(approves, (*pending.paused(budget), *edits)))
        finished = situation.complete and not goes_on
        entry = entry._replace(approval=approval.id, claimed=claimed, finished=finished)
        yield Claim(budget, entry, now if to_do else None)


def review(situation: Situation, now: float) -> ClusterReview:
    pending = situation.pending
    usage = {CLOSED: Usage({}, {})} | {b.name: _usage(situation, b, now) for b in pending.budgets}
    terms, bases = {CLOSED: Terms(held={EVERYTHING}, paused=not pending.all_budgets.listed)}, {}
    for budget in pending.budgets:
        counts = budget.rule.limit or budget.rule.batch
        size = _population(situation, budget.rule, usage[budget.name], now) if counts else 0
        bases[budget.name] = max(size, situation.batch_bases.get(budget.name, 0))
        terms[budget.name] = _terms(situation, budget, size, bases[budget.name])

    admission = gate(pending.queue, terms, usage, now)
    patience = [each.progressed_at + GIT_PATIENCE for each in pending.budgets if each.approval]
    # An edit that no Node asks for must still be kept from joining Nodes.
    not_due = {change for each in terms.values() for change in each.not_due}
    halted = {change for each in terms.values() for change in each.halted}
    not_asked = (not_due | halted) - pending.asked.keys()
    return ClusterReview(
        at=now,
        holds=[
            _hold(situation, each, terms[each.name], admission.overruns.get(each.name, set()), now)
            for each in pending.budgets
        ],
        going={
            node: (
                changes,
                min(now + _lifetime_of_place(changes, terms), pending.nodes[node].judged_until),
            )
            for node, changes in admission.going.items()
        },
        again_at=min([admission.again_at, *(at for at in patience if at > now)]),
        limits={name: each.limit for name, each in terms.items()},
        pending={b.name: len({e.node for e in pending.concerning(b)}) for b in pending.budgets},
        stopped=admission.stopped | not_asked,
        loose=admission.loose,
        waits_for=admission.waits_for,
        held_by=admission.held_by,
        why={
            change: _in_short(change, names, situation)
            for change, names in admission.held_by.items()
        },
        nodes=pending.nodes_of,
        unjudged=pending.unjudged,
        complete=situation.complete,
        batch_bases={b.name: bases[b.name] for b in pending.budgets if pending.of(b)},
        slowed=admission.slowed,
        sources={c: {c.subject, *(e.source for e in own)} for c, own in pending.asked.items()},
        not_due=not_due & (admission.stopped | not_asked),
    )


def _usage(situation: Situation, budget: Budget, now: float) -> Usage:
    usage = situation.marks.usage(budget.name, now)
    # A Node with a place may be written at any moment.
    placed = {
        node: now
        for node, changes in situation.placed.items()
        if any(budget.name in charge.counts for charge in changes.values())
    }
    pending, batch = situation.pending, budget.rule.batch
    evicting = {
        node: now
        for node, each, charge in pending.of(budget)
        if pending.nodes[node].evicting and each.evicts and budget.name in charge.counts
    }
    # They keep their places. If the batch has shrunk since, they must not all keep each other out.
    most = max(batch.of(situation.batch_bases.get(budget.name, 0)), 1) if batch else None
    placed |= islice(evicting.items(), most)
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
    asked = {each.change for each in situation.pending.of(budget)} if budget.approval else ()
    brakes, halted = situation.brakes.get(budget.name, Brakes(set(), set())), budget.halted
    return Terms(
        limit=rule.limit.of(size) if rule.limit else None,
        max_stranded=rule.max_stranded,
        batch=rule.batch.of(batch_base) if rule.batch else None,
        interval=rule.interval,
        per_change=not rule.source,
        paused=rule.paused,
        held=frozenset(budget.entries.held if rule.can_hold else ()),
        approved={each for each in asked if budget.approves(each, situation.cluster)},
        approval_stored=since is None or budget.claim_is_stored(situation.cluster),
        hurried={each for each in asked if budget.hurries(each, situation.cluster)},
        not_before=since + rule.interval if since is not None and follows_another else -math.inf,
        halted=halted,
        not_due=brakes.not_due,
        slowed=brakes.slowed,
    )


def _lifetime_of_place(changes: Mapping[Disruption, Charge], terms: Mapping[str, Terms]) -> float:
    paced = (terms[n].interval for each in changes.values() for n in each.counts if terms[n].batch)
    return max(min(paced, default=math.inf), SHORTEST_PLACE)


def _hold(
    situation: Situation, budget: Budget, terms: Terms, overrun: Set[Disruption], now: float
) -> ClusterHold:
    """Return the cluster's entry with the holds that go on, and those that begin with `overrun`."""
    entry = _still_held(situation, budget, terms, overrun)

    # A change that another cluster holds waits here too, and is counted for status.
    here: set[str | Change] = {*entry.held, *entry.changes}
    everywhere = here | budget.held_outside(situation.cluster)
    asks = [
        each for each in situation.pending.concerning(budget) if each.change not in terms.approved
    ]
    waiting = [each for each in asks if holds(everywhere, each.change, counts=True)]
    nodes = len({each.node for each in waiting})
    known = bool(nodes or (entry.held and situation.complete and not situation.pending.unjudged))
    earlier = 0
    if 0 < nodes <= (terms.limit or 0):  # Only with the earlier ones do these pass the limit.
        times = situation.marks.usage(budget.name, now).disrupted.values()
        earlier = sum(now - at < WINDOW for at in times)
    if own := [each for each in waiting if holds(here, each.change, counts=True)]:
        change, why, _ = _describe(own, budget, situation.blind, earlier)
        # Messages name the first.
        changes = tuple(dict.fromkeys((change, *entry.changes)))[:MOST_LISTED]
        entry = entry._replace(why=why, changes=changes)
    entry = entry._replace(nodes=nodes) if known and entry.held else entry

    notice = None
    new = [e for e in asks if e.change in overrun and not holds(terms.held, e.change, counts=True)]
    if new:
        change, why, many = _describe(new, budget, situation.blind, earlier)
        message = held_message(
            why, many, situation.cluster, situation.pending.all_budgets.name_of(change)
        )
        notice = Notice("ApprovalRequired", message)
    if terms.halted:
        unwell = (e for e in situation.pending.of(budget) if e.change.part_of in terms.halted)
        nodes, known = len({each.node for each in (*waiting, *unwell)}), True
    return ClusterHold(budget, entry, nodes if known else None, notice)


def _still_held(
    situation: Situation, budget: Budget, terms: Terms, overrun: Set[Disruption]
) -> Entry:
    """A hold ends once its change no longer counts, or is approved wherever it does.

    A hold names each change twice: by its kind and key, and by the edit that it is a part of.
    """
    entry, pending = budget.entries.of(situation.cluster), situation.pending
    before: set[str | Change] = {*entry.held, *entry.changes}
    released = terms.approved if terms.approval_stored else frozenset()
    asked = {e.change for e in pending.of(budget) if _may_concern(budget, e.charge)} - released
    # A paused Node keeps a hold up. But it is no part of an approval, and must not block one.
    released_keys = {each.change for each in released}
    for each in pending.paused(budget):
        # It gets no verdict, so it is taken to harm Pods only if the hold names it.
        is_named = each.change in before or each.part_of in before
        if (is_named or each.kind in budget.rule.counts) and each.change not in released_keys:
            asked.add(each)
    parts = {each for each in asked if holds(before, each, counts=True)} | overrun
    # A change that has no verdict yet keeps a hold up, but does not join it.
    sure = {each.change for each in pending.concerning(budget)}
    held = held_by(parts & sure, terms) | (held_by(parts, terms) & before)
    if any(each.part_of in pending.unjudged for each in parts - sure):
        held |= before & {EVERYTHING}
    if not (situation.complete or released):
        held |= before  # What looks like a revert may be a source that is not listed yet.
    return _listing(entry, held, parts)


def _listing(entry: Entry, held: Set[str | Change], parts: Set[Disruption]) -> Entry:
    """Return the entry with what is held. If that is too much to list, it holds everything."""
    changes = sorted(each for each in held if isinstance(each, Change))
    # An edit is held by its name, so its keys need not all be listed.
    of_edits = {each.change for each in parts} - {e.change for e in parts if e.cause != "edit"}
    keys = sorted(
        (each for each in held if isinstance(each, str)), key=lambda e: (e in of_edits, e)
    )
    if max(len(changes), len({*keys} - of_edits)) > MOST_LISTED:
        keys = [EVERYTHING]
    if not keys:
        return entry.unheld()
    return entry._replace(held=tuple(keys[:MOST_LISTED]), changes=tuple(changes[:MOST_LISTED]))


def _in_short(change: Change, held_by: Collection[str], situation: Situation) -> str:
    for budget in (each for each in situation.pending.budgets if each.name in held_by):
        if why := budget.unhealthy(change):
            return f"{UNHEALTHY}: {why}"
        asks = [e for e in situation.pending.concerning(budget) if e.change.part_of == change]
        if asks:
            _, why, _ = _describe(asks, budget, situation.blind)
            words = why[why.index(" would") + 1 :]
            return words.partition(", since")[0] if " strand " in words else f"{words} Nodes"
    return ""


def _describe(
    asks: Sequence[Ask], budget: Budget, blind: str, earlier: int = 0
) -> tuple[Change, str, int]:
    """Describe the worst change, in words that a number of Nodes is to follow, and count those.

    `earlier` counts the Nodes that were disrupted lately, if it passes the limit only with those.
    """
    by_change: dict[str, list[Ask]] = {}
    for each in asks:
        by_change.setdefault(each.change.change, []).append(each)
    worst = max(
        by_change.values(), key=lambda group: (any(e.charge.strands for e in group), len(group))
    )
    sources, first = sorted({each.change.source for each in worst}), worst[0].change
    who = sources[0] + (" and others" if sources[1:] else "")
    what = _VERBS[first.kind].format(first.key.name)
    strands = sorted(frozenset[str]().union(*{each.charge.strands for each in worst}))
    if strands and budget.rule.max_stranded is not None:
        what = f"strand {some(strands, 2)}, since it would {what}"
    elif first.kind not in budget.rule.counts:
        doubt = f"perhaps harm Pods ({blind})" if blind else "harm Pods"
        doubt += f" within ten minutes of harm on {count(earlier, 'Node')}" * bool(earlier)
        what = f"{doubt}, since it would {what}"
    return first.part_of, f"{who} would {what}", len(worst)
