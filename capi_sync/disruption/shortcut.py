"""Lets a harmless change to a few Nodes go without a review, which may be seconds away.

A review waits for every queued Node, so that harm is counted whole. But whether a change does any
harm at all on a Node depends on that Node alone. An edit takes no shortcut, since it goes whole.
"""

from capi_sync.api.cluster_api import Cluster
from capi_sync.disruption.changes import HARMLESS, Disruption
from capi_sync.disruption.limits import Asked, Limits
from capi_sync.disruption.queue import VERDICT_LASTS, Basis, Verdicts
from capi_sync.disruption.review import NO_REVIEW

MOST_NODES = 40


def to_judge_early(limits: Limits, cluster: Cluster) -> tuple[Asked, Asked]:
    """Return the new changes that would go if they were harmless, and all of their Nodes'."""
    queue, asked, others = limits.queues[cluster.key], {}, {}
    fresh, queue.fresh = queue.fresh, set()
    # At a start, each Node is to get all its keys in one write.
    for name in fresh if len(fresh) <= MOST_NODES and queue.last_review is not NO_REVIEW else ():
        if (known := queue.waiting.get(name)) and not known.asking.paused:
            new = known.asking.changes - known.verdicts.keys()
            if own := frozenset(each for each in new if _is_free(limits, cluster, each)):
                asked[name], others[name] = own, known.asking.changes
    return asked, others


def place_harmless(
    limits: Limits, cluster: Cluster, verdicts: Verdicts, basis: Basis, read_at: float, now: float
) -> list[str]:
    """Return the Nodes to decide again. Any other verdict is void, since it saw only a part."""
    queue, placed = limits.queues[cluster.key], []
    for name, harms in verdicts.items():
        known = queue.waiting.get(name)
        if not known or known.asking.paused or now < known.not_before:
            continue
        parts = {each.part_of for each in harms}
        whole = [each for each in known.asking.changes if each.part_of in parts]
        if whole and all(harms.get(e) == HARMLESS and _is_free(limits, cluster, e) for e in whole):
            queue.judged({name: harms}, basis, read_at, now)
            going = {each: limits.budgets.charge(cluster, each, HARMLESS) for each in whole}
            placed += [name] * queue.give_place(name, going, read_at + VERDICT_LASTS)
    return placed


def _is_free(limits: Limits, cluster: Cluster, change: Disruption) -> bool:
    budgets = limits.budgets
    if change.cause == "edit" or not budgets.listed:
        return False
    if limits.edits.restraint(cluster).undecided:
        return False  # If that edit is withheld, the earlier spec may decide the key.
    stopped = any(b.rule.paused or b.holds(change) for b in budgets.guards_of(cluster, change))
    charge = budgets.charge(cluster, change, HARMLESS)
    return not (stopped or charge.counts or charge.watchers or change.evicts)
