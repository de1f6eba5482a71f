"""One Cluster API object as it would be once its file is applied.

A field that the file lacks goes if an earlier version of the file set it, and stays if someone else
did. The plan is not told which tool applies the files. So it takes for the file's own the field
manager that owns the most of what the file sets.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from capi_sync.api.authors import MAPS, Authors, fields_in
from capi_sync.api.cluster_api import GROUP, WATCH_FILTER_LABEL, ClusterApiObject

_ObjectT = TypeVar("_ObjectT", bound=ClusterApiObject)

_BY_HAND = ("kubectl-label", "kubectl-annotate", "kubectl-edit", "kubectl-patch", "kubectl-scale")
_PUT_BACK = ("spec.clusterName", "spec.providerID", "spec.providerIDList", "spec.infrastructureRef")


def is_cluster_api(manager: str) -> bool:
    """Cluster API's patches, like those of its providers, are made under the name `manager`."""
    return manager in ("manager", "machinepool-controller") or manager.startswith("capi-")


def is_identity(label: str) -> bool:
    """Whether Cluster API itself keeps this label on its objects."""
    ours = label.partition("/")[0] in (GROUP, f"topology.{GROUP}") and label != WATCH_FILTER_LABEL
    return ours or label == "machine-template-hash"


def applied(live: _ObjectT, file: Mapping[str, Any], authors: Authors) -> _ObjectT:
    given = set(fields_in(file))
    shares = {
        manager: len(given.intersection(paths))
        for manager, paths in authors.managers.items()
        if not is_cluster_api(manager) and manager not in _BY_HAND
    }
    most = max(shares.values(), default=0)
    # A file that shares nothing with anyone has replaced all that it had, so spec is the evidence.
    writers = {
        manager
        for manager, share in shares.items()
        if share == most
        and (share or any(path.startswith("spec.") for path in authors.managers[manager]))
    }

    def goes(path: str) -> bool:
        if path in _PUT_BACK or is_identity(path.partition("metadata.labels.")[2]):
            return False
        if path in authors.last_applied or not (authors.managers or authors.last_applied):
            return True
        return bool(owners := authors.of(path)) and owners <= writers

    before = live.model_dump(exclude_defaults=True)
    merged = {
        name: _merged(name, before.get(name, {}), file.get(name) or {}, goes)
        for name in ("metadata", "spec")
    }
    keys = {name: merged["metadata"].get(name, {}) for name in ("labels", "annotations")}
    return type(live).model_validate(before | merged | {"metadata": before["metadata"] | keys})


def _merged(
    parent: str, live: Mapping[str, Any], file: Mapping[str, Any], goes: Callable[[str], bool]
) -> dict[str, Any]:
    merged = {}
    for name in {**live, **file}:
        path = f"{parent}.{name}"
        if path in MAPS:
            if inner := _merged(path, live.get(name) or {}, file.get(name) or {}, goes):
                merged[name] = inner
        elif file.get(name) is not None:
            merged[name] = file[name]
        elif name in live and name not in file and not goes(path):
            merged[name] = live[name]
    return merged
