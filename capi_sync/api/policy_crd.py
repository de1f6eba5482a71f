"""The NodeLabelPolicy CRD."""

from typing import Any

from capi_sync.api.crd import custom_resource_definition
from capi_sync.api.policy import NodeLabelPolicy

_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    ("Mode", "string", ".spec.mode", 0),
    ("Priority", "integer", ".spec.priority", 1),
    ("Matched", "integer", ".status.matchedNodes", 0),
    ("Synced", "integer", ".status.syncedNodes", 0),
    ("Conflicts", "integer", ".status.conflictedNodes", 0),
    ("Ready", "string", f"{_READY}.status", 0),
    ("Reason", "string", f"{_READY}.reason", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Message", "string", f"{_READY}.message", 1),
]


def policy_crd() -> dict[str, Any]:
    return custom_resource_definition(
        NodeLabelPolicy,
        short_names=["nlp"],
        columns=[
            {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}
            for name, kind, path, wide in _COLUMNS
        ],
        # The first makes `clusterctl move` look at this kind, the second take all its objects.
        labels={"clusterctl.cluster.x-k8s.io": "", "clusterctl.cluster.x-k8s.io/move": ""},
    )
