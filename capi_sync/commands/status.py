"""How every cluster and policy stands, counted from the Nodes themselves."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.lease import Lease
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import PolicyStatus
from capi_sync.commands.records import drift
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.lists import FleetReader, Visit
from capi_sync.kube.errors import Forbidden, NotFound
from capi_sync.planning.intent import source_name
from capi_sync.planning.limits.verdict import budget_verdict
from capi_sync.planning.shards import MAIN, lease_name, shard_of
from capi_sync.planning.sources.policy.prepared import Policy
from capi_sync.planning.summary import ClusterReport, Reports, add_reports, summarize

LONGEST_WAIT = 3.0
"""A little over the default time between a Lease's renewals."""


@dataclass
class ClusterSummary:
    cluster: str
    connected: bool
    nodes: int = 0
    synced_nodes: int = 0
    pending_nodes: int = 0
    conflicted_nodes: int = 0
    paused_nodes: int = 0
    stale_keys: int = 0
    shard: str = ""
    served: bool | None = None
    """Whether a process holds its shard's Lease. None if there is no way to tell."""
    message: str = ""
    pending: bool = False
    budgets: list[str] = field(default_factory=list)
    """The NodeChangeBudgets that guard it."""


class PolicySummary(NamedTuple):
    policy: str
    mode: str
    ready: bool
    matched_nodes: int
    synced_nodes: int
    conflicted_nodes: int
    reason: str
    message: str


class BudgetSummary(NamedTuple):
    budget: str
    ready: bool
    clusters: int
    held_nodes: int
    reason: str
    message: str


class NodeProblem(NamedTuple):
    cluster: str
    node: str
    reason: str
    message: str
    source: str


@dataclass
class Overview:
    clusters: list[ClusterSummary] = field(default_factory=list)
    policies: list[PolicySummary] = field(default_factory=list)
    problems: list[NodeProblem] = field(default_factory=list)
    budgets: list[BudgetSummary] = field(default_factory=list)
    unguarded: list[str] = field(default_factory=list)


async def overview(reader: FleetReader) -> Overview:
    fleet, result = reader.fleet, Overview()
    reports: Reports = defaultdict(dict)

    async def count_nodes(visit: Visit) -> None:
        cluster = visit.cluster.key
        state = ClusterSummary(str(cluster), connected=True)
        for node, assessment in visit:
            _count(state, assessment)
            result.problems += _problems(str(cluster), node, assessment)
            add_reports(reports, cluster, node, assessment.statuses)
        for problem in fleet.cluster_problems(visit.workload):
            result.problems.append(NodeProblem(str(cluster), "", *problem))
        state.message = "paused" if visit.cluster.paused else ""
        result.clusters.append(state)

    for key, reason in await reader.visit(count_nodes):
        result.clusters.append(ClusterSummary(str(key), connected=False, message=reason))
        if cluster := fleet.cluster(key):
            for policy in fleet.policies.selecting(cluster):
                reports[policy.name][key] = ClusterReport(key, unreachable=True)
    for key, why in reader.pending.items():
        result.clusters.append(ClusterSummary(str(key), connected=False, pending=True, message=why))

    running = await running_shards(reader)
    for state in result.clusters:
        if cluster := fleet.cluster(ObjectKey(*state.cluster.split("/"))):
            state.budgets = [str(each.object.key) for each in reader.limits.selecting(cluster)]
            if why := reader.limits.closed(cluster.key):
                result.problems.append(NodeProblem(state.cluster, "", "BudgetsUnknown", why, ""))
            elif not state.budgets:
                result.unguarded.append(state.cluster)
            state.shard = shard_of(cluster)
            state.served = running[state.shard]
            if state.served is False:
                who = f"shard {state.shard}" if state.shard else "manager"
                state.message = "; ".join(
                    filter(None, [f"no running {who} serves it", state.message])
                )
    result.policies = [
        _policy(
            each, [*reports[each.name].values()], reader.limits.budgets[each.name].foreign_cause
        )
        for each in fleet.policies
    ]
    result.policies += [
        PolicySummary(str(key), "", False, 0, 0, 0, "Unparsable", item.reason)
        for key, item in fleet.inventory.of(NodeLabelPolicy).quarantined.items()
    ]
    result.budgets = sorted(_budgets(reader, result.clusters))
    result.unguarded.sort()
    result.clusters.sort(key=lambda state: state.cluster)
    result.policies.sort()
    result.problems.sort()
    return result


def _budgets(reader: FleetReader, clusters: list[ClusterSummary]) -> Iterator[BudgetSummary]:
    store = reader.fleet.inventory.of(NodeChangeBudget)
    for obj in store:
        budget, name = reader.limits.budgets[source_name(obj)], str(obj.key)
        reason, message = budget_verdict(budget)
        if obj.status is None or obj.status.observed_generation != obj.metadata.generation:
            message += ". No manager has reported on this generation"
        guarded = sum(name in each.budgets for each in clusters)
        held = (
            obj.status.hold.nodes
            if obj.status and obj.status.hold and budget.held
            else budget.held_nodes
        )
        yield BudgetSummary(name, reason == "Enforced", guarded, held, reason, message)
    for key, item in store.quarantined.items():
        yield BudgetSummary(str(key), False, 0, 0, "Unparsable", item.reason)


def _count(state: ClusterSummary, assessment: Assessment) -> None:
    counts = assessment.counts
    state.nodes += 1
    state.paused_nodes += counts.paused
    state.conflicted_nodes += bool(counts.conflicts)
    state.pending_nodes += bool(counts.changes)
    state.synced_nodes += not (counts.conflicts or counts.changes or counts.rejected)
    state.stale_keys += counts.stale


def _problems(cluster: str, node: str, assessment: Assessment) -> Iterator[NodeProblem]:
    decision = assessment.plan.decision
    for problem in assessment.problems:
        yield NodeProblem(cluster, node, *problem)
    for outcome in decision.outcomes:
        if outcome.repair:
            message = f"{outcome.key}: {drift(decision.node, outcome)}"
            yield NodeProblem(cluster, node, "Drifted", message, outcome.source)


def _policy(policy: Policy, reports: list[ClusterReport], cause: str) -> PolicySummary:
    obj = policy.object
    status = obj.status or PolicyStatus()
    summary = summarize(policy, reports, status.hold, cause=cause)
    reason, message = summary.reason, summary.message
    if status.observed_generation != obj.metadata.generation:
        message += ". No manager has reported on this generation"
    elif reason == "Progressing" and status.ready and status.ready.status != "True":
        # Only the manager knows that it is backing off, or that its writes are refused.
        reason, message = status.ready.reason, status.ready.message
    mode = "Deleting" if obj.metadata.deletion_timestamp else obj.spec.mode
    counts = summary.matched, summary.synced, summary.conflicted
    return PolicySummary(str(obj.key), mode, summary.ready, *counts, reason, message)


async def running_shards(reader: FleetReader) -> dict[str, bool | None]:
    shards = sorted({shard_of(cluster) for cluster in reader.fleet.clusters()})
    return dict(zip(shards, await asyncio.gather(*(_runs(reader, s) for s in shards)), strict=True))


async def _runs(reader: FleetReader, shard: str) -> bool | None:
    key = ObjectKey(reader.fleet.settings.system_namespace, lease_name(shard))
    try:
        spec = (await reader.client.get(Lease, key)).spec
        if spec.held_at(datetime.now(UTC)) or not spec.holder_identity:
            return bool(spec.holder_identity)
        # This machine's clock may be ahead. A renewal proves more than a timestamp.
        await asyncio.sleep(min(spec.lease_duration_seconds, LONGEST_WAIT))
        return (await reader.client.get(Lease, key)).spec.renew_time != spec.renew_time
    except NotFound:
        # A manager without leader election leaves no trace.
        return None if shard == MAIN else False
    except Forbidden:
        return None
