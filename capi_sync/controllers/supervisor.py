"""Runs every cluster's background tasks, so that none can end the manager or another's."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

import structlog

from capi_sync import KubeError, Objects
from capi_sync.api.meta import ObjectKey
from capi_sync.runtime.backoff import Backoff
from capi_sync.runtime.failures import being_cancelled, root_cause, traceback_of

Job = Callable[[], Awaitable[object]]


class Supervisor:
    def __init__(self) -> None:
        self._group: asyncio.TaskGroup | None = None

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as self._group:
            try:
                await asyncio.Future()
            finally:
                self._group = None
        raise AssertionError("unreachable")

    def start(self, cluster: ObjectKey, job: Job) -> asyncio.Task[None] | None:
        """Run `job` again after each failure, until it returns. At shutdown, nothing starts."""
        return self._group.create_task(_until_done(cluster, job)) if self._group else None


async def _until_done(cluster: ObjectKey, job: Job) -> None:
    backoff = Backoff()
    while True:
        try:
            await job()
            return
        except Exception as error:
            # A task group that fails while it is being cancelled drops the cancellation.
            if being_cancelled():
                raise asyncio.CancelledError from None
            # A job reports its own failed requests, since only it knows what they mean.
            if not isinstance(cause := root_cause(error), KubeError):
                log = structlog.get_logger().bind(cluster=str(cluster))
                log.error(
                    "a task crashed, and will be started again", exception=traceback_of(cause)
                )
        await asyncio.sleep(backoff.next(cause))


async def keep_watching(informer: Objects[Any]) -> NoReturn:
    """Run a watch whose failure must not stop the manager. The informer announces each failure."""
    backoff = Backoff()
    while True:
        with suppress(KubeError):
            await informer.run()
        await asyncio.sleep(backoff.next())
