"""What a command reads a fleet through. `lists.py` reads clusters, and `snapshot/` a file."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from capi_sync.api.authors import Authors
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import ClusterApiObject
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cluster_api import Cluster
from capi_sync.decision.context import Workload
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.rule import Guard
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.budgets import unknown_budgets
from capi_sync.fleet.fleet import Fleet
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.edits.layers import Listed
from capi_sync.operations.history import History

Progress = Callable[[int, int], None]
"""Is called with how many clusters are done, and how many there are."""
Wanted = Callable[[Cluster], bool]


def every_cluster(_: Cluster) -> bool:
    return True


class Unreached(NamedTuple):
    cluster: ObjectKey
    reason: str


@dataclass(frozen=True)
class Visit:
    """One cluster, for as long as a command has its objects."""

    fleet: Fleet
    budgets: Budgets
    cluster: Cluster
    workload: Workload
    now: float
    read_pods: Callable[[], Awaitable[ClusterPods]]

    def reading_pods_once(self) -> "Visit":
        found: list[ClusterPods] = []

        async def read() -> ClusterPods:
            found.extend([] if found else [await self.read_pods()])
            return found[0]

        return replace(self, read_pods=read)

    def assess(self, node: Node) -> Assessment:
        return self.fleet.assess(self.cluster, self.workload, node)

    def __iter__(self) -> Iterator[tuple[str, Assessment]]:
        for node in sorted(self.workload.nodes, key=lambda node: node.metadata.name):
            yield node.metadata.name, self.assess(node)


class FleetReader(ABC):
    def __init__(
        self, fleet: Fleet, progress: Progress, budgets_unlisted: str, history: History
    ) -> None:
        """The fleet's inventory must have the management cluster's objects."""
        self.fleet, self.progress, self.budgets_unlisted = fleet, progress, budgets_unlisted
        self.history = history
        self.pending: dict[ObjectKey, str] = {}
        """The Clusters that are still being created, each with why it could not be visited."""
        self.left_out: list[str] = []
        """Warnings about Secrets that may be meant as clusters."""
        policies = fleet.inventory.of(NodeLabelPolicy)
        self.deleting = {each.key for each in policies if each.metadata.deletion_timestamp}
        """The policies that are being deleted, whatever a plan goes on to pretend."""
        self.load()

    @abstractmethod
    def now(self) -> float:
        """Return the time at which the fleet is as it is read."""

    @abstractmethod
    async def visit(
        self, action: Callable[[Visit], Awaitable[None]], wanted: Wanted = every_cluster
    ) -> list[Unreached]:
        """Run `action` on each wanted cluster, and return those that could not be read."""

    @abstractmethod
    async def authors(self, model: type[Object]) -> Mapping[ObjectKey, Authors]: ...

    @abstractmethod
    async def templates(self, model: type[ClusterApiObject]) -> Listed:
        """Return the objects of a kind from `api/templates.py`."""

    @abstractmethod
    async def read_values(self, *, everything: bool = False) -> None:
        """Give the fleet the providers' objects and the tables that its policies now read."""

    @abstractmethod
    async def running_shards(self) -> Mapping[str, bool | None]:
        """Return whether a process holds each shard's Lease, or None if that is not known."""

    def load(self) -> None:
        """Call this again after a change to the inventory."""
        for policy in self.fleet.policies:  # The store may have lost it.
            self.fleet.changed([policy.object])
        self.fleet.load()
        self.budgets = self.budgets_of(self.fleet)

    def budgets_of(self, fleet: Fleet) -> Budgets:
        budgets = Budgets(fleet.settings.system_namespace, fleet.inventory.of(Cluster), None)
        budgets.name_of = lambda change: self.history.name_of(change, self.now())
        listed = fleet.inventory.of(NodeChangeBudget)
        guards: list[Guard] = [*fleet.inventory.of(NodeLabelPolicy), *listed]
        for obj in guards:
            budgets.update(obj, self.now())
        budgets.close(unknown_budgets(fleet.settings, listed, self.budgets_unlisted))
        return budgets

    @property
    def left_out_warnings(self) -> list[str]:
        pending = (f"{key} was left out as {why}" for key, why in sorted(self.pending.items()))
        return [*self.left_out, *pending]

    def _unparsable_clusters(self, wanted: Wanted) -> list[Unreached]:
        return [
            Unreached(key, f"the Cluster cannot be parsed: {item.reason}")
            for key, item in self.fleet.inventory.of(Cluster).quarantined.items()
            if wanted(Cluster.model_validate({"metadata": key._asdict()}))
        ]
