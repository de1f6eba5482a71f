"""Pods and their volumes, as far as these say on which Nodes a Pod can run."""

from collections.abc import Mapping
from datetime import datetime
from typing import ClassVar

from pydantic import AliasPath, Field

from capi_sync.api.meta import Identity, Model, Object, OwnerReference, Resource

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class NodeRequirement(Model):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeTerm(Model):
    """A Node matches if it meets every requirement, and there is at least one."""

    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


NodeTerms = tuple[NodeTerm, ...]
"""A Node must match one of them."""


class Toleration(Model):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Spread(Model):
    topology_key: str = ""
    when_unsatisfiable: str = ""


class Volume(Model):
    claim: str = Field(default="", validation_alias=AliasPath("persistentVolumeClaim", "claimName"))


class PodSpec(Model):
    node_name: str = ""
    node_selector: Mapping[str, str] = Field(default_factory=dict)
    node_affinity: NodeTerms | None = Field(
        default=None,
        validation_alias=AliasPath("affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms"),
    )
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()


class DependentMeta(Identity):
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: datetime | None = None

    @property
    def owner(self) -> OwnerReference | None:
        return max(self.owner_references, key=lambda each: each.controller, default=None)


class Owned(Object):
    metadata: DependentMeta


class Pod(Owned):
    resource: ClassVar = Resource("", ("v1",), "Pod", "pods")

    spec: PodSpec = PodSpec()
    phase: str = Field(default="", validation_alias=AliasPath("status", "phase"))
    mirror: str | None = Field(
        default=None,
        validation_alias=AliasPath("metadata", "annotations", "kubernetes.io/config.mirror"),
    )
    """Set on the API's copy of a static Pod, which the kubelet runs from a file."""


class DaemonSet(Owned):
    resource: ClassVar = Resource("apps", ("v1",), "DaemonSet", "daemonsets")

    pod: PodSpec = Field(validation_alias=AliasPath("spec", "template", "spec"))


class ReplicaSet(Owned):
    resource: ClassVar = Resource("apps", ("v1",), "ReplicaSet", "replicasets")


class Deployment(Owned):
    resource: ClassVar = Resource("apps", ("v1",), "Deployment", "deployments")


class StatefulSet(Owned):
    resource: ClassVar = Resource("apps", ("v1",), "StatefulSet", "statefulsets")


class Job(Owned):
    resource: ClassVar = Resource("batch", ("v1",), "Job", "jobs")


class CronJob(Owned):
    resource: ClassVar = Resource("batch", ("v1",), "CronJob", "cronjobs")


class PersistentVolumeClaim(Object):
    resource: ClassVar = Resource("", ("v1",), "PersistentVolumeClaim", "persistentvolumeclaims")

    volume: str = Field(default="", validation_alias=AliasPath("spec", "volumeName"))


class PersistentVolume(Object):
    resource: ClassVar = Resource(
        "", ("v1",), "PersistentVolume", "persistentvolumes", namespaced=False
    )

    node_affinity: NodeTerms | None = Field(
        default=None,
        validation_alias=AliasPath("spec", "nodeAffinity", "required", "nodeSelectorTerms"),
    )
