"""Puts the Cluster API objects of some files into an inventory, with all that follows from them.

First each file is merged into its live object. Then the differences are passed down as Cluster API
would: from classes and topologies to groups, and from groups and control planes to Machines.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from capi_sync.api.authors import Authors
from capi_sync.api.cluster_api import (
    SET_NAME_LABEL,
    Cluster,
    ClusterApiObject,
    Machine,
    MachineDeployment,
    MachineGroup,
    MachinePool,
    name_as_label_value,
)
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.store import Index
from capi_sync.api.templates import (
    ClusterClass,
    ClusterVariables,
    ControlPlane,
    ControlPlaneTemplate,
    MachineSet,
    of_kind,
)
from capi_sync.api.text import count, some
from capi_sync.decision.intent import source_name
from capi_sync.decision.inventory import Inventory
from capi_sync.operations.edits.layers import (
    Layered,
    Mould,
    Templates,
    class_of,
    control_plane_of,
    find,
    group_of,
)
from capi_sync.operations.edits.merge import Merge
from capi_sync.operations.edits.passing_on import (
    NOTHING,
    Passed,
    group_after,
    machine_after,
    received,
)
from capi_sync.sources.settings import FleetSettings

EDITABLE: tuple[type[ClusterApiObject], ...] = Cluster, MachineDeployment, MachinePool, Machine
"""The kinds that the inventory holds. The others are among the `Templates`."""

AuthorsOf = Callable[[type[Object], ObjectKey], Authors | None]

_CONTROL_PLANE = Index[Machine](lambda each: [each.cluster] * each.is_control_plane)
_BY_SET = Index[Machine](lambda each: [(each.cluster, each.metadata.labels.get(SET_NAME_LABEL))])


class Edit(NamedTuple):
    object: ClusterApiObject
    """As it would be created."""
    file: Mapping[str, Any]


@dataclass
class Outcome:
    warnings: list[str] = field(default_factory=list)
    unjudged: dict[str, str] = field(default_factory=dict)
    """By an object's short name, why the plan cannot tell what it does to keys."""
    replaced: int = 0


def apply_edits(
    inventory: Inventory,
    settings: FleetSettings,
    edits: Sequence[Edit],
    authors: AuthorsOf,
    templates: Templates,
    field_manager: str = "",
) -> Outcome:
    """`templates` must have what `read_templates` reads for these edits."""
    editor = _Editor(inventory, settings, authors, templates, field_manager)
    # Clusters go first, since they say which of the other objects matter.
    for edit in sorted(edits, key=lambda edit: not isinstance(edit.object, Cluster)):
        editor.put(edit)
    editor.pass_on_clusters()
    editor.pass_on_groups()
    return editor.finish()


def _name(obj: Object) -> str:
    return f"{obj.resource.kind} {obj.key}"


class _Editor:
    def __init__(
        self,
        inventory: Inventory,
        settings: FleetSettings,
        authors: AuthorsOf,
        templates: Templates,
        field_manager: str,
    ) -> None:
        self._inventory, self._settings, self._authors = inventory, settings, authors
        self._field_manager, self._outcome = field_manager, Outcome()
        self._before = templates
        self._after = {m: replace(e, store=e.store.copy()) for m, e in templates.items()}
        self._clusters = inventory.of(Cluster).copy()
        """As they were."""
        self._groups: dict[str, tuple[MachineGroup | None, MachineGroup]] = {}
        """Each edited group as it was and as it would be, by its name as a source."""
        self._new_planes: set[tuple[str, object]] = set()
        """The control planes of the Clusters that are new in the files."""
        self._guessed: dict[str, set[str]] = {}
        self._replaced: dict[str, tuple[int, str]] = {}

    def finish(self) -> Outcome:
        by_cause = defaultdict[str, dict[str, int]](dict)
        for name, (machines, cause) in sorted(self._replaced.items()):
            by_cause[cause][name] = machines
            self._outcome.replaced += machines
        for cause, counts in by_cause.items():
            self._warn(
                f"Cluster API replaces {count(sum(counts.values()), 'Machine')} of "
                f"{some(list(counts))}, for another {cause}. The plan does not show the new Nodes"
            )
        if rivals := sorted(set().union(*self._guessed.values())):
            self._warn(
                f"labels that the files lack stay on {some(list(self._guessed))}, on the guess "
                f"that {some(rivals)} does not apply the files. Say who does, with --field-manager"
            )
        return self._outcome

    def put(self, edit: Edit) -> None:
        new, model = edit.object, type(edit.object)
        if model in EDITABLE:
            store, authors, why = self._inventory.of(model), self._authors(model, new.key), ""
        else:
            listed = self._after[model]
            store, authors, why = listed.store, listed.authors.get(new.key), listed.unlisted
        if flawed := store.quarantined.get(new.key):
            why = f"the live object cannot be parsed: {flawed.reason}"
        if why:
            if model in EDITABLE or self._may_be_used(new):
                self._doubt(new, why)
            return
        if (live := store.get(new.key)) is not None:
            # A Cluster takes over from a Secret, and gets none of its labels.
            if not (isinstance(live, Cluster) and live.from_secret):
                new = self._merged(edit, live, authors)
        # A tool such as Flux may give it the namespace of the object that it is meant for.
        elif not edit.file["metadata"].get("namespace") and (twin := _twin(new.key, store.keys())):
            self._doubt(new, f"it has no namespace{twin}")
            return
        if not self._is_served(model, new, is_live=live is not None):
            return
        if isinstance(new, Cluster) and (unserved := self._settings.unserved(new.metadata)):
            self._warn(f"{_name(new)} would no longer be served, and its keys stay: {unserved}")
            store.remove(new.key)
            return
        store.put(new)
        if isinstance(new, MachineGroup):
            self._groups[source_name(new)] = live if isinstance(live, MachineGroup) else None, new
        elif isinstance(new, Cluster) and ClusterVariables in self._after:
            variables = self._after[ClusterVariables].store
            if known := variables.get(new.key):
                variables.put(self._merged(edit, known, authors))

    def _merged(self, edit: Edit, live: ClusterApiObject, authors: Authors | None) -> Any:
        authors = authors or Authors(**live.key._asdict())
        merge = Merge(edit.file, authors, self._field_manager, edit.object.metadata, live.metadata)
        merged = merge.applied(live)
        if rivals := merge.rivals():
            self._guessed[_name(live)] = rivals
        return merged

    def _may_be_used(self, obj: ClusterApiObject) -> bool:
        """An old snapshot does not say which class or control plane a Cluster has."""
        clusters = self._inventory.of(Cluster)
        if isinstance(obj, ClusterClass | ControlPlaneTemplate):
            keys = [each.class_key for each in clusters if each.spec.topology]
            is_class = isinstance(obj, ClusterClass)
            return any(not key.name or key == obj.key or not is_class for key in keys)
        return not self._is_of_new_cluster(obj)

    def _is_of_new_cluster(self, obj: ClusterApiObject) -> bool:
        reference = obj.resource.group, obj.resource.kind, obj.key.name
        return (obj.key.namespace, reference) in self._new_planes

    def _is_served(
        self, model: type[ClusterApiObject], new: ClusterApiObject, *, is_live: bool
    ) -> bool:
        """A file that names the wrong namespace must not pass for one that changes nothing."""
        clusters = self._inventory.of(Cluster)
        if isinstance(new, Cluster | Machine | MachineGroup):
            key = new.key if isinstance(new, Cluster) else new.cluster
            if is_live or clusters.get(key):
                return True
            if isinstance(new, Cluster):
                self._new_planes.add((key.namespace, new.spec.control_plane_ref))
            warning = f"Cluster {key} is new or not served, so the plan has no Node of it"
            self._warn(warning + _twin(key, clusters.keys()))
            return False
        twin = "" if is_live else _twin(new.key, self._before[model].store.keys())
        if isinstance(new, ControlPlane) and not self._is_of_new_cluster(new):
            if not any(_control_plane(each) == (model, new.key) for each in clusters):
                self._warn(f"no served Cluster has {_name(new)} as its control plane{twin}")
        elif twin and isinstance(new, ClusterClass | ControlPlaneTemplate):
            self._warn(f"{_name(new)} is new{twin}")
        return True

    def pass_on_clusters(self) -> None:
        groups = defaultdict[ObjectKey, list[MachineGroup]](list)
        for group in (*self._inventory.of(MachineDeployment), *self._inventory.of(MachinePool)):
            groups[group.cluster].append(group)
        for new in self._inventory.of(Cluster):
            if (old := self._clusters.get(new.key)) is None:
                continue
            if _control_plane(old) and _control_plane(new) != _control_plane(old):
                self._doubt(new, "it gets another control plane")
            if new.spec.topology and not old.spec.topology:
                self._doubt(new, "a ClusterClass takes over its objects")
            for group in groups[new.key] if old.paused and not new.paused else ():
                self._catch_up(self._machines_in(group), Passed.by_group(group))
            self._pass_on_control_plane(old, new)
            self._pass_on_topology(old, new, groups[new.key])

    def _pass_on_control_plane(self, old: Cluster, new: Cluster) -> None:
        if (named := _control_plane(new)) is None or named[0] not in self._before:
            return
        before, after = find(self._before, *named), find(self._after, *named)
        resumed = old.paused and not new.paused
        if isinstance(after, str):
            if resumed and self._before[named[0]].unlisted:
                self._doubt(new, after)
            return
        if before is after and not resumed:
            return
        machines, passed = self._control_plane(new), _passed(after)
        if isinstance(before, str):
            self._pass_on(machines, NOTHING, passed)
            return
        self._pass_on(machines, _passed(before), passed)
        self._replace(
            _plane_name(new), _living(machines), *map(Mould.of_control_plane, (before, after))
        )
        differs, waits = _passed(before) != passed, new.paused or after.paused
        if (old.paused or before.paused) and (differs or not waits):
            self._catch_up(self._control_plane(new), passed)
        if differs and after.paused:
            self._warn_of_pause(after)

    def _pass_on_topology(self, old: Cluster, new: Cluster, groups: list[MachineGroup]) -> None:
        was, will_be = old.spec.topology, new.spec.topology
        if not (was and will_be and ClusterClass in self._before):
            return
        classes = class_of(old, self._before), class_of(new, self._after)
        waited, waits = (
            cluster.paused or (isinstance(found, ClusterClass) and found.paused)
            for cluster, found in zip((old, new), classes, strict=True)
        )

        def compare(name: str, machines: int, before: Layered, after: Layered) -> bool:
            """Return whether edits from the time of a pause must be passed on as well."""
            differs = before.passed != after.passed
            catches_up = waited and (differs or not waits)
            if why := before.doubt(after) or (after.gap if catches_up else ""):
                self._doubt(new, why)
            if differs and isinstance(classes[1], ClusterClass) and classes[1].paused:
                self._warn_of_pause(classes[1])
            self._replace(name, machines, before.mould, after.mould)
            return catches_up and not after.gap

        machines = self._control_plane(new)
        before = control_plane_of(old, was, self._before)
        after = control_plane_of(new, will_be, self._after)
        self._pass_on(machines, before.passed, after.passed)
        if machines and compare(_plane_name(new), _living(machines), before, after):
            self._catch_up(self._control_plane(new), after.passed)
        # Cluster API keeps a patch's taints only where no layer gives any.
        if machines and not (before.passed.taints and after.passed.taints):
            self._check_patches(new, classes, retainted=before.passed.taints != after.passed.taints)

        for group in groups:
            had, has = (
                group_of(old, was, self._before, group),
                group_of(new, will_be, self._after, group),
            )
            if had and has:
                edited = group_after(group, had.passed, has.passed)
                if compare(_name(group), self._size(group), had, has):
                    got = received(edited, self._authors(type(group), group.key))
                    edited = group_after(edited, got, has.passed)
                if edited != group:
                    self._inventory.of(type(group)).put(edited)
                    live = self._groups.get(source_name(group), [group])[0]
                    self._groups[source_name(group)] = live, edited
            elif had and self._size(group):
                self._doubt(group, "it leaves the topology, so Cluster API deletes its Nodes")

    def _check_patches(
        self, cluster: Cluster, classes: Sequence[ClusterClass | str], *, retainted: bool
    ) -> None:
        known = [each for each in classes if isinstance(each, ClusterClass)]
        gap = next((each for each in classes if isinstance(each, str)), "")
        if not (gap or any(each.spec.patches for each in known)):
            return
        old, new = (find(e, ClusterVariables, cluster.key) for e in (self._before, self._after))
        defaults = {d for each in known for d in (*each.spec.variables, *each.status.variables)}
        differs = not (isinstance(old, str) or isinstance(new, str) or old.match(new, defaults))
        if gap:
            if differs:
                self._doubt(cluster, gap)
        elif differs or retainted or known[0].spec.patches != known[1].spec.patches:
            why = f"the patches of {_name(known[1])} may give its control plane other taints"
            self._doubt(cluster, why)

    def pass_on_groups(self) -> None:
        for old, new in self._groups.values():
            after = Passed.by_group(new)
            self._pass_on(self._machines_in(new), Passed.by_group(old) if old else NOTHING, after)
            if old is None:
                continue
            if (
                not (self._size(new) or isinstance(new, MachineSet))
                and Passed.by_group(old) != after
            ):
                self._warn(
                    f"{_name(new)} has no Nodes now, so the plan does not show what its other "
                    "keys do to the workloads that will need it"
                )
            if isinstance(new, MachineSet):
                # A MachineSet replaces no Machine, and `resuming.py` does not know of it.
                differs = Passed.by_group(old) != after
                if old.paused and (differs or not new.paused):
                    self._catch_up(self._machines_in(new), after)
                if differs and new.paused:
                    self._warn_of_pause(new)
                continue
            # `resuming.py` does this for a template that stays paused.
            if old.paused:
                self._catch_up(self._machines_in(new), after)
            self._replace(_name(new), self._size(new), Mould.of_group(old), Mould.of_group(new))

    def _control_plane(self, cluster: Cluster) -> list[Machine]:
        return self._inventory.of(Machine).find(_CONTROL_PLANE, cluster.key)

    def _machines_in(self, group: MachineGroup) -> list[Machine]:
        if isinstance(group, MachineSet):
            link = group.cluster, name_as_label_value(group.metadata.name)
            return self._inventory.of(Machine).find(_BY_SET, link)
        return self._inventory.machines_in(group)

    def _size(self, group: MachineGroup) -> int:
        """Some providers make no Machines for the Nodes of a MachinePool."""
        listed = len(group.spec.provider_id_list) if isinstance(group, MachinePool) else 0
        return _living(self._machines_in(group)) or listed

    def _pass_on(self, machines: Sequence[Machine], old: Passed, new: Passed) -> None:
        store = self._inventory.of(Machine)
        for machine in machines if old != new else ():
            if machine.key not in store.quarantined:
                store.put(machine_after(machine, old, new, self._authors(Machine, machine.key)))

    def _catch_up(self, machines: Sequence[Machine], new: Passed) -> None:
        """During a pause, the Machines may have fallen behind even the live template."""
        for machine in machines:
            self._pass_on([machine], received(machine, self._authors(Machine, machine.key)), new)

    def _replace(self, name: str, machines: int, old: Mould, new: Mould) -> None:
        if machines and (cause := " and ".join(old.changes(new))):
            self._replaced[name] = machines, cause

    def _doubt(self, obj: Object, why: str) -> None:
        self._outcome.unjudged.setdefault(_name(obj), why)

    def _warn_of_pause(self, obj: Object) -> None:
        self._warn(f"{_name(obj)} is paused, so the plan shows what happens once it is resumed")

    def _warn(self, warning: str) -> None:
        if warning not in self._outcome.warnings:
            self._outcome.warnings.append(warning)


def _control_plane(cluster: Cluster) -> tuple[type[ControlPlane], ObjectKey] | None:
    if (ref := cluster.spec.control_plane_ref) is None:
        return None
    return of_kind(ControlPlane, ref.group, ref.kind), ObjectKey(cluster.key.namespace, ref.name)


def _plane_name(cluster: Cluster) -> str:
    return f"the control plane of {cluster.key}"


def _passed(plane: ControlPlane) -> Passed:
    return Passed.by_template(plane.spec.machine_template)


def _living(machines: Sequence[Machine]) -> int:
    return sum(each.metadata.deletion_timestamp is None for each in machines)


def _twin(key: ObjectKey, known: set[ObjectKey]) -> str:
    twins = sorted(each for each in known if each.name == key.name)
    return f". If {twins[0]} is meant, set metadata.namespace" if twins else ""
