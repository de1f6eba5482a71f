"""Whether the Nodes that a change has reached, and their workloads, are as well as before.

The write that changes a Node also records a `Baseline` on it. A later `Reading` of the cluster is
compared with that, so a restart or a move forgets nothing.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.decision.evidence import Baseline
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.steps import UNREAD, node_symptom


class WorkloadHealth(NamedTuple):
    name: str
    """Such as `Deployment shop/web`."""
    ready: int
    wanted: int
    spared: int = 0
    """The Pods that a drain or its own rolling update may keep from being Ready."""


@dataclass(frozen=True)
class Reading:
    began: float
    ended: float
    unread: str = ""
    """Why the rest is not known."""
    workloads: Mapping[str, WorkloadHealth] = field(default_factory=dict)
    """By a digest of the name."""
    on_node: Mapping[str, Set[str]] = field(default_factory=dict)
    """The workloads that have a Pod on each Node."""
    ready: Mapping[str, bool | None] = field(default_factory=dict)
    """By Node, less those that are draining. None if it has no such condition."""

    def baseline(self, node: str, change: Disruption, now: float) -> Baseline:
        own = sorted(self.on_node.get(node, ()))
        pods = ",".join(f"{each}={n}" for each in own if (n := self.workloads[each].ready))
        return Baseline(
            change.part_of.subject,
            change.origin,
            now,
            edit=change.cause == "edit",
            ready=bool(self.ready.get(node)),
            pods=None if self.unread else pods,
        )

    def symptoms(self, cluster: str, baselines: Iterable[tuple[str, Baseline]]) -> dict[str, str]:
        """Describe all that is worse than the Nodes' baselines say, by each symptom's digest."""
        if self.unread:
            return {UNREAD: f"its health cannot be read: {self.unread}"}
        unready, before = [], dict[str, int]()
        # The latest baseline counts, since a workload may have been scaled between two batches.
        for node, each in sorted(baselines, key=lambda found: found[1].at):
            if node not in self.ready:
                continue
            if each.pods is None:  # Nothing shows that anything was unwell before.
                before |= {key: found.wanted for key, found in self.workloads.items()}
                unready += [node] * (self.ready[node] is False)
            else:
                before |= each.ready_pods()
                unready += [node] * (each.ready and not self.ready[node])
        found = {node_symptom(cluster, n): f"Node {n} stopped being Ready" for n in unready}
        for key, had in before.items():
            if (now := self.workloads.get(key)) and now.ready < min(had, now.wanted - now.spared):
                earlier = f", and had {had}" if had < now.wanted else ""
                found[key] = f"{now.name} has {now.ready} of {now.wanted} Pods Ready{earlier}"
        return found
