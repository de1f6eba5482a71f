"""The checks that stand between an object and its deletion."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from capi_sync import Client, Conflict, NotFound, Store
from capi_sync.api.meta import ObjectKey
from capi_sync.gc.objects import BY_NODE, NodeIdentity, PerNode
from capi_sync.gc.settings import NodeMapping, needs_a_match

WORKERS = 4
"""Objects in hand at once, for each kind in each cluster."""


class OrphanResult(StrEnum):
    DELETED = "Deleted"
    WOULD_DELETE = "WouldDelete"
    ALREADY_GONE = "AlreadyGone"
    NOT_ORPHANED = "NotOrphaned"
    TERMINATING = "Terminating"
    TOO_YOUNG = "TooYoung"
    CHANGED = "Changed"
    NO_NODES = "NoNodes"
    NO_MATCH = "NoMatch"
    PAUSED = "Paused"
    FAILED = "Failed"


@dataclass(frozen=True)
class OrphanCheck:
    """Decides on the objects of one cluster."""

    client: Client
    nodes: Store[Any]
    """Fully listed, but perhaps behind the server."""
    grace: float
    dry_run: bool
    may_delete: Callable[[], bool] = lambda: True
    departed: set[str] = field(default_factory=set)
    """Nodes that were seen to go, which is evidence even when none is left."""

    def suspects(self, obj: PerNode) -> bool:
        return bool(obj.node) and self.nodes.get(ObjectKey("", obj.node)) is None

    def grace_left(self, obj: PerNode) -> float:
        age = (datetime.now(UTC) - obj.metadata.creation_timestamp).total_seconds()
        # A server whose clock is ahead gives negative ages.
        return max(self.grace - age, 0) if self.grace else 0

    async def collect(
        self, obj: PerNode, mapping: NodeMapping, peers: Store[PerNode]
    ) -> OrphanResult:
        """Delete `obj` if it is certain to be an orphan. `peers` has all that `mapping` lists."""
        if not self.suspects(obj):
            return OrphanResult.NOT_ORPHANED
        if obj.metadata.deletion_timestamp is not None:
            return OrphanResult.TERMINATING
        if self.grace_left(obj):
            return OrphanResult.TOO_YOUNG
        # After a restore, the objects are back before any kubelet has registered again.
        if not len(self.nodes) and obj.node not in self.departed:
            return OrphanResult.NO_NODES
        # A kind that is not named after Nodes at all would look like nothing but orphans.
        if needs_a_match(mapping) and obj.node not in self.departed and not self._matches(peers):
            return OrphanResult.NO_MATCH
        if await self._exists(obj.node):
            return OrphanResult.NOT_ORPHANED
        if not self.may_delete():
            return OrphanResult.PAUSED
        return OrphanResult.WOULD_DELETE if self.dry_run else await self._delete(obj)

    def _matches(self, objects: Store[PerNode]) -> bool:
        return any(objects.has(BY_NODE, node.key.name) for node in self.nodes)

    async def _exists(self, node: str) -> bool:
        try:
            await self.client.get(NodeIdentity, ObjectKey("", node), metadata_only=True)
        except NotFound:
            return False
        return True

    async def _delete(self, obj: PerNode) -> OrphanResult:
        seen = obj.metadata
        try:
            # The UID alone would miss an object that has since been given to another Node.
            await self.client.delete(
                type(obj), obj.key, uid=seen.uid, resource_version=seen.resource_version
            )
        except NotFound:
            return OrphanResult.ALREADY_GONE
        except Conflict:
            return OrphanResult.CHANGED
        return OrphanResult.DELETED
