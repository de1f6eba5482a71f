"""Kubernetes' built-in kinds."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field

from capi_sync.api.managed_fields import FieldOwners
from capi_sync.api.meta import Identity, Model, Object, ObjectMeta, Resource


class Taint(Model):
    key: str
    value: str = ""
    effect: str
    time_added: str | None = None

    @property
    def id(self) -> str:
        """Key and effect together identify a taint."""
        return f"{self.key}:{self.effect}"


class NodeMeta(ObjectMeta):
    creation_timestamp: datetime | None = None
    managed_fields: FieldOwners = ()


class NodeSpec(Model):
    provider_id: str = Field(default="", alias="providerID")
    taints: tuple[Taint, ...] = ()

    @cached_property
    def taint_values(self) -> Mapping[str, str]:
        return {taint.id: taint.value for taint in reversed(self.taints)}


class Node(Object):
    """A Node without its status, so that a heartbeat changes nothing here."""

    resource: ClassVar = Resource("", ("v1",), "Node", "nodes", namespaced=False)

    metadata: NodeMeta
    spec: NodeSpec = NodeSpec()

    @property
    def capacity(self) -> Mapping[str, str]:
        return {}


class _NodeStatus(Model):
    capacity: Mapping[str, str] = Field(default_factory=dict)


class NodeWithCapacity(Node):
    """For extended resources. Without them, no Node need pay for its status."""

    status: _NodeStatus = _NodeStatus()

    @property
    def capacity(self) -> Mapping[str, str]:
        return self.status.capacity


class _CordonedSpec(NodeSpec):
    unschedulable: bool = False


class _ListedStatus(_NodeStatus):
    allocatable: Mapping[str, str] = Field(default_factory=dict)


class ListedNode(NodeWithCapacity):
    """For the commands, which also ask where Pods can run. A cordon is nothing to the manager."""

    spec: _CordonedSpec = _CordonedSpec()
    status: _ListedStatus = _ListedStatus()


class Secret(Object):
    resource: ClassVar = Resource("", ("v1",), "Secret", "secrets")

    data: Mapping[str, str] = Field(default_factory=dict, repr=False)
    """Values in base64, as the API server sends them."""


class SecretVersion(Object):
    """A Secret's identity alone: enough to see that it changed, without holding its data."""

    resource: ClassVar = Secret.resource

    def reads_same(self, other: Object) -> bool:
        return self.metadata == other.metadata


class ConfigMap(Object):
    resource: ClassVar = Resource("", ("v1",), "ConfigMap", "configmaps")

    data: Mapping[str, str] = Field(default_factory=dict)


class Namespace(Object):
    resource: ClassVar = Resource("", ("v1",), "Namespace", "namespaces", namespaced=False)

    metadata: ObjectMeta


class CustomResourceDefinition(Object):
    resource: ClassVar = Resource(
        "apiextensions.k8s.io",
        ("v1",),
        "CustomResourceDefinition",
        "customresourcedefinitions",
        namespaced=False,
    )

    metadata: ObjectMeta


class Event(Object):
    resource: ClassVar = Resource("events.k8s.io", ("v1",), "Event", "events")


class _OwnershipMeta(Identity):
    managed_fields: tuple[dict[str, Any], ...] = ()


class NodeOwnership(Object):
    """A Node's whole `managedFields`, for the rare write that edits them."""

    resource: ClassVar = Node.resource

    metadata: _OwnershipMeta
