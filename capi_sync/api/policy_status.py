"""A NodeLabelPolicy's status: counts and a few examples, never an entry for each Node."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict

from capi_sync.api.meta import Model
from capi_sync.api.objects import Condition, Conditions, list_map
from capi_sync.api.text import printable

NOT_OBSERVED = -1
"""The CRDs' default for `status.observedGeneration`. In the models it is None, as is its status."""


def _without_default(status: object) -> object:
    if isinstance(status, dict) and status.get("observedGeneration") == NOT_OBSERVED:
        return {name: each for name, each in status.items() if name != "observedGeneration"} or None
    return status


WithoutDefault = BeforeValidator(_without_default)


class _Status(Model):
    model_config = ConfigDict(use_attribute_docstrings=True)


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

    def same(self, other: "Approval") -> bool:
        return (self.generation, self.nodes) == (other.generation, other.nodes)


class UsedApprovals(_Status):
    ended: tuple[str, ...] = ()
    """A digest of each of the latest approvals from Git that are used up."""
    begun: str | None = None
    """The digest of the one that is being carried out."""


class ShardStatus(_Status):
    """One process's part of the status. The fields that the status also has mean the same."""

    name: str
    """The shard's name, or empty for the process that has none."""
    clusters: str = ""
    """A fingerprint of the Clusters that this entry is about."""
    observed_generation: int | None = None
    """The generation for which the shard has decided every Node."""
    matched_nodes: int = 0
    """The Nodes that the selectors match."""
    synced_nodes: int = 0
    """The matched Nodes that have all that the policy wants."""
    conflicted_nodes: int = 0
    """The matched Nodes with a conflict."""
    unreachable_clusters: int = 0
    """The selected clusters that cannot be reached."""
    waiting_nodes: int = 0
    """The Nodes that are still to be disrupted."""
    released: bool = False
    """The policy is being deleted, and this shard no longer needs its finalizer."""
    reason: str = ""
    """What Ready would say of this shard alone."""
    message: Annotated[str, AfterValidator(printable)] = ""
    """Why, with an example."""
    hold: Hold | None = None
    """Set while a change to this shard's Nodes waits for approval."""
    approval: Approval | None = None
    """The approval, and how much of it this shard has used."""


class PolicyStatus(_Status):
    observed_generation: int | None = None
    """The latest generation for which every Node of the connected clusters has been decided.
    It is -1 until there is one."""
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
    used_approvals: UsedApprovals | None = None
    """Keeps an approval from Git from working twice, even if the annotations are replaced."""
    let_through: str | None = None
    """A copy of the annotation capi-sync.io/let-through, in case the annotations are replaced."""
    shards: Annotated[tuple[ShardStatus, ...], list_map("name")] = ()
    """Each shard's part, if any Cluster within the policy's reach belongs to a shard."""
    conditions: Conditions = ()
    """Ready is True only when this generation is on every matched Node. Otherwise its reason is the
    first that applies of Unhealthy, ApprovalRequired, Conflict, InvalidValue, Unreachable and
    Progressing."""

    @property
    def ready(self) -> Condition | None:
        return next((each for each in self.conditions if each.type == "Ready"), None)

    def part(self, shard: str) -> ShardStatus:
        """Return what a process last stored. Without shards, that is the whole status."""
        for entry in self.shards:
            if entry.name == shard:
                return entry
        if shard:
            return ShardStatus(name=shard)
        return ShardStatus(
            name="",
            observed_generation=self.observed_generation,
            hold=self.hold,
            approval=self.approval,
        )
