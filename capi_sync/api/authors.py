"""Who wrote which field of an object, for the fields that a plan depends on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

from pydantic import Field

from capi_sync.api.meta import Identity, Model, Object, ObjectKey, Resource

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_METADATA = ("", ".labels", ".annotations")
_WITH_METADATA = ("template", "topology.controlPlane", "machineTemplate", "controlPlane")
MAPS = frozenset(
    [
        *("spec", "spec.template", "spec.template.spec"),
        *("spec.labels", "spec.annotations", "spec.rollout", "spec.propagate"),
        *("spec.topology", "spec.topology.controlPlane", "spec.topology.workers"),
        *("spec.machineTemplate", "spec.machineTemplate.spec", "spec.controlPlane", "spec.workers"),
        *(
            f"{parent}metadata{child}"
            for parent in ("", *(f"spec.{each}." for each in _WITH_METADATA))
            for child in _METADATA
        ),
    ]
)
"""The paths that are merged key by key. Anything else is replaced whole."""
_MOVED = {"spec.machineTemplate.taints": "spec.machineTemplate.spec.taints"}
"""From its path in v1beta1 to the one in v1beta2, where the model has it."""


def fields_in(tree: Mapping[str, Any], parent: str = "") -> Iterator[str]:
    """Yield the paths in an object or in its `managedFields`, such as `metadata.labels.env`."""
    for name, value in tree.items():
        path = f"{parent}{'.' if parent else ''}{name.removeprefix('f:')}"
        if path in MAPS:
            yield from fields_in(value, path) if isinstance(value, dict) else ()
        elif name != "." and parent not in ("", "metadata"):
            yield _MOVED.get(path, path)


def latest(entries: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the newest of some entries of `managedFields`.

    Their times are in whole seconds, and within a second the list has no order to go by.
    """
    return max(reversed(entries), key=lambda each: each.get("time", ""), default=None)


class Authors(Model):
    """A snapshot stores this, so its fields are a stored format."""

    namespace: str
    name: str
    managers: Mapping[str, tuple[str, ...]] = Field(default_factory=dict)
    """Each field manager's paths."""
    last_applied: tuple[str, ...] = ()
    """The paths in the file of the last `kubectl apply`."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.namespace, self.name)

    def of(self, path: str) -> set[str]:
        return {manager for manager, paths in self.managers.items() if path in paths}


class _Entry(Model):
    manager: str = ""
    fields_v1: dict[str, Any] = Field(default_factory=dict)


class _WrittenMeta(Identity):
    annotations: Mapping[str, str] = {}
    managed_fields: tuple[_Entry, ...] = ()


class Written(Object):
    metadata: _WrittenMeta

    def authors(self) -> Authors:
        managers: dict[str, tuple[str, ...]] = {}
        for entry in self.metadata.managed_fields:
            if paths := tuple(fields_in(entry.fields_v1)):
                managers[entry.manager] = managers.get(entry.manager, ()) + paths
        try:
            applied = json.loads(self.metadata.annotations.get(LAST_APPLIED, "{}"))
        except (ValueError, RecursionError):
            applied = None
        return Authors(
            **self.key._asdict(),
            managers=managers,
            last_applied=tuple(fields_in(applied)) if isinstance(applied, dict) else (),
        )


@cache
def written(kind: Resource) -> type[Written]:
    class OfKind(Written):
        resource: ClassVar = kind

    return OfKind
