"""A Cluster takes a cluster over from a labelled Secret, or leaves it to one.

The two may have different labels, and nobody meant to remove a key by that. The ledger's `owner`
says which of them served the Node. While it names the earlier one, a policy keeps the keys that
only the earlier object gave it. Once no key is kept, the ledger names the new one.
"""

from capi_sync.decision.context import NodeContext
from capi_sync.decision.decision import Decision
from capi_sync.decision.intent import State
from capi_sync.decision.ledger import Ledger

_SECRET = "Secret"
_KEPT = State.STALE, State.PAUSED, State.HELD


def owner_kind(context: NodeContext) -> str:
    if context.local:
        return ""
    cluster = context.cluster
    return _SECRET if cluster.from_secret else (context.owner or cluster).resource.kind


def handed_over(context: NodeContext, ledger: Ledger) -> bool:
    if context.local or not ledger.owner:
        return False
    return (ledger.owner == _SECRET) != context.cluster.from_secret


def owner_after_handover(context: NodeContext, decision: Decision) -> str:
    ledger, traits = decision.ledger, decision.sources.traits
    keeps = any(
        each.state in _KEPT and traits(ledger.claims.get(each.key, "")).records_owner
        for each in decision.outcomes
    )
    return ledger.owner if keeps else owner_kind(context)
