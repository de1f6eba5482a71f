"""Everything that is decided about one Node, for the manager and the commands alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from capi_sync.api.core import Node
from capi_sync.api.meta import Object
from capi_sync.cluster_api import Cluster
from capi_sync.decision.context import NodeContext, Workload
from capi_sync.decision.decision import Decision
from capi_sync.decision.evidence import DISRUPTED, damaged_evidence
from capi_sync.decision.intent import Problem, State, source_name
from capi_sync.decision.inventory import Inventory, Undecidable
from capi_sync.decision.key_limit import refusals, too_large, without_keys
from capi_sync.decision.keys import GATE
from capi_sync.decision.ledger import read_ledger
from capi_sync.decision.node_plan import NodePlan, missing_taints, plan_node
from capi_sync.decision.source import History, Sources
from capi_sync.sources.policy.node_status import PolicyNodeStatus, SyncState, policy_statuses

_REASONS = {
    State.CONFLICT: "Conflict",
    State.CONTESTED: "Contested",
    State.REJECTED: "InvalidValue",
    State.REFUSED: "Refused",
    State.STALE: "Stale",
}


class Counts(NamedTuple):
    """One Node's share in its cluster's metrics, and in its row of `capi-sync status`."""

    changes: int = 0
    conflicts: int = 0
    """Keys that another writer holds or keeps changing, and 1 if the Node cannot be decided."""
    stale: int = 0
    rejected: int = 0
    paused: bool = False
    refused: bool = False
    """Admission refuses a change, so it is not among `changes`."""


NO_COUNTS = Counts()


@dataclass(frozen=True, slots=True)
class Assessment:
    plan: NodePlan
    statuses: dict[str, PolicyNodeStatus]
    problems: list[Problem]
    involved: Sequence[Object]
    blocked: str | None
    """Why nothing may be written to the Node."""

    @property
    def counts(self) -> Counts:
        paused = bool(self.blocked and self.plan.context.paused_by())
        undecided = bool(self.blocked or self.plan.context.near_match) and not paused
        changes, conflicts, stale, rejected = 0, int(undecided), 0, 0
        for outcome in self.plan.decision.outcomes:
            changes += outcome.changed
            conflicts += outcome.state in (State.CONFLICT, State.CONTESTED)
            stale += outcome.stale
            rejected += outcome.state in (State.REJECTED, State.REFUSED)
        refused = any(each.state == State.REFUSED for each in self.plan.decision.outcomes)
        return Counts(changes, conflicts, stale, rejected, paused, refused)


def assess(
    sources: Sources,
    inventory: Inventory,
    cluster: Cluster,
    workload: Workload,
    node: Node,
    history: History,
) -> Assessment:
    found = inventory.context(cluster, workload, node)
    context = found if isinstance(found, NodeContext) else NodeContext(cluster, workload, node)
    excess = too_large(node)
    if excess:
        # Nothing is written to it. The sources still say which policies match.
        context = replace(context, node=without_keys(node))
    ledger = read_ledger(context.node)
    plan = plan_node(sources, context, ledger, history)

    by_policy = policy_statuses(plan)
    obstacle = found if isinstance(found, Undecidable) else None
    if ledger.too_new:
        message = "a later release of capi-sync wrote its ledger. Upgrade this one"
        obstacle = Undecidable("LedgerTooNew", message)
    if excess:
        obstacle = Undecidable("TooLarge", f"{excess}, so it is left as it is")
    involved = obstacle.involved if obstacle and obstacle.involved else [context.owner or cluster]
    paused_by = context.paused_by()
    if obstacle is None and paused_by is None:
        problems = [problem for answer in plan.answers for problem in answer.problems]
        problems += [problem for answer in plan.answers for problem in refusals(answer)]
        problems += _awaited(plan) + _problems_of(plan.decision)
        if near := context.near_match:
            problems.append(Problem("NearMatch", near.message, source_name(near.owner)))
        return Assessment(plan, by_policy, problems, involved, None)

    problems = []
    if paused_by is not None:
        blocked = f"the {paused_by.resource.kind} is paused"
    elif obstacle is not None:
        blocked, problems = obstacle.message, [Problem(obstacle.reason, obstacle.message)]
    for name, status in by_policy.items():
        if obstacle is not None:
            status = status._replace(progress=SyncState.CONFLICT, message=obstacle.reason)
        elif status.progress == SyncState.PENDING:
            status = status._replace(message=blocked)
        by_policy[name] = status._replace(paused=True)
    return Assessment(plan, by_policy, problems, involved, blocked)


def _problems_of(decision: Decision) -> list[Problem]:
    problems = [
        Problem("LedgerDamaged", f"{key} was unreadable, so the keys that it listed stay in place")
        for key in decision.ledger.damaged
    ]
    for key in damaged_evidence(decision.node):
        effect = "the Node counts as just disrupted" if key == DISRUPTED else "it proves no repair"
        problems.append(Problem("RecordDamaged", f"{key} is malformed, so {effect}"))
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


def _awaited(plan: NodePlan) -> list[Problem]:
    """Say what a Node with the gate taint waits for."""
    if not (context := plan.context).gated:
        gate = GATE.name.partition(":")[0]
        return [
            Problem("WrongGate", f"nothing lifts the taint {each.id}. The gate is {GATE.name}")
            for each in context.node.spec.taints
            if each.key == gate
        ]
    if context.placed:
        return [
            Problem("AwaitingTaint", f"the gate taint stays until {each.key} is set: {each.reason}")
            for each in missing_taints(plan.decision)
        ]
    provider_id = context.node.spec.provider_id
    why = "no Machine has its providerID" if provider_id else "the Node has no providerID yet"
    return [Problem("AwaitingMachine", f"the gate taint stays until it has a Machine: {why}")]
