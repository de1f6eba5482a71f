"""Where each policy stands on one Node. Status is the sum of these."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from capi_sync.decision.intent import State
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome
from capi_sync.sources.policy.prepared import EffectiveMode
from capi_sync.sources.policy.source import policies_of
from capi_sync.sources.policy.trial import Trials


class SyncState(IntEnum):
    """From best to worst."""

    SYNCED = 0
    SHARED = 1
    """Synced, with a key that another writer holds."""
    PENDING = 2
    INVALID = 3
    CONFLICT = 4


class PolicyNodeStatus(NamedTuple):
    matched: bool
    in_ledger: bool
    progress: SyncState
    message: str = ""
    """Why. Only SYNCED and PENDING may have none."""
    paused: bool = False
    """Nothing is written to the Node for now."""
    refused: bool = False
    """The API server refused the last write to the Node, or one of the policy's keys."""


_Finding = tuple[SyncState, str]
_SYNCED, _PENDING = (SyncState.SYNCED, ""), (SyncState.PENDING, "")
_NOT_ENFORCED = EffectiveMode.DRY_RUN, EffectiveMode.PAUSED


def policy_statuses(plan: NodePlan) -> dict[str, PolicyNodeStatus]:
    """Return a status for each policy that matches the Node or is in its ledger."""
    if not (policies := policies_of(plan)):
        return {}
    decision, named = plan.decision, plan.decision.ledger.sources
    refused = {each.source for each in decision.outcomes if each.state == State.REFUSED}
    past_limit = {name: why for answer in plan.answers for name, why in answer.refused.items()}
    waiting = {each.name for each in plan.intents if each.waits}
    worst, trials, result = _worst(decision.outcomes), None, {}
    for policy, mismatch in policies.items():
        if mismatch and policy.name not in named:
            continue
        name, deleted = policy.name, policy.object.metadata.deletion_timestamp is not None
        finding = worst.get(name, _SYNCED)
        starts = decision.once.get(name) != decision.ledger.once.get(name)
        if name not in past_limit and policy.mode in _NOT_ENFORCED and not deleted:
            trials = trials or Trials(plan)
            trial = trials.of(policy, matched=not mismatch)
            finding, starts = _worst(trial.outcomes).get(name, _SYNCED), trial.initializes
            past_limit |= {name: trial.refusal} if trial.refusal else {}
        starts |= name in waiting
        if name in past_limit:
            finding = SyncState.INVALID, past_limit[name]
        elif starts and finding[0] <= SyncState.PENDING:
            finding = _PENDING
        result[name] = PolicyNodeStatus(
            not mismatch, name in named, *finding, refused=name in refused
        )
    return result


def _worst(outcomes: Iterable[Outcome]) -> dict[str, _Finding]:
    """Return each source's first finding among its worst."""
    worst: dict[str, _Finding] = {}
    for outcome in outcomes:
        for name, finding in _findings(outcome):
            if finding[0] > worst.get(name, _SYNCED)[0]:
                worst[name] = finding
    return worst


def _findings(outcome: Outcome) -> Iterator[tuple[str, _Finding]]:
    key, state, winner = outcome.key.name, outcome.state, outcome.source
    for name, wanted in outcome.losers:
        if wanted != outcome.new:
            yield name, (SyncState.CONFLICT, f"{key} belongs to {winner}")
        elif outcome.changed:
            yield name, _PENDING
    if outcome.old_claim and outcome.old_claim not in (winner, outcome.new_claim):
        yield outcome.old_claim, _PENDING
    if state == State.CONFLICT:
        yield winner, (SyncState.CONFLICT, f"{key} {outcome.reason}")
    elif state == State.CONTESTED:
        yield winner, (SyncState.CONFLICT, f"{key}: {outcome.reason}")
    elif state in (State.REJECTED, State.REFUSED) or (
        state == State.STALE and outcome.old_claim != winner
    ):
        yield winner, (SyncState.INVALID, f"{key}: {outcome.reason}")
    elif outcome.changed or outcome.old_claim != outcome.new_claim or state == State.HELD:
        yield winner, _PENDING
    elif state == State.SHARED:
        yield winner, (SyncState.SHARED, f"{key} {outcome.reason}")
