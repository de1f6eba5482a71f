"""Feeds a Fleet from lists, for the commands: the management cluster once, then each cluster."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from capi_sync import Client, Forbidden, KubeError, NotFound, NotServed, Store
from capi_sync.api.authors import Authors, Written, written
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.change import NodeChange
from capi_sync.api.cluster_api import ClusterApiObject
from capi_sync.api.core import ListedNode, Namespace
from capi_sync.api.lease import MAIN, Lease, lease_name, shard_of
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.store import Unparsable
from capi_sync.api.syntax import object_name_error
from capi_sync.api.templates import ClusterClass, ControlPlane, ControlPlaneTemplate, served_as
from capi_sync.cluster_api import Cluster
from capi_sync.decision.context import Workload
from capi_sync.decision.source import Kind
from capi_sync.fleet.budgets import budget_selections, why_unlisted
from capi_sync.fleet.fleet import KUBE_SYSTEM, Fleet
from capi_sync.fleet.nfd import read_features
from capi_sync.fleet.pods import read_pods
from capi_sync.fleet.providers import PAGE_SIZE, list_wanted
from capi_sync.fleet.uninstall import is_uninstalling
from capi_sync.kube.client import Namespaces, Selection
from capi_sync.kube.cluster_secret import NoKubeconfig, read_cluster_kubeconfig
from capi_sync.kube.errors import TimedOut
from capi_sync.operations.edits.layers import Listed
from capi_sync.operations.history import History
from capi_sync.operations.reader import (
    FleetReader,
    Progress,
    Unreached,
    Visit,
    Wanted,
    every_cluster,
)
from capi_sync.operations.secret_clusters import add_secret_clusters
from capi_sync.operations.served import list_kind
from capi_sync.runtime.failures import root_cause
from capi_sync.settings import Settings

CLUSTERS_AT_ONCE = 8
"""Each holds all its Nodes in memory during its visit."""
PROBE_TIMEOUT = 5.0
LONGEST_WAIT = 3.0
"""A little over the default time between a Lease's renewals."""


@dataclass(frozen=True)
class LiveVisit(Visit):
    client: Client


class LiveReader(FleetReader):
    def __init__(
        self, fleet: Fleet, progress: Progress, unlisted: str, history: History, client: Client
    ) -> None:
        super().__init__(fleet, progress, unlisted, history)
        self.client = client

    @classmethod
    async def read(cls, client: Client, settings: Settings, progress: Progress) -> Self:
        fleet = Fleet(settings)
        for model, kind in fleet.kinds.items():
            if not kind.in_workload:
                fleet.inventory.stores[model] = await list_kind(client, kind, settings.namespace)
        left_out = await add_secret_clusters(client, settings, fleet.inventory.of(Cluster))
        for policy in fleet.inventory.of(NodeLabelPolicy):
            # A reader who may not see the CRD is shown the worse case: that the keys go.
            with suppress(Forbidden):
                if policy.metadata.deletion_timestamp and await is_uninstalling(client, policy):
                    fleet.policy_source.uninstalling[policy.metadata.uid] = True
        unlisted = ""
        try:
            budgets: list[NodeChangeBudget | Unparsable] = []
            for namespace, selector in budget_selections(settings):
                found = await list_kind(
                    client, Kind(NodeChangeBudget, selector=selector), namespace
                )
                budgets += [*found, *found.quarantined.values()]
            fleet.inventory.stores[NodeChangeBudget] = Store(budgets)
        except KubeError as error:
            unlisted = await why_unlisted(client, error)
        reader = cls(fleet, progress, unlisted, await _history(client, settings), client)
        reader.left_out = left_out
        await reader.read_values()
        return reader

    async def read_values(self, *, everything: bool = False) -> None:
        wanted = self.fleet.wanted(everything=everything)
        await list_wanted(self.client, self.fleet.providers, wanted)

    def now(self) -> float:
        return time.time()

    async def authors(self, model: type[Object]) -> Mapping[ObjectKey, Authors]:
        # Where Secrets are the only clusters, Cluster API may not be installed.
        if all(isinstance(e, Cluster) and e.from_secret for e in self.fleet.inventory.of(model)):
            return {}
        return await self._authors(model, self.fleet.settings.namespace)

    async def templates(self, model: type[ClusterApiObject]) -> Listed:
        resource, namespaces = model.resource, set(self.fleet.settings.namespace or [""])
        if issubclass(model, ClusterClass | ControlPlaneTemplate) and "" not in namespaces:
            namespaces |= {each.class_key.namespace for each in self.fleet.clusters()}
        store, authors = Store[Any](), dict[ObjectKey, Authors]()
        try:
            if issubclass(model, ControlPlane | ControlPlaneTemplate):
                # The group comes from an object or a file, and goes into a request's path.
                if object_name_error(resource.group) or "." not in resource.group:
                    return Listed()
                model = served_as(model, await self.client.discover(resource.group, resource.kind))
            for namespace in sorted(namespaces):
                found = await self.client.list(model, namespace=namespace, page_size=PAGE_SIZE)
                for item in (*found, *found.quarantined.values()):
                    store.put(item)
                authors |= await self._authors(model, namespace) if found else {}
        except NotServed:
            return Listed()
        except KubeError as error:
            return Listed(unlisted=str(error))
        return Listed(store, authors)

    async def _authors(
        self, model: type[Object], namespace: Namespaces
    ) -> dict[ObjectKey, Authors]:
        selection = Selection(namespace, metadata_only=True)
        return {
            item.key: item.authors()
            async for page in self.client.pages(written(model.resource), selection)
            for item in page.items
            if isinstance(item, Written)
        }

    async def running_shards(self) -> Mapping[str, bool | None]:
        shards = sorted({shard_of(cluster) for cluster in self.fleet.clusters()})

        async def runs(shard: str) -> bool | None:
            try:
                return await self._runs(shard)
            except Forbidden:
                return None

        return dict(zip(shards, await asyncio.gather(*map(runs, shards)), strict=True))

    async def running_managers(self) -> Mapping[str, bool | None]:
        """Like `running_shards`, with the main process even if it serves no Cluster.

        A Lease that may not be read raises `Forbidden`, since a manager may well hold it.
        """
        shards = sorted({MAIN, *map(shard_of, self.fleet.clusters())})
        return dict(zip(shards, await asyncio.gather(*map(self._runs, shards)), strict=True))

    async def _runs(self, shard: str) -> bool | None:
        key = ObjectKey(self.fleet.settings.system_namespace, lease_name(shard))
        try:
            spec = (await self.client.get(Lease, key)).spec
            if spec.held_at(datetime.now(UTC)) or not spec.holder_identity:
                return bool(spec.holder_identity)
            # This machine's clock may be ahead. A renewal proves more than a timestamp.
            await asyncio.sleep(min(spec.lease_duration_seconds, LONGEST_WAIT))
            return (await self.client.get(Lease, key)).spec.renew_time != spec.renew_time
        except NotFound:
            # A manager takes no Lease while the system namespace is missing.
            return None if shard == MAIN else False

    async def visit(
        self, action: Callable[[LiveVisit], Awaitable[None]], wanted: Wanted = every_cluster
    ) -> list[Unreached]:
        fleet, local = self.fleet, self.fleet.local
        with_local = local is not None and wanted(local)
        home = await _identity(self.client) if with_local else None
        # Any Cluster may turn out to be the local one, which is then served only as that Cluster.
        remote = [c for c in fleet.clusters() if c is not local and (with_local or wanted(c))]
        unreached = self._unparsable_clusters(wanted)
        slots, done, total = asyncio.Semaphore(CLUSTERS_AT_ONCE), 0, len(remote) + with_local

        async def act(cluster: Cluster, client: Client) -> None:
            workload = await self._read_workload(client)
            now, pods = self.now(), partial(read_pods, client)
            await action(LiveVisit(fleet, self.budgets, cluster, workload, now, pods, client))

        async def connect(cluster: Cluster) -> None:
            trusted = cluster.key.namespace in fleet.settings.allow_kubeconfig_exec_in
            config = await read_cluster_kubeconfig(
                self.client,
                cluster.key,
                allow_exec=trusted or fleet.settings.allow_kubeconfig_exec,
                prefer_own=True,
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
                    workload.stores[model] = await list_kind(client, kind._replace(optional=False))
            except TimedOut:
                raise  # Each further list would take as long.
            except KubeError as error:
                if not (kind.optional and isinstance(error, NotServed)):
                    workload.unread[model] = str(error)
        if settings.features:
            workload.keep(await read_features(client, settings, workload))
        # With features off too, or `prune` would leave extended resources behind.
        workload.nodes = await client.list(ListedNode)
        return workload


async def _history(client: Client, settings: Settings) -> History:
    resource = NodeChange.resource
    try:
        return History(await client.list(NodeChange, namespace=settings.system_namespace))
    except NotServed:
        why = f"the CRD {resource} is not installed. Run: capi-sync crds | kubectl apply -f -"
    except Forbidden:
        why = f"this user may not list {resource} in {settings.system_namespace}"
    except KubeError as error:
        why = str(error)
    return History(unlisted=why)


async def _identity(client: Client) -> str:
    return (await client.get(Namespace, KUBE_SYSTEM, metadata_only=True)).metadata.uid
