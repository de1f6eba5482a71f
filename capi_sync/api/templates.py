"""The objects from which Cluster API makes Machines, and which only `plan` and `snapshot` read.

The manager never needs them, since Cluster API has put their keys on the Machines by the time that
it looks. Each model reads both v1beta1 and v1beta2, and is written in the shape of v1beta2.
A snapshot stores them, so their fields are a stored format.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from capi_sync.api.cluster_api import (
    GROUP,
    VERSIONS,
    Cluster,
    ClusterApiObject,
    MachineGroup,
    MachineTemplate,
    ReferenceField,
    TopologyPart,
)
from capi_sync.api.field_path import value_at
from capi_sync.api.meta import Model, Resource

_T = TypeVar("_T", bound=ClusterApiObject)

_CONTROL_PLANE_GROUP = re.compile(r"controlplane\.(.*\.)?cluster\.x-k8s\.io")
_TAINTS = tuple(f"/spec/template/spec/machineTemplate/{each}taints/" for each in ("", "spec/"))


class MachineSet(MachineGroup):
    resource: ClassVar = Resource(GROUP, VERSIONS, "MachineSet", "machinesets")


class _ControlPlaneMachines(MachineTemplate):
    @model_validator(mode="before")
    @classmethod
    def _from_v1beta1(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(spec := data.get("spec", {}), dict):
            return data
        moved = {name: data[name] for name in ("taints", "infrastructureRef") if name in data}
        return data | {"spec": spec | moved}


class ControlPlaneSpec(Model):
    version: str = ""
    machine_template: _ControlPlaneMachines = _ControlPlaneMachines()
    infrastructure_template: ReferenceField | None = None
    """Talos names its infrastructure here, and not where the contract says."""


class ControlPlane(ClusterApiObject):
    """Of any provider. `of_kind` gives the model of one kind."""

    spec: ControlPlaneSpec = ControlPlaneSpec()


class _ControlPlaneBody(Model):
    spec: ControlPlaneSpec = ControlPlaneSpec()


class _ControlPlaneTemplateSpec(Model):
    template: _ControlPlaneBody = _ControlPlaneBody()


class ControlPlaneTemplate(ClusterApiObject):
    spec: _ControlPlaneTemplateSpec = _ControlPlaneTemplateSpec()


def control_plane_model(file: Mapping[str, Any]) -> type[ClusterApiObject] | None:
    """Return the model of a file that shows itself to be a control plane, or a template of one."""
    group, kind = file["apiVersion"].rpartition("/")[0], file["kind"]
    is_template = kind.endswith("Template")
    steps = ("spec", "template") * is_template + ("spec", "machineTemplate")
    if not (_CONTROL_PLANE_GROUP.fullmatch(group) or isinstance(value_at(file, steps), dict)):
        return None
    model: type[ClusterApiObject] = ControlPlaneTemplate if is_template else ControlPlane
    return of_kind(model, group, kind)


def contract_part(file: Mapping[str, Any]) -> dict[str, Any]:
    """Return a control plane or its template without the fields that are the provider's own."""
    kept = ("version", "machineTemplate", "infrastructureTemplate", "template")
    if not isinstance(spec := file.get("spec"), dict):
        return dict(file)
    spec = {name: spec[name] for name in kept if name in spec}
    if isinstance(template := spec.get("template"), dict):
        spec["template"] = contract_part(template)
    return {**file, "spec": spec}


def of_kind(model: type[_T], group: str, kind: str) -> type[_T]:
    """Only a server knows the kind's plural and version, so the resource has stand-ins for them."""
    found: type[_T] = served_as(model, Resource(group, VERSIONS, kind, kind))
    return found


@cache
def served_as(model: Any, resource: Resource) -> Any:
    return type(model.__name__, (model,), {"resource": resource, "__module__": __name__})


def _digest(value: object) -> str:
    """Patches and variables may hold passwords, and a plan only asks whether they change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _items(tree: object, *steps: str) -> list[Any]:
    return found if isinstance(found := value_at(tree, steps), list) else []


def _taint_patches(patch: object) -> Iterator[str]:
    """Cluster API undoes what a patch does to a machineTemplate's metadata, but not new taints."""
    for name in ("generatePatchesExtension", "generateExtension"):
        if extension := value_at(patch, ("external", name)):
            settings = value_at(patch, ("external", "settings")) or {}
            yield _digest([value_at(patch, ("enabledIf",)), extension, settings])
    for definition in _items(patch, "definitions"):
        if str(value_at(definition, ("selector", "kind"))).endswith("MachineTemplate"):
            continue
        if value_at(definition, ("selector", "matchResources", "controlPlane")):
            for step in _items(definition, "jsonPatches"):
                path = f"{value_at(step, ('path',))}/"
                if any(each.startswith(path) or path.startswith(each) for each in _TAINTS):
                    yield _digest([value_at(patch, ("enabledIf",)), step])


def _leaves(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves(f"{path}.{name}", child)
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(path, child)
    elif value is not None:
        yield _digest([path, value])


def _values(variable: object) -> Iterator[str]:
    return _leaves(str(value_at(variable, ("name",))), value_at(variable, ("value",)))


def _defaults(variable: object) -> Iterator[str]:
    def within(path: str, schema: object) -> Iterator[str]:
        if isinstance(schema, dict):
            yield from _leaves(path, schema.get("default"))
            yield from within(path, schema.get("items"))
            fields = schema.get("properties")
            for name, child in fields.items() if isinstance(fields, dict) else ():
                yield from within(f"{path}.{name}", child)

    for definition in _items(variable, "definitions") or [variable]:
        schema = value_at(definition, ("schema", "openAPIV3Schema"))
        yield from within(str(value_at(variable, ("name",))), schema)


def _digests(of_item: Any) -> BeforeValidator:
    """An item that is text is a digest already, as in a snapshot."""

    def digests(items: object) -> object:
        if not isinstance(items, list | tuple):
            return items
        return [each for item in items for each in ([item] if type(item) is str else of_item(item))]

    return BeforeValidator(digests)


class _TemplateOf(Model):
    template_ref: ReferenceField | None = Field(
        default=None, validation_alias=AliasChoices("ref", "templateRef")
    )


class ControlPlaneClass(TopologyPart, _TemplateOf):
    machine_infrastructure: _TemplateOf = _TemplateOf()


class WorkerClass(TopologyPart):
    bootstrap: _TemplateOf = _TemplateOf()
    infrastructure: _TemplateOf = _TemplateOf()

    @model_validator(mode="before")
    @classmethod
    def _from_v1beta1(cls, data: Any) -> Any:
        template = value_at(data, ("template",))
        return data | template if isinstance(template, dict) else data


class _WorkerClasses(Model):
    machine_deployments: tuple[WorkerClass, ...] = ()
    machine_pools: tuple[WorkerClass, ...] = ()


class _Defaults(Model):
    variables: Annotated[tuple[str, ...], _digests(_defaults)] = ()
    """A digest of each default value."""


class ClusterClassSpec(_Defaults):
    control_plane: ControlPlaneClass = ControlPlaneClass()
    workers: _WorkerClasses = _WorkerClasses()
    patches: Annotated[tuple[str, ...], _digests(_taint_patches)] = ()
    """A digest of each patch that may give the control plane taints."""


class ClusterClass(ClusterApiObject):
    resource: ClassVar = Resource(GROUP, VERSIONS, "ClusterClass", "clusterclasses")

    spec: ClusterClassSpec = ClusterClassSpec()
    status: _Defaults = _Defaults()
    """It also has the variables that an extension defines."""


_Values = Annotated[tuple[str, ...], _digests(_values)]


class _Overrides(Model):
    overrides: _Values = ()


class _ControlPlaneVariables(Model):
    variables: _Overrides = _Overrides()


class _TopologyVariables(Model):
    variables: _Values = ()
    control_plane: _ControlPlaneVariables = _ControlPlaneVariables()


class _VariablesSpec(Model):
    topology: _TopologyVariables = _TopologyVariables()


class ClusterVariables(ClusterApiObject):
    """A Cluster, as a digest of each value that the patches of its control plane can read."""

    resource: ClassVar = Cluster.resource

    spec: _VariablesSpec = _VariablesSpec()

    def match(self, file: "ClusterVariables", defaults: set[str]) -> bool:
        """The live Cluster also has the defaults that Cluster API has filled in."""
        pair = self.spec.topology, file.spec.topology
        places = [e.variables for e in pair], [e.control_plane.variables.overrides for e in pair]
        return all(set(live) - defaults <= set(given) <= set(live) for live, given in places)
