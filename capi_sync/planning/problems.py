"""What a decision could not do, in words for a person."""

from capi_sync.planning.context import NodeContext
from capi_sync.planning.decision import Decision
from capi_sync.planning.intent import Problem, State
from capi_sync.planning.keys import GATE, value_on

_REASONS = {
    State.CONFLICT: "Conflict",
    State.CONTESTED: "Contested",
    State.REJECTED: "InvalidValue",
    State.REFUSED: "Refused",
    State.STALE: "Stale",
}


def problems_of(decision: Decision) -> list[Problem]:
    problems = [
        Problem("LedgerDamaged", f"{key} was unreadable, so the keys that it listed stay in place")
        for key in decision.ledger.damaged
    ]
    for outcome in decision.outcomes:
        reason = _REASONS.get(outcome.state)
        if reason and (outcome.stale or outcome.state != State.STALE):
            problems.append(Problem(reason, f"{outcome.key}: {outcome.reason}", outcome.source))
        problems += [
            Problem("Overridden", f"{outcome.key}: {outcome.source} comes first", source)
            for source, value in outcome.losers
            if value != outcome.new
        ]
    return problems


def awaited(context: NodeContext) -> list[Problem]:
    """Say what a Node with the gate taint waits for."""
    if context.owner or context.local or value_on(context.node, GATE) is None:
        return []
    provider_id = context.node.spec.provider_id
    why = "no Machine has its providerID" if provider_id else "the Node has no providerID yet"
    return [Problem("AwaitingMachine", f"the gate taint stays until it has a Machine: {why}")]
