"""What a Cluster's topology, its ClusterClass and that class's templates add up to.

Each is a layer over the next. Labels and annotations are merged key by key, with the upper layer
winning. Taints are not merged: the uppermost layer that has any gives them all.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from capi_sync.api.authors import Authors
from capi_sync.api.cluster_api import (
    GROUP,
    Cluster,
    ClusterApiObject,
    MachineGroup,
    MachinePool,
    Reference,
    TemplateMeta,
    Topology,
    TopologyPart,
)
from capi_sync.api.meta import ObjectKey
from capi_sync.api.store import Store
from capi_sync.api.templates import ClusterClass, ControlPlane, ControlPlaneTemplate, of_kind
from capi_sync.operations.edits.passing_on import NOTHING, Passed

_T = TypeVar("_T", bound=ClusterApiObject)


@dataclass(frozen=True)
class Listed:
    """The live objects of a kind that the inventory does not hold."""

    store: Store[Any] = field(default_factory=Store)
    authors: Mapping[ObjectKey, Authors] = field(default_factory=dict)
    unlisted: str = ""
    """Why they could not be read."""


Templates = Mapping[type[ClusterApiObject], Listed]


def find(templates: Templates, model: type[_T], key: ObjectKey) -> _T | str:
    """Return the object, or why it is not known."""
    listed, name = templates.get(model, Listed()), f"{model.resource.kind} {key}"
    if flawed := listed.store.quarantined.get(key):
        return f"{name} cannot be parsed: {flawed.reason}"
    return listed.store.get(key) or listed.unlisted or f"{name} was not found"


class Mould(NamedTuple):
    """What Cluster API cannot change on a Machine but by replacing it. None is not known."""

    version: str | None = None
    failure_domain: tuple[str, ...] | None = None
    infrastructure_template: object = None
    bootstrap_template: object = None

    @classmethod
    def of_group(cls, group: MachineGroup) -> "Mould":
        spec = group.spec.template.spec
        domains = group.spec.failure_domains if isinstance(group, MachinePool) else ()
        domains = (spec.failure_domain, *sorted(domains))
        return cls(spec.version, domains, spec.infrastructure_ref, spec.bootstrap.config_ref)

    @classmethod
    def of_control_plane(cls, plane: ControlPlane) -> "Mould":
        reference = plane.spec.machine_template.spec.infrastructure_ref
        return cls(plane.spec.version, None, reference or plane.spec.infrastructure_template)

    def changes(self, new: "Mould") -> Iterator[str]:
        # Cluster API's webhooks put a `v` before a version that lacks one.
        pair = (e._replace(version=e.version and e.version.removeprefix("v")) for e in (self, new))
        for name, before, after in zip(self._fields, *pair, strict=True):
            if None not in (before, after) and before != after:
                yield name.replace("_", " ")


class Layered(NamedTuple):
    """What a topology makes of its control plane, or of one group."""

    passed: Passed
    mould: Mould
    below: tuple[object, ...]
    """Names the layers under the topology."""
    gap: str = ""
    """Why one of those is not known."""

    def doubt(self, new: "Layered") -> str:
        """Return the gap, if the change lets more or less of the missing layer show through."""
        maps = [(e.passed.metadata.labels, e.passed.metadata.annotations) for e in (self, new)]
        drops = any(before.keys() - after.keys() for before, after in zip(*maps, strict=True))
        uncovers = drops or bool(self.passed.taints) != bool(new.passed.taints)
        return (self.gap or new.gap) if uncovers or self.below != new.below else ""


def class_of(cluster: Cluster, templates: Templates) -> ClusterClass | str:
    return find(templates, ClusterClass, cluster.class_key)


def control_plane_of(cluster: Cluster, topology: Topology, templates: Templates) -> Layered:
    own, key = Passed.by_part(topology.control_plane), cluster.class_key
    if isinstance(found := class_of(cluster, templates), str):
        return Layered(own, Mould(topology.version), (key,), found)
    part, lowest, gap = found.spec.control_plane, NOTHING, ""
    if ref := part.template_ref:
        model = of_kind(ControlPlaneTemplate, ref.group, ref.kind)
        template = find(templates, model, ObjectKey(key.namespace, ref.name))
        if isinstance(template, str):
            gap = template
        else:
            lowest = Passed.by_template(template.spec.template.spec.machine_template)
    references = _placed(key, part.machine_infrastructure.template_ref, ref)
    passed = _over(own, _over(Passed.by_part(part), lowest))
    return Layered(passed, Mould(topology.version, None, *references), (key, ref), gap)


def group_of(
    cluster: Cluster, topology: Topology, templates: Templates, group: MachineGroup
) -> Layered | None:
    """Return None for a group that is no part of the topology."""
    is_pool, key = isinstance(group, MachinePool), cluster.class_key
    name = group.metadata.labels.get(f"topology.{GROUP}/{'pool' if is_pool else 'deployment'}-name")
    parts = topology.workers.machine_pools if is_pool else topology.workers.machine_deployments
    if (own := next((each for each in parts if each.name == name), None)) is None:
        return None
    below = key, own.worker_class
    if not isinstance(found := class_of(cluster, templates), str):
        workers = found.spec.workers
        for part in workers.machine_pools if is_pool else workers.machine_deployments:
            if part.worker_class == own.worker_class:
                refs = _placed(key, part.infrastructure.template_ref, part.bootstrap.template_ref)
                mould = Mould(topology.version, _domains(own) or _domains(part), *refs)
                return Layered(_over(Passed.by_part(own), Passed.by_part(part)), mould, below)
        found = f"ClusterClass {key} has no {group.resource.kind} class {own.worker_class!r}"
        below = key, ""
    return Layered(
        Passed.by_part(own), Mould(topology.version, _domains(own) or None), below, found
    )


def _over(upper: Passed, lower: Passed) -> Passed:
    metadata = TemplateMeta(
        labels={**lower.metadata.labels, **upper.metadata.labels},
        annotations={**lower.metadata.annotations, **upper.metadata.annotations},
    )
    return Passed(metadata, upper.taints or lower.taints)


def _domains(part: TopologyPart) -> tuple[str, ...]:
    return (part.failure_domain,) if part.failure_domain else tuple(sorted(part.failure_domains))


def _placed(key: ObjectKey, *references: Reference | None) -> list[object]:
    """A class's templates are in its namespace, so the same name elsewhere is another template."""
    return [each and (key.namespace, each) for each in references]
