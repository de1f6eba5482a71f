"""Decisions for `prune`: taking back all that capi-sync put on a Node, or only what is stale."""

from collections.abc import Callable, Set
from dataclasses import replace

from capi_sync.decision.decision import Decision, decide
from capi_sync.decision.intent import Intent, Keep, State
from capi_sync.decision.keys import EVICTING, Key
from capi_sync.decision.ledger import read_ledger
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.stock import synced_by_stock


def prune_all(plan: NodePlan, *, keep_keys: bool, refused: Set[Key] = frozenset()) -> Decision:
    """A set-once key whose removal is `refused` stays in its own ledger, for the next `prune`."""
    ledger = read_ledger(node := plan.decision.node)
    once = {} if keep_keys else {key: name for name, keys in ledger.once.items() for key in keys}
    once = {key: name for key, name in once.items() if key not in refused}
    ledger = replace(ledger, claims={**once, **ledger.claims})
    # Stock Cluster API would put its keys back, but not before Pods had noticed.
    stay = frozenset(key for key in ledger.claims if keep_keys or synced_by_stock(node, key))
    intents = [Intent(name, releases=stay, forgets=True) for name in sorted(ledger.sources)]
    decision = decide(node, ledger, intents, plan.decision.sources)
    left = {name: keys & refused for name, keys in ledger.once.items() if keys & refused}
    return replace(decision, once=left, record=None, erases_evidence=True)


def prune_stale(plan: NodePlan, unreadable: Callable[[str], bool], *, keep_keys: bool) -> Decision:
    """A stale key passes to a source that wants it, and is removed if none does.

    A source that is `unreadable` exists, so its keys are not stale.
    """
    node = plan.decision.node
    # The plan's ledger may hold keys that are still nfd-master's.
    ledger = read_ledger(node)
    present = {source.name for source in plan.intents}
    absent = {name for name in ledger.sources - present if not unreadable(name)}
    stale = {key for key, name in ledger.claims.items() if name in absent} | {
        key
        for source in plan.intents
        for key, want in source.wants.items()
        if isinstance(want, Keep) and want.state == State.STALE
        if ledger.claims.get(key) == source.name
    }
    stay = frozenset(key for key in stale if keep_keys or synced_by_stock(node, key))

    def pruning(source: Intent) -> Intent:
        wants = {
            key: want
            for key, want in source.wants.items()
            if key in stale and key not in stay and isinstance(want, str) and not source.once
        }
        return Intent(source.name, wants, stay, overwrites=source.overwrites)

    intents = [pruning(source) for source in plan.intents]
    intents += [Intent(name, releases=stay, forgets=True) for name in sorted(absent)]
    others = {*ledger.claims, EVICTING} - stale
    decision = decide(node, ledger, intents, plan.decision.sources)
    return decision.keeping(others, State.PAUSED, "not stale")
