"""What every provider's controller asks of a Cluster, a Machine and its own object."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from capi_sync.api.cluster_api import (
    CLUSTER_NAME_LABEL,
    GROUP,
    PAUSED_ANNOTATION,
    Cluster,
    Machine,
    MachinePool,
    has_pause,
)
from capi_sync.api.meta import Object, ObjectKey, OwnedObject
from capi_sync.api.objects import Condition, condition
from capi_sync.api.store import Index

if TYPE_CHECKING:
    from capi_sync.runtime.objects import Objects

_MANAGED_BY = f"{GROUP}/managed-by"
_BY_CLUSTER = Index[Machine](lambda machine: [machine.cluster])


def may_provision(machine: Machine, cluster: Cluster | None) -> bool:
    """Whether the cluster's infrastructure and the Machine's bootstrap data are both there."""
    ready = cluster is not None and cluster.infrastructure_provisioned
    return ready and bool(machine.spec.bootstrap.data_secret_name)


def cluster_of(obj: OwnedObject, clusters: "Objects[Cluster]") -> Cluster | None:
    """Return the Cluster that the object's spec or label names, or else the one that owns it."""
    _require_cache(clusters, Cluster)
    name = getattr(getattr(obj, "spec", None), "cluster_name", "")
    if name := name or obj.metadata.labels.get(CLUSTER_NAME_LABEL):
        return clusters.get(ObjectKey(obj.metadata.namespace, name))
    return clusters.owner_of(obj)


def is_paused(obj: OwnedObject, cluster: Cluster | None) -> bool:
    """Whether the object or its Cluster is paused, as during `clusterctl move`.

    The pause annotation on a Cluster stops only that object's own controllers.
    """
    return has_pause(obj) or (cluster is not None and cluster.spec.paused)


def paused_condition(obj: OwnedObject, cluster: Cluster | None) -> Condition:
    if not is_paused(obj, cluster):
        return condition(obj, "Paused", False, "NotPaused")
    why = (
        f"it has the annotation {PAUSED_ANNOTATION}" if has_pause(obj) else "its Cluster is paused"
    )
    return condition(obj, "Paused", True, "Paused", why)


def is_externally_managed(obj: OwnedObject) -> bool:
    """Whether another system provides this infrastructure. If so, do not write the object."""
    # The contract calls it a label, and Cluster API's own code looks for an annotation.
    return _MANAGED_BY in obj.metadata.annotations or _MANAGED_BY in obj.metadata.labels


def infrastructure_of(
    kind: type[Object], *, through: "Objects[Machine] | None" = None
) -> Callable[[Cluster | Machine | MachinePool], list[ObjectKey]]:
    """Return a function for `watches` that maps a Cluster, Machine or pool to its `kind`.

    With `through`, it maps a Cluster to the infrastructure of all its Machines.
    """
    if not isinstance(kind, type) or not hasattr(kind, "resource"):
        raise TypeError(
            "pass your own model, as in watches(machines, infrastructure_of(MyMachine))"
        )
    if through is not None:
        _require_cache(through, Machine)
    wanted = kind.resource.group, kind.resource.kind

    def own(owner: Cluster | Machine | MachinePool) -> list[ObjectKey]:
        spec = owner.spec.template.spec if isinstance(owner, MachinePool) else owner.spec
        reference = spec.infrastructure_ref
        if reference is None or (reference.group, reference.kind) != wanted:
            return []
        return [ObjectKey(owner.metadata.namespace, reference.name)]

    def of_machines(cluster: Object) -> list[ObjectKey]:
        assert through is not None
        return [key for machine in through.find(_BY_CLUSTER, cluster.key) for key in own(machine)]

    return own if through is None else of_machines


def _require_cache(source: object, model: type[Object]) -> None:
    watched = getattr(getattr(source, "watch", None), "model", None)
    if getattr(getattr(watched, "resource", None), "kind", "") != model.resource.kind:
        raise TypeError(f"this needs what `manager.watch({model.__name__})` returns")
