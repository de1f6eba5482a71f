"""Each Node's latest status with each policy, and which Nodes are still to be decided."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from capi_sync.api.meta import ObjectKey
from capi_sync.planning.context import NodeKey
from capi_sync.planning.policy_status import PolicyNodeStatus


@dataclass
class _ClusterTally:
    undecided: OrderedDict[str, int] = field(default_factory=OrderedDict)
    """Each queued Node, with the round in which it was queued, oldest first."""
    statuses: dict[str, dict[str, PolicyNodeStatus]] = field(default_factory=dict)
    """By policy, then by Node."""
    barriers: dict[str | None, int] = field(default_factory=dict)
    """By policy, or None for all: the last round whose Nodes it must wait for."""
    left_behind: frozenset[str] = frozenset()
    """The policies that had keys here when the connection ended."""


class PolicyStatusIndex:
    """Waiting for a round, not for an empty queue, keeps a busy cluster from stalling status."""

    def __init__(self) -> None:
        self._clusters: dict[ObjectKey, _ClusterTally] = {}
        self._round = 0
        self.on_change: Callable[[str], None] = lambda _: None
        """Called with a policy's name when its status on a Node changes."""

    def queued(self, key: NodeKey) -> None:
        self._of(key.cluster).undecided.setdefault(key.name, self._round)

    def wait_for_queued(self, cluster: ObjectKey, policy: str | None = None) -> None:
        """Count a policy, or all, as undecided until the Nodes that are queued now are decided."""
        self._of(cluster).barriers[policy] = self._round
        self._round += 1

    def decided(self, cluster: ObjectKey, policy: str) -> bool:
        tally = self._of(cluster)
        barrier = max(tally.barriers.get(None, -1), tally.barriers.get(policy, -1))
        return next(iter(tally.undecided.values()), barrier + 1) > barrier

    def taken(self, key: NodeKey) -> None:
        if key.cluster in self._clusters:
            self._clusters[key.cluster].undecided.pop(key.name, None)

    def record(self, key: NodeKey, statuses: Mapping[str, PolicyNodeStatus]) -> None:
        by_policy = self._of(key.cluster).statuses
        before = {policy for policy, nodes in by_policy.items() if key.name in nodes}
        for policy in before.union(statuses):
            nodes = by_policy.setdefault(policy, {})
            old, new = nodes.get(key.name), statuses.get(policy)
            if old == new:
                continue
            if new is not None:
                nodes[key.name] = new
                if new.waiting and not (old and old.waiting):
                    # The same event may disrupt more Nodes, and the limit must see them all.
                    self.wait_for_queued(key.cluster, policy)
            else:
                del nodes[key.name]
                if not nodes:
                    del by_policy[policy]
            self.on_change(policy)

    def statuses(self, cluster: ObjectKey, policy: str) -> dict[str, PolicyNodeStatus]:
        return self._of(cluster).statuses.get(policy, {})

    def left_behind(self, cluster: ObjectKey, policy: str) -> bool:
        return policy in self._of(cluster).left_behind

    def restart(self, cluster: ObjectKey, *, connected: bool) -> None:
        old = self._of(cluster)
        holding = (
            p for p, nodes in old.statuses.items() if any(s.in_ledger for s in nodes.values())
        )
        left_behind = frozenset() if connected else old.left_behind.union(holding)
        self._clusters[cluster] = _ClusterTally(left_behind=left_behind)

    def forget_cluster(self, cluster: ObjectKey) -> None:
        self._clusters.pop(cluster, None)

    def forget_policy(self, policy: str) -> None:
        for tally in self._clusters.values():
            tally.barriers.pop(policy, None)

    def _of(self, cluster: ObjectKey) -> _ClusterTally:
        if cluster not in self._clusters:
            self._clusters[cluster] = _ClusterTally()
        return self._clusters[cluster]
