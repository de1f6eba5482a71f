"""A NodeLabelPolicy's status: counts and a few examples, never an entry for each Node."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from capi_sync.api.meta import Model

_BY_TYPE: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}


class _Status(Model):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Condition(_Status):
    """One aspect of the policy's state."""

    type: str
    """The aspect's name."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """Why, in one word."""
    message: str = ""
    """Why, with an example."""
    observed_generation: int | None = None
    """The generation that this is about."""
    last_transition_time: str = Field(default="", json_schema_extra={"format": "date-time"})
    """When the status last changed."""


class Hold(_Status):
    nodes: int
    """The Nodes that the held change would disrupt, in all clusters."""
    clusters: tuple[str, ...] = ()
    """The clusters that went past the limit, as namespace/name."""


class Approval(_Status):
    generation: int
    """The generation that was approved."""
    nodes: int
    """How many Nodes may be disrupted."""
    disrupted_nodes: int | None = None
    """How many have been."""


class PolicyStatus(_Status):
    observed_generation: int | None = None
    """The latest generation for which every Node of the connected clusters has been decided."""
    matched_nodes: int | None = None
    """The Nodes that the selectors match, in the connected clusters."""
    synced_nodes: int | None = None
    """The matched Nodes that have all that the policy wants."""
    conflicted_nodes: int | None = None
    """The matched Nodes on which another writer or source has a key with another value."""
    unreachable_clusters: int | None = None
    """The selected clusters that cannot be reached."""
    hold: Hold | None = None
    """Set while a change waits for `capi-sync approve`."""
    approval: Approval | None = None
    """Set while an approved change is being carried out."""
    conditions: Annotated[tuple[Condition, ...], Field(json_schema_extra=_BY_TYPE)] = ()
    """Ready is True only when this generation is on every matched Node. Otherwise its reason is the
    first that applies of ApprovalRequired, Conflict, InvalidValue, Unreachable and Progressing."""

    @property
    def ready(self) -> Condition | None:
        return next((each for each in self.conditions if each.type == "Ready"), None)
