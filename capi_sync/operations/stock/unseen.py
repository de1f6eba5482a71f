"""What a stocktaking did not see, so that it claims nothing about that."""

from collections.abc import Set

from capi_sync.api.meta import ObjectKey
from capi_sync.cluster_api import Cluster
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.reader import FleetReader


def whole_namespaces(reader: FleetReader, read: Set[ObjectKey]) -> set[str]:
    """Return the namespaces that are known to have no cluster beside those that were `read`."""
    if reader.left_out or reader.fleet.settings.watch_filter:
        return set()
    return {key.namespace for key in read} - {key.namespace for key in _known(reader.fleet) - read}


def about_no_clusters(fleet: Fleet) -> list[str]:
    """Name each namespace that was asked for and has no cluster, which may be a typing mistake."""
    found, settings = {key.namespace for key in _known(fleet)}, fleet.settings
    served = " that --watch-filter selects" if settings.watch_filter else ""
    if not (found or settings.namespace):
        hint = "To look at this cluster's own Nodes, add --local-cluster"
        return [f"there is no Cluster here{served}. {hint}"]
    empty = (name for name in settings.namespace if name not in found)
    return [f"the namespace {name} has no Cluster{served}. Check --namespace" for name in empty]


def _known(fleet: Fleet) -> set[ObjectKey]:
    listed = fleet.inventory.of(Cluster)
    return {*(each.key for each in (*listed, *fleet.clusters())), *listed.quarantined}
