"""How Cluster API passes an edit down: from a topology to its groups, and on to their Machines."""

from collections.abc import Mapping
from typing import NamedTuple

from capi_sync.api.authors import Authors
from capi_sync.api.cluster_api import (
    CONTROL_PLANE_LABEL,
    Machine,
    MachineGroup,
    MachineTaint,
    MachineTemplate,
    TemplateMeta,
    TopologyPart,
)
from capi_sync.api.meta import ObjectMeta
from capi_sync.operations.edits.merge import is_cluster_api, is_identity


class Passed(NamedTuple):
    """What an object hands down to those that it makes."""

    metadata: TemplateMeta
    taints: tuple[MachineTaint, ...]

    @classmethod
    def by_group(cls, group: MachineGroup) -> "Passed":
        return cls.by_template(group.spec.template)

    @classmethod
    def by_template(cls, template: MachineTemplate) -> "Passed":
        return cls(template.metadata, template.spec.taints)

    @classmethod
    def by_part(cls, part: TopologyPart) -> "Passed":
        return cls(part.metadata, part.taints)


NOTHING = Passed(TemplateMeta(), ())


def group_after(group: MachineGroup, old: Passed, new: Passed) -> MachineGroup:
    """A topology's metadata goes to the group itself, and to its template."""
    template = group.spec.template
    taints = {"taints": _taints(template.spec.taints, old, new)}
    template = template.model_copy(
        update={
            "metadata": template.metadata.model_copy(update=_maps(template.metadata, old, new)),
            "spec": template.spec.model_copy(update=taints),
        }
    )
    return group.model_copy(
        update={
            "metadata": group.metadata.model_copy(update=_maps(group.metadata, old, new)),
            "spec": group.spec.model_copy(update={"template": template}),
        }
    )


def machine_after(machine: Machine, old: Passed, new: Passed, authors: Authors | None) -> Machine:
    spec = machine.spec.model_copy(update={"taints": _taints(machine.spec.taints, old, new)})
    metadata = machine.metadata
    if metadata.deletion_timestamp is None:  # Cluster API leaves a deleting Machine's metadata.
        metadata = metadata.model_copy(update=_maps(metadata, old, new, authors))
    return machine.model_copy(update={"metadata": metadata, "spec": spec})


def received(obj: Machine | MachineGroup, authors: Authors | None) -> Passed:
    """Return what a Machine or a group's template last got from above, before a pause."""
    holder, prefix = (
        (obj, "") if isinstance(obj, Machine) else (obj.spec.template, "spec.template.")
    )
    appliers = _appliers(authors)

    def is_applied(path: str) -> bool:
        return bool(authors and appliers & authors.of(f"{prefix}{path}"))

    def applied(field: str, values: Mapping[str, str]) -> dict[str, str]:
        return {key: text for key, text in values.items() if is_applied(f"metadata.{field}.{key}")}

    metadata = TemplateMeta(
        labels=applied("labels", holder.metadata.labels),
        annotations=applied("annotations", holder.metadata.annotations),
    )
    return Passed(metadata, holder.spec.taints if is_applied("spec.taints") else ())


def _appliers(authors: Authors | None) -> set[str]:
    """Return the managers that put templates' keys on an object."""
    if authors is None:
        return set()
    # Each control plane provider has a name of its own, and marks its Machines with this label.
    providers = authors.of(f"metadata.labels.{CONTROL_PLANE_LABEL}")
    return providers | {e for e in authors.managers if is_cluster_api(e) and e != "manager"}


def _maps(
    metadata: ObjectMeta | TemplateMeta, old: Passed, new: Passed, authors: Authors | None = None
) -> dict[str, dict[str, str]]:
    maps = {}
    for field in ("labels", "annotations"):
        own, before, after = (getattr(e, field) for e in (metadata, old.metadata, new.metadata))
        maps[field] = {
            key: value
            for key, value in own.items()
            if key in after
            or before.get(key) != value
            or (field == "labels" and is_identity(key))
            or _held_by_another(authors, f"metadata.{field}.{key}")
        } | {key: value for key, value in after.items() if before.get(key) != value}
    return maps


def _held_by_another(authors: Authors | None, path: str) -> bool:
    """Without Cluster API among a Machine's managers, nothing says that a key is not its own."""
    appliers = _appliers(authors)
    return bool(authors and appliers and authors.of(path) - appliers)


def _taints(own: tuple[MachineTaint, ...], old: Passed, new: Passed) -> tuple[MachineTaint, ...]:
    taints = {each.id: each for each in own if each in new.taints or each not in old.taints}
    return tuple((taints | {e.id: e for e in new.taints if e not in old.taints}).values())
