"""Finds the suspects among one kind in one cluster: by a list each interval, and a watch between.

A shared informer would not do: a cluster counts as connected only while all of those can be read.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import NoReturn

import structlog

from capi_sync import ApiError, ClusterCache, KubeError, NotFound, NotServed, Store
from capi_sync.api.meta import ObjectKey
from capi_sync.gc.objects import BY_NODE, PerNode, discover_model
from capi_sync.gc.orphans import OrphanCheck
from capi_sync.gc.settings import NodeMapping
from capi_sync.runtime.backoff import Backoff
from capi_sync.runtime.failures import traceback_of


class Sweeper:
    def __init__(
        self,
        cluster: ObjectKey,
        cache: ClusterCache,
        mapping: NodeMapping,
        check: OrphanCheck,
        count: Callable[[str, int], None],
        interval: float,
        enqueue: Callable[["Sweeper", ObjectKey], None],
    ) -> None:
        """`count` takes a kind, and how many failures to add to its counter."""
        self.store: Store[PerNode] = Store()
        self._cache = cache
        self.mapping = mapping
        self._check = check
        self._count = count
        self._interval = interval
        self._enqueue = enqueue
        self._kind = mapping.resource
        """Until discovery has told the kind."""
        self._served = True
        self._reported = ""
        self._log = structlog.get_logger().bind(cluster=str(cluster), resource=str(mapping))

    def node_deleted(self, name: str) -> None:
        self._offer(self.store.find(BY_NODE, name))

    def offer_all(self) -> None:
        self._offer(self.store)

    async def run(self) -> NoReturn:
        backoff = Backoff()
        while True:
            try:
                await self._sweep()
                self._reported = ""
            except Exception as error:
                # Whatever one kind does must not reach the task group that holds the manager.
                self._failed(error)
                await asyncio.sleep(backoff.next(error))

    async def _sweep(self) -> None:
        mapping = self.mapping
        model = await discover_model(self._cache.client, mapping)
        self._kind = model.resource.kind
        self._count(self._kind, 0)
        objects = self._cache.detached(
            model,
            namespace=mapping.namespace,
            selector=mapping.selector,
            metadata_only=mapping.metadata_only,
        )
        await objects.sync()
        self.store, self._served = objects.store, True
        self.offer_all()
        objects.subscribe(lambda change: self._offer(filter(None, [change.new])))
        self._log.info("sweeping", objects=len(self.store))
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval):
                await objects.run(retry=False)

    def _offer(self, objects: Iterable[PerNode]) -> None:
        for obj in filter(self._check.suspects, objects):
            self._enqueue(self, obj.key)

    def _failed(self, error: Exception) -> None:
        if isinstance(error, ApiError) and error.code == HTTPStatus.GONE:
            return
        if isinstance(error, NotServed | NotFound):
            self.store = Store()
            if self._served:
                self._log.info("the resource is not served, and is collected if it appears")
            self._served = False
            return
        self._count(self._kind, 1)
        if not isinstance(error, KubeError):
            self._log.error("sweep crashed, and will be retried", exception=traceback_of(error))
        elif str(error) != self._reported:
            self._log.warning("sweep failed, and will be retried", error=str(error))
        self._reported = str(error)
