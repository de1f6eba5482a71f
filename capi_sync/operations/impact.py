"""The Pods that a command's changes would hurt, gathered over the clusters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from capi_sync.api.text import count, some
from capi_sync.decision.keys import Key, KeyType, KeyValue
from capi_sync.impact.effects import (
    Impact,
    bears_on_pods,
    impact_of,
    in_the_long_run,
    keys_of,
    known_key_impact,
)
from capi_sync.impact.fit import CORDON, NodeKeys
from capi_sync.impact.judge import changed
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.reader import FleetReader, Unreached, Visit
from capi_sync.operations.records import KeyChange


@dataclass
class FleetImpact:
    items: list[Impact] = field(default_factory=list)
    unknown: list[Unreached] = field(default_factory=list)
    """The clusters in which more may be hurt than `items` says."""
    evictions_unknown: bool = False
    _remarks: list[str] = field(default_factory=list)

    async def add(
        self, visit: Visit, changes: Sequence[KeyChange], others: Sequence[KeyChange] = ()
    ) -> None:
        """Judge one cluster's changes. Its Pods are listed only if need be.

        `others` are pending too, and may or may not be made. They are blamed for nothing.
        """
        key, by_node, nodes = visit.cluster.key, _by_node(changes), list(visit.workload.nodes)
        self.items += known_key_impact(str(key), nodes, by_node)
        if not any(bears_on_pods(each) for keys in by_node.values() for each, _ in keys):
            return
        pods, now = await visit.read_pods(), list(map(keys_of, nodes))
        items = impact_of(str(key), now, by_node, pods)
        first = _by_node(others)
        after_others = [changed(each, first.get(each.name, ())) for each in now]
        for when, later in (
            # Two changes may each leave a workload a Node, and together leave it none.
            ("the other pending changes are made", after_others),
            # While its only Nodes are cordoned, a workload has none that it could be seen to lose.
            ("its Nodes are uncordoned and Ready", list(map(_back_in_service, now))),
        ):
            worse = impact_of(str(key), later, by_node, pods) if later != now else []
            found = {each[:5] for each in items}
            items += [
                each._replace(reason=f"{each.reason}, once {when}")
                for each in worse
                if each.effect == "Unschedulable" and each[:5] not in found
            ]
        self.items += items
        self.unknown += [Unreached(key, "; ".join(pods.unread))] if pods.unread else []
        self.evictions_unknown |= pods.evictions_unread
        self._remarks += daemon_set_warnings(visit, pods, changes)

    async def judge_again(self, reader: FleetReader, changes: Sequence[KeyChange]) -> None:
        """Visit the clusters of some changes anew. Only the whole fleet says which are held."""
        by_cluster = defaultdict[str, list[KeyChange]](list)
        for each in changes:
            by_cluster[each.cluster].append(each)
        self.items = [each for each in self.items if each.cluster not in by_cluster]
        self.unknown = [each for each in self.unknown if str(each.cluster) not in by_cluster]

        async def judge(visit: Visit) -> None:
            await self.add(visit, by_cluster[str(visit.cluster.key)])

        if by_cluster:
            missed = await reader.visit(judge, lambda cluster: str(cluster.key) in by_cluster)
            self.unknown += missed
            self.evictions_unknown |= bool(missed)

    def sort(self) -> None:
        self.items.sort(key=lambda each: each.rank)
        self.unknown.sort()

    @property
    def warnings(self) -> list[str]:
        by_reason = defaultdict[str, list[str]](list)
        for key, why in self.unknown:
            by_reason[why].append(str(key))
        unknown = (
            f"the impact on Pods in {some(at)} is unknown: {why}" for why, at in by_reason.items()
        )
        return [*unknown, *sorted(set(self._remarks))]


def _back_in_service(node: NodeKeys) -> NodeKeys:
    """A Node that is cordoned or has gone down comes back. One that never started has no Pods."""
    later = in_the_long_run(node)
    passing = node.taints - later.taints
    return later if any(e == CORDON or e.effect == "NoExecute" for e in passing) else node


def _by_node(changes: Sequence[KeyChange]) -> dict[str, list[KeyValue]]:
    by_node: dict[str, list[KeyValue]] = {}
    for each in changes:
        by_node.setdefault(each.node, []).append(
            (Key(cast(KeyType, each.type), each.key), each.new)
        )
    return by_node


def daemon_set_warnings(
    visit: Visit, pods: ClusterPods, changes: Sequence[KeyChange]
) -> Iterator[str]:
    """Name the DaemonSets that select by a label that changes, even if they have no Pod now."""
    losing: defaultdict[str, set[str]] = defaultdict(set)
    for change in changes:
        if change.type == "label" and change.old is not None:
            losing[change.key].add(change.node)
    labels = {node.metadata.name: node.metadata.labels for node in visit.workload.nodes}
    for each in (template for template in pods.templates if template.daemon_set):
        selector = dict(pods.constraints[each.constraints].node_selector)
        if not (keys := sorted(selector.keys() & losing.keys())):
            continue
        affected = set[str]().union(*(losing[key] for key in keys))
        evicted = sum(selector.items() <= labels.get(node, {}).items() for node in affected)
        effect = (
            f"so its Pods would leave {count(evicted, 'Node')}"
            if evicted
            else f"and that key changes on {count(len(affected), 'Node')}"
        )
        used = ", ".join(f"{key}={selector[key]}" for key in keys)
        where = f"{each.namespace}/{each.daemon_set} in {visit.cluster.key}"
        yield f"DaemonSet {where} selects Nodes by {used}, {effect}"
