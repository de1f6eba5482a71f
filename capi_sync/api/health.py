"""Nodes, Pods and workloads, as far as they say whether they are well."""

import math
from collections.abc import Mapping
from typing import ClassVar

from pydantic import AliasPath, Field

from capi_sync.api import pods
from capi_sync.api.core import Node, Taint
from capi_sync.api.meta import Model
from capi_sync.api.pods import Owned


class _Condition(Model):
    type: str = ""
    status: str = ""
    reason: str = ""


class _WithConditions(Owned):
    conditions: tuple[_Condition, ...] = Field(
        default=(), validation_alias=AliasPath("status", "conditions")
    )

    @property
    def ready(self) -> bool | None:
        return next((e.status == "True" for e in self.conditions if e.type == "Ready"), None)


_DRAINS = (
    *("node.kubernetes.io/unschedulable", "ToBeDeletedByClusterAutoscaler"),
    *("karpenter.sh/disrupted", "karpenter.sh/disruption"),
)


class NodeHealth(_WithConditions):
    resource: ClassVar = Node.resource

    cordoned: bool = Field(default=False, validation_alias=AliasPath("spec", "unschedulable"))
    taints: tuple[Taint, ...] = Field(default=(), validation_alias=AliasPath("spec", "taints"))

    @property
    def draining(self) -> bool:
        tainted = any(each.key in _DRAINS for each in self.taints)
        return self.cordoned or tainted or self.metadata.deletion_timestamp is not None


class PodHealth(_WithConditions):
    resource: ClassVar = pods.Pod.resource

    node: str = Field(default="", validation_alias=AliasPath("spec", "nodeName"))
    phase: str = Field(default="", validation_alias=AliasPath("status", "phase"))
    labels: Mapping[str, str] = Field(default={}, validation_alias=AliasPath("metadata", "labels"))

    @property
    def revision(self) -> str:
        return self.labels.get("pod-template-hash") or self.labels.get(
            "controller-revision-hash", ""
        )


class _Strategy(Model):
    type: str = "RollingUpdate"
    most: int | str = Field(
        default=1, validation_alias=AliasPath("rollingUpdate", "maxUnavailable")
    )


class Scaled(Owned):
    """An object that wants a number of Pods."""

    replicas: int = Field(default=0, validation_alias=AliasPath("spec", "replicas"))
    strategy: _Strategy = Field(
        default=_Strategy(type="OnDelete"), validation_alias=AliasPath("spec", "updateStrategy")
    )

    @property
    def updating(self) -> bool:
        """Whether its status says so. Pods of two revisions say so too."""
        return False

    def may_lack(self, wanted: int) -> int:
        """Return how many Pods an update may take down at a time."""
        if self.strategy.type != "RollingUpdate":
            return wanted if self.strategy.type == "Recreate" else 0
        if isinstance(most := self.strategy.most, int):
            return most
        percent = most.removesuffix("%")
        return math.ceil(wanted * int(percent) / 100) if percent.isdecimal() else 0


class ReplicaSetHealth(Scaled):
    resource: ClassVar = pods.ReplicaSet.resource


class DeploymentHealth(Scaled, _WithConditions):
    resource: ClassVar = pods.Deployment.resource

    strategy: _Strategy = Field(default=_Strategy(), validation_alias=AliasPath("spec", "strategy"))

    @property
    def updating(self) -> bool:
        """The reason stays `NewReplicaSetAvailable` when Pods of a finished update are lost."""
        found = (each for each in self.conditions if each.type == "Progressing")
        return any(e.reason not in ("NewReplicaSetAvailable", "DeploymentPaused") for e in found)


class StatefulSetHealth(Scaled):
    resource: ClassVar = pods.StatefulSet.resource

    current: str = Field(default="", validation_alias=AliasPath("status", "currentRevision"))
    update: str = Field(default="", validation_alias=AliasPath("status", "updateRevision"))

    @property
    def updating(self) -> bool:
        return self.current != self.update


class DaemonSetHealth(Scaled):
    resource: ClassVar = pods.DaemonSet.resource

    replicas: int = Field(default=0, validation_alias=AliasPath("status", "desiredNumberScheduled"))


class JobHealth(Scaled):
    """It wants only the Pods that it has, but it leads to their CronJob."""

    resource: ClassVar = pods.Job.resource
