"""What the files of `plan` propose, and making a fleet look as if they were applied."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from capi_sync import Store
from capi_sync.api.budget import BUDGET_FINALIZER, BudgetSpec, NodeChangeBudget
from capi_sync.api.cluster_api import Cluster, Machine, MachineDeployment, MachinePool
from capi_sync.api.infrastructure import InventoryMap
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.selector import LabelSelector
from capi_sync.api.templates import ClusterClass
from capi_sync.api.text import some
from capi_sync.decision.intent import source_name
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import DELETED, Change
from capi_sync.disruption.rule import Guard
from capi_sync.disruption.stored import as_applied
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.edits.apply import EDITABLE, Edit, Outcome, apply_edits
from capi_sync.operations.edits.other_kinds import (
    Other,
    check_others,
    check_releases,
    control_planes,
    other_features,
    same_features,
)
from capi_sync.operations.edits.own_kinds import with_others_fields
from capi_sync.operations.reader import FleetReader, Visit
from capi_sync.operations.templates import read_templates
from capi_sync.operations.tightening import is_tighter
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.policy.values.fields import Fields
from capi_sync.sources.policy.values.providers import TABLES, Listing


class Deleted(NamedTuple):
    kind: str
    name: str
    cluster: str = ""
    """Set for a feature rule, which lives in a workload cluster."""


@dataclass
class Proposal:
    policies: Sequence[NodeLabelPolicy] = ()
    budgets: Sequence[NodeChangeBudget] = ()
    rules: Sequence[NodeFeatureRule] = ()
    edits: Sequence[Edit] = ()
    prune: LabelSelector | None = None
    """Of the live policies, budgets and rules to delete if the files lack them."""
    tables: Sequence[InventoryMap] = ()
    warnings: list[str] = field(default_factory=list)
    field_manager: str = ""
    """Of the tool that applies the files, if it is known."""
    others: Sequence[Other] = ()
    """The rest of the files."""
    deleted: list[Deleted] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """The objects in the files that may change keys, in ways that the plan cannot tell."""
    replaced: int = 0
    """The Machines that Cluster API would replace."""
    is_about_rules: bool = False
    """It could add, change or delete a feature rule."""
    tightened: list[ObjectKey] = field(default_factory=list)
    """The budgets in the files that are new, or stricter than the live ones."""
    _other_features: set[str] = field(default_factory=set)
    """The NodeFeatures in the files that differ from the live one in some cluster."""

    async def apply(self, reader: FleetReader) -> None:
        """Change the management cluster's objects, in the reader's memory."""
        fleet, outcome = reader.fleet, Outcome()
        in_files = *self.policies, *self.budgets, *(each.object for each in self.edits)
        check_releases(self.others, in_files, fleet, outcome)
        await self._put(reader, NodeLabelPolicy, self.policies)
        self.tightened = [each.key for each in self.budgets if _tightens(each, reader)]
        await self._put(reader, NodeChangeBudget, self.budgets)
        self.is_about_rules = fleet.settings.features and bool(self.rules or self.prune)
        if not fleet.settings.features:
            self.warnings += [
                f"rule {e.key} would be ignored: --features is off" for e in self.rules
            ]
        if edits := [*self.edits, *control_planes(self.others, fleet, outcome)]:
            templates = await read_templates(reader, [each.object for each in edits])
            authors = {model: await reader.authors(model) for model in _authored(edits)}
            self._take(
                apply_edits(
                    fleet.inventory,
                    fleet.settings,
                    edits,
                    lambda model, key: authors[model].get(key),
                    templates,
                    self.field_manager,
                )
            )
        given: list[Guard | NodeFeatureRule] = [*self.policies, *self.budgets, *self.rules]
        for obj in given:
            if self.prune and self.prune.unmet(obj.metadata.labels):
                self.warnings.append(
                    f"{obj.resource.kind} {obj.key} does not match -l. The plan counts it as "
                    "applied, though `kubectl apply -l` would leave it out"
                )
        reader.load()
        await reader.read_values()
        self._put_tables(fleet)
        check_others(self.others, fleet, outcome)
        self._take(outcome)

    def _put_tables(self, fleet: Fleet) -> None:
        providers = fleet.providers
        needed = {
            ObjectKey(policy.object.metadata.namespace, lookup.config_map)
            for policy in fleet.policies
            for _, lookup in policy.lookups
        }
        if needed and needed <= {each.key for each in self.tables} and TABLES in providers.failures:
            # The files have every table, so it does not matter that the live ones are not known.
            del providers.failures[TABLES]
            providers.listings[TABLES] = Listing(Store(), Fields(), namespaced=True)
        for table in self.tables if TABLES in providers.listings else ():
            providers.listings[TABLES].store.put(table)

    def _take(self, outcome: Outcome) -> None:
        self.replaced += outcome.replaced
        self.unjudged += outcome.unjudged
        by_reason = defaultdict[str, list[str]](list)
        for name, why in outcome.unjudged.items():
            by_reason[why].append(name)
        self.warnings += outcome.warnings
        self.warnings += (_cannot_judge(some(names), why) for why, names in by_reason.items())

    def _compare_features(self, visit: Visit) -> None:
        """A NodeFeature changes nothing if the clusters that have it have the same."""
        for each in self.others if visit.fleet.settings.features else ():
            same = same_features(each, visit.workload) if each.is_features else None
            name, why = str(each), other_features(each)
            if same is False:
                self._other_features.add(name)
                if name not in self.unjudged:
                    self._take(Outcome(unjudged={name: why}))
            elif same and name in self.unjudged and name not in self._other_features:
                self.unjudged.remove(name)
                self.warnings.remove(_cannot_judge(name, why))

    def apply_in(self, visit: Visit) -> bool:
        """Feature rules count in every cluster. Return whether this one had other rules."""
        self._compare_features(visit)
        store = visit.workload.of(NodeFeatureRule)
        before = {each.key: each.spec for each in store}
        for rule in self._lacking(store, self.rules):
            store.remove(rule.key)
            self.deleted.append(Deleted(rule.resource.kind, str(rule.key), str(visit.cluster.key)))
        for rule in self.rules:
            store.put(rule)
        if features := visit.workload.kept(ClusterFeatures):
            features.rules_changed = True
        return before != {each.key: each.spec for each in store}

    async def _put(self, reader: FleetReader, model: type[Guard], given: Sequence[Guard]) -> None:
        store: Store[Any] = reader.fleet.inventory.stores[model]
        noun = "policy" if model is NodeLabelPolicy else "budget"
        for live in self._lacking(store, given):
            if live.metadata.deletion_timestamp is not None:
                continue
            default = reader.budgets.stand_in
            if (live.key, live.spec) == (default.key, default.spec):
                continue  # It is the manager's own, and would be made again as it is.
            self.deleted.append(Deleted(model.resource.kind, str(live.key)))
            if model is NodeChangeBudget and BUDGET_FINALIZER in live.metadata.finalizers:
                self.warnings.append(
                    f"budget {live.key} would be deleted, and its limits with it once nothing "
                    "that it guards is pending"
                )
                store.put(_with_deletion(live, reader.now()))
            elif model is NodeChangeBudget:
                self.warnings.append(f"budget {live.key} would be deleted, and its limits with it")
                store.remove(live.key)
            else:
                # Its finalizer keeps it, with its limits, until its keys are gone.
                store.put(_with_deletion(live, reader.now()))
        authors = await reader.authors(model) if given else {}
        for obj in given:
            live = store.get(obj.key)
            reason = reader.fleet.settings.unserved(obj.metadata)
            if reason and not _in_system(obj, reader):
                self.warnings.append(f"{noun} {obj.key} would be ignored: {reason}")
                store.remove(obj.key)
            elif isinstance(live, NodeLabelPolicy) and live.metadata.deletion_timestamp:
                self.warnings.append(being_deleted(live, reader.budgets))
            elif live:
                if known := authors.get(obj.key):
                    obj, warnings = with_others_fields(obj, live, known, self.field_manager)
                    self.warnings += warnings
                store.put(as_applied(obj, live))
            else:
                store.put(obj)

    def _lacking(self, store: Store[Any], given: Sequence[Object]) -> list[Any]:
        if (selector := self.prune) is None:
            return []
        kept = {each.key for each in given}
        return [e for e in store if e.key not in kept and not selector.unmet(e.metadata.labels)]


def _tightens(budget: NodeChangeBudget, reader: FleetReader) -> bool:
    if reader.fleet.settings.unserved(budget.metadata) and not _in_system(budget, reader):
        return False
    live = reader.budgets.get(source_name(budget))
    spec = live.object.spec if live else None
    return not isinstance(spec, BudgetSpec) or is_tighter(budget.spec, spec)


def _in_system(obj: Guard, reader: FleetReader) -> bool:
    """No setting hides a budget in the system namespace."""
    system = reader.fleet.settings.system_namespace
    return isinstance(obj, NodeChangeBudget) and obj.metadata.namespace == system


def _authored(edits: Sequence[Edit]) -> set[type[Object]]:
    """Return the inventory's kinds whose field managers decide what these edits do."""
    models = {type(each.object) for each in edits}
    if not models.isdisjoint((Cluster, ClusterClass)):
        models |= {MachineDeployment, MachinePool}
    return {Machine, *models.intersection(EDITABLE)}


def _cannot_judge(names: str, why: str) -> str:
    return f"cannot tell what {names} would do to keys: {why}"


def being_deleted(policy: NodeLabelPolicy, budgets: Budgets) -> str:
    name = budgets.name_of(Change(source_name(policy), DELETED))
    return (
        f"policy {policy.key} is being deleted, and applying its file does not stop that. "
        f"To keep it and its keys, run: capi-sync undo {name}"
    )


def _with_deletion(obj: Guard, now: float) -> Guard:
    fields = {
        "deletion_timestamp": datetime.fromtimestamp(now, UTC),
        "generation": obj.metadata.generation + 1,
    }
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update=fields)})
