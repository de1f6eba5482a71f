"""Which workloads a change to one cluster's Nodes would evict, or leave with no Node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from capi_sync.api.core import Node
from capi_sync.api.pods import Toleration
from capi_sync.api.text import some
from capi_sync.decision.keys import Key, KeyValue
from capi_sync.impact.fit import CORDON, NodeIndex, NodeKeys, Taint, tolerates
from capi_sync.impact.pods import ClusterPods, Constraints, PodGroup

Effect = Literal["Evicted", "Unschedulable"]


class Impact(NamedTuple):
    cluster: str
    namespace: str
    kind: str
    name: str
    """Of the top owner, or else of the Pod."""
    effect: Effect
    pods: int
    reason: str


def bears_on_pods(key: Key) -> bool:
    """A new label does too, since node affinity can ask for its absence."""
    return key.type == "label" or (
        key.type == "taint" and not key.name.endswith(":PreferNoSchedule")
    )


def impact_of(
    cluster: str,
    nodes: Iterable[Node],
    changes: Mapping[str, Sequence[KeyValue]],
    pods: ClusterPods,
) -> list[Impact]:
    """`changes` has, by Node, each key with its new value."""
    judge = _Judge(nodes, changes, pods)
    found: defaultdict[tuple[str, str, str, Effect], Counter[str]] = defaultdict(Counter)
    for group in pods.groups:
        for effect, reason, number in judge.effects(group):
            found[group.namespace, group.kind, group.name, effect][reason] += number
    return [
        Impact(cluster, *where, reasons.total(), some(sorted(reasons), 2, "; "))
        for where, reasons in sorted(found.items())
    ]


class _Judge:
    def __init__(
        self, nodes: Iterable[Node], changes: Mapping[str, Sequence[KeyValue]], pods: ClusterPods
    ) -> None:
        before = sorted(map(_keys_of, nodes), key=lambda node: node.name)
        after = [_changed(node, changes.get(node.name, ())) for node in before]
        self._before, self._after = NodeIndex(before), NodeIndex(after)
        self._changes, self._constraints = changes, pods.constraints
        self._templates = {(e.namespace, e.name): e.constraints for e in pods.daemon_sets}
        self._evicting = {
            new.name: added
            for old, new in zip(before, after, strict=True)
            if (added := frozenset(t for t in new.taints - old.taints if t.effect == "NoExecute"))
        }
        # Pods that share their constraints are judged once.
        self._evictions: dict[tuple[int, frozenset[Taint]], str] = {}
        self._stranded: dict[int, str] = {}

    def effects(self, group: PodGroup) -> Iterator[tuple[Effect, str, int]]:
        if group.daemon_set:
            yield from self._on_their_nodes(group)
            return
        for node in group.nodes if self._evicting else ():
            if reason := self._eviction(group.constraints, node):
                yield "Evicted", reason, 1
        if group.constraints not in self._stranded:
            self._stranded[group.constraints] = self._stranding(group.constraints)
        if reason := self._stranded[group.constraints]:
            yield "Unschedulable", reason, len(group.nodes)

    def _eviction(self, constraints: int, node: str) -> str:
        if (taints := self._evicting.get(node)) is None:
            return ""
        if (constraints, taints) not in self._evictions:
            tolerations = self._constraints[constraints].tolerations
            self._evictions[constraints, taints] = _evicted_by(taints, tolerations)
        return self._evictions[constraints, taints]

    def _stranding(self, place: int) -> str:
        constraints = self._constraints[place]
        if self._after.fitting(constraints) or not (fit := self._before.fitting(constraints)):
            return ""
        return self._obstacle(constraints, self._before.nodes[fit.bit_length() - 1].name)

    def _on_their_nodes(self, group: PodGroup) -> Iterator[tuple[Effect, str, int]]:
        """A DaemonSet's Pod is never moved. It is deleted, or not made again after a restart."""
        before, after, own = self._before, self._after, self._constraints[group.constraints]
        place = self._templates.get((group.namespace, group.daemon_set), group.constraints)
        template = self._constraints[place]
        selected = before.selected(template)
        dropped = selected & ~after.selected(template)
        unfit = selected & before.fitting(own) & ~after.fitting(own)
        for node in group.nodes:
            if before.has(dropped, node):
                why = self._obstacle(template, node)
                yield "Evicted", f"the DaemonSet no longer selects the Node, since {why}", 1
            elif reason := self._eviction(group.constraints, node):
                yield "Evicted", reason, 1
            elif taint := self._shunned(template, node):
                yield "Evicted", f"the DaemonSet's template does not tolerate {taint}", 1
            elif before.has(unfit, node):
                yield "Unschedulable", self._obstacle(own, node), 1

    def _shunned(self, template: Constraints, node: str) -> Taint | None:
        """The DaemonSet's controller goes by the template, which may be newer than the Pod."""
        for taint in sorted(self._evicting.get(node, ())):
            if not any(tolerates(each, taint) for each in template.tolerations):
                return taint
        return None

    def _obstacle(self, constraints: Constraints, node: str) -> str:
        keys = [key.name for key, _ in self._changes[node] if key.type == "label"]
        return next(self._after.obstacles(constraints, node, keys))


def _evicted_by(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> str:
    timed = []
    for taint in sorted(taints):
        # Kubernetes takes the first toleration that matches, even if a later one has no end.
        used = next((each for each in tolerations if tolerates(each, taint)), None)
        if used is None:
            return f"it does not tolerate {taint}"
        if used.toleration_seconds is not None:
            timed.append((max(used.toleration_seconds, 0), taint))
    if not timed:
        return ""
    seconds, taint = min(timed)
    return f"it tolerates {taint} only for {seconds} s"


def _keys_of(node: Node) -> NodeKeys:
    taints = [Taint(each.key, each.value, each.effect) for each in node.spec.taints]
    taints += [CORDON] if getattr(node.spec, "unschedulable", False) else []
    return NodeKeys(node.metadata.name, node.metadata.labels, frozenset(taints))


def _changed(node: NodeKeys, changes: Sequence[KeyValue]) -> NodeKeys:
    if not changes:
        return node
    labels, taints = dict(node.labels), set(node.taints)
    for key, value in changes:
        if key.type == "taint":
            name, _, effect = key.name.rpartition(":")
            taints = {each for each in taints if (each.key, each.effect) != (name, effect)}
            taints.update([] if value is None else [Taint(name, value, effect)])
        elif key.type == "label" and value is None:
            labels.pop(key.name, None)
        elif key.type == "label" and value is not None:
            labels[key.name] = value
    return NodeKeys(node.name, labels, frozenset(taints))
