"""How Cluster API passes an edit down: from a topology to its groups, and on to their Machines."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from capi_sync.api.authors import Authors
from capi_sync.api.cluster_api import (
    GROUP,
    Machine,
    MachineDeployment,
    MachineGroup,
    MachinePool,
    MachineTaint,
    TemplateMeta,
    Topology,
    TopologyPart,
)
from capi_sync.api.meta import ObjectMeta
from capi_sync.operations.edits.merge import is_cluster_api, is_identity

_TOPOLOGY_NAMES = {
    MachineDeployment: f"topology.{GROUP}/deployment-name",
    MachinePool: f"topology.{GROUP}/pool-name",
}


class Passed(NamedTuple):
    """What an object hands down to those that it makes."""

    metadata: TemplateMeta
    taints: tuple[MachineTaint, ...]

    @classmethod
    def by_group(cls, group: MachineGroup) -> "Passed":
        template = group.spec.template
        return cls(template.metadata, template.spec.taints)

    @classmethod
    def by_part(cls, part: TopologyPart) -> "Passed":
        return cls(part.metadata, part.taints)


NOTHING = Passed(TemplateMeta(), ())


def topology_part(topology: Topology, group: MachineGroup) -> TopologyPart | None:
    workers = topology.workers
    parts = workers.machine_pools if isinstance(group, MachinePool) else workers.machine_deployments
    name = group.metadata.labels.get(_TOPOLOGY_NAMES[type(group)])
    return next((each for each in parts if each.name == name), None)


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


def received(machine: Machine, authors: Authors | None) -> Passed:
    """Return what the Machine last got from its template, which has been paused since."""

    def applied(field: str, values: Mapping[str, str]) -> dict[str, str]:
        return {
            key: value
            for key, value in values.items()
            if authors and any(_appliers(authors, f"metadata.{field}.{key}"))
        }

    metadata = TemplateMeta(
        labels=applied("labels", machine.metadata.labels),
        annotations=applied("annotations", machine.metadata.annotations),
    )
    owns_taints = authors and any(_appliers(authors, "spec.taints"))
    return Passed(metadata, machine.spec.taints if owns_taints else ())


def _appliers(authors: Authors, path: str) -> Iterator[str]:
    return (each for each in authors.of(path) if _applies_templates(each))


def _applies_templates(manager: str) -> bool:
    return is_cluster_api(manager) and manager != "manager"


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
    if authors is None or not any(map(_applies_templates, authors.managers)):
        return False
    return not all(map(_applies_templates, authors.of(path)))


def _taints(own: tuple[MachineTaint, ...], old: Passed, new: Passed) -> tuple[MachineTaint, ...]:
    taints = {each.id: each for each in own if each in new.taints or each not in old.taints}
    return tuple((taints | {e.id: e for e in new.taints if e not in old.taints}).values())
