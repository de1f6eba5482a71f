"""Which Nodes fit a Pod, by the rules of kube-scheduler's filters.

A set of Nodes is an integer with one bit for each. A Pod is then judged against all Nodes in a few
operations, and Pods that each need their own Node do not cost Pods times Nodes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from capi_sync.api.pods import NodeRequirement, NodeTerm, NodeTerms, Toleration
from capi_sync.api.syntax import label_value_error
from capi_sync.impact.pods import Constraints

NodeSet = int
_WORTH_KEEPING = 32
"""A set takes a bit for every Node, so one with fewer members is made again when it is needed."""


class NodeTaint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


CORDON = NodeTaint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeKeys(NamedTuple):
    name: str
    labels: Mapping[str, str]
    taints: frozenset[NodeTaint]
    allocatable: Mapping[str, int]
    """In thousandths. It is empty if that is not known."""


def tolerates(toleration: Toleration, taint: NodeTaint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return _compares(taint.value, toleration.operator, toleration.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def _compares(value: str, operator: str, bound: str) -> bool:
    if not all(each.isascii() and each.isdigit() and len(each) < 64 for each in (value, bound)):
        return False
    a, b = int(value), int(bound)
    return max(a, b) < 2**63 and (a > b if operator == "Gt" else a < b)


class NodeIndex:
    def __init__(self, nodes: Sequence[NodeKeys], offered: Collection[str]) -> None:
        """A resource that is not `offered` comes by other means, and so rules no Node out."""
        self._offered = offered
        self.nodes, self._all = nodes, (1 << len(nodes)) - 1
        self.places = {node.name: place for place, node in enumerate(nodes)}
        self._labels: defaultdict[str, defaultdict[str, list[int]]]
        self._labels = defaultdict(lambda: defaultdict(list))
        self._taints: defaultdict[NodeTaint, list[int]] = defaultdict(list)
        for place, node in enumerate(nodes):
            for key, value in node.labels.items():
                self._labels[key][value].append(place)
            for taint in node.taints:
                if taint.effect != "PreferNoSchedule":
                    self._taints[taint].append(place)
        self._known: dict[object, NodeSet] = {}

    def has(self, nodes: NodeSet, name: str) -> bool:
        return name in self.places and bool(nodes >> self.places[name] & 1)

    def fitting(self, constraints: Constraints) -> NodeSet:
        nodes = self.selected(constraints) & self.tolerated(constraints.tolerations)
        for key in constraints.topology_keys:
            nodes &= self._with(key, "Exists")
        for terms in constraints.volumes:
            nodes &= self._matching(terms, with_name=False)
        for name in constraints.resources:
            nodes &= self._offering(name)
        return nodes

    def members(self, nodes: NodeSet) -> Iterator[NodeKeys]:
        bits = reversed(f"{nodes:b}")
        return (node for node, bit in zip(self.nodes, bits, strict=False) if bit == "1")

    def selected(self, constraints: Constraints) -> NodeSet:
        """Return the Nodes that its nodeSelector and its node affinity choose."""
        nodes = self._all
        for key, value in constraints.node_selector:
            nodes &= self._with(key, "In", (value,))
        if constraints.node_affinity is not None:
            nodes &= self._matching(constraints.node_affinity, with_name=True)
        return nodes

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> NodeSet:
        if tolerations not in self._known:
            self._known[tolerations] = self._all ^ self._set(
                places
                for taint, places in self._taints.items()
                if not any(tolerates(each, taint) for each in tolerations)
            )
        return self._known[tolerations]

    def obstacles(
        self, constraints: Constraints, name: str, keys: Collection[str]
    ) -> Iterator[str]:
        """Say why a Node does not fit. `keys` are its labels that have changed."""
        node = self.nodes[self.places[name]]

        def unmet(whose: str, terms: NodeTerms | None, with_name: bool) -> Iterator[str]:
            if terms is not None and not self.has(self._matching(terms, with_name), name):
                used = {each.key for term in terms for each in term.match_expressions}
                yield f"{whose} node affinity depends on {', '.join(sorted(used & {*keys}))}"

        for key, value in constraints.node_selector:
            if node.labels.get(key) != value:
                yield f"it needs {key}={value}"
        yield from unmet("its", constraints.node_affinity, with_name=True)
        for terms in constraints.volumes:
            yield from unmet("its volume's", terms, with_name=False)
        for key in constraints.topology_keys:
            if key not in node.labels:
                yield f"it needs the topology label {key}"
        for resource in constraints.resources:
            if not self.has(self._offering(resource), name):
                yield f"it needs the resource {resource}"
        for taint in sorted(node.taints & self._taints.keys()):
            if not any(tolerates(each, taint) for each in constraints.tolerations):
                yield f"it does not tolerate {taint}"

    def _offering(self, resource: str) -> NodeSet:
        if resource not in self._known:
            having = [place for place, n in enumerate(self.nodes) if resource in n.allocatable]
            self._known[resource] = self._set([having]) if resource in self._offered else self._all
        return self._known[resource]

    def _matching(self, terms: NodeTerms, with_name: bool) -> NodeSet:
        nodes = 0
        for term in terms:
            nodes |= self._term(term, with_name)
        return nodes

    def _term(self, term: NodeTerm, with_name: bool) -> NodeSet:
        """The scheduler matches a volume against a Node's labels alone, so its fields all match."""
        nodes = self._all if term.match_expressions or term.match_fields else 0
        for requirement in term.match_expressions:
            nodes &= self._meeting(requirement)
        for field in term.match_fields if with_name else ():
            named = self._set([self.places[each]] for each in field.values if each in self.places)
            nodes &= named if field.operator == "In" else self._all ^ named
        return nodes

    def _meeting(self, requirement: NodeRequirement) -> NodeSet:
        key, operator, values = requirement.key, requirement.operator, requirement.values
        if any(map(label_value_error, values)):
            return 0  # The scheduler cannot parse the term, and so passes over it.
        if opposite := {"NotIn": "In", "DoesNotExist": "Exists"}.get(operator):
            return self._all ^ self._with(key, opposite, values)
        return self._with(key, operator, values)

    def _with(self, key: str, operator: str, values: tuple[str, ...] = ()) -> NodeSet:
        if (known := self._known.get((key, operator, values))) is not None:
            return known
        by_value: Mapping[str, list[int]] = self._labels.get(key, {})
        chosen: Iterable[str] = ()
        if operator == "In":
            chosen = (each for each in values if each in by_value)
        elif operator == "Exists":
            chosen = by_value
        elif operator in ("Gt", "Lt") and len(values) == 1:
            chosen = (each for each in by_value if _compares(each, operator, values[0]))
        lists = [by_value[each] for each in chosen]
        nodes = self._set(lists)
        if operator != "In" or sum(map(len, lists)) >= _WORTH_KEEPING:
            self._known[key, operator, values] = nodes
        return nodes

    def _set(self, lists: Iterable[list[int]]) -> NodeSet:
        members = [place for places in lists for place in places]
        if len(members) < _WORTH_KEEPING:
            return sum(1 << place for place in set(members))
        bits = bytearray(len(self.nodes) // 8 + 1)
        for place in members:
            bits[place >> 3] |= 1 << (place & 7)
        return int.from_bytes(bits, "little")
