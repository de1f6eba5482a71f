"""What the files of `plan` propose, and making a fleet look as if they were applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from capi_sync import Store
from capi_sync.api.authors import Authors
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Machine
from capi_sync.api.infrastructure import InventoryMap
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.selector import LabelSelector
from capi_sync.disruption.rule import Guard
from capi_sync.disruption.stored import as_applied
from capi_sync.operations.edits.apply import Edit, apply_edits
from capi_sync.operations.edits.own_kinds import with_others_fields
from capi_sync.operations.reader import FleetReader, Visit
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.policy.values.providers import TABLES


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
    deleted: list[Deleted] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """The objects in the files that may change keys, in ways that the plan cannot tell."""
    replaced: int = 0
    """The Machines that Cluster API would replace."""
    is_about_rules: bool = False
    """It could add, change or delete a feature rule."""

    async def apply(self, reader: FleetReader) -> None:
        """Change the management cluster's objects, in the reader's memory."""
        fleet = reader.fleet
        await self._put(reader, NodeLabelPolicy, self.policies)
        await self._put(reader, NodeChangeBudget, self.budgets)
        self.is_about_rules = fleet.settings.features and bool(self.rules or self.prune)
        if not fleet.settings.features:
            self.warnings += [
                f"rule {e.key} would be ignored: --features is off" for e in self.rules
            ]
        if self.edits:
            models: set[type[Object]] = {Machine, *(type(each.object) for each in self.edits)}
            authors: dict[type[Object], Mapping[ObjectKey, Authors]]
            authors = {model: await reader.authors(model) for model in models}
            self.warnings += apply_edits(
                fleet.inventory,
                fleet.settings,
                self.edits,
                lambda m, key: authors[m].get(key),
                self.field_manager,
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
        if listing := fleet.providers.listings.get(TABLES):
            for table in self.tables:
                listing.store.put(table)

    def apply_in(self, visit: Visit) -> bool:
        """Feature rules count in every cluster. Return whether this one had other rules."""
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
            self.deleted.append(Deleted(model.resource.kind, str(live.key)))
            if model is NodeChangeBudget:
                self.warnings.append(f"budget {live.key} would be deleted, and its limits with it")
                store.remove(live.key)
            else:
                # Its finalizer keeps it, with its limits, until its keys are gone.
                store.put(_with_deletion(live, reader.now()))
        authors = await reader.authors(model) if given else {}
        for obj in given:
            live = store.get(obj.key)
            if reason := reader.fleet.settings.unserved(obj.metadata):
                self.warnings.append(f"{noun} {obj.key} would be ignored: {reason}")
                store.remove(obj.key)
            elif isinstance(live, NodeLabelPolicy) and live.metadata.deletion_timestamp:
                self.warnings.append(f"policy {obj.key} {being_deleted(live)}")
            elif live and live.metadata.deletion_timestamp is None:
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


def being_deleted(policy: NodeLabelPolicy) -> str:
    return (
        "is being deleted, and applying its file does not stop that. To keep its keys, run "
        f"`kubectl -n {policy.metadata.namespace} patch nodelabelpolicy {policy.metadata.name} "
        """--type=merge -p '{"metadata":{"finalizers":null}}'`, and then apply the file"""
    )


def _with_deletion(policy: NodeLabelPolicy, now: float) -> NodeLabelPolicy:
    fields = {
        "deletion_timestamp": datetime.fromtimestamp(now, UTC),
        "generation": policy.metadata.generation + 1,
    }
    return policy.model_copy(update={"metadata": policy.metadata.model_copy(update=fields)})
