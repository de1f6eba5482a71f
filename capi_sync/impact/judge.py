"""Compares one cluster's Nodes before and after a change, and finds what happens to which Pods.

It needs the keys of all Nodes, but not all Pods. With the Pods of the Nodes that change and the
workloads' templates, it finds everything but a lack of room.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from capi_sync.api.pods import Toleration
from capi_sync.api.quantity import thousandths
from capi_sync.api.text import some
from capi_sync.decision.keys import KeyValue
from capi_sync.impact.fit import NodeIndex, NodeKeys, NodeSet, NodeTaint, tolerates
from capi_sync.impact.pods import ClusterPods, Constraints, PodGroup, Template
from capi_sync.impact.room import Room

Effect = Literal["Evicted", "Unschedulable", "KnownKey", "Displaced", "Started"]
"""The worst comes first."""

_DAEMON_TOLERATIONS = tuple(
    Toleration(key=f"node.kubernetes.io/{name}", operator="Exists", effect=effect)
    for effect, names in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
)
"""The DaemonSet controller adds these to every template."""


class Fit(NamedTuple):
    before: NodeSet
    after: NodeSet

    @property
    def lost(self) -> NodeSet:
        return self.before & ~self.after

    @property
    def lost_last_node(self) -> bool:
        return bool(self.before and not self.after)


class Finding(NamedTuple):
    of: PodGroup | Template
    effect: Effect
    reason: str
    pods: int = 1
    node: str = ""
    """The Node that this happens on, if it is about one."""


class Judge:
    def __init__(
        self,
        nodes: Iterable[NodeKeys],
        changes: Mapping[str, Sequence[KeyValue]],
        pods: ClusterPods,
    ) -> None:
        """`changes` has, by Node, each key with its new value."""
        before = sorted(nodes, key=lambda node: node.name)
        after = [changed(node, changes.get(node.name, ())) for node in before]
        offered = {name for node in before for name in node.allocatable}
        self._before, self._after = NodeIndex(before, offered), NodeIndex(after, offered)
        self._changes, self._pods = changes, pods
        self._evicting: dict[str, frozenset[NodeTaint]] = {}
        self._shrunk: dict[str, dict[str, int]] = {}
        """By Node, what is left of each resource that the change reduces."""
        for old, new in zip(before, after, strict=True):
            if added := frozenset(t for t in new.taints - old.taints if t.effect == "NoExecute"):
                self._evicting[new.name] = added
            if old.allocatable is not new.allocatable:
                left = new.allocatable.items()
                self._shrunk[new.name] = {r: n for r, n in left if n < old.allocatable.get(r, 0)}
        self._daemon_sets = {(e.namespace, e.daemon_set): e for e in pods.templates if e.daemon_set}
        # Pods that share their constraints are judged once.
        self._fit = lru_cache(maxsize=1024)(self._fit_of)
        self._evictions: dict[tuple[int, frozenset[NodeTaint]], str] = {}

    def fit(self, of: PodGroup | Template) -> Fit:
        """Return the Nodes that fit. For a DaemonSet, those on which its controller wants a Pod."""
        return self._fit(self._template_of(of).constraints, bool(of.daemon_set))

    def losses(self) -> Iterator[tuple[PodGroup | Template, Fit]]:
        """Yield each kind of Pod that stops fitting some Node, with the Nodes that fit it."""
        by_owner = defaultdict[tuple[str, ...], list[PodGroup]](list)
        for group in self._pods.groups:
            by_owner[_owner(group)] += [] if group.static else [group]
        found: list[PodGroup | Template] = [each for groups in by_owner.values() for each in groups]
        templates = self._pods.templates
        found += (e for e in templates if not self._has(e, by_owner.get(_owner(e), ())))
        return ((each, fit) for each in found if (fit := self.fit(each)).lost)

    def has(self, nodes: NodeSet, name: str) -> bool:
        return self._before.has(nodes, name)

    def names(self, nodes: NodeSet) -> set[str]:
        return {each.name for each in self._before.members(nodes)}

    def findings(self) -> Iterator[Finding]:
        """Call this once."""
        moves = []
        for finding in self._whatever_the_room():
            yield finding
            moves += [finding] if finding.node and self._pods.of_every_node else []
        yield from self._without_room(moves) if moves else ()

    def _whatever_the_room(self) -> Iterator[Finding]:
        by_owner = defaultdict[tuple[str, ...], list[PodGroup]](list)
        for group in self._pods.groups:
            if not group.static:
                by_owner[_owner(group)].append(group)
                yield from self._on_their_nodes(group) if group.daemon_set else self._movable(group)
        for template in self._pods.templates:
            groups = by_owner.get(_owner(template), [])
            if template.daemon_set:
                yield from self._daemon_set(template, groups)
            elif not self._has(template, groups) and (why := self._left_without_node(template)):
                state = "it is suspended" if template.suspended else "it has no such Pod now"
                why += f", though {state}" if template.suspended or not groups else ""
                yield Finding(template, "Unschedulable", why, 0)

    def _left_without_node(self, template: Template) -> str:
        if (fit := self.fit(template)).lost_last_node:
            return self._stranding(template, fit)
        if not (fit.lost and template.requests):
            return ""
        had, has = (each.large_enough(template.requests) for each in self._empty_rooms)
        too_small = fit.before & had and not fit.after & has
        return "the Nodes that fit it are too small for it" if too_small else ""

    @cached_property
    def _empty_rooms(self) -> tuple[Room, Room]:
        return Room(self._before), Room(self._after)

    def _movable(self, group: PodGroup) -> Iterator[Finding]:
        fit = self.fit(group)
        for node in filter(self._changes.__contains__, group.nodes):
            if reason := self._eviction(group.constraints, node):
                yield Finding(group, "Evicted", reason, node=node)
            elif fit.after and (reason := self._no_longer_fits(group, fit, node)):
                yield Finding(group, "Displaced", reason, node=node)
        if fit.lost_last_node:
            yield Finding(group, "Unschedulable", self._stranding(group, fit), len(group.nodes))

    def _on_their_nodes(self, group: PodGroup) -> Iterator[Finding]:
        """A DaemonSet's Pod is never moved. It is deleted, or not made again after a restart."""
        template = self._template_of(group)
        wants, own = (
            self._pods.constraints[template.constraints],
            self._fit(group.constraints, False),
        )
        selected = self._before.selected(wants)
        dropped = selected & ~self._after.selected(wants)
        # `_daemon_set` then speaks for all of its Pods.
        all_stranded = template is not group and self.fit(template).lost_last_node
        for node in filter(self._changes.__contains__, group.nodes):
            if self._before.has(dropped, node):
                why = (
                    f"the DaemonSet no longer selects the Node, since {self._obstacle(wants, node)}"
                )
                yield Finding(group, "Evicted", why, node=node)
            elif reason := self._eviction(group.constraints, node) or self._shunned(wants, node):
                yield Finding(group, "Evicted", reason, node=node)
            elif self._before.has(selected, node) and not all_stranded:  # noqa: SIM102
                if reason := self._no_longer_fits(group, own, node):
                    yield Finding(group, "Unschedulable", reason, node=node)

    def _daemon_set(self, template: Template, groups: Sequence[PodGroup]) -> Iterator[Finding]:
        fit, running = self.fit(template), {node for each in groups for node in each.nodes}
        if fit.lost_last_node:
            why = f"the DaemonSet loses its last Node, since {self._stranding(template, fit)}"
            pods = sum(len(each.nodes) for each in groups)
            yield Finding(groups[0] if groups else template, "Unschedulable", why, pods)
        for node in self._after.members(fit.after & ~fit.before):
            if node.name not in running:
                reason = "the DaemonSet gains Nodes"
                yield Finding(template, "Started", reason, node=node.name)

    def _without_room(self, moves: Sequence[Finding]) -> Iterator[Finding]:
        """Restart every Pod that has lost its Node, and place those with the least choice first."""
        room, moving = Room(self._after), defaultdict[int, list[PodGroup | Template]](list)
        for group in self._pods.groups:
            for node in group.nodes:
                room.take(node, group.requests)
        for of, effect, _, _, node in moves:
            room.take(node, of.requests, 1 if effect == "Started" else -1)
            if not of.daemon_set:
                moving[id(of)].append(of)
        for pods in sorted(moving.values(), key=lambda e: self.fit(e[0]).after.bit_count()):
            if fitting := self.fit(pods[0]).after:
                left, lacking = room.place(fitting, pods[0].requests, len(pods))
                why = f"the Nodes that fit it have no room ({some(lacking)})"
                why += ", unless an autoscaler adds some"
                yield from [Finding(pods[0], "Unschedulable", why, left)] if left else ()

    def _template_of(self, of: PodGroup | Template) -> PodGroup | Template:
        return self._daemon_sets.get((of.namespace, of.daemon_set), of)

    def _fit_of(self, place: int, daemon_set: bool) -> Fit:
        constraints, both = self._pods.constraints[place], (self._before, self._after)
        if not daemon_set:
            return Fit(*(each.fitting(constraints) for each in both))
        tolerations = constraints.tolerations + _DAEMON_TOLERATIONS
        return Fit(*(each.selected(constraints) & each.tolerated(tolerations) for each in both))

    def _has(self, template: Template, groups: Sequence[PodGroup]) -> bool:
        """Whether it has a Pod, which is the better witness: admission may have added to it."""
        wants = self._pods.constraints[template.constraints]
        return bool(template.daemon_set and groups) or any(
            {*wants.node_selector} <= {*own.node_selector}
            and wants.node_affinity in (None, own.node_affinity)
            for own in (self._pods.constraints[each.constraints] for each in groups)
        )

    def _no_longer_fits(self, group: PodGroup, fit: Fit, node: str) -> str:
        if self._before.has(fit.before, node) and not self._after.has(fit.after, node):
            return self._obstacle(self._pods.constraints[group.constraints], node)
        left = self._shrunk.get(node, {})
        for resource, amount in group.requests if left else ():
            if resource in left:
                if left[resource] < amount:
                    return f"its Node has too little of {resource}"
                left[resource] -= amount
        return ""

    def _stranding(self, of: PodGroup | Template, fit: Fit) -> str:
        node = self._before.nodes[fit.before.bit_length() - 1].name
        constraints = self._pods.constraints[of.constraints]
        if of.daemon_set:
            tolerations = constraints.tolerations + _DAEMON_TOLERATIONS
            constraints = constraints.model_copy(update={"tolerations": tolerations})
        return self._obstacle(constraints, node)

    def _eviction(self, constraints: int, node: str) -> str:
        if (taints := self._evicting.get(node)) is None:
            return ""
        if (constraints, taints) not in self._evictions:
            tolerations = self._pods.constraints[constraints].tolerations
            self._evictions[constraints, taints] = evicted_by(taints, tolerations)
        return self._evictions[constraints, taints]

    def _shunned(self, template: Constraints, node: str) -> str:
        """The DaemonSet's controller goes by the template, which may be newer than the Pod."""
        for taint in sorted(self._evicting.get(node, ())):
            if not any(tolerates(each, taint) for each in template.tolerations):
                return f"the DaemonSet's template does not tolerate {taint}"
        return ""

    def _obstacle(self, constraints: Constraints, node: str) -> str:
        keys = [key.name for key, _ in self._changes[node] if key.type == "label"]
        return next(self._after.obstacles(constraints, node, keys))


def _owner(of: PodGroup | Template) -> tuple[str, ...]:
    return (of.namespace, of.daemon_set) if of.daemon_set else (of.namespace, of.kind, of.name)


def evicted_by(taints: Iterable[NodeTaint], tolerations: Sequence[Toleration]) -> str:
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


def changed(node: NodeKeys, changes: Sequence[KeyValue]) -> NodeKeys:
    if not changes:
        return node
    labels, taints, allocatable = dict(node.labels), set(node.taints), node.allocatable
    for key, value in changes:
        if key.type == "taint":
            name, _, effect = key.name.rpartition(":")
            taints = {each for each in taints if (each.key, each.effect) != (name, effect)}
            taints.update([] if value is None else [NodeTaint(name, value, effect)])
        elif key.type == "label":
            labels.pop(key.name, None)
            labels |= {} if value is None else {key.name: value}
        elif key.type == "resource":
            allocatable = {name: each for name, each in allocatable.items() if name != key.name}
            allocatable |= {key.name: amount} if (amount := thousandths(value or "0")) else {}
    return NodeKeys(node.name, labels, frozenset(taints), allocatable)
