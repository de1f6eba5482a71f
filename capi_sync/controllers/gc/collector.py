"""The collector as a controller: sweepers for each cluster, and one queue of suspects."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

import structlog

from capi_sync import (
    Change,
    ClusterCache,
    Forbidden,
    KubeError,
    Manager,
    Requeue,
    Store,
    TerminalError,
)
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.gc.counts import Counts
from capi_sync.controllers.gc.orphans import WORKERS, OrphanCheck, OrphanResult
from capi_sync.controllers.gc.sweeper import Sweeper
from capi_sync.planning.collector import NodeMapping
from capi_sync.settings import Settings


class Target(NamedTuple):
    """A cluster in which objects may be deleted now."""

    cache: ClusterCache
    nodes: Store[Any]


class Suspect(NamedTuple):
    cluster: ObjectKey
    mapping: NodeMapping
    key: ObjectKey

    def __str__(self) -> str:
        return f"{self.cluster}/{self.mapping.resource}/{self.key}"


@dataclass
class _Cluster:
    target: Target
    check: OrphanCheck
    sweepers: dict[NodeMapping, Sweeper] = field(default_factory=dict)
    tasks: list[asyncio.Task[NoReturn]] = field(default_factory=list)
    awaits_nodes: bool = False


class Collector:
    def __init__(
        self, manager: Manager, settings: Settings, find: Callable[[ObjectKey], Target | None]
    ) -> None:
        self.counts = Counts(manager.metrics.registry)
        self._settings = settings
        self._find = find
        self._clusters: dict[ObjectKey, _Cluster] = {}
        self._changed: set[ObjectKey] = set()
        self._wake = asyncio.Event()
        self._controller = manager.controller(
            "gc", self._reconcile, workers=WORKERS, group=lambda each: (each.cluster, each.mapping)
        )
        manager.add_task(self._run)

    def cluster_changed(self, key: ObjectKey) -> None:
        self._changed.add(key)
        self._wake.set()

    def node_changed(self, key: ObjectKey, change: Change[Any]) -> None:
        if (cluster := self._clusters.get(key)) is None:
            return
        if change.new is None:
            name = change.versions[0].metadata.name
            cluster.check.departed.add(name)
            for sweeper in cluster.sweepers.values():
                sweeper.node_deleted(name)
        elif change.old is None:
            cluster.check.departed.clear()
            if cluster.awaits_nodes:
                cluster.awaits_nodes = False
                for sweeper in cluster.sweepers.values():
                    sweeper.offer_all()

    async def _run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._changed:
                    self._follow(self._changed.pop(), tasks)
        raise AssertionError("unreachable")

    def _follow(self, key: ObjectKey, tasks: asyncio.TaskGroup) -> None:
        target, settings = self._find(key), self._settings
        if current := self._clusters.get(key):
            if current.target == target:
                return
            for task in self._clusters.pop(key).tasks:
                task.cancel()
        if target is None:
            return
        check = OrphanCheck(
            target.cache.client,
            target.nodes,
            settings.gc_grace,
            settings.dry_run,
            lambda: self._find(key) == target,
        )
        self._clusters[key] = cluster = _Cluster(target, check)
        for mapping in settings.gc_resource:
            enqueue = partial(self._enqueue, key, mapping)
            sweeper = Sweeper(
                key, target.cache, mapping, check, self.counts, settings.gc_interval, enqueue
            )
            cluster.sweepers[mapping] = sweeper
            cluster.tasks.append(tasks.create_task(sweeper.run()))

    def _enqueue(self, cluster: ObjectKey, mapping: NodeMapping, key: ObjectKey) -> None:
        self._controller.enqueue(Suspect(cluster, mapping, key))

    async def _reconcile(self, suspect: Suspect) -> Requeue | None:
        cluster = self._clusters.get(suspect.cluster)
        obj = cluster.sweepers[suspect.mapping].store.get(suspect.key) if cluster else None
        if cluster is None or obj is None:
            return None
        kind = obj.resource.kind
        try:
            outcome = await cluster.check.collect(obj)
        except KubeError as error:
            if self._clusters.get(suspect.cluster) is not cluster:
                return None  # Its connection was closed, and a new one starts with a sweep.
            self.counts.add(suspect.cluster, kind, failures=1)
            if isinstance(error, Forbidden):
                # Thousands of objects, each retried with backoff, would flood the server.
                raise TerminalError(f"{error}. The next sweep tries again") from None
            raise

        log = structlog.get_logger().bind(cluster=str(suspect.cluster))
        about = {"kind": kind, "object": str(obj.key), "node": obj.node}
        match outcome:
            case OrphanResult.DELETED:
                self.counts.add(suspect.cluster, kind, deleted=1)
                log.info("deleted", **about)
            case OrphanResult.WOULD_DELETE:
                log.info("would delete", **about)
            case OrphanResult.TOO_YOUNG:
                return Requeue(cluster.check.grace_left(obj))
            case OrphanResult.NO_NODES if not cluster.awaits_nodes:
                cluster.awaits_nodes = True
                log.warning("the cluster has no Nodes, so its objects stay until it has one")
        # The watch delivers an object that has changed, which brings it back here.
        return None
