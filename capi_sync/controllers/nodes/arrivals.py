"""Which Nodes are new to a policy. A new Node has no Pods to lose, so it never waits."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.planning.context import NodeKey
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.sources.policy.prepared import Policy

YOUTH = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class _Seen:
    policy: int
    generation: int
    made: datetime | None
    observed: bool
    """An earlier manager had acted on this generation already."""


class _Joined(NamedTuple):
    moment: int
    taints: frozenset[str]


class Arrivals:
    """Orders Nodes and policies as they were seen, since their timestamps are whole seconds."""

    def __init__(self) -> None:
        self._moments = count(1)
        self._policies: dict[str, _Seen] = {}
        self._nodes: dict[ObjectKey, dict[str, _Joined | None]] = {}
        """The Nodes not yet brought up to date, each with when it joined, if that was seen."""

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        if new is None:
            self._policies.pop(old.name if old else "", None)
            return
        metadata, status = new.object.metadata, new.object.status
        same = old is not None and old.object.metadata.uid == metadata.uid
        if old and same and old.object.metadata.generation == metadata.generation:
            return
        now = next(self._moments)
        observed = status is not None and status.observed_generation == metadata.generation
        first = self._policies[new.name].policy if same else now
        self._policies[new.name] = _Seen(first, now, metadata.creation_timestamp, observed)

    def connected(self, cluster: ObjectKey, nodes: list[Node]) -> None:
        self._nodes.pop(cluster, None)
        if young := [node.metadata.name for node in nodes if _young(node)]:
            self._nodes[cluster] = dict.fromkeys(young)

    def joined(self, key: NodeKey, node: Node) -> None:
        taints = frozenset(taint.id for taint in node.spec.taints)
        self._nodes.setdefault(key.cluster, {})[key.name] = _Joined(next(self._moments), taints)

    def registered_taints(self, key: NodeKey) -> frozenset[str] | None:
        joined = self._nodes.get(key.cluster, {}).get(key.name)
        return joined.taints if joined else None

    def settled(self, key: NodeKey) -> None:
        self._nodes.get(key.cluster, {}).pop(key.name, None)

    def joined_after(self, key: NodeKey, policy: str) -> bool:
        joined = self._nodes.get(key.cluster, {}).get(key.name)
        return joined is not None and joined.moment > self._policies[policy].policy

    def is_new(self, key: NodeKey, node: Node, ledger: Ledger, policy: str) -> bool:
        nodes, seen = self._nodes.get(key.cluster, {}), self._policies[policy]
        if key.name not in nodes or not _young(node):
            return False
        if (joined := nodes[key.name]) is not None:
            return joined.moment > seen.generation
        # It was there when the cluster connected, so it may have joined while nobody watched.
        born, made = node.metadata.creation_timestamp, seen.made
        return seen.observed and not ledger.sources and bool(born and made and born > made)


def _young(node: Node) -> bool:
    born = node.metadata.creation_timestamp
    return born is not None and datetime.now(UTC) - born < YOUTH
