"""How every cluster and policy stands, counted from the Nodes themselves."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.change import NodeChange
from capi_sync.api.lease import shard_of
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import PolicyStatus
from capi_sync.api.text import count
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import PAUSED_ANNOTATION
from capi_sync.decision.source import UNREADABLE
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import DELETED, Change
from capi_sync.fleet.assessment import Assessment
from capi_sync.operations.reader import FleetReader, Visit, Wanted, every_cluster
from capi_sync.operations.records import drift
from capi_sync.sources.policy.prepared import Policy
from capi_sync.sources.policy.summary import ClusterReport, Reports, add_reports, summarize

_NOT_REPORTED = ". No manager has reported on this generation"


@dataclass
class ClusterRow:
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


class PolicyRow(NamedTuple):
    policy: str
    mode: str
    ready: bool
    matched_nodes: int
    synced_nodes: int
    conflicted_nodes: int
    reason: str
    message: str


class BudgetRow(NamedTuple):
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
    clusters: list[ClusterRow] = field(default_factory=list)
    policies: list[PolicyRow] = field(default_factory=list)
    problems: list[NodeProblem] = field(default_factory=list)
    budgets: list[BudgetRow] = field(default_factory=list)
    unguarded: list[str] = field(default_factory=list)
    paused: bool = False
    """`capi-sync pause` is on."""
    pauses: dict[str, str] = field(default_factory=dict)
    """By each policy and budget that has the annotation which pauses it, that one's text."""
    changes: list[NodeChange] = field(default_factory=list)
    """Those that are open."""

    def failed_checks(self) -> Iterator[str]:
        """Say what keeps the fleet from being served, in sync and Ready."""
        if not self.clusters:
            yield "there is no cluster. Check the kubeconfig and --namespace"
        if self.paused:
            yield "the fleet is paused. To go on, run: capi-sync resume"
        for each in self.clusters:
            if each.served is False or not (each.connected or each.pending):
                yield f"cluster {each.cluster} is not served: {each.message}"
            elif each.served is None:
                yield (
                    f"no Lease shows that a manager serves cluster {each.cluster}. Check that one "
                    "runs, and that this user may get the Leases in its --system-namespace"
                )
            if behind := each.nodes - each.synced_nodes:
                yield f"cluster {each.cluster} has {count(behind, 'Node')} out of sync"
        for problem in self.problems:
            if problem.reason == "NearMatch":
                yield f"Node {problem.node} in {problem.cluster} has no Machine: {problem.message}"
            elif problem.reason.endswith((UNREADABLE, "Unparsable", "BudgetsUnknown")):
                yield f"cluster {problem.cluster} is not known to be in sync: {problem.message}"
        named: list[tuple[str, PolicyRow | BudgetRow]]
        named = [(f"policy {each.policy}", each) for each in self.policies]
        named += [(f"budget {each.budget}", each) for each in self.budgets]
        for name, summary in named:
            if not summary.ready or summary.message.endswith(_NOT_REPORTED):
                yield f"{name} is not Ready: {summary.reason}: {summary.message}"


async def overview(reader: FleetReader, clusters: Wanted = every_cluster) -> Overview:
    fleet, result = reader.fleet, Overview()
    reports: Reports = defaultdict(dict)

    async def count_nodes(visit: Visit) -> None:
        cluster = visit.cluster.key
        state = ClusterRow(str(cluster), connected=True)
        for node, assessment in visit:
            _count(state, assessment)
            result.problems += _problems(str(cluster), node, assessment)
            add_reports(reports, cluster, node, assessment.statuses)
        for key, item in visit.workload.nodes.quarantined.items():
            result.problems.append(
                NodeProblem(str(cluster), str(key), "Unparsable", item.reason, "")
            )
        for problem in fleet.cluster_problems(visit.workload):
            result.problems.append(NodeProblem(str(cluster), "", *problem))
        state.message = "paused" if visit.cluster.paused else ""
        result.clusters.append(state)

    for key, reason in await reader.visit(count_nodes, clusters):
        result.clusters.append(ClusterRow(str(key), connected=False, message=reason))
        if cluster := fleet.cluster(key):
            for policy in fleet.policies.selecting(cluster):
                reports[policy.name][key] = ClusterReport(key, unreachable=True)
    for key, why in reader.pending.items():
        result.clusters.append(ClusterRow(str(key), connected=False, pending=True, message=why))

    for policy, served, message in fleet.rival_syncs():
        if clusters(served):
            problem = NodeProblem(str(served.key), "", "Metal3LabelSync", message, policy.name)
            result.problems.append(problem)

    running = await reader.running_shards()
    for state in result.clusters:
        if cluster := fleet.cluster(ObjectKey(*state.cluster.split("/"))):
            state.budgets = [str(each.object.key) for each in reader.budgets.guarding(cluster)]
            if why := reader.budgets.closed(cluster.key):
                result.problems.append(NodeProblem(state.cluster, "", "BudgetsUnknown", why, ""))
            elif not state.budgets:
                result.unguarded.append(state.cluster)
            state.shard = shard_of(cluster)
            state.served = running.get(state.shard)
            if state.served is False:
                who = f"shard {state.shard}" if state.shard else "manager"
                state.message = "; ".join(
                    filter(None, [f"no running {who} serves it", state.message])
                )
    result.policies = [
        _policy(each, [*reports[each.name].values()], reader.budgets)
        for each in fleet.policies
        if clusters is every_cluster
        or reports[each.name]
        or not all(map(each.cluster_mismatch, filter(clusters, fleet.clusters())))
    ]
    result.policies += [
        PolicyRow(str(key), "", False, 0, 0, 0, "Unparsable", item.reason)
        for key, item in fleet.inventory.of(NodeLabelPolicy).quarantined.items()
    ]
    result.budgets = sorted(
        each
        for each in _budgets(reader, result.clusters)
        if clusters is every_cluster or each.clusters or each.reason == "Unparsable"
    )
    result.paused = reader.budgets.built_in.rule.paused
    result.pauses = {
        each.name: each.object.metadata.annotations[PAUSED_ANNOTATION]
        for each in sorted(reader.budgets, key=lambda each: (not each.rule.built_in, each.name))
        if each.rule.paused
    }
    shown = {each.cluster for each in result.clusters}
    result.changes = [
        each
        for each in reader.history
        if each.is_open
        if clusters is every_cluster or any(e.name in shown for e in each.status.clusters)
    ]
    result.unguarded.sort()
    result.clusters.sort(key=lambda state: state.cluster)
    result.policies.sort()
    result.problems.sort()
    return result


def _budgets(reader: FleetReader, clusters: list[ClusterRow]) -> Iterator[BudgetRow]:
    store = reader.fleet.inventory.of(NodeChangeBudget)
    for obj in store:
        budget, name = reader.budgets[source_name(obj)], str(obj.key)
        reason, message = budget.verdict(reader.budgets.name_of)
        if obj.status is None or obj.status.observed_generation != obj.metadata.generation:
            message += _NOT_REPORTED
        guarded = sum(name in each.budgets for each in clusters)
        held = (
            obj.status.hold.nodes
            if obj.status and obj.status.hold and budget.held
            else budget.held_nodes
        )
        yield BudgetRow(name, reason == "Enforced", guarded, held, reason, message)
    for key, item in store.quarantined.items():
        yield BudgetRow(str(key), False, 0, 0, "Unparsable", item.reason)


def _count(state: ClusterRow, assessment: Assessment) -> None:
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


def _policy(policy: Policy, reports: list[ClusterReport], budgets: Budgets) -> PolicyRow:
    obj, own = policy.object, budgets[policy.name]
    held = budgets.hold_on(own)
    status = obj.status or PolicyStatus()
    undo = budgets.name_of(Change(policy.name, DELETED))
    summary = summarize(policy, reports, held=held, deletion=undo)
    reason, message = summary.reason, summary.message
    if status.observed_generation != obj.metadata.generation:
        message += _NOT_REPORTED
    elif reason == "Progressing" and status.ready and status.ready.status != "True":
        # Only the manager knows that it is backing off, or that its writes are refused.
        reason, message = status.ready.reason, status.ready.message
    mode = "Deleting" if obj.metadata.deletion_timestamp else obj.spec.mode
    counts = summary.matched, summary.synced, summary.conflicted
    return PolicyRow(str(obj.key), mode, summary.ready, *counts, reason, message)
