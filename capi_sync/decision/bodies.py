"""Request bodies for a Node, built fresh and pinned to the version that was decided on."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import jsonpatch

from capi_sync.api.core import Node
from capi_sync.decision.keys import MANAGER, ONCE_MANAGER, other_writers
from capi_sync.decision.requests import Apply, Patch

Json = dict[str, Any]


def apply_body(node: Node, request: Apply) -> Json:
    metadata: Json = {
        "name": node.metadata.name,
        # Apply creates whatever is missing. Without the UID, a Node deleted since
        # our last watch event comes back as an empty object with no kubelet.
        "uid": node.metadata.uid,
        "resourceVersion": node.metadata.resource_version,
    }
    # An empty map is left out: owning one makes every apply a write on older servers.
    for key, value in request.owned.items():
        metadata.setdefault(f"{key.type}s", {})[key.name] = value
    return {"metadata": metadata}


def status_patch(node: Node, request: Patch) -> Json:
    """Return a merge patch. The kubelet copies capacity to allocatable, but only in its time."""
    values = request.values.items()
    resources = {key.name: value for key, value in values if key.type == "resource"}
    metadata: Json = {"uid": node.metadata.uid, "resourceVersion": node.metadata.resource_version}
    if annotations := {key.name: value for key, value in values if key.type == "annotation"}:
        metadata["annotations"] = annotations
    status = {"capacity": resources, "allocatable": resources} if resources else {}
    return {"metadata": metadata, "status": status}


def patch_operations(node: Node, request: Patch, managed_fields: Sequence[Json] = ()) -> list[Json]:
    """Return a JSON Patch. `managed_fields` is the Node's whole list, needed only to edit it."""
    metadata = node.metadata
    before = {"labels": dict(metadata.labels), "annotations": dict(metadata.annotations)}
    after = copy.deepcopy(before)
    taints: dict[str, str | None] = {}
    for key, value in request.values.items():
        if key.type == "taint":
            taints[key.name] = value
        elif value is None:
            after[f"{key.type}s"].pop(key.name, None)
        else:
            after[f"{key.type}s"][key.name] = value

    # A stale version gives a clear 409 this way, where a failed `test` gives an opaque 422.
    operations: list[Json] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version}
    ]
    operations += jsonpatch.make_patch(
        {"metadata": {field: values for field, values in before.items() if values}},
        {"metadata": {field: values for field, values in after.items() if values}},
    ).patch
    if taints:
        operations.append({"op": "add", "path": "/spec/taints", "value": _taints(node, taints)})
    if request.disown or request.unmark:
        entries = _disowned(node, managed_fields, request)
        operations.append({"op": "add", "path": "/metadata/managedFields", "value": entries})
    return operations


def _taints(node: Node, values: Mapping[str, str | None]) -> list[Json]:
    """Return the whole list, which is atomic: everyone else's taints must be sent back."""
    taints = {
        taint.id: taint.model_dump(by_alias=True, exclude_defaults=True)
        for taint in node.spec.taints
    }
    for name, value in values.items():
        if value is None:
            taints.pop(name, None)
        else:
            key, _, effect = name.rpartition(":")
            taints[name] = {**taints.get(name, {}), "key": key, "value": value, "effect": effect}
    return list(taints.values())


def _disowned(node: Node, managed_fields: Sequence[Json], request: Patch) -> list[Json]:
    entries = copy.deepcopy(list(managed_fields))

    def entry(manager: str, operation: str) -> Json:
        identity = {"manager": manager, "operation": operation}
        for candidate in entries:
            if identity.items() <= candidate.items() and not candidate.get("subresource"):
                return candidate
        entries.append(identity | {"apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {}})
        return entries[-1]

    ours = entry(MANAGER, "Apply")["fieldsV1"]
    for key in sorted(request.disown):
        field, name = f"f:{key.type}s", f"f:{key.name}"
        ours.get("f:metadata", {}).get(field, {}).pop(name, None)
        if not other_writers(node, key):
            # A key with no owner at all is deleted along with the last owned key of its map.
            once = entry(ONCE_MANAGER, "Update")["fieldsV1"].setdefault("f:metadata", {})
            once.setdefault(field, {})[name] = {}
    once_fields = entry(ONCE_MANAGER, "Update")["fieldsV1"]
    for mark in request.unmark:
        once_fields.get("f:metadata", {}).get("f:annotations", {}).pop(f"f:{mark.name}", None)
    # In this format an empty map means that the map itself is owned.
    for fields in (ours, once_fields):
        if owned := {
            field: names for field, names in fields.pop("f:metadata", {}).items() if names
        }:
            fields["f:metadata"] = owned
    # An empty list would mean "no change", and one empty entry means "no owners".
    return [each for each in entries if each.get("fieldsV1")] or [{}]
