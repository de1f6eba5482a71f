"""Whether Pods that must move find room: their requests against what the Nodes have left."""

import math
from collections import defaultdict

from capi_sync.impact.fit import NodeIndex, NodeSet
from capi_sync.impact.pods import Requests

_ONE_POD = ("pods", 1000)


class Room:
    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._free = [dict[str, float](node.allocatable) for node in index.nodes]
        self._too_full = defaultdict[tuple[str, int], NodeSet](int)
        """By request, the Nodes that are known to lack it. So no full Node is asked twice."""

    def take(self, node: str, requests: Requests, pods: int = 1) -> None:
        """A negative number gives room back, which must be done before any Pod is placed."""
        if (place := self._index.places.get(node)) is not None:
            free = self._free[place]
            for resource, amount in (_ONE_POD, *requests):
                free[resource] = self._left(place, resource) - amount * pods

    def place(self, nodes: NodeSet, requests: Requests, pods: int) -> tuple[int, list[str]]:
        """Put Pods on the first Nodes with room. Return how many found none, and what ran out."""
        wanted, open_nodes = (_ONE_POD, *requests), nodes
        for each in wanted:
            open_nodes &= ~self._too_full[each]
        while pods and open_nodes:
            place = open_nodes.bit_length() - 1
            lacking = [each for each in wanted if self._left(place, each[0]) < each[1]]
            for each in lacking:
                self._too_full[each] |= 1 << place
            if lacking:
                open_nodes ^= 1 << place
            else:
                self.take(self._index.nodes[place].name, requests)
                pods -= 1
        return pods, [each[0] for each in wanted if pods and self._too_full[each] & nodes]

    def large_enough(self, requests: Requests) -> NodeSet:
        """Return the Nodes that could hold such a Pod. Call this only while nothing is taken."""
        nodes, places = (1 << len(self._free)) - 1, range(len(self._free))
        for each in requests:
            if each not in self._too_full:
                bits = ("01"[self._left(place, each[0]) < each[1]] for place in reversed(places))
                self._too_full[each] = int("".join(bits) or "0", 2)
            nodes &= ~self._too_full[each]
        return nodes

    def _left(self, place: int, resource: str) -> float:
        # A Node whose kubelet has reported nothing yet is not known to be full.
        reported = "pods" in self._index.nodes[place].allocatable
        return self._free[place].get(resource, 0 if reported else math.inf)
