"""One cluster's Nodes by policy: their latest status, and which are still to be decided.

A policy's status may speak only once every Node that its change can affect has been decided. A
busy cluster's queue is never empty, so the policy waits only for the Nodes that were queued up to
the round in which it changed.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import takewhile

from capi_sync.sources.policy.node_status import PolicyNodeStatus
from capi_sync.sources.policy.summary import Tally, tally


class PolicyStatusIndex:
    def __init__(self) -> None:
        self._statuses: dict[str, dict[str, PolicyNodeStatus]] = {}
        """By policy, then by Node."""
        self._tallies: dict[str, Tally] = {}
        """Kept until a status changes, since most of a large fleet's clusters are still."""
        self._undecided: OrderedDict[str, int] = OrderedDict()
        """Each queued Node, with the round in which it was queued, oldest first."""
        self._barriers: dict[str | None, int] = {}
        """By policy, or None for all: the last round whose Nodes it must wait for."""
        self._round = 0

    def queued(self, node: str) -> None:
        self._undecided.setdefault(node, self._round)

    def taken(self, node: str) -> None:
        self._undecided.pop(node, None)

    def wait_for_queued(self, policy: str | None = None) -> None:
        """Count a policy, or all, as undecided until the Nodes that are queued now are decided."""
        self._barriers[policy] = self._round
        self._round += 1

    def decided(self, policy: str) -> bool:
        return next(self.awaited(policy), None) is None

    def awaited(self, policy: str) -> Iterator[str]:
        barrier = max(self._barriers.get(None, -1), self._barriers.get(policy, -1))
        return takewhile(lambda node: self._undecided[node] <= barrier, self._undecided)

    def record(self, node: str, statuses: Mapping[str, PolicyNodeStatus]) -> list[str]:
        """Return the policies whose status on the Node has changed."""
        changed = []
        before = {policy for policy, nodes in self._statuses.items() if node in nodes}
        for policy in before.union(statuses):
            nodes = self._statuses.setdefault(policy, {})
            old, new = nodes.get(node), statuses.get(policy)
            if old == new:
                continue
            changed.append(policy)
            self._tallies.pop(policy, None)
            if new is not None:
                nodes[node] = new
            else:
                del nodes[node]
                if not nodes:
                    del self._statuses[policy]
        return changed

    def statuses(self, policy: str) -> dict[str, PolicyNodeStatus]:
        return self._statuses.get(policy, {})

    def tally(self, policy: str) -> Tally:
        if policy not in self._tallies:
            self._tallies[policy] = tally(self.statuses(policy))
        return self._tallies[policy]

    def in_ledgers(self) -> frozenset[str]:
        """Return the policies that have keys in this cluster."""
        found = self._statuses.items()
        return frozenset(name for name, nodes in found if any(s.in_ledger for s in nodes.values()))

    def forget(self, policy: str) -> None:
        self._barriers.pop(policy, None)
        self._tallies.pop(policy, None)
