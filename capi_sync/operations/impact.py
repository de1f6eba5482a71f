"""The Pods that a command's changes would hurt, gathered over the clusters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from capi_sync.api.text import count
from capi_sync.decision.keys import Key, KeyType, KeyValue
from capi_sync.impact.effects import Impact, bears_on_pods, impact_of
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.reader import Unreached, Visit
from capi_sync.operations.records import KeyChange


@dataclass
class FleetImpact:
    items: list[Impact] = field(default_factory=list)
    unknown: list[Unreached] = field(default_factory=list)
    """The clusters in which more may be hurt than `items` says."""

    async def add(self, visit: Visit, changes: Sequence[KeyChange]) -> list[str]:
        """Judge one cluster's changes, and return warnings. Its Pods are listed only if need be."""
        by_node: defaultdict[str, list[KeyValue]] = defaultdict(list)
        for change in changes:
            if bears_on_pods(key := Key(cast(KeyType, change.type), change.key)):
                by_node[change.node].append((key, change.new))
        if not by_node:
            return []
        pods, cluster = await visit.read_pods(), visit.cluster.key
        self.items += impact_of(str(cluster), visit.workload.nodes, by_node, pods)
        self.unknown += [Unreached(cluster, "; ".join(pods.unread))] if pods.unread else []
        return list(daemon_set_warnings(visit, pods, changes))

    def sort(self) -> None:
        self.items.sort()
        self.unknown.sort()

    @property
    def warnings(self) -> list[str]:
        return [f"the impact on Pods in {key} is unknown: {why}" for key, why in self.unknown]


def daemon_set_warnings(
    visit: Visit, pods: ClusterPods, changes: Sequence[KeyChange]
) -> Iterator[str]:
    """Name the DaemonSets that select by a label that changes, even if they have no Pod now."""
    losing: defaultdict[str, set[str]] = defaultdict(set)
    for change in changes:
        if change.type == "label" and change.old is not None:
            losing[change.key].add(change.node)
    labels = {node.metadata.name: node.metadata.labels for node in visit.workload.nodes}
    for each in pods.daemon_sets:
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
        where = f"{each.namespace}/{each.name} in {visit.cluster.key}"
        yield f"DaemonSet {where} selects Nodes by {used}, {effect}"
