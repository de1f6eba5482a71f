"""The collector as a controller: sweepers for each cluster, and one queue of suspects.

A sweeper lists and watches one kind in one cluster, and queues the objects whose Node seems to be
gone. A worker then checks each suspect and deletes it. A Node's deletion reaches the sweepers at
once, so that its objects need not wait for a sweep.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import structlog
from prometheus_client import Counter

from capi_sync import (
    Change,
    ClusterCache,
    Forbidden,
    KubeError,
    Manager,
    Objects,
    Requeue,
    TerminalError,
)
from capi_sync.api.meta import ObjectKey
from capi_sync.gc.objects import NodeIdentity
from capi_sync.gc.orphans import WORKERS, OrphanCheck, OrphanResult
from capi_sync.gc.settings import CollectorSettings
from capi_sync.gc.sweeper import Sweeper


def collect_alone(manager: Manager, settings: CollectorSettings) -> None:
    nodes = manager.watch(NodeIdentity, metadata_only=True)
    collector, local = Collector(manager, settings), ObjectKey("", "local")
    sweeps = ClusterCollector(collector, local, manager.cache, nodes, lambda: True)
    nodes.subscribe(sweeps.node_changed)
    manager.add_task(sweeps.run)


class Suspect(NamedTuple):
    cluster: "ClusterCollector"
    sweeper: Sweeper
    key: ObjectKey

    def __str__(self) -> str:
        return f"{self.cluster.key}/{self.sweeper.mapping.resource}/{self.key}"


class Collector:
    """What all clusters share: the queue and the counters."""

    def __init__(self, manager: Manager, settings: CollectorSettings) -> None:
        self.settings = settings
        counter = partial(
            Counter, labelnames=["cluster", "kind"], registry=manager.metrics.registry
        )
        self.deleted = counter(
            "capi_sync_gc_deleted_total", "Objects deleted because their Node is gone"
        )
        self.failures = counter(
            "capi_sync_gc_failures_total", "Failures to read a kind or collect an object"
        )
        self.controller = manager.controller(
            "gc", self._reconcile, workers=WORKERS, group=lambda each: each.sweeper
        )

    async def _reconcile(self, suspect: Suspect) -> Requeue | None:
        return await suspect.cluster.collect(suspect.sweeper, suspect.key)


class ClusterCollector:
    def __init__(
        self,
        shared: Collector,
        key: ObjectKey,
        cache: ClusterCache,
        nodes: Objects[Any],
        active: Callable[[], bool],
    ) -> None:
        """`active` says whether objects may be deleted now."""
        self.key, self._shared, self._cache = key, shared, cache
        settings = shared.settings
        self._check = OrphanCheck(
            cache.client, nodes.store, settings.gc_grace, settings.dry_run, active
        )
        self._sweepers: list[Sweeper] = []
        self._awaits_nodes = False
        self._unmatched: set[Sweeper] = set()
        self._counted: set[str] = set()

    async def run(self) -> NoReturn:
        def enqueue(sweeper: Sweeper, key: ObjectKey) -> None:
            self._shared.controller.enqueue(Suspect(self, sweeper, key))

        settings = self._shared.settings
        self._sweepers = [
            Sweeper(
                self.key,
                self._cache,
                mapping,
                self._check,
                self._count,
                settings.gc_interval,
                enqueue,
            )
            for mapping in settings.gc_resource
        ]
        async with asyncio.TaskGroup() as tasks:
            for sweeper in self._sweepers:
                tasks.create_task(sweeper.run())
        raise AssertionError("unreachable")

    def node_changed(self, change: Change[Any]) -> None:
        if change.new is None:
            if self._check.may_delete():
                self._check.departed.add(change.key.name)
                for sweeper in self._sweepers:
                    sweeper.node_deleted(change.key.name)
        elif change.old is None:
            self._check.departed.clear()
            if self._awaits_nodes:
                self._awaits_nodes = False
                for sweeper in self._sweepers:
                    sweeper.offer_all()

    async def collect(self, sweeper: Sweeper, key: ObjectKey) -> Requeue | None:
        # The next connection, or the end of a pause, starts with a sweep.
        if (obj := sweeper.store.get(key)) is None or sweeper not in self._sweepers:
            return None
        if not self._check.may_delete():
            return None
        kind = obj.resource.kind
        try:
            result = await self._check.collect(obj, sweeper.mapping, sweeper.store)
        except KubeError as error:
            if not self._check.may_delete():
                return None
            self._count(kind, failures=1)
            if isinstance(error, Forbidden):
                # Thousands of objects, each retried with backoff, would flood the server.
                raise TerminalError(f"{error}. The next sweep tries again") from None
            raise
        log = structlog.get_logger().bind(cluster=str(self.key))
        about = {"kind": kind, "object": str(obj.key), "node": obj.node}
        match result:
            case OrphanResult.DELETED:
                self._count(kind, deleted=1)
                log.info("deleted", **about)
            case OrphanResult.WOULD_DELETE:
                log.info("would delete", **about)
            case OrphanResult.TOO_YOUNG:
                return Requeue(self._check.grace_left(obj))
            case OrphanResult.NO_NODES if not self._awaits_nodes:
                self._awaits_nodes = True
                log.warning("the cluster has no Nodes, so its objects stay until it has one")
            case OrphanResult.NO_MATCH if sweeper not in self._unmatched:
                self._unmatched.add(sweeper)
                log.warning(
                    "no object of this kind is named after a Node, so all stay. "
                    "Check its --gc-resource",
                    kind=kind,
                )
        # The watch delivers an object that has changed, which brings it back here.
        return None

    def forget_counts(self) -> None:
        while self._counted:
            kind = self._counted.pop()
            self._shared.deleted.remove(str(self.key), kind)
            self._shared.failures.remove(str(self.key), kind)

    def _count(self, kind: str, failures: int = 0, deleted: int = 0) -> None:
        # A reply that comes after the cluster has gone must not bring its counters back.
        if kind in self._counted or self._check.may_delete():
            self._counted.add(kind)
            self._shared.deleted.labels(str(self.key), kind).inc(deleted)
            self._shared.failures.labels(str(self.key), kind).inc(failures)
