"""Cluster API's kinds, which read the same under v1beta1 and v1beta2."""

import base64
import sys
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, Field, PlainSerializer, ValidateAs, model_validator
from typing_extensions import TypedDict

from capi_sync.api.core import Taint
from capi_sync.api.meta import Model, ObjectKey, OwnedObject, Resource
from capi_sync.api.syntax import label_value_error

GROUP = "cluster.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")

CLUSTER_NAME_LABEL = f"{GROUP}/cluster-name"
CONTROL_PLANE_LABEL = f"{GROUP}/control-plane"
DEPLOYMENT_NAME_LABEL = f"{GROUP}/deployment-name"
POOL_NAME_LABEL = f"{GROUP}/pool-name"
SET_NAME_LABEL = f"{GROUP}/set-name"
WATCH_FILTER_LABEL = f"{GROUP}/watch-filter"
OWN_NAME_LABEL = "capi-sync.io/cluster-name"
"""To a `clusterSelector`, every Cluster has this label, with its name."""
PAUSED_ANNOTATION = f"{GROUP}/paused"
DELETE_FOR_MOVE_ANNOTATION = f"clusterctl.{GROUP}/delete-for-move"


def has_pause(obj: OwnedObject) -> bool:
    # `clusterctl move` replaces every annotation, the pause included, with its own.
    annotations = obj.metadata.annotations
    return PAUSED_ANNOTATION in annotations or DELETE_FOR_MOVE_ANNOTATION in annotations


class ClusterApiObject(OwnedObject):
    # Scaling a MachineDeployment raises its generation, and means nothing to its Nodes.
    _bookkeeping: ClassVar = dict.fromkeys(("resource_version", "generation"))

    @property
    def paused(self) -> bool:
        return has_pause(self)


class Reference(NamedTuple):
    """Such as an `infrastructureRef`. It is always to the namespace of the object that has it."""

    group: str
    kind: str
    name: str


class _ReferenceFields(TypedDict, total=False):
    apiGroup: str
    apiVersion: str
    kind: str
    name: str


def _reference(fields: _ReferenceFields) -> Reference:
    group = fields.get("apiGroup") or fields.get("apiVersion", "").rpartition("/")[0]
    return Reference(sys.intern(group), sys.intern(fields.get("kind", "")), fields.get("name", ""))


def _reference_fields(reference: Reference) -> dict[str, str]:
    return dict(zip(("apiGroup", "kind", "name"), reference, strict=True))


# Every Machine has one, and a model would take five times the memory of a tuple.
ReferenceField = Annotated[
    Reference, ValidateAs(_ReferenceFields, _reference), PlainSerializer(_reference_fields)
]


class Bootstrap(NamedTuple):
    data_secret_name: str = ""
    """The Secret whose key `value` has the bootstrap data. It is empty until that exists."""


class _BootstrapFields(TypedDict, total=False):
    dataSecretName: str | None


def _bootstrap(fields: _BootstrapFields) -> Bootstrap:
    return Bootstrap(fields.get("dataSecretName") or "")


_Bootstrap = Annotated[
    Bootstrap,
    ValidateAs(_BootstrapFields, _bootstrap),
    PlainSerializer(lambda bootstrap: {"dataSecretName": bootstrap.data_secret_name}),
]


class Endpoint(Model):
    """Where a cluster's API server is reached."""

    host: str = ""
    port: int = 0


class NetworkRanges(Model):
    cidr_blocks: tuple[str, ...] = ()


class ClusterNetwork(Model):
    api_server_port: int | None = None
    pods: NetworkRanges = NetworkRanges()
    services: NetworkRanges = NetworkRanges()
    service_domain: str = ""


class MachineTaint(Taint):
    propagation: str = ""


class TemplateMeta(Model):
    labels: Mapping[str, str] = Field(default_factory=dict)
    annotations: Mapping[str, str] = Field(default_factory=dict)


class TopologyPart(Model):
    """What a Cluster of a ClusterClass passes on to its control plane, or to a group."""

    name: str = ""
    metadata: TemplateMeta = TemplateMeta()
    taints: tuple[MachineTaint, ...] = ()
    worker_class: str = Field(default="", alias="class")
    failure_domain: str = ""
    failure_domains: tuple[str, ...] = ()


class Workers(Model):
    machine_deployments: tuple[TopologyPart, ...] = ()
    machine_pools: tuple[TopologyPart, ...] = ()


class _ClassReference(Model):
    name: str = ""
    namespace: str = ""


class Topology(Model):
    version: str = ""
    class_ref: _ClassReference = _ClassReference()
    control_plane: TopologyPart = TopologyPart()
    workers: Workers = Workers()

    @model_validator(mode="before")
    @classmethod
    def _from_v1beta1(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "class" not in data:
            return data
        reference = {"name": data["class"], "namespace": data.get("classNamespace") or ""}
        return data | {"classRef": reference}


class ClusterSpec(Model):
    paused: bool = False
    topology: Topology | None = None
    infrastructure_ref: ReferenceField | None = None
    control_plane_ref: ReferenceField | None = None
    control_plane_endpoint: Endpoint = Endpoint()
    cluster_network: ClusterNetwork = ClusterNetwork()


class _Initialization(Model):
    control_plane_initialized: bool = False
    infrastructure_provisioned: bool = False


class _Condition(Model):
    type: str = ""
    status: str = ""


def _initialized_only(conditions: tuple[_Condition, ...]) -> tuple[_Condition, ...]:
    # The others change often, and each change to a Cluster has all its Nodes decided again.
    return tuple(each for each in conditions if each.type == "ControlPlaneInitialized")


class ClusterStatus(Model):
    initialization: _Initialization = _Initialization()
    control_plane_ready: bool = False
    infrastructure_ready: bool = False
    """These two are only in v1beta1, as `initialization` is only in v1beta2."""
    conditions: Annotated[tuple[_Condition, ...], AfterValidator(_initialized_only)] = ()

    @property
    def control_plane_initialized(self) -> bool:
        flagged = self.initialization.control_plane_initialized or self.control_plane_ready
        return flagged or any(each.status == "True" for each in self.conditions)


class Cluster(ClusterApiObject):
    resource: ClassVar = Resource(GROUP, VERSIONS, "Cluster", "clusters")

    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus | None = None
    from_secret: bool = False
    """It stands for a labelled kubeconfig Secret. See `cluster_secret.py`."""

    @property
    def paused(self) -> bool:
        return self.spec.paused or super().paused

    @property
    def selectable_labels(self) -> Mapping[str, str]:
        return {**self.metadata.labels, OWN_NAME_LABEL: self.metadata.name}

    @property
    def class_key(self) -> ObjectKey:
        """Of its ClusterClass. The name is empty if it has none."""
        reference = (self.spec.topology or Topology()).class_ref
        return ObjectKey(reference.namespace or self.metadata.namespace, reference.name)

    @property
    def infrastructure_provisioned(self) -> bool:
        status = self.status or ClusterStatus()
        return status.initialization.infrastructure_provisioned or status.infrastructure_ready

    @property
    def control_plane_initialized(self) -> bool:
        return self.status is not None and self.status.control_plane_initialized


class MachineSpec(Model):
    cluster_name: str
    provider_id: str = Field(default="", alias="providerID")
    failure_domain: str = ""
    version: str = ""
    taints: tuple[MachineTaint, ...] = ()
    infrastructure_ref: ReferenceField | None = None
    bootstrap: _Bootstrap = Bootstrap()


class NodeReference(Model):
    name: str = ""


class MachineStatus(Model):
    node_ref: NodeReference = NodeReference()


class Machine(ClusterApiObject):
    resource: ClassVar = Resource(GROUP, VERSIONS, "Machine", "machines")

    spec: MachineSpec
    status: MachineStatus = MachineStatus()

    @property
    def cluster(self) -> ObjectKey:
        return ObjectKey(self.metadata.namespace, self.spec.cluster_name)

    @property
    def is_control_plane(self) -> bool:
        return CONTROL_PLANE_LABEL in self.metadata.labels


class _TemplateBootstrap(Model):
    config_ref: ReferenceField | None = None


class TemplateSpec(Model):
    failure_domain: str = ""
    version: str = ""
    taints: tuple[MachineTaint, ...] = ()
    infrastructure_ref: ReferenceField | None = None
    bootstrap: _TemplateBootstrap = _TemplateBootstrap()


class MachineTemplate(Model):
    metadata: TemplateMeta = TemplateMeta()
    spec: TemplateSpec = TemplateSpec()


class MachineGroupSpec(Model):
    # `spec.paused` is left out. It only stops Machines from being replaced, and Cluster API still
    # passes edits of the template on to them.
    cluster_name: str
    template: MachineTemplate = MachineTemplate()


class MachineGroup(ClusterApiObject):
    """What a MachineDeployment and a MachinePool share: a template for their Machines."""

    spec: MachineGroupSpec

    @property
    def cluster(self) -> ObjectKey:
        return ObjectKey(self.metadata.namespace, self.spec.cluster_name)


class MachineDeployment(MachineGroup):
    resource: ClassVar = Resource(GROUP, VERSIONS, "MachineDeployment", "machinedeployments")


class MachinePoolSpec(MachineGroupSpec):
    provider_id_list: tuple[str, ...] = Field(default=(), alias="providerIDList")
    replicas: int | None = None
    failure_domains: tuple[str, ...] = ()


class MachinePool(MachineGroup):
    resource: ClassVar = Resource(GROUP, VERSIONS, "MachinePool", "machinepools")

    spec: MachinePoolSpec


def name_as_label_value(name: str) -> str:
    """Return a name as Cluster API puts it in a label: hashed (FNV-1a) if it does not fit."""
    if label_value_error(name) is None:
        return name
    digest = 0x811C9DC5
    for byte in name.encode():
        digest = (digest ^ byte) * 0x01000193 % 2**32
    return f"hash_{base64.urlsafe_b64encode(digest.to_bytes(4)).decode().rstrip('=')}_z"
