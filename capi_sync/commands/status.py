"""How every cluster and policy stands, counted from the Nodes themselves."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy_status import PolicyStatus
from capi_sync.commands.features import cluster_problems
from capi_sync.commands.fleet import Fleet, Workload
from capi_sync.commands.records import drift
from capi_sync.commands.shards import running_shards
from capi_sync.fleet.assessment import Assessment
from capi_sync.planning.intent import State
from capi_sync.planning.policy_status import PolicyNodeStatus
from capi_sync.planning.shards import shard_of
from capi_sync.planning.sources.policy.prepared import Policy
from capi_sync.planning.summary import ClusterReport, summarize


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


class PolicyState(NamedTuple):
    policy: str
    mode: str
    ready: bool
    matched_nodes: int
    synced_nodes: int
    conflicted_nodes: int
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
    policies: list[PolicyState] = field(default_factory=list)
    problems: list[NodeProblem] = field(default_factory=list)


async def overview(fleet: Fleet) -> Overview:
    result = Overview()
    reports: defaultdict[str, list[ClusterReport]] = defaultdict(list)

    async def visit(workload: Workload) -> None:
        cluster = workload.cluster.key
        state = ClusterSummary(str(cluster), connected=True)
        statuses: defaultdict[str, dict[str, PolicyNodeStatus]] = defaultdict(dict)
        for node, assessment in workload:
            _count(state, assessment)
            result.problems += _problems(str(cluster), node, assessment)
            for name, status in assessment.statuses.items():
                statuses[name][node] = status
        for problem in cluster_problems(workload.features):
            result.problems.append(NodeProblem(str(cluster), "", *problem))
        for name, by_node in statuses.items():
            reports[name].append(ClusterReport(cluster, by_node))
        state.message = "paused" if workload.cluster.paused else ""
        result.clusters.append(state)

    for key, reason in await fleet.visit(visit):
        result.clusters.append(ClusterSummary(str(key), connected=False, message=reason))
        if cluster := fleet.clusters.get(key):
            for policy in fleet.planner.policies.selecting(cluster):
                reports[policy.name].append(ClusterReport(key, unreachable=True))
    running = await running_shards(fleet)
    for state in result.clusters:
        if cluster := fleet.clusters.get(ObjectKey(*state.cluster.split("/"))):
            state.shard = shard_of(cluster)
            state.served = running[state.shard]
            if state.served is False:
                who = f"shard {state.shard}" if state.shard else "manager"
                state.message = "; ".join(
                    filter(None, [f"no running {who} serves it", state.message])
                )
    result.policies = [_policy(each, reports[each.name]) for each in fleet.planner.policies]
    result.policies += [
        PolicyState(str(key), "", False, 0, 0, 0, "Unparsable", item.reason)
        for key, item in fleet.policies.quarantined.items()
    ]
    result.clusters.sort(key=lambda state: state.cluster)
    result.policies.sort()
    result.problems.sort()
    return result


def _count(state: ClusterSummary, assessment: Assessment) -> None:
    decision = assessment.plan.decision
    paused = assessment.plan.context.paused_by() is not None
    states = [outcome.state for outcome in decision.outcomes]
    conflicted = State.CONFLICT in states or bool(assessment.blocked and not paused)
    state.nodes += 1
    state.paused_nodes += paused
    state.conflicted_nodes += conflicted
    state.pending_nodes += bool(decision.changes)
    state.synced_nodes += not (conflicted or decision.changes or State.REJECTED in states)
    state.stale_keys += sum(
        each.state == State.STALE and each.old is not None and each.old_claim is not None
        for each in decision.outcomes
    )


def _problems(cluster: str, node: str, assessment: Assessment) -> Iterator[NodeProblem]:
    decision = assessment.plan.decision
    for problem in assessment.problems:
        yield NodeProblem(cluster, node, *problem)
    for outcome in decision.outcomes:
        if outcome.repair:
            message = f"{outcome.key}: {drift(decision.node, outcome)}"
            yield NodeProblem(cluster, node, "Drifted", message, outcome.source)


def _policy(policy: Policy, reports: list[ClusterReport]) -> PolicyState:
    obj = policy.object
    status = obj.status or PolicyStatus()
    summary = summarize(policy, reports, status.hold)
    reason, message = summary.reason, summary.message
    if status.observed_generation != obj.metadata.generation:
        message += ". No manager has reported on this generation"
    elif reason == "Progressing" and status.ready and status.ready.status != "True":
        # Only the manager knows that it is backing off, or that its writes are refused.
        reason, message = status.ready.reason, status.ready.message
    mode = "Deleting" if obj.metadata.deletion_timestamp else obj.spec.mode
    counts = summary.matched, summary.synced, summary.conflicted
    return PolicyState(str(obj.key), mode, summary.ready, *counts, reason, message)
