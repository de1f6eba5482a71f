"""Where each policy stands on one Node. Status is the sum of these."""

from enum import IntEnum
from typing import NamedTuple

from capi_sync.planning.intent import State
from capi_sync.planning.node_plan import NodePlan, plan_node
from capi_sync.planning.sources.policy.prepared import EffectiveMode, Policy
from capi_sync.planning.sources.policy.source import policies_of


class Progress(IntEnum):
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
    progress: Progress
    message: str = ""
    """Why. Only SYNCED and PENDING may have none."""
    paused: bool = False
    """Nothing is written to the Node for now."""
    refused: bool = False
    """The API server refused the last write to the Node, or one of the policy's keys."""


def policy_statuses(plan: NodePlan) -> dict[str, PolicyNodeStatus]:
    """Return a status for each policy that matches the Node or is in its ledger."""
    sources, ledger, history = plan.decision.sources, plan.decision.ledger, plan.question.history
    named = ledger.sources
    refused = {each.source for each in plan.decision.outcomes if each.state == State.REFUSED}
    result = {}
    for policy, mismatch in policies_of(plan).items():
        if mismatch and policy.name not in named:
            continue
        enforced = plan
        deleted = policy.object.metadata.deletion_timestamp is not None
        if policy.mode in (EffectiveMode.DRY_RUN, EffectiveMode.PAUSED) and not deleted:
            enforced = plan_node(sources, plan.context, ledger, history, enforcing=policy.name)
        result[policy.name] = PolicyNodeStatus(
            not mismatch,
            policy.name in named,
            *_progress(policy, enforced),
            refused=policy.name in refused,
        )
    return result


def _progress(policy: Policy, plan: NodePlan) -> tuple[Progress, str]:
    name, decision = policy.name, plan.decision
    findings = [(Progress.SYNCED, "")]
    if decision.once.get(name) != decision.ledger.once.get(name):
        findings.append((Progress.PENDING, ""))
    for outcome in decision.outcomes:
        key, state = outcome.key.name, outcome.state
        if outcome.source != name:
            wanted = dict(outcome.losers).get(name, outcome.new)
            if wanted != outcome.new:
                findings.append((Progress.CONFLICT, f"{key} belongs to {outcome.source}"))
            elif outcome.changed and name in dict(outcome.losers):
                findings.append((Progress.PENDING, ""))
            if outcome.old_claim == name != outcome.new_claim:
                findings.append((Progress.PENDING, ""))
        elif state == State.CONFLICT:
            findings.append((Progress.CONFLICT, f"{key} {outcome.reason}"))
        elif state == State.CONTESTED:
            findings.append((Progress.CONFLICT, f"{key}: {outcome.reason}"))
        elif state in (State.REJECTED, State.REFUSED) or (
            state == State.STALE and outcome.old_claim != name
        ):
            findings.append((Progress.INVALID, f"{key}: {outcome.reason}"))
        elif outcome.changed or outcome.old_claim != outcome.new_claim or state == State.HELD:
            findings.append((Progress.PENDING, ""))
        elif state == State.SHARED:
            findings.append((Progress.SHARED, f"{key} {outcome.reason}"))
    return max(findings, key=lambda finding: finding[0])
