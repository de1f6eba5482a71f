"""NodeChange. The CRD is generated from these models, docstrings included."""

from typing import ClassVar, Literal

from pydantic import ConfigDict

from capi_sync.api.meta import Model, Resource
from capi_sync.api.objects import ApiObject
from capi_sync.api.policy import GROUP

Phase = Literal["Held", "Paused", "Progressing", "Withdrawn", "Superseded", "Done"]
OPEN: tuple[Phase, ...] = "Held", "Paused", "Progressing"

NEW_POLICY = "null"
"""The `earlierSpec` of a policy that did not exist before."""
MOST_NAMES, MOST_KEYS, MOST_IMPACT = 2000, 64, 30


class _Part(Model):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ChangeSpec(_Part):
    source: str
    """What wants the change, as a Node's ledger names it. For a key of Machines, the first one."""
    key: str = ""
    """Set if this is all that is to happen to one key, as in `label example.com/pool`."""
    version: str = ""
    """A digest of the policy's or the feature rule's spec, or `deleted`."""
    started_at: str = ""
    """When the manager first saw it."""
    author: str = ""
    """The field manager that made the edit, if that is known."""
    earlier_spec: str = ""
    """For an edit of a policy, its spec before that, as JSON. It is `null` for a new policy."""


class ChangedKey(_Part):
    type: str
    """label, annotation, taint or resource."""
    key: str
    """A taint's is key:Effect."""
    old: str | None = None
    """Left out if the key is added."""
    new: str | None = None
    """Left out if the key is removed."""
    withdrawn: bool | None = None
    """True if this value was reverted before it had reached every Node that was to get it."""


class ClusterProgress(_Part):
    name: str
    """The Cluster, as namespace/name."""
    phase: Phase
    """How the change stands there."""
    stage: str = ""
    """Its stage, if a budget has stages."""
    place: int = 0
    """The place of that stage in their order, from 0."""
    done: int = 0
    """The Nodes that have been changed."""
    waiting: int = 0
    """The Nodes that are still to be."""
    why: str = ""
    """What it waits for there."""
    nodes: tuple[str, ...] = ()
    """Their names. One record has at most 2,000."""


class ChangeImpact(_Part):
    cluster: str
    """As namespace/name."""
    workload: str
    """Such as `DaemonSet gpu/driver`, or a key with a known effect."""
    effect: str
    """As in a plan."""
    pods: int = 0
    """How many suffer it."""
    reason: str = ""
    """Why."""


class ChangeStatus(_Part):
    phase: Phase = "Progressing"
    """Held, Paused and Progressing are open. The others have ended."""
    nodes: str = ""
    """How many Nodes have been changed, of how many, as in 0/140."""
    why: str = ""
    """What it waits for."""
    message: str = ""
    """What to do about that."""
    held_by: tuple[str, ...] = ()
    """The budgets and policies whose approval it needs."""
    held_since: str = ""
    """When it was last held."""
    approved_by: str = ""
    """The user who ran `capi-sync approve`, or Git."""
    ended_at: str = ""
    """An ended record is kept for 30 days."""
    keys: tuple[ChangedKey, ...] = ()
    """What changes: at most 64 keys and values."""
    impact: tuple[ChangeImpact, ...] = ()
    """What it does to Pods: at most the 30 worst."""
    clusters: tuple[ClusterProgress, ...] = ()
    """Each cluster's progress."""


class NodeChange(ApiObject):
    """The record of one change to existing Nodes. Editing or deleting it lets nothing through."""

    resource: ClassVar = Resource(GROUP, ("v1alpha1",), "NodeChange", "nodechanges")

    spec: ChangeSpec
    """What the change is."""
    status: ChangeStatus = ChangeStatus()
    """How far it has come."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.spec.key or self.spec.source, self.spec.version

    @property
    def is_open(self) -> bool:
        return self.status.phase in OPEN
