"""Who owns an object's labels, annotations and taints, reduced from `managedFields`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, ValidateAs
from typing_extensions import TypedDict

UNKNOWN_MANAGERS = frozenset({"before-first-apply", "ancient-changes"})
"""The API server's names for fields whose real writer it does not know."""


class FieldOwner(NamedTuple):
    manager: str
    applied: bool
    """True for a server-side apply, false for any other write."""
    labels: frozenset[str]
    annotations: frozenset[str]
    taints: bool
    taints_only: bool = False
    """It edited the taints, as opposed to registering the Node with them."""


_Metadata = TypedDict(
    "_Metadata", {"f:labels": dict[str, Any], "f:annotations": dict[str, Any]}, total=False
)
_Spec = TypedDict("_Spec", {"f:taints": Any, "f:providerID": Any}, total=False)
_Fields = TypedDict("_Fields", {"f:metadata": _Metadata, "f:spec": _Spec}, total=False)


class _Entry(TypedDict, total=False):
    manager: str
    operation: str
    fieldsV1: _Fields


def _owner(
    manager: str,
    applied: bool,
    labels: tuple[str, ...],
    annotations: tuple[str, ...],
    spec: tuple[str, ...],
) -> FieldOwner:
    def keys(fields: tuple[str, ...]) -> frozenset[str]:
        return frozenset(field[2:] for field in fields if field.startswith("f:"))

    only = spec == ("f:taints",) and not labels and not annotations
    return FieldOwner(manager, applied, keys(labels), keys(annotations), "f:taints" in spec, only)


# Most Nodes of a cluster have the same owners, so they share one object.
_shared_owner = lru_cache(maxsize=512)(_owner)
_MOST_SHARED = 8 * 1024
"""Characters of keys. The cache outlives a cluster, so it must not keep anything large."""


def _owners(entries: list[_Entry]) -> tuple[FieldOwner, ...]:
    owners = []
    for entry in entries:
        fields = entry.get("fieldsV1", {})
        metadata = fields.get("f:metadata", {})
        labels = tuple(metadata.get("f:labels", ()))
        annotations = tuple(metadata.get("f:annotations", ()))
        spec = tuple(fields.get("f:spec", ()))
        if labels or annotations or "f:taints" in spec:
            applied = entry.get("operation") == "Apply"
            manager = entry.get("manager", "")
            small = len("".join((manager, *labels, *annotations, *spec))) <= _MOST_SHARED
            make = _shared_owner if small else _owner
            owners.append(make(manager, applied, labels, annotations, spec))
    # The server orders entries by time, so a heartbeat reorders them and changes nothing.
    return tuple(sorted(owners, key=lambda owner: (owner.manager, owner.applied)))


def _entries(owners: tuple[FieldOwner, ...]) -> list[dict[str, Any]]:
    """Return the least `managedFields` that give these owners again."""

    def fields(names: Iterable[str]) -> dict[str, Any]:
        return {f"f:{name}": {} for name in sorted(names)}

    entries = []
    for owner in owners:
        keys = {"f:labels": fields(owner.labels), "f:annotations": fields(owner.annotations)}
        spec = ["taints"] if owner.taints_only else ["taints", "providerID"] * owner.taints
        owned = {"f:metadata": {name: each for name, each in keys.items() if each}}
        entries.append(
            {
                "manager": owner.manager,
                "operation": "Apply" if owner.applied else "Update",
                "fieldsV1": owned | ({"f:spec": fields(spec)} if spec else {}),
            }
        )
    return entries


FieldOwners = Annotated[
    tuple[FieldOwner, ...], ValidateAs(list[_Entry], _owners), PlainSerializer(_entries)
]
