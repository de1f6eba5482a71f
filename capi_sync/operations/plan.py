"""What the manager would change, and what a person should know before it does."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from capi_sync import Store
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count, some
from capi_sync.decision.source import UNREADABLE
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.holds import Forecast, Held
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.proposal import Deleted, Proposal
from capi_sync.operations.reader import FleetReader, Unreached, Visit, Wanted, every_cluster
from capi_sync.operations.records import KeyChange, KeyConflict, conflicts_of
from capi_sync.sources.policy.node_status import SyncState
from capi_sync.sources.policy.prepared import EffectiveMode, Policy, flaws
from capi_sync.sources.policy.summary import ClusterReport, Reports, add_reports

_WORTH_A_WARNING = (
    *("InvalidValue", "LedgerDamaged", "RecordDamaged", "RuleFailed", "TooLarge"),
    *("NearMatch", "AwaitingTaint"),
)


@dataclass
class Preview:
    forecast: Forecast
    clusters: int = 0
    nodes: int = 0
    changes: list[KeyChange] = field(default_factory=list)
    conflicts: list[KeyConflict] = field(default_factory=list)
    unreachable: list[Unreached] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unguarded: list[str] = field(default_factory=list)
    """The clusters that no NodeChangeBudget selects."""
    impact: FleetImpact = field(default_factory=FleetImpact)
    deleted: list[Deleted] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """All that could not be read, each as a short name. The warnings say why."""
    blind: bool = False
    """Some cluster's features, or another source's objects, could not be read."""
    holds_unknown: bool = False
    """There are changes in a cluster whose budgets could not be read."""


async def preview(
    reader: FleetReader,
    about: Collection[ObjectKey] | None = None,
    clusters: Wanted = every_cluster,
    proposal: Proposal | None = None,
    *,
    with_impact: bool = True,
) -> Preview:
    """`about` names the policies to warn of, if not all."""
    if proposal:
        await proposal.apply(reader)
    reports: Reports = defaultdict(dict)
    fleet, result, reached = reader.fleet, Preview(Forecast(reader, reports)), list[ObjectKey]()
    notes: defaultdict[str, list[str]] = defaultdict(list)

    async def look(visit: Visit) -> None:
        cluster, changes = visit.cluster.key, list[KeyChange]()
        if proposal:
            proposal.apply_in(visit)
        reached.append(cluster)
        result.forecast.add_cluster(visit)
        if not (reader.budgets.guarding(visit.cluster) or reader.budgets.closed(cluster)):
            result.unguarded.append(str(cluster))
        for node, assessment in visit:
            result.forecast.add_node(assessment)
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
            changes += (KeyChange.of(cluster, node, each) for each in plan.decision.changes)
        result.changes += changes
        result.holds_unknown |= bool(changes and reader.budgets.closed(cluster))
        if with_impact:
            result.warnings.extend(await result.impact.add(visit, changes))
        for problem in fleet.cluster_problems(visit.workload):
            result.warnings.append(f"{cluster}: {problem.message}")
            if problem.reason.endswith(UNREADABLE):
                result.blind = True
                result.unread.append(f"a source of keys in {cluster}")
        for key, item in visit.workload.nodes.quarantined.items():
            notes[f"a Node cannot be parsed: {item.reason}"].append(f"{cluster}/{key}")
        stores = visit.workload.stores | {Node: visit.workload.nodes}
        result.unread += (f"{each} in {cluster}" for each in _unparsable(stores))
        result.clusters += 1

    result.unreachable = await reader.visit(look, clusters)
    result.changes.sort(key=lambda change: change[:4])
    result.conflicts.sort(key=lambda conflict: conflict[:4])
    result.impact.sort()
    result.warnings = result.impact.warnings + sorted(result.warnings) + reader.pending_warnings
    result.unguarded.sort()
    result.forecast.run()
    result.held = sorted(result.forecast.held())
    result.warnings += _about_limits(reader, result.forecast, reached)
    result.unread = _unread(reader, result, reached) + sorted(result.unread)
    _about_values(fleet, result, reached)
    complete = not result.unreachable and all(map(clusters, fleet.clusters()))
    for policy in fleet.policies:
        if about is None or policy.object.key in about:
            found = _about(policy, fleet, [*reports[policy.name].values()], complete)
            result.warnings += [f"policy {policy.object.key} {message}" for message in found]
    result.warnings += [
        f"policy {key} cannot be parsed, so its keys stay as they are: {item.reason}"
        for key, item in sorted(fleet.inventory.of(NodeLabelPolicy).quarantined.items())
    ]
    result.warnings += [f"{note}: {some(sorted(nodes))}" for note, nodes in sorted(notes.items())]
    if proposal:
        result.warnings += proposal.warnings
        result.deleted = sorted(proposal.deleted)
    return result


def _unread(reader: FleetReader, result: Preview, reached: list[ObjectKey]) -> list[str]:
    missed = sorted({*(each.cluster for each in result.unreachable), *reader.pending})
    stores = {m: store for m, store in reader.fleet.inventory.stores.items() if m is not Cluster}
    unread = [*(f"cluster {key}" for key in missed), *sorted(_unparsable(stores))]
    return unread + ["the budgets"] * bool(reader.budgets_unlisted and reached)


def _about_values(fleet: Fleet, result: Preview, reached: list[ObjectKey]) -> None:
    users = fleet.wanted().users
    needed = (kind for kind, clusters in users.items() if not clusters.isdisjoint(reached))
    for kind in fleet.providers.unreadable(needed):
        if kind.role == "InfrastructureCluster":
            why = fleet.providers.failures[kind].why
            result.warnings.append(f"Metal3's own label sync was not checked: {why}")
        else:
            result.blind = True
            result.unread.append(str(kind))
    for policy, cluster, message in fleet.rival_syncs():
        if cluster.key in reached:
            result.warnings.append(f"policy {policy.object.key} {message}")


def _unparsable(stores: Mapping[type[Object], Store[Any]]) -> Iterator[str]:
    for model, store in stores.items():
        yield from (f"{model.resource.kind} {key}" for key in store.quarantined)


def _about_limits(
    reader: FleetReader, forecast: Forecast, clusters: list[ObjectKey]
) -> Iterator[str]:
    for why in sorted(set(filter(None, map(reader.budgets.closed, clusters)))):
        yield f"a manager that sees what this user sees writes nothing disruptive, because {why}"
    for budget in reader.budgets:
        approved = budget.stored.approved
        lapse = budget.lapse() if approved and approved.from_git else None
        yield from (
            f"{budget.name}: {each.message}" for each in (*budget.stored.flaws, lapse) if each
        )
    if keys := sorted(forecast.by_stock):
        yield f"no budget covers what stock Cluster API writes itself: {some(keys)}"


def _about(policy: Policy, fleet: Fleet, reports: list[ClusterReport], complete: bool) -> list[str]:
    statuses = [status for report in reports for status in report.statuses.values()]
    pending = sum(status.progress == SyncState.PENDING for status in statuses)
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
