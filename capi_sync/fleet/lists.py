"""Feeds a Fleet from lists, for the commands: the management cluster once, then each cluster."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from capi_sync import Client, Forbidden, KubeError, NotServed, Store
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Namespace, Node, NodeWithCapacity
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.budgets import unknown_budgets, why_unlisted
from capi_sync.fleet.fleet import KUBE_SYSTEM, Fleet
from capi_sync.fleet.nfd import read_features
from capi_sync.fleet.uninstall import is_uninstalling
from capi_sync.kube.cluster_secret import NoKubeconfig, read_cluster_kubeconfig
from capi_sync.kube.errors import TimedOut
from capi_sync.planning.context import Workload
from capi_sync.planning.limits.limits import Limits
from capi_sync.planning.limits.stored import Guard, as_applied
from capi_sync.planning.sources.source import Kind
from capi_sync.runtime.failures import root_cause
from capi_sync.settings import Settings

CLUSTERS_AT_ONCE = 8
"""Each holds all its Nodes in memory during its visit."""
PROBE_TIMEOUT = 5.0


class Unreached(NamedTuple):
    cluster: ObjectKey
    reason: str


@dataclass(frozen=True)
class Visit:
    """One cluster, for as long as a command is connected to it."""

    fleet: Fleet
    limits: Limits
    cluster: Cluster
    client: Client
    workload: Workload

    def assess(self, node: Node) -> Assessment:
        return self.fleet.assess(self.cluster, self.workload, node)

    def __iter__(self) -> Iterator[tuple[str, Assessment]]:
        for node in sorted(self.workload.nodes, key=lambda node: node.metadata.name):
            yield node.metadata.name, self.assess(node)


@dataclass(frozen=True)
class FleetReader:
    fleet: Fleet
    limits: Limits
    client: Client
    progress: Callable[[int, int], None]
    """Called with how many clusters are done, and how many there are."""
    _unlisted: str
    """Why the budgets could not be listed."""
    pending: dict[ObjectKey, str] = field(default_factory=dict)
    """The Clusters that are still being created, each with why it could not be visited."""
    _proposed: list[Object] = field(default_factory=list)

    @classmethod
    async def read(
        cls, client: Client, settings: Settings, progress: Callable[[int, int], None]
    ) -> Self:
        fleet = Fleet(settings)
        for model, kind in fleet.kinds.items():
            if not kind.in_workload:
                fleet.inventory.stores[model] = await _list(client, kind, settings.namespace)
        for policy in fleet.inventory.of(NodeLabelPolicy):
            # A reader who may not see the CRD is shown the worse case: that the keys go.
            with suppress(Forbidden):
                if policy.metadata.deletion_timestamp and await is_uninstalling(client, policy.key):
                    fleet.policy_source.uninstalling[policy.metadata.uid] = True
        fleet.load()
        unlisted = ""
        try:
            budgets = Kind(NodeChangeBudget, selector=settings.selector)
            fleet.inventory.stores[NodeChangeBudget] = await _list(
                client, budgets, settings.namespace
            )
        except KubeError as error:
            unlisted = await why_unlisted(client, error)
        reader = cls(
            fleet,
            Limits(settings.system_namespace, fleet.inventory.of(Cluster), None),
            client,
            progress,
            unlisted,
        )
        reader._load_limits()
        return reader

    def _load_limits(self) -> None:
        fleet, budgets = self.fleet, self.fleet.inventory.of(NodeChangeBudget)
        self.limits.budgets.clear()
        guards: list[Guard] = [*fleet.inventory.of(NodeLabelPolicy), *budgets]
        for obj in guards:
            self.limits.update(obj, time.time())
        self.limits.close(unknown_budgets(fleet.settings, budgets, self._unlisted))

    @property
    def pending_warnings(self) -> list[str]:
        return [f"{key} was left out as {why}" for key, why in sorted(self.pending.items())]

    def propose(self, objects: Iterable[Object]) -> None:
        """Go on as after `kubectl apply` of these. A workload cluster's kinds count in each."""
        for obj in objects:
            if not isinstance(obj, Guard):
                self._proposed.append(obj)
                continue
            store: Store[Any] = self.fleet.inventory.stores[type(obj)]
            if (live := store.get(obj.key)) and live.metadata.deletion_timestamp is None:
                obj = as_applied(obj, live)
            store.put(obj)
            self.fleet.changed([obj])
        self._load_limits()

    async def visit(
        self,
        action: Callable[[Visit], Awaitable[None]],
        wanted: Callable[[Cluster], bool] = lambda _: True,
    ) -> list[Unreached]:
        """Run `action` on each wanted cluster, and return those on which a request failed."""
        fleet, local = self.fleet, self.fleet.local
        with_local = local is not None and wanted(local)
        home = await _identity(self.client) if with_local else None
        # Any Cluster may turn out to be the local one, which is then served only as that Cluster.
        remote = [c for c in fleet.clusters() if c is not local and (with_local or wanted(c))]
        unreached = [
            Unreached(key, f"the Cluster cannot be parsed: {item.reason}")
            for key, item in fleet.inventory.of(Cluster).quarantined.items()
        ]
        slots, done, total = asyncio.Semaphore(CLUSTERS_AT_ONCE), 0, len(remote) + with_local

        async def act(cluster: Cluster, client: Client) -> None:
            workload = await self._read_workload(client)
            self.limits.connected(cluster.key, workload.nodes, lambda _: (), time.time())
            await action(Visit(fleet, self.limits, cluster, client, workload))

        async def connect(cluster: Cluster) -> None:
            config = await read_cluster_kubeconfig(
                self.client, cluster.key, allow_exec=fleet.settings.allow_kubeconfig_exec
            )
            limit = fleet.settings.cluster_memory_limit << 20
            async with Client(config, replace(self.client.options, memory_limit=limit)) as client:
                await client.probe(PROBE_TIMEOUT)
                if with_local:
                    fleet.identify(cluster.key, await _identity(client), home)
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
                # A command cannot know whether a Cluster has ever connected. One with a Secret
                # and no status at all was registered by hand, and may well have.
                new = cluster.status is not None or isinstance(cause, NoKubeconfig)
                if wanted(cluster) and new and fleet.never_started(cluster):
                    self.pending[cluster.key] = (
                        f"pending, since it has no control plane yet: {cause}"
                    )
                elif wanted(cluster):
                    unreached.append(Unreached(cluster.key, str(cause)))
            done += 1
            self.progress(done, total)

        self.progress(done, total)
        async with asyncio.TaskGroup() as tasks:
            for cluster in remote:
                tasks.create_task(attempt(cluster))
        if with_local and fleet.local:
            await attempt(fleet.local)
        return sorted(unreached)

    async def _read_workload(self, client: Client) -> Workload:
        workload, settings = Workload(), self.fleet.settings
        for model, kind in self.fleet.kinds.items():
            try:
                if kind.in_workload:
                    workload.stores[model] = await _list(client, kind._replace(optional=False))
            except TimedOut:
                raise  # Each further list would take as long.
            except KubeError as error:
                if not (kind.optional and isinstance(error, NotServed)):
                    workload.unread[model] = str(error)
        for obj in self._proposed:
            workload.of(type(obj)).put(obj)
        if settings.features:
            workload.features = await read_features(client, settings, workload)
        # With features off too, or `prune` would leave extended resources behind.
        workload.nodes = await client.list(NodeWithCapacity)
        return workload


async def _list(client: Client, kind: Kind, namespace: str = "") -> Store[Any]:
    return await client.list(
        kind.model,
        namespace=namespace,
        selector=kind.selector,
        optional=kind.optional,
        page_size=kind.page_size,
    )


async def _identity(client: Client) -> str:
    return (await client.get(Namespace, KUBE_SYSTEM, metadata_only=True)).metadata.uid
