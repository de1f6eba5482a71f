"""Node Feature Discovery's kinds: what its agent publishes, and the rules that vendors ship."""

import hashlib
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import Annotated, Any, ClassVar, NotRequired
from weakref import WeakValueDictionary

from pydantic import Field, PlainSerializer, ValidateAs
from typing_extensions import TypedDict

from capi_sync.api.meta import Identity, Model, Object, Resource, SharedTexts

GROUP = "nfd.k8s-sigs.io"
DOMAIN = "nfd.node.kubernetes.io"
NODE_NAME_LABEL = f"{DOMAIN}/node-name"

_MEMORY_SHARE = 0.75
"""Features that fill the memory must leave room for the Nodes to go on."""
_serials = count(1)


class Elements(SharedTexts):
    """A feature's names and values, or one instance's. Shared between Nodes, so never changed."""

    __slots__ = ("__weakref__", "serial")
    serial: int
    """Tells it from all others, without keeping it alive as `id` would have to."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(pairs)
        self.serial = next(_serials)


class _Pool:
    """Most Nodes have the same kernel and devices, so equal elements are kept once."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[int, Elements] = WeakValueDictionary()

    def shared(self, values: dict[str, str]) -> Elements:
        digest = hash((*values, *values.values()))
        known = self._known.get(digest)
        if known is None or known != values:
            pairs = zip(map(sys.intern, values), map(sys.intern, values.values()), strict=True)
            known = self._known[digest] = Elements(pairs)
        return known


_shared = _Pool().shared


class _Flags(TypedDict):
    elements: NotRequired[dict[str, dict[str, Any]]]


class _Attributes(TypedDict):
    elements: NotRequired[dict[str, str]]


class _Instance(TypedDict):
    attributes: NotRequired[dict[str, str]]


class _Instances(TypedDict):
    elements: NotRequired[list[_Instance]]


def _flags(feature: _Flags) -> Elements:
    return _shared(dict.fromkeys(feature.get("elements", ()), ""))


def _attributes(feature: _Attributes) -> Elements:
    return _shared(feature.get("elements", {}))


def _instances(feature: _Instances) -> tuple[Elements, ...]:
    return tuple(_shared(each.get("attributes", {})) for each in feature.get("elements", ()))


def _as_flags(elements: Elements) -> dict[str, Any]:
    return {"elements": {name: {} for name in elements}}


def _as_attributes(elements: Elements) -> dict[str, Any]:
    return {"elements": dict(elements)}


def _as_instances(instances: tuple[Elements, ...]) -> dict[str, Any]:
    return {"elements": [{"attributes": dict(each)} for each in instances]}


_FlagSet = Annotated[Elements, ValidateAs(_Flags, _flags), PlainSerializer(_as_flags)]
_AttributeSet = Annotated[
    Elements, ValidateAs(_Attributes, _attributes), PlainSerializer(_as_attributes)
]
_InstanceSet = Annotated[
    tuple[Elements, ...], ValidateAs(_Instances, _instances), PlainSerializer(_as_instances)
]


class Features(Model):
    """Each map is keyed by `domain.feature`."""

    flags: Mapping[str, _FlagSet] = {}
    attributes: Mapping[str, _AttributeSet] = {}
    instances: Mapping[str, _InstanceSet] = {}

    @property
    def count(self) -> int:
        instances = len(self.instances) + sum(map(len, self.instances.values()))
        return len(self.flags) + len(self.attributes) + instances


class NodeFeatureSpec(Model):
    features: Features = Features()
    labels: Annotated[Elements, ValidateAs(dict[str, str], _shared)] = Field(
        default_factory=Elements
    )


class NodeFeatureMeta(Identity):
    generation: int = 0
    # No annotations: `kubectl apply` keeps a second copy of the whole object in one.
    labels: Mapping[str, str] = Field(default_factory=dict)


class NodeFeature(Object):
    resource: ClassVar = Resource(GROUP, ("v1alpha1",), "NodeFeature", "nodefeatures")
    _memory_share: ClassVar = _MEMORY_SHARE

    metadata: NodeFeatureMeta
    spec: NodeFeatureSpec = NodeFeatureSpec()

    @property
    def node_name(self) -> str:
        return self.metadata.labels.get(NODE_NAME_LABEL, "")


class MatchExpression(Model):
    op: str
    value: tuple[str, ...] = ()
    type: str = ""


class Term(Model):
    feature: str
    match_expressions: Mapping[str, MatchExpression] | None = None
    match_name: MatchExpression | None = None


class Alternative(Model):
    match_features: tuple[Term, ...] = ()


class RuleTaint(Model):
    key: str
    value: str = ""
    effect: str


class FeatureRule(Model):
    name: str
    labels: Mapping[str, str] = {}
    labels_template: str = ""
    annotations: Mapping[str, str] = {}
    vars: Mapping[str, str] = {}
    vars_template: str = ""
    taints: tuple[RuleTaint, ...] = ()
    extended_resources: Mapping[str, str] = {}
    match_features: tuple[Term, ...] = ()
    match_any: tuple[Alternative, ...] = ()


class NodeFeatureRuleSpec(Model):
    rules: tuple[FeatureRule, ...] = ()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]


class NodeFeatureRuleMeta(Identity):
    generation: int = 0
    labels: Mapping[str, str] = {}


class NodeFeatureRule(Object):
    resource: ClassVar = Resource(
        GROUP, ("v1alpha1",), "NodeFeatureRule", "nodefeaturerules", namespaced=False
    )
    _memory_share: ClassVar = _MEMORY_SHARE

    metadata: NodeFeatureRuleMeta
    spec: NodeFeatureRuleSpec = NodeFeatureRuleSpec()


class _Container(Model):
    name: str = ""
    command: tuple[str, ...] = ()


class _PodSpec(Model):
    containers: tuple[_Container, ...] = ()


class _PodTemplate(Model):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(Model):
    replicas: int = 1
    template: _PodTemplate


class _DeploymentStatus(Model):
    replicas: int = 0


class MasterDeployment(Object):
    """A Deployment, as far as it shows a running nfd-master."""

    resource: ClassVar = Resource("apps", ("v1",), "Deployment", "deployments")

    spec: _DeploymentSpec
    status: _DeploymentStatus = _DeploymentStatus()

    @property
    def runs_master(self) -> bool:
        return bool(self.spec.replicas or self.status.replicas) and any(
            word.rpartition("/")[2] == "nfd-master"
            for container in self.spec.template.spec.containers
            for word in (container.name, *container.command[:1])
        )
