"""An infrastructure provider for Cluster API, whose machines are Pods."""

from kubernetes.client import V1Pod, V1Service

from capi_sync import ApiObject, Conditions, Model, Resource, condition, main
from capi_sync import cluster_api as capi

GROUP = "infrastructure.example.com"
FINALIZER, CLUSTER, CONTROL_PLANE = f"{GROUP}/pod", f"{GROUP}/cluster", f"{GROUP}/control-plane"


class Status(Model):
    initialization: capi.Initialization = capi.Initialization()
    addresses: tuple[capi.MachineAddress, ...] | None = None
    conditions: Conditions = ()


class ClusterSpec(Model):
    control_plane_endpoint: capi.Endpoint | None = None


class PodCluster(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodCluster", "podclusters")
    spec: ClusterSpec = ClusterSpec()
    status: Status = Status()


class MachineSpec(Model):
    image: str
    provider_id: capi.ProviderID = ""


class PodMachine(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodMachine", "podmachines")
    spec: MachineSpec
    status: Status = Status()


class PodMachineTemplate(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodMachineTemplate", "podmachinetemplates")
    spec: capi.TemplateOf[MachineSpec]


def add_clusters(manager):
    ours, clusters = manager.watch(PodCluster), manager.watch(capi.Cluster)
    services = manager.watch(V1Service, selector=CLUSTER)

    async def reconcile(key):
        obj = ours.get(key)
        if not obj or capi.is_externally_managed(obj) or not (cluster := clusters.owner_of(obj)):
            return
        if capi.is_paused(obj, cluster):
            await ours.set_condition(obj, capi.paused_condition(obj, cluster))
        elif not obj.metadata.deletion_timestamp:
            labels = {CLUSTER: cluster.metadata.name, CONTROL_PLANE: "True"}
            spec = {"selector": labels, "ports": [{"port": 6443}]}
            fields = {"metadata": {"labels": labels}, "spec": spec}
            [service] = await services.apply_children(obj, {key.name: fields})
            endpoint = capi.Endpoint(host=service.spec.cluster_ip, port=6443)
            if obj.spec.control_plane_endpoint != endpoint:
                obj = await ours.patch(key, {"spec": {"controlPlaneEndpoint": endpoint}})
            conditions = condition(obj, "Ready", True, "Ready"), capi.paused_condition(obj, cluster)
            done = capi.Initialization(provisioned=True)
            await ours.apply_status(obj, Status(initialization=done, conditions=conditions))

    controller = manager.controller("clusters", reconcile).watches(ours)
    controller.owns(services, by=PodCluster).watches(clusters, capi.infrastructure_of(PodCluster))


def pod_for(obj, machine):
    labels = {CLUSTER: machine.spec.cluster_name, CONTROL_PLANE: str(machine.is_control_plane)}
    secret = {"name": machine.spec.bootstrap.data_secret_name, "key": "value"}
    bootstrap = {"name": "BOOTSTRAP_DATA", "valueFrom": {"secretKeyRef": secret}}
    container = {"name": "machine", "image": obj.spec.image, "env": [bootstrap]}
    return V1Pod(metadata={"labels": labels}, spec={"containers": [container]})


def add_machines(manager):
    ours, pods = manager.watch(PodMachine), manager.watch(V1Pod, selector=CLUSTER)
    clusters, machines = manager.watch(capi.Cluster), manager.watch(capi.Machine)

    async def provision(obj, machine, cluster):
        obj = await ours.set_finalizer(obj, FINALIZER, present=True)
        [pod] = await pods.apply_children(obj, {obj.metadata.name: pod_for(obj, machine)})
        if (ip := pod.status.pod_ip) and not obj.spec.provider_id:
            obj = await ours.patch(obj.key, {"spec": {"providerID": f"pod://{obj.key}"}})
        ready = condition(obj, "Ready", bool(ip), "Running" if ip else "WaitingForAddress")
        status = Status(
            initialization=capi.Initialization(provisioned=bool(obj.spec.provider_id)),
            addresses=[capi.MachineAddress(type="InternalIP", address=ip)] if ip else None,
            conditions=(ready, capi.paused_condition(obj, cluster)),
        )
        await ours.apply_status(obj, status)

    async def reconcile(key):
        if not (obj := ours.get(key)):
            return
        machine = machines.owner_of(obj)
        cluster = capi.cluster_of(machine or obj, clusters)
        if capi.is_paused(obj, cluster):
            await ours.set_condition(obj, capi.paused_condition(obj, cluster))
        elif obj.metadata.deletion_timestamp:
            await pods.apply_children(obj, {})
            if not pods.get(key):
                await ours.set_finalizer(obj, FINALIZER, present=False)
        elif machine and capi.may_provision(machine, cluster):
            await provision(obj, machine, cluster)

    controller = manager.controller("machines", reconcile, workers=10).watches(ours)
    controller.owns(pods, by=PodMachine).watches(machines, capi.infrastructure_of(PodMachine))
    controller.watches(clusters, capi.infrastructure_of(PodMachine, through=machines))


def setup(manager):
    add_clusters(manager)
    add_machines(manager)


if __name__ == "__main__":
    kinds = [PodCluster, PodMachine, PodMachineTemplate]
    main("pod-provider", setup, kinds=kinds, contract="v1beta2")
