"""Reads which of a cluster's Nodes and Pods are Ready, and keeps only the sums.

Ready Pods are counted one by one, since a workload's status lags, does not say which Node is
draining, and is unknown to us for an operator's own kind.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import dataclass, field

from capi_sync import Client
from capi_sync.api.health import (
    DaemonSetHealth,
    DeploymentHealth,
    JobHealth,
    NodeHealth,
    PodHealth,
    ReplicaSetHealth,
    Scaled,
    StatefulSetHealth,
)
from capi_sync.api.pods import Owned
from capi_sync.decision.evidence import digest
from capi_sync.disruption.health import Reading, WorkloadHealth
from capi_sync.fleet.pods import read_all
from capi_sync.impact.grouping import TooManyPods
from capi_sync.kube.errors import Unreachable

MOST_OBJECTS = 1_000_000
_KINDS = ReplicaSetHealth, JobHealth, DaemonSetHealth, StatefulSetHealth, DeploymentHealth
_DEEPEST_OWNER = 8


async def read_health(client: Client, leaving: Set[str], now: Callable[[], float]) -> Reading:
    """`leaving` has the Nodes whose Machine is being deleted. A failure does not raise."""
    began, census = now(), _Census(leaving)
    try:
        why = await read_all(client, NodeHealth, census.add_node)
        why = why or await read_all(client, PodHealth, census.add_pod)
        for model in _KINDS:
            why = why or await read_all(client, model, census.add_workload)
    except (Unreachable, TooManyPods) as error:
        why = [str(error)]
    return Reading(began, now(), why[0]) if why else census.reading(began, now())


@dataclass(slots=True)
class _Pods:
    ready: int = 0
    live: int = 0
    drained: int = 0
    """Those that are not Ready, on a Node that is draining."""
    nodes: set[str] = field(default_factory=set)
    revisions: set[str] = field(default_factory=set)

    def add(self, other: "_Pods") -> None:
        self.ready, self.live = self.ready + other.ready, self.live + other.live
        self.drained += other.drained
        self.nodes |= other.nodes
        self.revisions |= other.revisions


def _name(obj: Owned) -> str:
    return f"{obj.resource.kind} {obj.key}"


def _owner(obj: Owned) -> str:
    """A static Pod belongs to its Node, which is no workload."""
    if (owner := obj.metadata.owner) is None or owner.kind == "Node":
        return ""
    return f"{owner.kind} {obj.metadata.namespace}/{owner.name}"


class _Census:
    """Add Nodes, then Pods, then workloads."""

    def __init__(self, leaving: Set[str]) -> None:
        self._leaving, self._seen = leaving, 0
        self._ready: dict[str, bool | None] = {}
        self._pods = defaultdict[str, _Pods](_Pods)
        """By their direct owner."""
        self._workloads: dict[str, Scaled] = {}

    def add_node(self, node: NodeHealth) -> None:
        self._count(node)
        if not (node.draining or node.metadata.name in self._leaving):
            self._ready[node.metadata.name] = node.ready

    def add_pod(self, pod: PodHealth) -> None:
        self._count(pod)
        if pod.phase in ("Succeeded", "Failed"):
            return
        own, live = self._pods[_owner(pod) or _name(pod)], not pod.metadata.deletion_timestamp
        own.live += live
        own.revisions.add(pod.revision)
        if live and pod.ready:
            own.ready += 1
        elif pod.node and pod.node not in self._ready:
            own.drained += 1
        if live and pod.node in self._ready:
            own.nodes.add(sys.intern(pod.node))

    def add_workload(self, obj: Scaled) -> None:
        self._count(obj)
        # A Deployment keeps ten ReplicaSets that want nothing.
        if obj.replicas or _name(obj) in self._pods or isinstance(obj, DeploymentHealth):
            self._workloads[_name(obj)] = obj

    def _count(self, obj: Owned) -> None:
        self._seen += 1 + len(obj.metadata.name + _owner(obj)) // 256
        if self._seen > MOST_OBJECTS:
            raise TooManyPods(f"it has more than {MOST_OBJECTS:,} Pods, Nodes and workloads")

    def reading(self, began: float, ended: float) -> Reading:
        parts = defaultdict[str, _Pods](_Pods)
        for name in self._pods.keys() | self._workloads.keys():
            # A Deployment says what it wants. Its ReplicaSets want more during an update.
            owner = _owner(self._workloads[name]) if name in self._workloads else ""
            unit = owner if isinstance(self._workloads.get(owner), DeploymentHealth) else name
            parts[unit].add(self._pods.get(name) or _Pods())

        workloads, on_node = dict[str, WorkloadHealth](), defaultdict[str, set[str]](set)
        for name, pods in parts.items():
            key = digest(top := self._top(name))
            _, ready, wanted, spared = workloads.get(key, WorkloadHealth(top, 0, 0))
            more, may_lack = _wants(self._workloads.get(name), pods)
            workloads[key] = WorkloadHealth(
                top, ready + pods.ready, wanted + more, spared + may_lack + pods.drained
            )
            for node in pods.nodes:
                on_node[node].add(key)
        return Reading(began, ended, "", workloads, dict(on_node), self._ready)

    def _top(self, name: str) -> str:
        for _ in range(_DEEPEST_OWNER):  # Nothing keeps two objects from owning each other.
            name = (name in self._workloads and _owner(self._workloads[name])) or name
        return name


def _wants(obj: Scaled | None, pods: _Pods) -> tuple[int, int]:
    """Return how many Pods it wants, and how many of them its own update may take down."""
    if obj is None or isinstance(obj, JobHealth):
        return pods.live, 0
    if obj.metadata.deletion_timestamp:
        return 0, 0
    wanted = max(obj.replicas, pods.live) if isinstance(obj, DaemonSetHealth) else obj.replicas
    return wanted, obj.may_lack(wanted) if obj.updating or len(pods.revisions) > 1 else 0
