"""What the manager would change, and what a person should know before it does."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy, Rollout
from capi_sync.commands.daemon_sets import daemon_set_warnings
from capi_sync.commands.records import KeyChange, KeyConflict, conflicts_of
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.lists import FleetReader, Unreached, Visit
from capi_sync.planning.decision import Decision
from capi_sync.planning.limits.disruption import causes, node_count
from capi_sync.planning.limits.limiter import would_hold
from capi_sync.planning.policy_status import Progress
from capi_sync.planning.sources.policy.prepared import EffectiveMode, Policy, flaws
from capi_sync.planning.sources.source import UNREADABLE
from capi_sync.planning.summary import ClusterReport, Reports, add_reports
from capi_sync.planning.words import count, some

_WORTH_A_WARNING = ("InvalidValue", "LedgerDamaged", "RuleFailed")


class Held(NamedTuple):
    """A policy's disruptions in one cluster, which wait for `capi-sync approve`."""

    policy: str
    cluster: str
    nodes: int
    limit: int


@dataclass
class Preview:
    clusters: int = 0
    nodes: int = 0
    changes: list[KeyChange] = field(default_factory=list)
    conflicts: list[KeyConflict] = field(default_factory=list)
    unreachable: list[Unreached] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    limited: defaultdict[str, list[KeyChange]] = field(default_factory=lambda: defaultdict(list))
    """By policy, its changes to the Nodes that count against its limits."""
    blind: bool = False
    """Some cluster's features, or another source's objects, could not be read."""


async def preview(
    reader: FleetReader,
    about: Collection[ObjectKey] | None = None,
    clusters: Callable[[Cluster], bool] = lambda _: True,
) -> Preview:
    """`about` names the policies to warn of, if not all."""
    fleet, result = reader.fleet, Preview()
    reports: Reports = defaultdict(dict)
    notes: defaultdict[str, list[str]] = defaultdict(list)

    async def look(visit: Visit) -> None:
        cluster = visit.cluster.key
        changing: list[Decision] = []
        for node, assessment in visit:
            plan, where = assessment.plan, f"{cluster}/{node}"
            result.nodes += 1
            result.conflicts += conflicts_of(plan)
            add_reports(reports, cluster, node, assessment.statuses)
            if assessment.blocked:
                if plan.decision.changes or assessment.problems:
                    notes[f"nothing is written because {assessment.blocked}"].append(where)
                continue
            for problem in assessment.problems:
                if problem.reason in _WORTH_A_WARNING:
                    notes[problem.message].append(where)
            changing += [plan.decision] if plan.decision.changes else []
            for outcome in plan.decision.changes:
                result.changes.append(change := KeyChange.of(cluster, node, outcome))
                for name in causes(plan, outcome) & assessment.limited:
                    result.limited[name].append(change)
        result.warnings.extend(await daemon_set_warnings(visit, changing))
        for problem in fleet.cluster_problems(visit.workload):
            result.warnings.append(f"{cluster}: {problem.message}")
            result.blind |= problem.reason.endswith(UNREADABLE)
        result.clusters += 1

    result.unreachable = await reader.visit(look, clusters)
    result.changes.sort(key=lambda change: change[:4])
    result.conflicts.sort(key=lambda conflict: conflict[:4])
    result.warnings = sorted(result.warnings) + reader.pending_warnings
    for policy in fleet.policies:
        reached = list(reports[policy.name].values())
        result.held += _held(policy, reached)
        if about is None or policy.object.key in about:
            found = _about(policy, fleet, reached, complete=not result.unreachable)
            result.warnings += [f"policy {policy.object.key} {message}" for message in found]
    result.held.sort()
    result.warnings += [
        f"policy {key} cannot be parsed, so its keys stay as they are: {item.reason}"
        for key, item in sorted(fleet.inventory.of(NodeLabelPolicy).quarantined.items())
    ]
    result.warnings += [f"{note}: {some(sorted(nodes))}" for note, nodes in sorted(notes.items())]
    return result


def _held(policy: Policy, reports: list[ClusterReport]) -> Iterator[Held]:
    amount = (policy.spec.rollout or Rollout()).max_disrupted_nodes
    if amount is not None and would_hold(policy.object, reports):
        for report in reports:
            if nodes := len(report.waiting):
                limit = node_count(amount, len(report.statuses))
                yield Held(str(policy.object.key), str(report.cluster), nodes, limit)


def _about(policy: Policy, fleet: Fleet, reports: list[ClusterReport], complete: bool) -> list[str]:
    statuses = [status for report in reports for status in report.statuses.values()]
    pending = sum(status.progress == Progress.PENDING for status in statuses)
    messages = [f"has a mistake: {message}" for _, message in flaws(policy)]
    if policy.object.metadata.deletion_timestamp is not None:
        return messages
    if not any(status.matched for status in statuses):
        mismatches = [policy.cluster_mismatch(cluster) for cluster in fleet.clusters()]
        if all(mismatches):
            namespace = policy.object.metadata.namespace
            selective = next((each for each in mismatches if each and "Selector" in each), None)
            cause = selective or f"there is no Cluster in namespace {namespace}"
            messages.append(f"matches no Cluster: {cause}")
        else:
            reached = "" if complete else " in the clusters that were reached"
            messages.append(f"matches no Node{reached}. Check its selectors")
    if pending and policy.mode in (EffectiveMode.DRY_RUN, EffectiveMode.PAUSED):
        would = f"Enforce would change {count(pending, 'Node')}"
        messages.append(f"changes nothing in mode {policy.spec.mode}. {would}")
    return messages
