"""Decides every Node of one fleet, and gathers the changes with all that a person should know."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capi_sync import Store
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count, some
from capi_sync.decision.intent import source_name
from capi_sync.decision.source import UNREADABLE
from capi_sync.disruption.budgets import Budgets
from capi_sync.fleet.budgets import stage_flaw
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.holds import Forecast, Held
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.order import Order
from capi_sync.operations.proposal import Deleted, being_deleted
from capi_sync.operations.reader import FleetReader, Unreached, Visit, Wanted
from capi_sync.operations.records import KeyChange, KeyConflict, conflicts_of
from capi_sync.sources.policy.node_status import SyncState
from capi_sync.sources.policy.prepared import EffectiveMode, Policy, flaws
from capi_sync.sources.policy.summary import ClusterReport, Reports, add_reports

_WORTH_A_WARNING = (
    *("InvalidValue", "LedgerDamaged", "RecordDamaged", "RuleFailed", "TooLarge"),
    *("NearMatch", "AwaitingTaint"),
)


class Unread(NamedTuple):
    name: str
    """A short one. The warnings say why."""
    cluster: ObjectKey | None = None
    blinds: bool = False
    """It could change any key there, so the plan cannot tell."""


class PausedNode(NamedTuple):
    cluster: str
    node: str
    reason: str


@dataclass
class Preview:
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
    unread: list[Unread] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """The objects in the files that may change keys, in ways that the plan cannot tell."""
    paused: list[PausedNode] = field(default_factory=list)
    """The Nodes among `changes` that wait for something to be resumed."""
    holds_unknown: bool = False
    """There are changes in a cluster whose budgets could not be read."""
    replaced: int = 0
    """The Machines that Cluster API would replace."""
    order: Order = field(default_factory=Order)
    others: str = ""
    """Says what was left out because the files do not cause it."""


class Survey:
    def __init__(
        self, reader: FleetReader, fleet: Fleet, budgets: Budgets, resumed: Collection[str] = ()
    ) -> None:
        """`resumed` names the objects that are paused in truth, though not in this fleet."""
        self._reader, self.fleet, self.budgets, self._resumed = reader, fleet, budgets, resumed
        self._reports: Reports = defaultdict(dict)
        self.forecast = Forecast(budgets, self._reports, reader.now)
        self._result, self._reached = Preview(), list[ObjectKey]()
        self._notes: defaultdict[str, list[str]] = defaultdict(list)

    async def look(self, visit: Visit, resumed_nodes: Collection[str] = ()) -> list[KeyChange]:
        """Return the cluster's changes."""
        cluster, changes, result = visit.cluster.key, list[KeyChange](), self._result
        self._reached.append(cluster)
        self.forecast.add_cluster(visit)
        if not (self.budgets.guarding(visit.cluster) or self.budgets.closed(cluster)):
            result.unguarded.append(str(cluster))
        for node, assessment in visit:
            self.forecast.add_node(assessment)
            plan, where = assessment.plan, f"{cluster}/{node}"
            result.nodes += 1
            result.conflicts += conflicts_of(plan)
            add_reports(self._reports, cluster, node, assessment.statuses)
            if assessment.blocked:
                if plan.decision.changes or assessment.problems:
                    self._notes[f"nothing is written because {assessment.blocked}"].append(where)
                continue
            for problem in assessment.problems:
                if problem.reason in _WORTH_A_WARNING:
                    self._notes[problem.message].append(where)
            changes += (KeyChange.of(cluster, node, each) for each in plan.decision.changes)
            if plan.decision.changes and (self._resumed or resumed_nodes):
                owners = filter(None, (visit.cluster, plan.context.machine, plan.context.group))
                kinds = [e.resource.kind for e in owners if source_name(e) in self._resumed]
                for kind in (kinds or ["Node"] * (node in resumed_nodes))[:1]:
                    result.paused.append(PausedNode(str(cluster), node, f"the {kind} is paused"))
        await self.forecast.judge(visit)
        result.changes += changes
        result.holds_unknown |= bool(changes and self.budgets.closed(cluster))
        self._look_at_the_rest(visit)
        return changes

    def _look_at_the_rest(self, visit: Visit) -> None:
        cluster, result = visit.cluster.key, self._result
        for problem in self.fleet.cluster_problems(visit.workload):
            result.warnings.append(f"{cluster}: {problem.message}")
            if problem.reason.endswith(UNREADABLE):
                result.unread.append(Unread(f"a source of keys in {cluster}", cluster, True))
        for key, item in visit.workload.nodes.quarantined.items():
            self._notes[f"a Node cannot be parsed: {item.reason}"].append(f"{cluster}/{key}")
        stores = visit.workload.stores | {Node: visit.workload.nodes}
        result.unread += (Unread(f"{each} in {cluster}", cluster) for each in _unparsable(stores))
        result.clusters += 1

    def result(
        self, unreachable: list[Unreached], wanted: Wanted, about: Collection[ObjectKey] | None
    ) -> Preview:
        """Call this once, at the end. `about` names the policies to warn of, if not all."""
        result, fleet = self._result, self.fleet
        result.unreachable = unreachable
        result.changes.sort(key=lambda change: change[:4])
        result.conflicts.sort(key=lambda conflict: conflict[:4])
        result.unguarded.sort()
        result.paused.sort()
        self.forecast.run()
        result.held = sorted(self.forecast.held())
        result.warnings = sorted(result.warnings) + self._reader.left_out_warnings
        result.warnings += _about_limits(self.budgets, self.forecast, self._reached)
        every = list(filter(None, [*self.budgets.clusters, fleet.local]))
        found_flaws = ((each.name, stage_flaw(self.budgets, each, every)) for each in self.budgets)
        result.warnings += [f"{name}: {flaw}" for name, flaw in found_flaws if flaw]
        result.unread = [*self._unread(unreachable), *sorted(result.unread)]
        self._about_values()
        complete = not unreachable and all(map(wanted, fleet.clusters()))
        changing = {each.source for each in result.changes}
        for policy in fleet.policies:
            if policy.object.key in self._reader.deleting and policy.name in changing:
                result.warnings.append(being_deleted(policy.object, self.budgets))
            if about is None or policy.object.key in about:
                found = _about(policy, fleet, [*self._reports[policy.name].values()], complete)
                result.warnings += [f"policy {policy.object.key} {message}" for message in found]
        result.warnings += [
            f"policy {key} cannot be parsed, so its keys stay as they are: {item.reason}"
            for key, item in sorted(fleet.inventory.of(NodeLabelPolicy).quarantined.items())
        ]
        result.warnings += [f"{why}: {some(sorted(on))}" for why, on in sorted(self._notes.items())]
        return result

    def _unread(self, unreachable: list[Unreached]) -> Iterator[Unread]:
        missed = sorted({*(each.cluster for each in unreachable), *self._reader.pending})
        stores = {m: store for m, store in self.fleet.inventory.stores.items() if m is not Cluster}
        yield from (Unread(f"cluster {key}", key) for key in missed)
        yield from map(Unread, sorted(_unparsable(stores)))
        yield from [Unread("the budgets")] * bool(self._reader.budgets_unlisted and self._reached)

    def _about_values(self) -> None:
        fleet, result, reached = self.fleet, self._result, self._reached
        users = fleet.wanted().users
        needed = (kind for kind, clusters in users.items() if not clusters.isdisjoint(reached))
        for kind in fleet.providers.unreadable(needed):
            if kind.role == "InfrastructureCluster":
                why = fleet.providers.failures[kind].why
                result.warnings.append(f"Metal3's own label sync was not checked: {why}")
            else:
                result.unread += (
                    Unread(str(kind), key, True) for key in reached if key in users[kind]
                )
        for policy, cluster, message in fleet.rival_syncs():
            if cluster.key in reached:
                result.warnings.append(f"policy {policy.object.key} {message}")


def _unparsable(stores: Mapping[type[Object], Store[Any]]) -> Iterator[str]:
    for model, store in stores.items():
        yield from (f"{model.resource.kind} {key}" for key in store.quarantined)


def _about_limits(budgets: Budgets, forecast: Forecast, clusters: list[ObjectKey]) -> Iterator[str]:
    for why in sorted(set(filter(None, map(budgets.closed, clusters)))):
        yield f"a manager that sees what this user sees writes nothing disruptive, because {why}"
    if budgets.built_in.rule.paused:
        yield "the fleet is paused, so no existing Node changes until: capi-sync resume"
    for budget in budgets:
        if budget.rule.paused and not budget.rule.built_in:
            yield f"{budget.name} is paused, so the changes that it covers wait"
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
