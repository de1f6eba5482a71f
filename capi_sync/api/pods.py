"""Pods, their workloads and their volumes, as far as these say on which Nodes a Pod can run."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import ClassVar

from pydantic import AliasChoices, AliasPath, Field

from capi_sync.api.meta import Identity, Model, Object, OwnerReference, Resource
from capi_sync.api.quantity import thousandths

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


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


class _Preference(Model):
    preference: NodeTerm = NodeTerm()


class _PodTerm(Model):
    topology_key: str = Field(
        default="",
        validation_alias=AliasChoices("topologyKey", AliasPath("podAffinityTerm", "topologyKey")),
    )


class _PodAffinity(Model):
    required: tuple[_PodTerm, ...] = Field(default=(), validation_alias=_REQUIRED)
    preferred: tuple[_PodTerm, ...] = Field(default=(), validation_alias=_PREFERRED)


class Volume(Model):
    claim: str = Field(default="", validation_alias=AliasPath("persistentVolumeClaim", "claimName"))


class Resources(Model):
    requests: Mapping[str, str] = Field(default_factory=dict)
    limits: Mapping[str, str] = Field(default_factory=dict)

    def amounts(self) -> Counter[str]:
        """A limit stands for a request that a template leaves out, as it will in its Pods."""
        given = {**self.limits, **self.requests}
        return Counter({name: thousandths(text) for name, text in given.items()})


_NO_RESOURCES = Resources()
"""Pydantic would copy a plain default for each Pod, which takes longer than parsing the Pod."""


class Container(Model):
    resources: Resources = Field(default_factory=lambda: _NO_RESOURCES)
    restart_policy: str = ""


class PodSpec(Model):
    node_name: str = ""
    runtime_class_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Field(default_factory=lambda: _NO_RESOURCES)
    overhead: Mapping[str, str] = Field(default_factory=dict)
    node_selector: Mapping[str, str] = Field(default_factory=dict)
    node_affinity: NodeTerms | None = Field(
        default=None,
        validation_alias=AliasPath("affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms"),
    )
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    preferences: tuple[_Preference, ...] = Field(
        default=(), validation_alias=AliasPath("affinity", "nodeAffinity", _PREFERRED)
    )
    near: _PodAffinity | None = Field(
        default=None, validation_alias=AliasPath("affinity", "podAffinity")
    )
    apart: _PodAffinity | None = Field(
        default=None, validation_alias=AliasPath("affinity", "podAntiAffinity")
    )

    def topology_keys(self) -> tuple[str, ...]:
        """Return the labels without which the scheduler passes a Node over, whatever runs there."""
        spread = self.topology_spread_constraints
        keys = [each.topology_key for each in spread if each.when_unsatisfiable == "DoNotSchedule"]
        return *keys, *(each.topology_key for each in (self.near.required if self.near else ()))

    def other_labels(self) -> set[str]:
        """Return the Node labels that it names where they do not decide whether a Node fits."""
        found = {e.key for each in self.preferences for e in each.preference.match_expressions}
        terms = [*self.apart.required, *self.apart.preferred] if self.apart else []
        terms += self.near.preferred if self.near else ()
        found.update(each.topology_key for each in terms)
        spread = self.topology_spread_constraints
        return found | {e.topology_key for e in spread if e.when_unsatisfiable != "DoNotSchedule"}

    def requests(self) -> Counter[str]:
        """Return what the scheduler reserves for the Pod, in thousandths."""
        running, starting = Counter[str](), Counter[str]()
        for each in self.init_containers:
            if each.restart_policy == "Always":  # A sidecar runs beside all that start after it.
                running += each.resources.amounts()
            else:
                starting |= running + each.resources.amounts()
        for each in self.containers:
            running += each.resources.amounts()
        own = {name: thousandths(text) for name, text in self.resources.requests.items()}
        total = Counter({**(running | starting), **own})
        return total + Counter({name: thousandths(text) for name, text in self.overhead.items()})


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
    labels: Mapping[str, str] = Field(default={}, validation_alias=AliasPath("metadata", "labels"))
    phase: str = Field(default="", validation_alias=AliasPath("status", "phase"))
    mirror: str | None = Field(
        default=None,
        validation_alias=AliasPath("metadata", "annotations", "kubernetes.io/config.mirror"),
    )
    """Set on the API's copy of a static Pod, which the kubelet runs from a file."""


class Workload(Owned):
    """An object that makes Pods from a template."""

    pod: PodSpec = Field(default=PodSpec(), validation_alias=AliasPath("spec", "template", "spec"))

    @property
    def may_make_pods(self) -> bool:
        return self.metadata.deletion_timestamp is None

    @property
    def claims(self) -> tuple[str, ...]:
        """The PersistentVolumeClaims of its first Pod."""
        return tuple(each.claim for each in self.pod.volumes if each.claim)


class DaemonSet(Workload):
    resource: ClassVar = Resource("apps", ("v1",), "DaemonSet", "daemonsets")


class ReplicaSet(Workload):
    resource: ClassVar = Resource("apps", ("v1",), "ReplicaSet", "replicasets")

    replicas: int = Field(default=1, validation_alias=AliasPath("spec", "replicas"))

    @property
    def may_make_pods(self) -> bool:
        """An owner keeps its earlier templates at zero. A Deployment shows its current one."""
        owner = self.metadata.owner
        current = owner is None or (owner.kind != Deployment.resource.kind and self.replicas > 0)
        return super().may_make_pods and current


class Deployment(Workload):
    resource: ClassVar = Resource("apps", ("v1",), "Deployment", "deployments")


class _ClaimTemplate(Model):
    name: str = Field(default="", validation_alias=AliasPath("metadata", "name"))


class StatefulSet(Workload):
    resource: ClassVar = Resource("apps", ("v1",), "StatefulSet", "statefulsets")

    first: int = Field(default=0, validation_alias=AliasPath("spec", "ordinals", "start"))
    claim_templates: tuple[_ClaimTemplate, ...] = Field(
        default=(), validation_alias=AliasPath("spec", "volumeClaimTemplates")
    )

    @property
    def claims(self) -> tuple[str, ...]:
        own = (f"{each.name}-{self.metadata.name}-{self.first}" for each in self.claim_templates)
        return *super().claims, *own


class _JobCondition(Model):
    type: str = ""
    status: str = ""


class Job(Workload):
    resource: ClassVar = Resource("batch", ("v1",), "Job", "jobs")

    conditions: tuple[_JobCondition, ...] = Field(
        default=(), validation_alias=AliasPath("status", "conditions")
    )

    @property
    def may_make_pods(self) -> bool:
        reached = {each.type for each in self.conditions if each.status == "True"}
        ends = "Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"
        return super().may_make_pods and reached.isdisjoint(ends)


class CronJob(Workload):
    resource: ClassVar = Resource("batch", ("v1",), "CronJob", "cronjobs")

    suspend: bool = Field(default=False, validation_alias=AliasPath("spec", "suspend"))
    pod: PodSpec = Field(
        default=PodSpec(),
        validation_alias=AliasPath("spec", "jobTemplate", "spec", "template", "spec"),
    )


class RuntimeClass(Object):
    """Admission adds its `scheduling` to each Pod that names it."""

    resource: ClassVar = Resource(
        "node.k8s.io", ("v1",), "RuntimeClass", "runtimeclasses", namespaced=False
    )

    scheduling: PodSpec = PodSpec()


class _PodSelector(Model):
    match_labels: Mapping[str, str] = {}
    match_expressions: tuple[NodeRequirement, ...] = ()


class PodDisruptionBudget(Object):
    resource: ClassVar = Resource("policy", ("v1",), "PodDisruptionBudget", "poddisruptionbudgets")

    selector: _PodSelector | None = Field(
        default=None, validation_alias=AliasPath("spec", "selector")
    )

    def covers(self, labels: Mapping[str, str]) -> bool:
        """An empty selector covers every Pod of the namespace, and an absent one covers none."""
        if self.selector is None or not self.selector.match_labels.items() <= labels.items():
            return False
        return all(
            (labels.get(each.key) in each.values if each.values else each.key in labels)
            == (each.operator in ("In", "Exists"))
            for each in self.selector.match_expressions
        )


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
