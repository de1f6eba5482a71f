"""The limits' side for one Node: what of its plan may be written now."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from capi_sync.api.meta import Object
from capi_sync.decision.evidence import digest, values_before
from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import EVICTING, GATE, Key, value_on
from capi_sync.decision.node_plan import NodePlan, plan_node
from capi_sync.decision.outcome import Outcome
from capi_sync.disruption.changes import HARMLESS, Change, Disruption
from capi_sync.disruption.edits import UNRESTRAINED, Restraint
from capi_sync.disruption.evictions import waiting_for_evictions, with_evicting_taint
from capi_sync.disruption.exemptions import Sorted, is_leaving, sort_changes
from capi_sync.disruption.limits import DOUBT_PATIENCE, Limits
from capi_sync.disruption.queue import Going
from capi_sync.disruption.review import Asking

_NOT_READY = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"

AsIf = Callable[[Mapping[str, Object | None]], NodePlan]
"""Decides the Node again, with some policies as they were before an edit."""


class Restricted(NamedTuple):
    plan: NodePlan | None
    """None if nothing at all is to be written for now."""
    going: Going
    """The changes that had to ask, and have a place."""
    news: bool = False
    """The cluster must be reviewed."""
    begins: bool = False
    """In place of those changes, the Node gets the taint that precedes evictions."""


def note_blocked(limits: Limits, plan: NodePlan, now: float) -> bool:
    """A Node that cannot be written still keeps a hold up. Return whether this is news."""
    node, queue = plan.context.node, limits.queues[plan.context.cluster.key]
    found = sort_changes(limits.budgets, plan, now, queue.young.get(node.metadata.name))
    return queue.ask(
        node.metadata.name, Asking(frozenset(found.asking.values()), paused=True), node
    )


def restrict(
    limits: Limits, plan: NodePlan, now: float, as_if: AsIf, *, asks: bool = True
) -> Restricted:
    """Return the plan less what must wait. With `asks`, the Node queues for that."""
    cluster, name = plan.context.cluster, plan.context.node.metadata.name
    queue, restraint = limits.queues[cluster.key], limits.edits.restraint(cluster)
    seen = queue.young.get(name)
    if restraint is not UNRESTRAINED:
        limits.restrained.setdefault(cluster.key, {})[name] = restraint
        if seen:
            seen.missed.update(restraint.earlier, restraint.lost)

    def sort(each: NodePlan) -> Sorted:
        return sort_changes(limits.budgets, each, now, seen, queue.undone.get(name, ()))

    # The Node asks for what the objects want now, and gets what was last let through.
    wanted = sort(plan)
    followed, found, awaited = plan, wanted, set[Key]()
    asked = set(wanted.asking.values())
    if restraint.earlier:
        followed = as_if(restraint.earlier)
        # A key that an edit takes over stays, whether or not that edit is withheld.
        staying = {each.key for each in plan.decision.outcomes if each.new is not None}
        awaited = staying & {each.key for each in followed.decision.changes if each.new is None}
        found = sort(followed)
        found = found._replace(asking={k: e for k, e in found.asking.items() if k not in awaited})
        hidden = _hidden(restraint, found, as_if, sort)
        asked.update(e for e in hidden if e.value is not None or e.key not in staying)
    if wanted.free and (before := values_before(plan.context.node)):
        queue.witnessed.update(was.origin for e in wanted.free if (was := before.get(digest(*e))))
    answered = asked <= (queue.waiting[name].answered if name in queue.waiting else set())
    news = asks and _ask(limits, plan, _asking(plan, _shared(frozenset(asked)), wanted.late), now)

    place = queue.places.get(name)
    granted = place.changes if place and now < place.until else {}
    going = {each: granted[each] for each in found.asking.values() if each in granted}
    if asks and place and not (going or place.sending):
        queue.to_the_back(name, now)
        news = True

    # While an edit is withheld, a joining Node gets the earlier spec's keys without an answer.
    unanswered = not (answered or (restraint.earlier and found.first))
    in_doubt = not going and (unanswered or _involves(followed, found, restraint.undecided))
    if asks and in_doubt and now < queue.in_doubt_since + DOUBT_PATIENCE:
        news |= name not in queue.deferred
        queue.deferred.add(name)
        return Restricted(None, {}, news)
    if restraint.all_paused and not found.first:
        return Restricted(None, {}, news)

    begun: Going = {}
    if place and place.pods_left is not False:
        parts = {e.part_of for e in waiting_for_evictions(limits.budgets, str(cluster.key), going)}
        if parts and place.pods_left and value_on(plan.context.node, EVICTING) is None:
            begun = {each: charge for each, charge in going.items() if each.part_of in parts}
        going = {} if begun else {e: c for e, c in going.items() if e.part_of not in parts}
    keeps = EVICTING in found.free and any(each.evicts for each in asked.difference(going))
    kept = awaited | {EVICTING} if keeps else awaited
    allowed = _allowed_part(limits, followed, found, going, restraint, kept)
    if begun:
        return Restricted(with_evicting_taint(allowed, next(iter(begun)).source), begun, news, True)
    return Restricted(allowed, going, news)


@lru_cache(maxsize=64)
def _shared(changes: frozenset[Disruption]) -> frozenset[Disruption]:
    """A pool's Nodes ask for the same, and need only one copy of it while they wait."""
    return changes


def _asking(plan: NodePlan, changes: frozenset[Disruption], late: frozenset[Change]) -> Asking:
    if not any(each.evicts for each in changes):
        return Asking(changes, late=late)
    node = plan.context.node
    return Asking(
        changes,
        late=late,
        evicting=value_on(node, EVICTING) is not None,
        leaving=is_leaving(plan.context),
        down=any(each.key in _NOT_READY for each in node.spec.taints),
    )


def _hidden(
    restraint: Restraint, followed: Sorted, as_if: AsIf, sort: Callable[[NodePlan], Sorted]
) -> Iterator[Disruption]:
    """Yield the changes that a withheld edit overrides, and that must ask all the same."""
    earlier, before = restraint.earlier, {**restraint.undecided, **restraint.earlier}
    yield from (e for e in followed.asking.values() if e.part_of.subject not in earlier)
    # A withheld edit is not done just because another overrides it, until that one is let through.
    for edited in earlier if len(before) > 1 else ():
        alone = sort(as_if({name: each for name, each in before.items() if name != edited}))
        yield from (each for each in alone.asking.values() if each.part_of.subject == edited)


def _ask(limits: Limits, plan: NodePlan, asking: Asking, now: float) -> bool:
    """Put the Node in its cluster's queue. Return whether it asks for anything else than before."""
    cluster, node, budgets = plan.context.cluster, plan.context.node, limits.budgets
    queue = limits.queues[cluster.key]
    known = queue.waiting.get(node.metadata.name)
    added = asking.changes - known.asking.changes if known else asking.changes
    if not queue.ask(node.metadata.name, asking, node, leaving=is_leaving(plan.context)):
        return False
    for each in added:
        if budgets.charge(cluster, each, HARMLESS).counts:
            queue.disrupted(now)
        progress, policy = queue.progress.get(each.part_of), budgets.get(each.part_of.subject)
        if progress and policy and each.cause == "edit" and not progress.earlier_spec:
            progress.earlier_spec = policy.earlier_spec(str(cluster.key))
    return True


def _involves(plan: NodePlan, found: Sorted, sources: Collection[str]) -> bool:
    """A joining Node may be one that only the earlier spec selects."""
    joining = plan.context.gated or bool(found.first)
    return bool(sources) and (joining or any(_moves(e, sources) for e in plan.decision.outcomes))


def _moves(each: Outcome, sources: Collection[str]) -> bool:
    moves = each.changed or each.old_claim != each.new_claim
    return moves and (each.source in sources or each.old_claim in sources)


def _allowed_part(
    limits: Limits,
    plan: NodePlan,
    found: Sorted,
    going: Going,
    restraint: Restraint,
    kept: set[Key],
) -> NodePlan:
    waiting = [each for each in found.asking.values() if each not in going]
    if not (waiting or kept) and restraint is UNRESTRAINED:
        return plan
    blocked, unknown = (
        kept | {each.key for each in waiting},
        {*restraint.undecided, *restraint.lost},
    )
    # A policy's changes to one Node are made together, so its ledger entries wait for its keys.
    whole = {each.part_of.subject for each in waiting if limits.budgets.get(each.part_of.subject)}
    allowed = found.first | found.free | {each.key for each in going}
    for each in plan.decision.outcomes:
        if each.key in found.free:
            stays = restraint.all_paused or _moves(each, {*restraint.paused, *restraint.undecided})
        else:
            stays = _moves(each, unknown) or (each.key not in allowed and _moves(each, whole))
        blocked.update([each.key] * stays)
    if unknown and plan.context.gated:
        blocked.add(GATE)
    if not (blocked or unknown):
        return plan
    return _holding(plan, blocked, whole | unknown, "waits for a budget, or for a pause to end")


def _holding(plan: NodePlan, blocked: set[Key], policies: Collection[str], reason: str) -> NodePlan:
    """Return the plan with the blocked keys left as they are."""
    question, sources = plan.question, plan.decision.sources
    selected = (
        name for each in sources for name in each.selects_on(plan.context, question.history)
    )
    if not blocked.isdisjoint(Key("label", name) for name in selected):
        # A nodeSelector must go on seeing the label that stays.
        first = {(each.key, each.new) for each in plan.decision.changes}
        kept = {change: Keep(State.HELD, reason) for change in first if change[0] in blocked}
        history = replace(question.history, kept={**question.history.kept, **kept})
        plan = plan_node(sources, plan.context, question.ledger, history)
        blocked |= {each.key for each in plan.decision.changes if (each.key, each.new) not in first}

    decision = plan.decision
    # A policy must not be recorded as having set a key once while that key is held back.
    waiting = {*policies, *(each.source for each in decision.outcomes if each.key in blocked)}
    once = {name: set_once for name, set_once in decision.once.items() if name not in waiting}
    once |= {name: set_once for name, set_once in decision.ledger.once.items() if name in waiting}
    return replace(plan, decision=replace(decision.keeping(blocked, State.HELD, reason), once=once))
