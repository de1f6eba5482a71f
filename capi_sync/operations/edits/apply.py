"""Puts the Cluster API objects of some files into an inventory, with all that follows from them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from capi_sync.api.authors import Authors
from capi_sync.api.cluster_api import (
    Cluster,
    ClusterApiObject,
    Machine,
    MachineDeployment,
    MachineGroup,
    MachinePool,
    Topology,
)
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.text import some
from capi_sync.decision.intent import source_name
from capi_sync.decision.inventory import Inventory
from capi_sync.operations.edits.merge import Merge
from capi_sync.operations.edits.passing_on import (
    NOTHING,
    Passed,
    group_after,
    machine_after,
    received,
    topology_part,
)
from capi_sync.sources.settings import FleetSettings

EDITABLE: tuple[type[ClusterApiObject], ...] = Cluster, MachineDeployment, MachinePool, Machine

AuthorsOf = Callable[[type[Object], ObjectKey], Authors | None]


class Edit(NamedTuple):
    object: ClusterApiObject
    """As it would be created."""
    file: Mapping[str, Any]


def apply_edits(
    inventory: Inventory,
    settings: FleetSettings,
    edits: Sequence[Edit],
    authors: AuthorsOf,
    field_manager: str = "",
) -> list[str]:
    """Return the warnings."""
    editor = _Editor(inventory, settings, authors)
    for edit in sorted(edits, key=lambda edit: EDITABLE.index(type(edit.object))):
        editor.put(edit, field_manager)
    editor.pass_on_topologies()
    editor.pass_on_templates()
    if editor.guessed:
        editor.warnings.append(
            f"labels that the files lack stay on {some(editor.guessed)}, on the guess that "
            f"{some(sorted(editor.rivals))} does not apply the files. Say who does, with "
            "--field-manager"
        )
    return editor.warnings


class _Editor:
    def __init__(self, inventory: Inventory, settings: FleetSettings, authors: AuthorsOf) -> None:
        self._inventory, self._settings, self._authors = inventory, settings, authors
        self.warnings: list[str] = []
        self.guessed: list[str] = []
        self.rivals: set[str] = set()
        self._topologies: dict[ObjectKey, tuple[Topology, Topology]] = {}
        self._groups: dict[str, MachineGroup | None] = {}
        """Each edited group as it was, by its name as a source."""

    def put(self, edit: Edit, field_manager: str) -> None:
        new, model = edit.object, type(edit.object)
        store, name = self._inventory.of(model), f"{model.resource.kind} {new.key}"
        if new.key in store.quarantined:
            self.warnings.append(f"{name} cannot be parsed as it is now, so its file is left out")
            return
        if (live := store.get(new.key)) is not None:
            unknown = Authors(**new.key._asdict())
            authors = self._authors(model, new.key) or unknown
            merge = Merge(edit.file, authors, field_manager, new.metadata, live.metadata)
            new = merge.applied(live)
            if rivals := merge.rivals():
                self.guessed.append(name)
                self.rivals |= rivals
        elif not self._has_cluster(new):
            return
        if isinstance(new, Cluster) and (why := self._settings.unserved(new.metadata)):
            self.warnings.append(f"{name} would no longer be served, and its keys stay: {why}")
            store.remove(new.key)
            return
        store.put(new)
        if isinstance(new, MachineGroup):
            self._groups[source_name(new)] = live if isinstance(live, MachineGroup) else None
        elif isinstance(new, Cluster) and isinstance(live, Cluster):
            before, after = live.spec.topology, new.spec.topology
            if before and after and before != after:
                self._topologies[new.key] = before, after

    def _has_cluster(self, new: ClusterApiObject) -> bool:
        """A file that names the wrong namespace must not pass for one that changes nothing."""
        key = new.cluster if isinstance(new, Machine | MachineGroup) else new.key
        clusters = self._inventory.of(Cluster)
        if clusters.get(key) is not None:
            return True
        warning = f"Cluster {key} is new or not served, so the plan has no Node of it"
        if twins := sorted(str(each) for each in clusters.keys() if each.name == key.name):  # noqa: SIM118
            warning += f". If {twins[0]} is meant, set metadata.namespace"
        if warning not in self.warnings:
            self.warnings.append(warning)
        return False

    def pass_on_topologies(self) -> None:
        if not self._topologies:
            return
        inventory = self._inventory
        groups: list[MachineGroup] = [*inventory.of(MachineDeployment), *inventory.of(MachinePool)]
        for group in groups:
            old, new = (
                [topology_part(each, group) for each in self._topologies[group.cluster]]
                if group.cluster in self._topologies
                else [None, None]
            )
            if old and new and old != new:
                self._groups.setdefault(source_name(group), group)
                after = group_after(group, Passed.by_part(old), Passed.by_part(new))
                inventory.of(type(group)).put(after)
            elif old and not new:
                self.warnings.append(
                    f"{group.resource.kind} {group.key} leaves its Cluster's topology, so Cluster "
                    "API deletes its Nodes. The plan does not show that"
                )
        for machine in list(inventory.of(Machine)):
            pair = self._topologies.get(machine.cluster)
            if pair and machine.is_control_plane:
                self._pass_on(machine, *(Passed.by_part(each.control_plane) for each in pair))

    def pass_on_templates(self) -> None:
        for name, old in self._groups.items():
            if (new := self._inventory.group(name)) is None:
                continue
            before, after = Passed.by_group(old) if old else NOTHING, Passed.by_group(new)
            what, machines = f"{new.resource.kind} {new.key}", self._inventory.machines_in(new)
            for machine in machines:
                self._pass_on(machine, before, after)
            # `resuming.py` does this for a template that stays paused.
            for machine in self._inventory.machines_in(new) if old and old.paused else ():
                self._pass_on(
                    machine, received(machine, self._authors(Machine, machine.key)), after
                )
            if old and machines and _needs_new_machines(old, new):
                self.warnings.append(
                    f"{what} gets another version or failure domain, so Cluster API replaces "
                    "its Nodes. The plan does not show that"
                )

    def _pass_on(self, machine: Machine, old: Passed, new: Passed) -> None:
        store = self._inventory.of(Machine)
        if old != new and machine.key not in store.quarantined:
            store.put(machine_after(machine, old, new, self._authors(Machine, machine.key)))


def _needs_new_machines(old: MachineGroup, new: MachineGroup) -> bool:
    before, after = old.spec.template.spec, new.spec.template.spec
    return (before.version, before.failure_domain) != (after.version, after.failure_domain)
