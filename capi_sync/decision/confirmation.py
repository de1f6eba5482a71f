"""Which changes must not rest on a cache alone, and the live reads that confirm them.

Each kind has its own watch, so changes can be seen in another order than they were made in. A
person who moves a key adds it to one object and then drops it from another, and we may see only
the drop. Stock Cluster API may write a Machine's new value to the Node before we have seen it on
the Machine, and then it looks like drift.
"""

from collections.abc import Iterable

from capi_sync.api.cluster_api import Cluster
from capi_sync.decision.decision import Decision
from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import EVICTING, GATE, KeyValue, owned_by_us
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome
from capi_sync.decision.source import LiveRead
from capi_sync.decision.stock import served_by_stock, synced_by_stock

UNCONFIRMED = Keep(State.HELD, "waits for a live read of its sources")


def to_confirm(decision: Decision) -> frozenset[KeyValue]:
    return frozenset((each.key, each.new) for each in decision.changes if _risky(decision, each))


def live_reads(plan: NodePlan, changes: Iterable[KeyValue]) -> frozenset[LiveRead]:
    """Return the objects that can give the Node these keys, and its Cluster, which can pause it."""
    context = plan.context
    sources = [each for each in plan.decision.sources if not each.unavailable(context.workload)]
    reads = {read for key, _ in changes for s in sources for read in s.confirm(plan.question, key)}
    return frozenset(reads if context.local else {*reads, LiveRead(Cluster, *context.cluster.key)})


def _risky(decision: Decision, change: Outcome) -> bool:
    node, key = decision.node, change.key
    if key in decision.unsure:
        return True
    if change.new is None:
        return key not in (GATE, EVICTING)
    if not served_by_stock(node, key) or not decision.sources.traits(change.source).mirrors_stock:
        return False
    if change.old is None:
        # Stock Cluster API takes a key off its list in the write that removes it.
        return change.repair
    # Taints have one owner between them, which says nothing about this one.
    return synced_by_stock(node, key) and (key.type == "taint" or not owned_by_us(node, key))
