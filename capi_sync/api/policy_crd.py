"""The CRDs of NodeLabelPolicy, NodeChangeBudget and NodeChange."""

from collections.abc import Sequence
from typing import Any

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.change import NodeChange
from capi_sync.api.crd import custom_resource_definition
from capi_sync.api.meta import Object
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import NOT_OBSERVED

_MOVED = {"clusterctl.cluster.x-k8s.io": "", "clusterctl.cluster.x-k8s.io/move": ""}
"""The first makes `clusterctl move` look at a kind, the second take all its objects."""
_READY = '.status.conditions[?(@.type=="Ready")]'
_POLICY_COLUMNS = [
    ("Mode", "string", ".spec.mode", 0),
    ("Priority", "integer", ".spec.priority", 1),
    ("Matched", "integer", ".status.matchedNodes", 0),
    ("Synced", "integer", ".status.syncedNodes", 0),
    ("Conflicts", "integer", ".status.conflictedNodes", 0),
]
_BUDGET_COLUMNS = [
    ("Max-Disrupted", "string", ".spec.maxDisruptedNodes", 0),
    ("Batch", "string", ".spec.batchSize", 0),
    ("Interval", "string", ".spec.interval", 0),
    ("All-Namespaces", "boolean", ".spec.allNamespaces", 1),
    ("Held", "integer", ".status.hold.nodes", 0),
]
_LAST_COLUMNS = [
    ("Ready", "string", f"{_READY}.status", 0),
    ("Reason", "string", f"{_READY}.reason", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Message", "string", f"{_READY}.message", 1),
]


def policy_crd() -> dict[str, Any]:
    crd = _crd(NodeLabelPolicy, "nlp", _POLICY_COLUMNS)
    spec = _fields(crd)["spec"]["properties"]
    # A server-side apply that takes the last entry out of a map leaves a null, as does a `labels:`
    # with nothing below it. The server refuses that null, unless a default takes its place.
    lists = spec["taints"], spec["labelsFrom"], *spec["propagate"]["properties"].values()
    for field in lists:
        field.setdefault("default", [])
    for field in (spec["labels"], spec["annotations"]):
        field["default"] = {}
    return crd


def budget_crd() -> dict[str, Any]:
    return _crd(NodeChangeBudget, "ncb", _BUDGET_COLUMNS)


def change_crd() -> dict[str, Any]:
    paths = {
        "Source": ".spec.source",
        "Phase": ".status.phase",
        "Nodes": ".status.nodes",
        "Why": ".status.why",
    }
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in paths.items()]
    columns.append({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    crd = custom_resource_definition(NodeChange, short_names=["nc"], columns=columns, labels=_MOVED)
    # A record is written whole, so a backup or a move keeps its status too.
    del crd["spec"]["versions"][0]["subresources"]
    return crd


def _crd(
    model: type[Object], short_name: str, columns: Sequence[tuple[str, str, str, int]]
) -> dict[str, Any]:
    crd = custom_resource_definition(
        model,
        short_names=[short_name],
        columns=[
            {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}
            for name, kind, path, wide in (*columns, *_LAST_COLUMNS)
        ],
        labels=_MOVED,
    )
    fields = _fields(crd)
    # Flux takes an object without an observed generation for healthy.
    fields["status"]["default"] = {"observedGeneration": NOT_OBSERVED}
    fields["status"]["properties"]["observedGeneration"]["default"] = NOT_OBSERVED
    # A field that is merged key by key can be applied as {} after an entry only if it has a
    # default. None is safe for a selector, so an apply replaces it whole, as with Kubernetes' own.
    for name, field in fields["spec"]["properties"].items():
        if name.endswith("Selector"):
            field["x-kubernetes-map-type"] = "atomic"
        elif name == "rollout":
            field["default"] = {}
    return crd


def _fields(crd: dict[str, Any]) -> dict[str, Any]:
    return dict(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"])
