"""One object as it would be once its file is applied.

A field that the file lacks goes if an earlier version of the file set it, and stays if someone else
did. Unless the plan is told the field manager that applies the files, it takes the one that owns
the most of what the file sets.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from capi_sync.api.authors import MAPS, Authors, fields_in
from capi_sync.api.cluster_api import GROUP, WATCH_FILTER_LABEL, ClusterApiObject
from capi_sync.api.meta import ObjectMeta

_ObjectT = TypeVar("_ObjectT", bound=ClusterApiObject)

_BY_HAND = (
    *("kubectl-label", "kubectl-annotate", "kubectl-edit", "kubectl-patch", "kubectl-scale"),
    "flux-client-side-apply",
)
_FLUX = "kustomize-controller"
_TAKEN_OVER_BY_FLUX = ("kubectl", "before-first-apply")
"""Flux makes the fields of these managers its own, by prefix, before it applies."""
_PUT_BACK = (
    *("spec.clusterName", "spec.providerID", "spec.providerIDList", "spec.infrastructureRef"),
    *("spec.controlPlaneRef", "spec.topology.classRef"),
)
_CLUSTER_API = ("capi-topology", "capi-machine", "capi-kubeadm", "capi-sync")
_ALWAYS_SENT = ("metadata", "metadata.annotations", "spec")


def is_cluster_api(manager: str) -> bool:
    """Cluster API's patches, like those of its providers, are made under the name `manager`."""
    return manager in ("manager", "machinepool-controller") or manager.startswith(_CLUSTER_API)


def is_identity(label: str) -> bool:
    """Whether Cluster API itself keeps this label on its objects."""
    ours = label.partition("/")[0] in (GROUP, f"topology.{GROUP}") and label != WATCH_FILTER_LABEL
    return ours or label == "machine-template-hash"


def _asks_flux_to_merge(metadata: ObjectMeta) -> bool:
    maps = metadata.annotations, metadata.labels
    return any(each.get("kustomize.toolkit.fluxcd.io/ssa", "").lower() == "merge" for each in maps)


class Merge:
    def __init__(
        self, file: Mapping[str, Any], authors: Authors, field_manager: str, *versions: ObjectMeta
    ) -> None:
        """`versions` are the object's metadata in the file and in the cluster."""
        self._file, self._authors = file, authors
        self._candidates = {
            each for each in authors.managers if not is_cluster_api(each) and each not in _BY_HAND
        }
        self.writers = {field_manager} if field_manager else self._guess()
        if _FLUX in self.writers:
            # kubectl's last file means nothing to Flux.
            self._authors = authors.model_copy(update={"last_applied": ()})
            if not any(map(_asks_flux_to_merge, versions)):
                self.writers |= {e for e in authors.managers if e.startswith(_TAKEN_OVER_BY_FLUX)}
        self._certain = bool(field_manager or authors.last_applied)
        self.kept: list[str] = []
        """The paths that the file lacks, and that stay since another manager holds them."""

    def _guess(self) -> set[str]:
        given, managers = set(fields_in(self._file)), self._authors.managers
        shares = {each: len(given.intersection(managers[each])) for each in self._candidates}
        most = max(shares.values(), default=0)
        # A file that shares nothing with anyone has replaced all that it had. Spec is the evidence.
        return {
            manager
            for manager, share in shares.items()
            if share == most and (share or any(p.startswith("spec.") for p in managers[manager]))
        }

    def rivals(self) -> set[str]:
        """Return the managers whose labels stay only because the guess fell on another."""
        paths = [] if self._certain else [p for p in self.kept if "metadata.labels." in p]
        owners = map(self._authors.of, paths)
        return {each for found in owners if len(found) == 1 for each in found & self._candidates}

    def applied(self, live: _ObjectT) -> _ObjectT:
        before = live.model_dump(exclude_defaults=True)
        merged = {name: self.part(name, before.get(name, {})) for name in ("metadata", "spec")}
        keys = {name: merged["metadata"].get(name, {}) for name in ("labels", "annotations")}
        return type(live).model_validate(before | merged | {"metadata": before["metadata"] | keys})

    def part(self, name: str, live: Mapping[str, Any]) -> dict[str, Any]:
        return self._merged(name, live, self._file.get(name) or {}, wiped=False)

    def _merged(
        self, parent: str, live: Mapping[str, Any], file: Mapping[str, Any], *, wiped: bool
    ) -> dict[str, Any]:
        merged = {}
        for name in {**live, **file}:
            path = f"{parent}.{name}"
            if path in MAPS:
                whole = wiped or self._is_nulled(path, file, name)
                old, new = live.get(name) or {}, file.get(name) or {}
                if inner := self._merged(path, old, new, wiped=whole):
                    merged[name] = inner
            elif file.get(name) is not None:
                merged[name] = file[name]
            elif name in live and name not in file and self._stays(path, wiped=wiped):
                merged[name] = live[name]
        return merged

    def _is_nulled(self, path: str, file: Mapping[str, Any], name: str) -> bool:
        """`kubectl apply` removes a map that its file drops whole, with everyone's entries."""
        last = self._authors.last_applied
        if not last or path in _ALWAYS_SENT or file.get(name) is not None:
            return False
        return name in file or any(each.startswith(f"{path}.") for each in last)

    def _stays(self, path: str, *, wiped: bool) -> bool:
        authors = self._authors
        if path in _PUT_BACK or is_identity(path.partition("metadata.labels.")[2]):
            return True
        if wiped or path in authors.last_applied or not (authors.managers or authors.last_applied):
            return False
        owners = authors.of(path)
        if owners - self.writers:
            self.kept.append(path)
        return not owners or not owners <= self.writers
