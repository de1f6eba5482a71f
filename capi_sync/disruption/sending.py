"""What a write must record on its Node: that it counts, the way back, and how well things were."""

import math
from dataclasses import replace

from capi_sync.decision.decision import Decision
from capi_sync.decision.evidence import (
    Baseline,
    Before,
    Mark,
    baselines_on,
    digest,
    render_record,
    value_digest,
    values_before,
)
from capi_sync.decision.keys import EVICTING, Key, value_on
from capi_sync.decision.node_plan import NodePlan
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.limits import Limits
from capi_sync.disruption.queue import Going, Place

MOST_BASELINES = 8


def send(limits: Limits, plan: NodePlan, going: Going, now: float) -> Decision:
    """Return the decision with the record that its requests are to leave on the Node."""
    decision, cluster, budgets = plan.decision, plan.context.cluster.key, limits.budgets
    if not going and decision.record is None:
        return decision
    queue, node = limits.queues[cluster], decision.node.metadata.name
    earlier = queue.marks.of(node).items()
    kept = {name: mark for name, mark in earlier if budgets.still_counts(name, mark, now)}
    marks: dict[str, Mark] = {}
    for change, charge in going.items():
        for name in charge.counts:
            budget, approval = budgets[name], (kept | marks).get(name, Mark(now)).approval
            late = node in queue.waiting and change.part_of in queue.waiting[node].asking.late
            if budget.approval and budget.approves(change, str(cluster)) and not late:
                approval = budget.approval.id
            marks[name] = Mark(now, approval)
    if going:
        queue.send(node, marks)
    before, rewritten = _way_back(limits, decision, going, now)
    baselines = _baselines(limits, decision, going, queue.places.get(node), now)
    if not (kept or marks or before or baselines):
        return decision if decision.record is None else replace(decision, record=None)
    record = render_record(kept | marks, before, baselines)
    return replace(decision, record=record, disrupts=frozenset({*rewritten, EVICTING}))


def _way_back(
    limits: Limits, decision: Decision, going: Going, now: float
) -> tuple[dict[str, Before], set[Key]]:
    """Return the values from before the changes that may be taken back, and the keys affected."""

    def is_open(origin: str) -> bool:
        return limits.budgets.open_since(origin) < math.inf

    known, rewritten = values_before(decision.node).items(), set()
    before = {key: each for key, each in known if is_open(each.origin) or now - each.at < WINDOW}
    for outcome in decision.changes if before else ():
        was = before.get(digest(*outcome.key))
        if was and was.value == value_digest(outcome.key, outcome.new):
            del before[digest(*outcome.key)]
            rewritten.add(outcome.key)
    for each, charge in going.items():
        was = before.pop(digest(*each.key), None)
        rewritten.add(each.key)
        # A change that counts may be held a few Nodes later, and an edit by another shard.
        may_wait = charge.counts or (each.cause == "edit" and limits.budgets.sharded)
        if each.cause != "repair" and (may_wait or charge.watchers or is_open(each.origin)):
            old = value_digest(each.key, value_on(decision.node, each.key))
            value = was.value if was and limits.budgets.leads_back(was) else old
            before[digest(*each.key)] = Before(each.origin, value, now)
    return before, rewritten


def _baselines(
    limits: Limits, decision: Decision, going: Going, place: Place | None, now: float
) -> list[Baseline]:
    node, budgets = decision.node, limits.budgets
    if known := list(baselines_on(node)):
        # A Node that goes back is no longer watched for the change that it goes back from.
        before = values_before(node)
        undone = {
            was.at
            for each in decision.changes
            if (was := before.get(digest(*each.key))) and each.key not in {e.key for e in going}
            if was.value == value_digest(each.key, each.new)
        }
        known = [e for e in known if e.at not in undone and budgets.still_watches(e, now)]
    by_origin = {each.origin: each for each in known}
    watched = {each.part_of for each, charge in going.items() if charge.watchers}
    for each in {each.part_of: each for each in sorted(going, key=lambda e: e.change)}.values():
        if each.origin in by_origin and value_on(node, EVICTING) is not None:
            # Its baseline is from before the evictions, and its batch ends only now.
            by_origin[each.origin] = by_origin[each.origin]._replace(at=now)
        elif place and place.reading and each.part_of in watched:
            by_origin[each.origin] = place.reading.baseline(node.metadata.name, each, now)
    return sorted(by_origin.values(), key=lambda each: each.at)[-MOST_BASELINES:]
