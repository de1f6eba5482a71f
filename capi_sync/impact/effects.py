"""The impact of a change on one cluster, summed up by workload."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple, get_args

from capi_sync.api.core import ListedNode, Node
from capi_sync.api.quantity import thousandths
from capi_sync.api.text import count, some
from capi_sync.decision.keys import EVICTING, Key, KeyValue, value_on
from capi_sync.impact.fit import CORDON, NodeKeys, NodeTaint
from capi_sync.impact.judge import Effect, Judge
from capi_sync.impact.known_keys import what_follows
from capi_sync.impact.pods import ClusterPods, PodGroup, Template

EFFECTS: tuple[Effect, ...] = get_args(Effect)
_PASSING = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/disrupted"),
    *("node.cluster.x-k8s.io/uninitialized", "ToBeDeletedByClusterAutoscaler"),
    EVICTING.name.partition(":")[0],
)

Changes = Mapping[str, Sequence[KeyValue]]
"""By Node, each key with its new value."""


class Impact(NamedTuple):
    cluster: str
    namespace: str
    kind: str
    name: str
    """Of the top owner, or else of the Pod. For a known key, the key."""
    effect: Effect
    pods: int
    reason: str
    fitting_nodes: tuple[int, int] = 0, 0
    """Before and after. For a known key, the Nodes that have it."""
    disruption_budgets: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[object, ...]:
        """Sorts the worst first."""
        return EFFECTS.index(self.effect), *self[:4]


def bears_on_pods(key: Key) -> bool:
    """A new label does too, since node affinity can ask for its absence."""
    return key.type != "annotation" and not key.name.endswith(":PreferNoSchedule")


def keys_of(node: Node) -> NodeKeys:
    taints = [NodeTaint(each.key, each.value, each.effect) for each in node.spec.taints]
    amounts = node.capacity
    if isinstance(node, ListedNode):
        taints += [CORDON] * node.spec.unschedulable
        amounts = node.status.allocatable or amounts
    allocatable = {name: thousandths(text) for name, text in amounts.items()}
    return NodeKeys(node.metadata.name, node.metadata.labels, frozenset(taints), allocatable)


def in_the_long_run(node: NodeKeys) -> NodeKeys:
    """Leave out a cordon, and the other taints that Kubernetes and its helpers set for a while."""
    passing = {each for each in node.taints if each.key.startswith(_PASSING)}
    return node._replace(taints=node.taints - passing) if passing else node


def impact_of(
    cluster: str, nodes: Iterable[NodeKeys], changes: Changes, pods: ClusterPods
) -> list[Impact]:
    judge = Judge(nodes, changes, pods)
    reasons = defaultdict[tuple[str, str, str, Effect], Counter[str]](Counter)
    budgets = defaultdict[tuple[str, str, str, Effect], set[str]](set)
    # Of a workload's Pods, only those that suffer say which Nodes fit.
    sufferers = defaultdict[tuple[str, str, str, Effect], dict[int, PodGroup | Template]](dict)
    for of, effect, reason, number, _ in judge.findings():
        item = of.namespace, of.kind, of.name, effect
        reasons[item][reason] += number
        sufferers[item][of.constraints] = of
        if effect == "Evicted" and isinstance(of, PodGroup) and of.disruption_budgets:
            budgets[item].update(of.disruption_budgets)
    items = []
    for item, why in reasons.items():
        fits = zip(*map(judge.fit, sufferers[item].values()), strict=True)
        before, after = (reduce(or_, each).bit_count() for each in fits)
        reason, covering = some(sorted(why), 2, "; "), tuple(sorted(budgets.get(item, ())))
        items.append(Impact(cluster, *item, why.total(), reason, (before, after), covering))
    return sorted(items, key=lambda each: each.rank)


def known_key_impact(cluster: str, nodes: Sequence[Node], changes: Changes) -> Iterator[Impact]:
    acting, gained = Counter[tuple[Key, str]](), Counter[Key]()
    for node in nodes:
        for key, new in changes.get(node.metadata.name, ()):
            old = value_on(node, key)
            gained[key] += (new is not None) - (old is not None)
            if follows := what_follows(key, old, new):
                acting[key, follows] += 1
    for (key, follows), number in acting.items():
        before = sum(value_on(node, key) is not None for node in nodes)
        reason, having = f"{follows} ({count(number, 'Node')})", (before, before + gained[key])
        yield Impact(cluster, "", "Node", key.name, "KnownKey", 0, reason, having)
