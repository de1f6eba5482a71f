"""One reading of the management cluster, and a visit to each cluster that it serves."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster, Machine, MachineDeployment, MachinePool
from capi_sync.api.core import Namespace, Node, NodeWithCapacity
from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.commands.policies import prepare_all, read_uninstalling
from capi_sync.controllers.nfd.reading import read_features
from capi_sync.controllers.nfd.state import ClusterFeatures
from capi_sync.controllers.served import KUBE_SYSTEM
from capi_sync.fleet.assessment import Assessment, assess
from capi_sync.kube.client import Client
from capi_sync.kube.cluster_secret import read_cluster_kubeconfig
from capi_sync.kube.errors import KubeError
from capi_sync.planning.context import local_cluster
from capi_sync.planning.inventory import Inventory
from capi_sync.planning.node_plan import Planner
from capi_sync.planning.sources.nfd.filtering import KeyFilter
from capi_sync.runtime.failures import root_cause
from capi_sync.settings import Settings
from capi_sync.store import Store

CLUSTERS_AT_ONCE = 8
"""Each holds all its Nodes in memory during its visit."""
PROBE_TIMEOUT = 5.0

Progress = Callable[[int, int], None]
"""Called with how many clusters are done, and how many there are."""


class Unreached(NamedTuple):
    cluster: ObjectKey
    reason: str


@dataclass(frozen=True)
class Workload:
    fleet: "Fleet"
    cluster: Cluster
    client: Client
    nodes: Store[Node]
    features: ClusterFeatures | None

    def assess(self, node: Node) -> Assessment:
        planner, inventory = self.fleet.planner, self.fleet.inventory
        features = self.features.view(node.metadata.name) if self.features else None
        return assess(planner, inventory, self.cluster, node, self.nodes, features=features)

    def __iter__(self) -> Iterator[tuple[str, Assessment]]:
        for node in sorted(self.nodes, key=lambda node: node.metadata.name):
            yield node.metadata.name, self.assess(node)


@dataclass(frozen=True)
class Fleet:
    client: Client
    settings: Settings
    inventory: Inventory
    policies: Store[NodeLabelPolicy]
    uninstalling: frozenset[ObjectKey]
    """The policies that go only because their CRD or namespace does."""
    progress: Progress
    proposed_rules: tuple[NodeFeatureRule, ...] = ()
    """These take the place of the rules of the same name, in every cluster."""

    @classmethod
    async def read(cls, client: Client, settings: Settings, progress: Progress) -> "Fleet":
        read, plain = partial(client.list, namespace=settings.namespace), settings.local_cluster
        inventory = Inventory(
            await read(Cluster, selector=settings.selector, optional=plain),
            await read(Machine, optional=plain),
            await read(MachineDeployment, optional=plain),
            await read(MachinePool, optional=True),
            local_cluster(settings.system_namespace) if plain else None,
        )
        policies = await read(NodeLabelPolicy, selector=settings.selector, optional=True)
        uninstalling = await read_uninstalling(client, policies)
        return cls(client, settings, inventory, policies, uninstalling, progress)

    @cached_property
    def planner(self) -> Planner:
        policies = prepare_all(self.policies, self.uninstalling, self.settings)
        return Planner(self.settings.managed_keys, policies)

    @cached_property
    def clusters(self) -> dict[ObjectKey, Cluster]:
        local, listed = self.inventory.local, self.inventory.clusters
        served = {each.key: each for each in listed if each.metadata.deletion_timestamp is None}
        if local is not None and listed.get(local.key) is None:
            served[local.key] = local
        return dict(sorted(served.items()))

    def with_policies(self, proposed: Iterable[NodeLabelPolicy]) -> "Fleet":
        """Return the fleet as it would be after `kubectl apply` of these."""
        policies = Store([*self.policies, *self.policies.quarantined.values()])
        for policy in proposed:
            live = self.policies.get(policy.key)
            if live is not None and live.metadata.deletion_timestamp is None:
                # Its age decides which Nodes get set-once keys, and a hold outlasts an edit.
                age = {"creation_timestamp": live.metadata.creation_timestamp}
                metadata = policy.metadata.model_copy(update=age)
                policy = policy.model_copy(update={"metadata": metadata, "status": live.status})
            policies.put(policy)
        return replace(self, policies=policies)

    async def visit(
        self,
        action: Callable[[Workload], Awaitable[None]],
        wanted: Callable[[Cluster], bool] = lambda _: True,
    ) -> list[Unreached]:
        """Run `action` on each wanted cluster, and return those on which a request failed."""
        local = self.inventory.local
        chosen = [cluster for cluster in self.clusters.values() if wanted(cluster)]
        with_local = any(cluster is local for cluster in chosen)
        home = await _identity(self.client) if with_local else None
        # Any Cluster may turn out to be the local one, which is then served only as that Cluster.
        remote = [c for c in (self.clusters.values() if with_local else chosen) if c is not local]
        unreached = [
            Unreached(key, f"the Cluster cannot be parsed: {item.reason}")
            for key, item in self.inventory.clusters.quarantined.items()
        ]
        twins: list[ObjectKey] = []
        slots, done, total = asyncio.Semaphore(CLUSTERS_AT_ONCE), 0, len(remote) + with_local

        async def act(cluster: Cluster, client: Client) -> None:
            features = None
            if self.settings.features:
                keys = KeyFilter(self.settings, self.settings.allow_keys)
                features = await read_features(client, keys, self.proposed_rules)
            # With features off too, or `prune` would leave extended resources behind.
            nodes: Store[Node] = await client.list(NodeWithCapacity)
            await action(Workload(self, cluster, client, nodes, features))

        async def connect(cluster: Cluster) -> None:
            config = await read_cluster_kubeconfig(
                self.client, cluster.key, allow_exec=self.settings.allow_kubeconfig_exec
            )
            async with Client(config, self.client.options) as client:
                await client.probe(PROBE_TIMEOUT)
                if with_local and await _identity(client) == home:
                    twins.append(cluster.key)
                if wanted(cluster):
                    await act(cluster, client)

        async def attempt(cluster: Cluster) -> None:
            nonlocal done
            try:
                async with slots:
                    await (act(cluster, self.client) if cluster is local else connect(cluster))
            except Exception as error:
                if not isinstance(cause := root_cause(error), KubeError):
                    raise
                if wanted(cluster):
                    unreached.append(Unreached(cluster.key, str(cause)))
            done += 1
            self.progress(done, total)

        self.progress(done, total)
        async with asyncio.TaskGroup() as tasks:
            for cluster in remote:
                tasks.create_task(attempt(cluster))
        if local is not None and with_local and not twins:
            await attempt(local)
        return sorted(unreached)


async def _identity(client: Client) -> str:
    return (await client.get(Namespace, KUBE_SYSTEM, metadata_only=True)).metadata.uid
