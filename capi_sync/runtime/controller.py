"""The worker pool: runs a reconciler on each key from its queue.

One dispatcher takes keys from the queue and starts a task for each. The queue bounds how many run
at once, and holds all the state: a reconciler's result only says whether its key is forgotten,
retried with backoff or queued for later.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

import structlog
from pydantic import BaseModel

from capi_sync.api.built_in import as_kind
from capi_sync.api.meta import ObjectT, refers_to
from capi_sync.api.store import as_list
from capi_sync.kube.errors import KubeError, retry_after
from capi_sync.runtime.failures import being_cancelled, root_cause, traceback_of
from capi_sync.runtime.metrics import Metrics
from capi_sync.runtime.queue import FRESH, KeyT, WorkQueue
from capi_sync.runtime.threads import Threads, ended

RECONCILE_TIMEOUT = 60.0
QUICK_TURN, LONG_TURN = 0.03, 0.1
"""Seconds for one turn of the event loop."""
MOST_AT_ONCE = 6
RECONCILING = ContextVar("controller", default="")
"""The name of the controller whose reconciler is running."""

_ObjectT_co = TypeVar("_ObjectT_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Requeue:
    """A reconciler's request to run again: after so many seconds, or else with backoff."""

    after: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.after, int | float | None):
            raise TypeError("Requeue takes seconds as a number, such as Requeue(after=30)")


class TerminalError(Exception):
    """A failure that retrying cannot cure. The key runs again when something adds it."""


Reconciler = Callable[[KeyT], Awaitable[Requeue | None]]


class Watched(Protocol[_ObjectT_co]):
    def on_change(self, handler: Callable[[Any, _ObjectT_co, int], None]) -> None:
        """Call `handler` with a key, each version of a changed object, and a priority."""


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
        timeout: float | None = RECONCILE_TIMEOUT,
    ) -> None:
        call = (
            reconcile
            if inspect.isroutine(reconcile) or isinstance(reconcile, partial)
            else type(reconcile).__call__
        )
        if not inspect.iscoroutinefunction(call):
            raise TypeError(f"the reconciler of {name!r} must be asynchronous: write `async def`")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"the timeout of {name!r} is a number of seconds above 0, or None")
        self.name, self.threads = name, Threads(name, workers)
        self._reconcile = reconcile
        self._timeout = timeout
        self._metrics = metrics.controller(name)
        self._metrics.max_workers.set(workers)
        self._log = structlog.get_logger().bind(controller=name)
        self.owned: list[object] = []
        """What `owns` was given. The program's RBAC lets it write those kinds."""
        self._group = group
        self.queue: WorkQueue[KeyT] = WorkQueue(self._metrics.queue, workers=workers, group=group)
        self._metrics.active_workers.set_function(lambda: self.queue.running)

    def watches(
        self, source: Watched[ObjectT], keys: Callable[[ObjectT], Iterable[KeyT]] | None = None
    ) -> Self:
        """Reconcile each object of `source` as it changes, or else the `keys` that it maps to."""

        if keys is not None and (not callable(keys) or inspect.iscoroutinefunction(keys)):
            raise TypeError("`keys` is a plain function that returns a list: lambda obj: [key]")

        def changed(own: Any, obj: ObjectT, priority: int) -> None:
            try:
                for key in as_list(keys(obj)) if keys else [own]:
                    self.enqueue(key, priority=priority)
            except Exception as error:
                self._log.error(
                    "a key function raised, so this object is skipped",
                    object=str(own),
                    exception=traceback_of(error),
                )

        self._follow(source, changed)
        return self

    def owns(self, source: Watched[BaseModel], *, by: type[BaseModel]) -> Self:
        """Reconcile the owner, of kind `by`, of each object of `source` as that changes."""
        if not isinstance(by, type):
            raise TypeError("`by` is the owner's model, and not its watch: owns(pods, by=Widget)")
        resource = as_kind(by).resource

        def changed(own: Any, obj: Any, priority: int) -> None:
            for owner in obj.metadata.owner_references:
                if owner.controller and refers_to(owner, resource):
                    namespace = obj.metadata.namespace if resource.namespaced else ""
                    key = own._replace(namespace=namespace, name=owner.name)
                    self.enqueue(key, priority=priority)

        self._follow(source, changed)
        self.owned.append(source)
        return self

    def enqueue(self, key: KeyT, *, after: float = 0, priority: int = FRESH) -> None:
        """Reconcile `key`, now or after so many seconds. A higher priority goes first."""
        self._group(key)  # If this raises, it must be before the queue is half changed.
        self.queue.add(key, priority=priority, after=after)

    def _follow(
        self, source: Watched[ObjectT], handler: Callable[[Any, ObjectT, int], None]
    ) -> None:
        if not hasattr(source, "on_change"):
            kind = getattr(source, "__name__", "KIND")
            raise TypeError(f"{self.name!r} needs a watched kind: pass `manager.watch({kind})`")
        source.on_change(handler)

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop`, then take no more keys and finish the reconciles in flight."""
        async with asyncio.TaskGroup() as workers:
            dispatcher = workers.create_task(self._dispatch(workers))
            await stop.wait()
            dispatcher.cancel()

    async def _dispatch(self, workers: asyncio.TaskGroup) -> None:
        # A task for each reconcile, so an idle or disconnected group costs nothing.
        RECONCILING.set(self.name)
        at_once, loop = 1, asyncio.get_running_loop()
        while True:
            for _ in range(at_once):
                workers.create_task(self._work(*await self.queue.get()))
                if not self.queue.ready:
                    break
            # Work under way goes first: `get` does not yield while keys are ready.
            started = loop.time()
            await asyncio.sleep(0)
            spent = loop.time() - started
            # Reconciles that start together run faster, from the processor's caches.
            at_once = min(at_once + 1, MOST_AT_ONCE) if spent < QUICK_TURN else 1
            # A request takes a dozen turns of the event loop. If each turn held a long
            # reconcile, renewing the Lease would take a dozen of those.
            if spent > LONG_TURN:
                await asyncio.sleep(spent / 4)

    async def _work(self, key: KeyT, priority: int) -> None:
        started, calls = time.monotonic(), self.threads.follow()
        try:
            self._metrics.results[await self._attempt(key, priority)].inc()
            if running := [each for each in calls if not each.done()]:
                self._log.warning("a thread still runs, and the key waits for it", object=str(key))
                await ended(running)
        finally:
            self._metrics.time.observe(time.monotonic() - started)
            self.queue.done(key)

    async def _attempt(self, key: KeyT, priority: int) -> str:
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                requeue = await self._reconcile(key)
            if not isinstance(requeue, Requeue | None):
                raise TypeError(f"it returned a {type(requeue).__name__}: return None or a Requeue")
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
            log.error("reconcile crashed", exception=traceback_of(error))
        self.queue.retry(key, priority=priority, at_least=retry_after(error))
