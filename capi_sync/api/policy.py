"""NodeLabelPolicy. The CRD is generated from these models, docstrings included."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
    field_validator,
)

from capi_sync.api.field_path import PATH_PATTERN
from capi_sync.api.findings import Reason
from capi_sync.api.meta import Resource
from capi_sync.api.objects import ApiObject
from capi_sync.api.policy_status import PolicyStatus, WithoutDefault
from capi_sync.api.schema import (
    MAX_INT32,
    Annotations,
    Duration,
    LabelKey,
    Labels,
    LabelValue,
    Refusal,
    Spec,
    count_or_percentage,
    rules,
)
from capi_sync.api.selector import LabelSelector
from capi_sync.api.syntax import SUBDOMAIN_PATTERN

GROUP = "capi-sync.io"
FINALIZER = f"{GROUP}/node-keys"
APPROVED_ANNOTATION = f"{GROUP}/approved"

_T = TypeVar("_T")

_METADATA_PATH = r"metadata\.(name|namespace|(labels|annotations)\['[-A-Za-z0-9_./]+'\])"
_SPEC_PATHS = {
    "Machine": ["spec.failureDomain", "spec.version"],
    "MachineDeployment": [],
    "Cluster": ["spec.topology.version"],
}
_NODE_PATHS = ["metadata.name", "spec.providerID"]
PROVIDER_KINDS = ("InfrastructureMachine", "Host")
_PATH_RULE = (
    "fieldPath must be metadata.name, metadata.namespace, metadata.labels['KEY'] or "
    "metadata.annotations['KEY']; on a Machine also spec.failureDomain or spec.version, "
    "and on a Cluster spec.topology.version. On a Node it must be metadata.name or "
    "spec.providerID, and on an InfrastructureMachine or a Host a path such as status.host"
)
_SELF_RULE = "nodeSelector names a label that this policy can write: select by another label"

Kind = Literal["Machine", "MachineDeployment", "Cluster", "InfrastructureMachine", "Host"]
Transform = Literal["Lowercase", "Sanitize"]


def _unique(identify: Callable[[_T], Hashable]) -> AfterValidator:
    def validate(items: Sequence[_T]) -> Sequence[_T]:
        names = [identify(item) for item in items]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise Refusal(Reason.DUPLICATE, f"{twice} is listed twice: remove one")
        return items

    return AfterValidator(validate)


def _list_map(*keys: str) -> Any:
    extra: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [*keys]}
    return Field(max_length=64, json_schema_extra=extra)


_Prefixes = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=317)], ...], Field(max_length=32)
]


class Propagate(Spec):
    label_prefixes: _Prefixes = ()
    """Copy the labels whose key starts with one of these."""
    annotation_prefixes: _Prefixes = ()
    """Copy the annotations whose key starts with one of these."""
    from_: Annotated[tuple[Kind, ...], Field(min_length=1, max_length=5)] = Field(
        default=("Machine", "MachineDeployment"), alias="from"
    )
    """Where to copy from. An earlier kind wins. A MachineDeployment, or a MachinePool in its
    place, offers its template's metadata and then its own. InfrastructureMachine and Host need the
    manager's --infrastructure, and offer only labels."""


class Lookup(Spec):
    """A table in CSV, in a ConfigMap of the policy's namespace."""

    config_map: Annotated[str, Field(max_length=253, pattern=f"^{SUBDOMAIN_PATTERN}$")]
    """The ConfigMap's name. It must have the label capi-sync.io/inventory."""
    key: Annotated[str, Field(max_length=253, pattern="^[-._a-zA-Z0-9]+$")]
    """The table's key in its data, such as hosts.csv."""
    match: Annotated[str, Field(min_length=1, max_length=253)]
    """The column in which to find the field's value. Case and surrounding spaces are ignored."""
    take: Annotated[str, Field(min_length=1, max_length=253)]
    """The column that gives the label's value."""


class LabelFrom(Spec):
    """A label whose value is a field of another object."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                " || ".join(
                    [
                        f"(self.kind != 'Node' && self.fieldPath.matches(r\"^{_METADATA_PATH}$\"))",
                        f"(self.kind in {list(PROVIDER_KINDS)}"
                        f' && self.fieldPath.matches(r"^{PATH_PATTERN}$"))',
                    ]
                    + [
                        f"(self.kind == '{kind}' && self.fieldPath in {paths})"
                        for kind, paths in (_SPEC_PATHS | {"Node": _NODE_PATHS}).items()
                        if paths
                    ]
                ),
                _PATH_RULE,
            )
        )
    )

    key: LabelKey
    """The label's key on the Node."""
    kind: Literal[Kind, "Node"]
    """The Node's Machine, MachineDeployment (or MachinePool) or Cluster, the provider's machine or
    the host behind that, or the Node itself."""
    field_path: Annotated[
        str, Field(max_length=350, description=f"The field to read: {_PATH_RULE}.")
    ]
    lookup: Lookup | None = None
    """Replace the field's value by a cell of the row that has it."""
    transform: Annotated[tuple[Transform, ...], Field(max_length=2)] = ()
    """Steps after that. Sanitize drops accents, and turns punctuation and spaces into dashes."""
    default: LabelValue | None = None
    """The value if the object is there, and the field or the cell is empty or missing. A Node
    without a row gets it too, unless it already has another value, which then stays."""

    @field_validator("field_path")
    @classmethod
    def _readable(cls, path: str, info: ValidationInfo) -> str:
        if (kind := info.data.get("kind")) is None:
            return path
        if kind == "Node":
            known = path in _NODE_PATHS
        elif kind in PROVIDER_KINDS:
            known = bool(re.fullmatch(PATH_PATTERN, path))
        else:
            known = path in _SPEC_PATHS[kind] or bool(re.fullmatch(_METADATA_PATH, path))
        if not known:
            raise ValueError(_PATH_RULE)
        return path


class PolicyTaint(Spec):
    """A taint. Key and effect together identify it."""

    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """The taint's value, if any."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """NoExecute also evicts the running Pods that do not tolerate it."""

    @property
    def id(self) -> str:
        return f"{self.key}:{self.effect}"


class Rollout(Spec):
    batch_size: Annotated[int | str, *count_or_percentage(1)] | None = None
    """The most Nodes to disrupt per cluster and interval: a number, or a percentage rounded up."""
    interval: Duration | None = None
    """The time between batches, such as 2m. It is 1m if left out."""
    max_disrupted_nodes: Annotated[int | str, *count_or_percentage(0)] | None = None
    """The most Nodes of one cluster to disrupt in ten minutes: a number, or a percentage rounded
    down. Past it, the policy is held until `capi-sync approve`."""


def _writes(key: str) -> str:
    return (
        f"(has(self.labels) && {key} in self.labels)"
        f" || (has(self.labelsFrom) && self.labelsFrom.exists(l, l.key == {key}))"
        " || (has(self.propagate) && has(self.propagate.labelPrefixes)"
        f" && self.propagate.labelPrefixes.exists(p, {key}.startsWith(p)))"
    )


def _selects_own(field: str, key: str) -> tuple[str, str]:
    path = f"self.nodeSelector.{field}"
    rule = f"!has(self.nodeSelector) || !has({path}) || !{path}.exists(r, {_writes(key)})"
    return rule, _SELF_RULE


class PolicySpec(Spec):
    model_config = ConfigDict(
        json_schema_extra=rules(
            _selects_own("matchLabels", "r"), _selects_own("matchExpressions", "r.key")
        )
    )

    cluster_selector: LabelSelector
    """The Clusters to act on. {} is every Cluster in this namespace."""
    all_namespaces: StrictBool = False
    """Select Clusters in every namespace, and come before their own policies. Honoured only in
    capi-sync's system namespace."""
    machine_selector: LabelSelector | None = None
    """Act only on Nodes whose Machine matches. A Node without a Machine then does not match."""
    priority: Annotated[
        StrictInt, Field(ge=-MAX_INT32 - 1, le=MAX_INT32, json_schema_extra={"format": "int32"})
    ] = 0
    """Where policies want the same key, the higher priority wins, and then the earlier name."""
    propagate: Propagate | None = None
    """Copy labels and annotations to the Node from its Cluster API objects, by prefix. The keys by
    which tools such as Argo CD, Flux and Helm track their objects are never copied."""
    labels: Labels = Field(default_factory=dict)
    """Labels to set. They beat labelsFrom, which beats propagate."""
    labels_from: Annotated[
        tuple[LabelFrom, ...], _list_map("key"), _unique(lambda label: label.key)
    ] = ()
    """Labels to set from fields. If a value is missing or invalid, the last good one stays."""
    annotations: Annotations = Field(default_factory=dict)
    """Annotations to set."""
    taints: Annotated[
        tuple[PolicyTaint, ...], _list_map("key", "effect"), _unique(lambda taint: taint.id)
    ] = ()
    """Taints to set."""
    node_selector: LabelSelector | None = None
    """Act only on Nodes that match. It does not see labels that a policy created."""
    propagation: Literal["Always", "OnInitialization"] = "Always"
    """Always keeps the keys right. OnInitialization sets them once on each Node that is newer than
    the policy, and never restores or removes them."""
    conflict_policy: Literal["Report", "Adopt", "Force"] = "Report"
    """Report leaves a key that another writer holds. Adopt takes it over if it has the wanted value
    already, and Force overwrites it. With either, the policy later changes and removes it too."""
    deletion_policy: Literal["Delete", "Orphan"] = "Delete"
    """Whether deleting the policy removes its keys or leaves them."""
    mode: Literal["Enforce", "DryRun", "Paused"] = "Enforce"
    """DryRun only reports in status, and outranks nothing. Paused leaves its keys as they are."""
    rollout: Rollout | None = None
    """A budget on this policy's keys. It counts every kind of change that budgets can."""

    @field_validator("rollout")
    @classmethod
    def _empty_is_none(cls, rollout: Rollout | None) -> Rollout | None:
        # The CRD fills in {}, and a policy must have the same digest in a file as in the cluster.
        return None if rollout == Rollout() else rollout

    @field_validator("node_selector")
    @classmethod
    def _not_own(cls, selector: LabelSelector | None, info: ValidationInfo) -> LabelSelector | None:
        written = {*info.data.get("labels", ()), *(e.key for e in info.data.get("labels_from", ()))}
        propagate = info.data.get("propagate")
        for key, _, _ in selector.requirements if selector else ():
            if key in written or (propagate and key.startswith(propagate.label_prefixes)):
                raise ValueError(f"{key}: {_SELF_RULE}")
        return selector


class NodeLabelPolicy(ApiObject):
    """Keeps labels, annotations and taints on the Nodes that it selects, across clusters."""

    resource: ClassVar = Resource(GROUP, ("v1alpha1",), "NodeLabelPolicy", "nodelabelpolicies")

    spec: PolicySpec
    """Which Nodes get which keys, and how carefully."""
    status: Annotated[PolicyStatus | None, WithoutDefault] = None
    """How far the spec has reached the Nodes."""
