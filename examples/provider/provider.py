"""An infrastructure provider for Cluster API, whose machines are Pods."""

from base64 import b64encode
from dataclasses import dataclass
from functools import partial

from kubernetes.client import V1Pod, V1Secret, V1Service

from capi_sync import (
    ApiObject,
    Conditions,
    Manager,
    Model,
    ObjectKey,
    Objects,
    Resource,
    condition,
    main,
)
from capi_sync import cluster_api as capi

GROUP = "infrastructure.example.com"
CLUSTER, CONTROL_PLANE = f"{GROUP}/cluster", f"{GROUP}/control-plane"


class ClusterSpec(Model):
    control_plane_endpoint: capi.Endpoint | None = None


class ClusterStatus(Model):
    initialization: capi.Initialization = capi.Initialization()
    conditions: Conditions = ()


class PodCluster(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodCluster", "podclusters")
    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()


class PodClusterTemplate(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodClusterTemplate", "podclustertemplates")
    spec: capi.TemplateOf[ClusterSpec]


class MachineSpec(Model):
    image: str
    provider_id: capi.ProviderID = ""


class PodMachine(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodMachine", "podmachines")
    spec: MachineSpec
    status: capi.MachineStatus = capi.MachineStatus()


class PodMachineTemplate(ApiObject):
    resource = Resource(GROUP, ("v1",), "PodMachineTemplate", "podmachinetemplates")
    spec: capi.TemplateOf[MachineSpec]


@dataclass
class PodInstance:
    pods: Objects[V1Pod]
    secrets: Objects[V1Secret]
    obj: PodMachine
    cluster: capi.Cluster

    async def find(self) -> capi.Instance | None:
        if (pod := self.pods.get(self.obj.key)) is None:
            return None
        ip = pod.status.pod_ip if pod.status else None
        addresses = [capi.MachineAddress(type="InternalIP", address=ip)] if ip else []
        return capi.Instance(f"pod://{self.obj.key}", addresses, ready=bool(ip))

    async def create(self, bootstrap_data: bytes, failure_domain: str | None) -> None:
        obj, role = self.obj, "cluster.x-k8s.io/control-plane" in self.obj.metadata.labels
        metadata = {"labels": {CLUSTER: self.cluster.metadata.name, CONTROL_PLANE: str(role)}}
        data = {"BOOTSTRAP_DATA": b64encode(bootstrap_data).decode()}
        key = ObjectKey(obj.key.namespace, f"{obj.key.name}-pod")
        await self.secrets.apply(key, {"metadata": metadata, "data": data}, owner=obj)
        env = [{"secretRef": {"name": key.name}}]
        zone = {"topology.kubernetes.io/zone": failure_domain} if failure_domain else {}
        container = {"name": "machine", "image": obj.spec.image, "envFrom": env}
        spec = {"containers": [container], "nodeSelector": zone}
        await self.pods.apply(obj.key, {"metadata": metadata, "spec": spec}, owner=obj)

    async def delete(self) -> None:
        await self.pods.apply_children(self.obj, {})


def add_machines(manager: Manager) -> None:
    pods = manager.watch(V1Pod, selector=CLUSTER)
    secrets = manager.watch(V1Secret, selector=CLUSTER, metadata_only=True)
    connect = partial(PodInstance, pods, secrets)
    controller = capi.reconcile_machines(manager, PodMachine, connect, create_within=60)
    controller.owns(pods, by=PodMachine).owns(secrets, by=PodMachine)


def add_clusters(manager: Manager) -> None:
    ours, clusters = manager.watch(PodCluster), manager.watch(capi.Cluster)
    services = manager.watch(V1Service, selector=CLUSTER)

    async def reconcile(key: ObjectKey) -> None:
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
            host = service.spec.cluster_ip if service.spec else None
            endpoint = capi.Endpoint(host=host or "", port=6443)
            if obj.spec.control_plane_endpoint != endpoint:
                obj = await ours.patch(key, {"spec": {"controlPlaneEndpoint": endpoint}})
            conditions = condition(obj, "Ready", True, "Ready"), capi.paused_condition(obj, cluster)
            done = capi.Initialization(provisioned=True)
            await ours.apply_status(obj, ClusterStatus(initialization=done, conditions=conditions))

    controller = manager.controller("clusters", reconcile).watches(ours)
    controller.owns(services, by=PodCluster).watches(clusters, capi.infrastructure_of(PodCluster))


def setup(manager: Manager) -> None:
    add_machines(manager)
    add_clusters(manager)


if __name__ == "__main__":
    kinds = [PodCluster, PodClusterTemplate, PodMachine, PodMachineTemplate]
    main("pod-provider", setup, kinds=kinds, contract="v1beta2")
