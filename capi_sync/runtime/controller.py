"""The worker pool: runs a reconciler on each key from its queue."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic

import structlog

from capi_sync.kube.errors import KubeError, retry_after
from capi_sync.runtime.failures import being_cancelled, root_cause
from capi_sync.runtime.metrics import Metrics
from capi_sync.runtime.queue import KeyT, WorkQueue

RECONCILE_TIMEOUT = 60.0


@dataclass(frozen=True, slots=True)
class Requeue:
    """A reconciler's request to run again: after so many seconds, or else with backoff."""

    after: float | None = None


class TerminalError(Exception):
    """A failure that retrying cannot cure. The key runs again when something adds it."""


Reconciler = Callable[[KeyT], Awaitable[Requeue | None]]


class Controller(Generic[KeyT]):
    """Runs up to `workers` reconciles at once for each `group` of keys."""

    def __init__(
        self,
        name: str,
        reconcile: Reconciler[KeyT],
        metrics: Metrics,
        *,
        workers: int = 1,
        group: Callable[[KeyT], Hashable] = lambda _: None,
        timeout: float = RECONCILE_TIMEOUT,
    ) -> None:
        self.name = name
        self._reconcile = reconcile
        self._timeout = timeout
        self._metrics = metrics.controller(name)
        self._metrics.max_workers.set(workers)
        self._log = structlog.get_logger().bind(controller=name)
        self.queue: WorkQueue[KeyT] = WorkQueue(self._metrics.queue, workers=workers, group=group)

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop`, then take no more keys and finish the reconciles in flight."""
        async with asyncio.TaskGroup() as workers:
            dispatcher = workers.create_task(self._dispatch(workers))
            await stop.wait()
            dispatcher.cancel()

    async def _dispatch(self, workers: asyncio.TaskGroup) -> None:
        # A task for each reconcile, so an idle or disconnected group costs nothing.
        while True:
            key, priority = await self.queue.get()
            workers.create_task(self._work(key, priority))

    async def _work(self, key: KeyT, priority: int) -> None:
        metrics = self._metrics
        try:
            with metrics.active_workers.track_inprogress(), metrics.time.time():
                result = await self._attempt(key, priority)
            metrics.results[result].inc()
        finally:
            self.queue.done(key)

    async def _attempt(self, key: KeyT, priority: int) -> str:
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                requeue = await self._reconcile(key)
        except (Exception, asyncio.CancelledError) as error:
            # A reconciler that awaits a cancelled task raises this too, and has merely failed.
            if isinstance(error, asyncio.CancelledError) and being_cancelled():
                raise
            self._failed(key, priority, root_cause(error), timed_out=deadline.expired())
            return "error"

        if requeue is not None and requeue.after is None:
            self.queue.retry(key, priority=priority)
            return "requeue"
        self.queue.forget(key)
        if requeue is None or requeue.after is None:
            return "success"
        self.queue.add(key, priority=priority, after=requeue.after)
        return "requeue_after"

    def _failed(self, key: KeyT, priority: int, error: BaseException, *, timed_out: bool) -> None:
        metrics = self._metrics
        metrics.errors.inc()
        log = self._log.bind(object=str(key), failures=self.queue.failures(key) + 1)
        if isinstance(error, TerminalError):
            metrics.terminal_errors.inc()
            log.error("reconcile failed, and will not be retried", error=str(error))
            self.queue.forget(key)
            return
        if timed_out:
            metrics.timeouts.inc()
            log.error("reconcile failed", error=f"timed out after {self._timeout:g}s")
        elif isinstance(error, KubeError):
            log.error("reconcile failed", error=str(error))
        else:
            metrics.panics.inc()
            log.error("reconcile crashed", exc_info=error)
        self.queue.retry(key, priority=priority, at_least=retry_after(error))
