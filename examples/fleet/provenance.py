"""Labels every Namespace of every workload cluster with the name of its Cluster."""

from capi_sync import ApiObject, ClusterKey, Manager, Resource, WorkloadClusters


class Namespace(ApiObject):
    resource = Resource("", ("v1",), "Namespace", "namespaces", namespaced=False)


def add_provenance(manager: Manager) -> Manager:
    fleet = WorkloadClusters(manager).watch(Namespace)

    async def reconcile(key: ClusterKey) -> None:
        namespaces = fleet.of(key.cluster)
        if namespaces and (namespace := namespaces.get(key.key)):
            # With the UID, a Namespace that has just been deleted is not made again.
            labels = {"example.com/cluster": key.cluster.name}
            metadata = {"uid": namespace.metadata.uid, "labels": labels}
            await namespaces.apply(key.key, {"metadata": metadata})

    # Each cluster has its own four workers, so a slow one delays no other.
    manager.controller("provenance", reconcile, workers=4).watches(fleet)
    return manager


if __name__ == "__main__":
    add_provenance(Manager("provenance")).main()
