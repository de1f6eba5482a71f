"""Whether a write has left nothing to decide, and how the Node then stands.

A write changes the Node, and a changed Node is decided again. For a plain write that finds nothing,
and would double the work of every rollout. So it is left out where the result is certain: the
decision was all plain changes, and the Node is now exactly what they make of it.
"""

from collections.abc import Sequence

from capi_sync.api.core import Node
from capi_sync.decision.intent import State
from capi_sync.decision.keys import MANAGER, applied_keys
from capi_sync.decision.requests import Apply, Patch
from capi_sync.fleet.assessment import Assessment
from capi_sync.sources.policy.node_status import PolicyNodeStatus, SyncState
from capi_sync.sources.policy.prepared import EffectiveMode
from capi_sync.sources.policy.source import policies_of

_PLAIN = State.SYNCED, State.REMOVED


def statuses_if_settled(
    assessment: Assessment, requests: Sequence[Apply | Patch], written: Node
) -> dict[str, PolicyNodeStatus] | None:
    """Return the policies' statuses after `requests`, or None if it takes a decision to know."""
    plan, decision = assessment.plan, assessment.plan.decision
    if len(requests) != 1 or not isinstance(request := requests[0], Apply):
        return None
    plain = (
        not (
            assessment.problems or decision.once or decision.ledger.once or decision.ledger.adopted
        )
        and all(each.state in _PLAIN and not each.losers for each in decision.outcomes)
        and not any(answer.expires_in for answer in plan.answers)
        and not any(intent.yields or intent.waits for intent in plan.intents)
    )
    if not plain or not is_as_requested(decision.node, request, written):
        return None
    listed, statuses = {each.new_claim for each in decision.outcomes}, {}
    for policy in policies_of(plan) if assessment.statuses else ():
        if (status := assessment.statuses.get(policy.name)) is None:
            continue
        if policy.mode not in (EffectiveMode.ENFORCE, EffectiveMode.DELETE):
            return None
        if status.matched or policy.name in listed:
            statuses[policy.name] = PolicyNodeStatus(
                status.matched, policy.name in listed, SyncState.SYNCED
            )
    return statuses


def is_as_requested(node: Node, request: Apply, written: Node) -> bool:
    """Admission may have changed any key, and not only ours."""
    before, after = node.metadata, written.metadata
    wanted = {"label": dict(before.labels), "annotation": dict(before.annotations)}
    for key, value in request.values.items():
        if value is None:
            wanted[key.type].pop(key.name, None)
        else:
            wanted[key.type][key.name] = value

    def others(each: Node) -> list[object]:
        return [owner for owner in each.metadata.managed_fields if owner.manager != MANAGER]

    return (
        (after.labels, after.annotations) == (wanted["label"], wanted["annotation"])
        and (after.uid, after.deletion_timestamp) == (before.uid, before.deletion_timestamp)
        and (written.spec is node.spec or written.spec == node.spec)
        and written.capacity == node.capacity
        and others(written) == others(node)
        and applied_keys(written) == request.owned.keys()
    )
