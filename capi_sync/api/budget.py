"""NodeChangeBudget. The CRD is generated from these models, docstrings included."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    WithJsonSchema,
    model_validator,
)

from capi_sync.api.meta import Model, Resource
from capi_sync.api.objects import ApiObject, Condition, Conditions
from capi_sync.api.policy import GROUP
from capi_sync.api.policy_status import UsedApprovals, WithoutDefault
from capi_sync.api.schema import (
    MAX_INT32,
    Duration,
    DurationOrZero,
    Spec,
    count_or_percentage,
    refusing,
    rules,
)
from capi_sync.api.selector import LabelSelector
from capi_sync.api.syntax import NAME_PATTERN, label_value_error

ChangeKind = Literal[
    "LabelChanged",
    "LabelRemoved",
    "TaintRemoved",
    "NoExecuteAdded",
    "NoScheduleAdded",
    "ResourceReduced",
    "PodsHarmed",
]
DEFAULT_COUNTS: tuple[ChangeKind, ...] = get_args(ChangeKind)

BUILT_IN = "workloads"
"""The name of the budget that the manager keeps in the system namespace."""
BUDGET_FINALIZER = f"{GROUP}/guard"

APPROVED_CHANGE = f"{GROUP}/approved-change"
"""The annotation by which a policy or a budget is approved from Git. It holds a change's ID."""
CHANGE_ID = r"((?:[0-9a-f]{8})+)-([1-9][0-9]{0,8})"

_LIMITS = "maxDisruptedNodes", "batchSize", "maxStrandedWorkloads"
_LIMITS_SOMETHING = " || ".join(
    [*(f"has(self.{each})" for each in _LIMITS), "(has(self.stages) && size(self.stages) > 0)"]
)
_LIMIT_RULE = (
    "the budget limits nothing. Set maxDisruptedNodes, batchSize, maxStrandedWorkloads or stages"
)
_NAMES_RULE = "two stages have the same name"
MOST_STAGES = 8


def _name_error(name: str) -> str | None:
    valid = name and not label_value_error(name)
    return None if valid else "must be at most 63 letters, digits, '-', '_' or '.', such as canary"


_StageName = Annotated[
    str,
    refusing(_name_error, 63),
    WithJsonSchema({"type": "string", "maxLength": 63, "pattern": f"^{NAME_PATTERN}$"}),
]


class Stage(Spec):
    """Some of the budget's Clusters, which get a change before those of later stages."""

    name: _StageName
    """What messages call it, such as canary."""
    cluster_selector: LabelSelector
    """Its Clusters, less those that an earlier stage selects."""
    soak: DurationOrZero | None = None
    """How long they are watched after their last Node has changed, such as 30m."""


def _named_apart(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    if len({each.name for each in stages}) < len(stages):
        raise ValueError(_NAMES_RULE)
    return stages


Stages = Annotated[
    tuple[Stage, ...],
    Field(
        max_length=MOST_STAGES,
        json_schema_extra=rules(("self.all(a, self.exists_one(b, a.name == b.name))", _NAMES_RULE)),
    ),
    AfterValidator(_named_apart),
]


class BudgetSpec(Spec):
    model_config = ConfigDict(json_schema_extra=rules((_LIMITS_SOMETHING, _LIMIT_RULE)))

    cluster_selector: LabelSelector
    """The Clusters to guard. {} is every Cluster in this namespace."""
    all_namespaces: StrictBool = False
    """Select Clusters in every namespace. Honoured only in capi-sync's system namespace."""
    max_disrupted_nodes: Annotated[int | str, *count_or_percentage(0)] | None = None
    """The most Nodes of one cluster to disrupt in ten minutes: a number, or a percentage of its
    Nodes rounded up. A change that would pass it is held until `capi-sync approve`."""
    max_stranded_workloads: Annotated[StrictInt, Field(ge=0, le=MAX_INT32)] | None = None
    """A change is held if it strands more workloads than this. It strands one by taking more than
    half of the Nodes that match it, such as the last one."""
    batch_size: Annotated[int | str, *count_or_percentage(1)] | None = None
    """The most Nodes to disrupt per cluster and interval: a number, or a percentage rounded up."""
    interval: Duration | None = None
    """The time between batches, such as 2m. It is 1m if left out."""
    counts: Annotated[tuple[ChangeKind, ...], Field(min_length=1, max_length=7)] = DEFAULT_COUNTS
    """The kinds of change that disrupt a Node. A taint's new value counts as adding it.
    PodsHarmed is any change after which one of the Node's Pods is evicted or no longer fits it."""
    stages: Stages = ()
    """The order in which Clusters get any change to existing Nodes. A Cluster belongs to the first
    stage that selects it, and the rest go last."""
    health_timeout: Duration | None = None
    """How long a change waits for its Nodes and workloads to be healthy, or for an eviction, before
    it is held. Of a cluster's budgets, the shortest that is set counts. It is 10m if none is."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        limits = {self.max_disrupted_nodes, self.batch_size, self.max_stranded_workloads}
        if limits == {None} and not self.stages:
            raise ValueError(_LIMIT_RULE)
        return self


class _Status(Model):
    model_config = ConfigDict(use_attribute_docstrings=True)


class BudgetHold(_Status):
    nodes: int
    """The Nodes that the held changes would disrupt."""
    clusters: tuple[str, ...] = ()
    """The clusters that went past the limit, as namespace/name."""
    changes: tuple[str, ...] = ()
    """What is held, each as the kind of change and the key. If this is empty, everything is."""


class BudgetStatus(_Status):
    observed_generation: int | None = None
    """The generation that the manager enforces. It is -1 until there is one."""
    hold: BudgetHold | None = None
    """Set while a change waits for `capi-sync approve`."""
    used_approvals: UsedApprovals | None = None
    """Keeps an approval from Git from working twice, even if the annotations are replaced."""
    conditions: Conditions = ()
    """Ready is True while the budget is enforced and holds nothing."""

    @property
    def ready(self) -> Condition | None:
        return next((each for each in self.conditions if each.type == "Ready"), None)


class NodeChangeBudget(ApiObject):
    """Limits how many Nodes of a cluster capi-sync disrupts, whatever the source of the keys."""

    resource: ClassVar = Resource(GROUP, ("v1alpha1",), "NodeChangeBudget", "nodechangebudgets")

    spec: BudgetSpec
    """Which clusters are guarded, and how tightly."""
    status: Annotated[BudgetStatus | None, WithoutDefault] = None
    """Whether a change is held."""


def built_in_manifest(system_namespace: str) -> dict[str, Any]:
    spec = {
        "clusterSelector": {},
        "allNamespaces": True,
        "counts": ["PodsHarmed"],
        "maxDisruptedNodes": "10%",
        "maxStrandedWorkloads": 0,
        "batchSize": "10%",
        "interval": "30s",
    }
    resource, metadata = (
        NodeChangeBudget.resource,
        {"name": BUILT_IN, "namespace": system_namespace},
    )
    type_meta = {"apiVersion": resource.api_version(), "kind": resource.kind}
    return type_meta | {"metadata": metadata, "spec": spec}
