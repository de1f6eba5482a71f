"""Starts the parts of a controller process in order, and stops them in reverse."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import structlog

from capi_sync.kube.client import Client
from capi_sync.kube.kubeconfig import Kubeconfig
from capi_sync.kube.transport import ClientOptions
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.controller import Controller, Reconciler
from capi_sync.runtime.endpoints import Address, Check, metrics_routes, probe_routes, serving
from capi_sync.runtime.failures import root_cause
from capi_sync.runtime.metrics import Metrics
from capi_sync.runtime.queue import KeyT

Task = Callable[[], Coroutine[Any, Any, object]]
Server = Callable[[], AbstractAsyncContextManager[Task]]
"""Listens while it is entered, and gives a task to run meanwhile."""

FLUSH_TIMEOUT = 3.0


@dataclass(frozen=True)
class ManagerOptions:
    client: ClientOptions = field(default_factory=ClientOptions)
    metrics_address: Address | None = None
    probe_address: Address | None = None
    sync_timeout: float = 120.0
    shutdown_timeout: float = 30.0


class Manager:
    def __init__(
        self, name: str, config: Kubeconfig, options: ManagerOptions | None = None
    ) -> None:
        self.name = name
        self.options = options or ManagerOptions()
        self.metrics = Metrics()
        self.client = Client(
            config, replace(self.options.client, observe=self.metrics.observe_request)
        )
        self.cache = ClusterCache(self.client, name)
        """The cluster that the manager is pointed at."""
        self.readiness: dict[str, Check] = {"informers": self._unsynced}
        self._controllers: dict[str, Controller[Any]] = {}
        self._tasks: list[Task] = []
        self._servers: list[Server] = []
        self._flushes: list[Task] = [self.cache.events.flush]
        self._log = structlog.get_logger()

    def controller(
        self,
        name: str,
        reconcile: Reconciler[KeyT],
        *,
        workers: int = 1,
        group: Callable[[KeyT], Hashable] = lambda _: None,
    ) -> Controller[KeyT]:
        """Add a controller. It starts once every informer has synced."""
        if name in self._controllers:
            raise ValueError(f"a controller named {name!r} exists already: choose another name")
        controller = Controller(name, reconcile, self.metrics, workers=workers, group=group)
        self._controllers[name] = controller
        return controller

    def add_task(self, task: Task) -> None:
        """Run `task` beside the controllers until they have drained. If it fails, all stops."""
        self._tasks.append(task)

    def add_server(self, server: Server) -> None:
        """Open `server` before the caches start, and close it after all else has stopped."""
        self._servers.append(server)

    def add_flush(self, flush: Task) -> None:
        """Give `flush` a moment at shutdown, after the controllers and before the tasks stop."""
        self._flushes.append(flush)

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set, then finish the work in flight."""
        try:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(self.client)
                await self._serve_endpoints(stack)
                upkeep = [await stack.enter_async_context(server()) for server in self._servers]
                async with _background() as start:
                    for task in upkeep:
                        start(task)
                    await self._work_until(stop, start)
        except ExceptionGroup as errors:
            cause = root_cause(errors)
            raise cause from cause.__cause__
        self._log.info("stopped")

    async def _serve_endpoints(self, stack: AsyncExitStack) -> None:
        if address := self.options.probe_address:
            # Liveness checks only the process: a restart cures nothing else.
            routes = probe_routes("healthz", {"ping": lambda: None})
            routes += probe_routes("readyz", self.readiness)
            await stack.enter_async_context(serving("health probes", address, routes))
        if address := self.options.metrics_address:
            routes = metrics_routes(self.metrics.registry)
            await stack.enter_async_context(serving("metrics", address, routes))

    async def _work_until(self, stop: asyncio.Event, start: "_Start") -> None:
        async def sync() -> None:
            await self.client.probe(self.client.options.timeout)
            start(self.cache.run)
            await self.cache.wait_for_sync(self.options.sync_timeout)

        await asyncio.wait([start(sync), start(stop.wait)], return_when=asyncio.FIRST_COMPLETED)
        if stop.is_set() or self.cache.unsynced():
            return

        for task in self._tasks:
            start(task)
        workers = [start(partial(each.run, stop)) for each in self._controllers.values()]
        self._log.info("started", controllers=",".join(self._controllers))
        await stop.wait()

        self._log.info("stopping")
        unfinished: set[asyncio.Task[object]] = set()
        if workers:
            budget = max(self.options.shutdown_timeout - FLUSH_TIMEOUT, 0)
            _, unfinished = await asyncio.wait(workers, timeout=budget)
            for worker in unfinished:
                worker.cancel()
            if unfinished:
                self._log.warning("reconciles were cancelled", after=f"{budget:g}s")
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT):
                if unfinished:
                    await asyncio.wait(unfinished)
                # Together, so that one that hangs does not use up the time of the others.
                await asyncio.wait([start(flush) for flush in self._flushes])

    def _unsynced(self) -> str | None:
        waiting = [str(informer.watch.model.resource) for informer in self.cache.unsynced()]
        return f"not synced: {', '.join(waiting)}" if waiting else None


_Start = Callable[[Task], asyncio.Task[object]]


@asynccontextmanager
async def _background() -> AsyncIterator[_Start]:
    """A task group whose tasks are cancelled, not awaited, when the block ends."""
    started: list[asyncio.Task[object]] = []
    async with asyncio.TaskGroup() as tasks:

        def start(task: Task) -> asyncio.Task[object]:
            started.append(tasks.create_task(task()))
            return started[-1]

        yield start
        for task in reversed(started):
            task.cancel()
