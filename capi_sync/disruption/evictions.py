"""Keeps a NoExecute taint off a Node until its Pods with a PodDisruptionBudget have been evicted.

Kubernetes' taint controller would delete them all at once. So a Node with a place for such a taint
is looked at first. If it has such Pods, it gets the NoSchedule taint `EVICTING`, they are evicted
through the API, and only then does it get the wanted taint.

Every decision about a Node wants `EVICTING` gone, and only a NoExecute taint that still waits
keeps it there. So whatever happens in between, it does not outlast its reason.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from capi_sync.decision.intent import State
from capi_sync.decision.keys import EVICTING, Key
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.queue import ClusterQueue, Going, Place


class Look(NamedTuple):
    """One Node whose Pods must be looked at."""

    node: str
    place: Place
    taints: Mapping[Key, str]
    evicts: bool
    """It has the taint that keeps new Pods off, so its Pods are to be evicted now."""


class Found(NamedTuple):
    pods_left: bool | None
    """None if they could not be read."""
    refusal: str = ""
    progressed: bool = False


def waiting_for_evictions(budgets: Budgets, cluster: str, going: Going) -> set[Disruption]:
    """Return the NoExecute taints among some changes, less those that `approve --now` hurries."""
    found = set()
    for each, charge in going.items():
        guards = list(filter(None, map(budgets.get, charge.guards))) if each.evicts else []
        if each.evicts and not (guards and all(b.hurries(each, cluster) for b in guards)):
            found.add(each)
    return found


def to_look_at(budgets: Budgets, cluster: str, queue: ClusterQueue, now: float) -> Iterator[Look]:
    for node, place in queue.places.items():
        evicting = node in queue.waiting and queue.waiting[node].asking.evicting
        if place.is_usable(now) and (place.pods_left is None or (place.pods_left and evicting)):
            changes = waiting_for_evictions(budgets, cluster, place.changes)
            if taints := {each.key: each.value or "" for each in changes}:
                yield Look(node, place, taints, evicting)


def still_goes(queue: ClusterQueue, look: Look) -> bool:
    known = queue.waiting.get(look.node)
    if known is None or known.asking.paused or queue.places.get(look.node) is not look.place:
        return False
    return look.taints.items() <= {(each.key, each.value) for each in known.asking.changes}


def take_note(queue: ClusterQueue, look: Look, found: Found, now: float) -> bool:
    """Return whether a review should say what the Node now waits for."""
    if (known := queue.waiting.get(look.node)) is None:
        return False
    changes = [each for each in look.place.changes if each.evicts]
    if all(look.taints.get(each.key, each.value) == each.value for each in changes):
        look.place.pods_left = found.pods_left
    if found.progressed:
        queue.evicted_at |= {each.part_of.subject: now for each in changes}
    if found.pods_left and not look.evicts:
        return False  # What kept its taint from being written may still do so.
    before, known.refusal, known.tried_at = known.refusal, found.refusal, now
    return before != found.refusal


def with_evicting_taint(plan: NodePlan, source: str) -> NodePlan:
    added = Outcome(EVICTING, State.SYNCED, source, None, "", None, None)
    return replace(plan, decision=replace(plan.decision, outcomes=(*plan.decision.outcomes, added)))
