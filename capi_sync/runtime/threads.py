"""Knows which threads a reconcile has started, since cancelling it does not stop them.

`asyncio.to_thread` goes through the event loop's `run_in_executor`, and so does every library that
wraps a blocking call. That method is wrapped here. Outside a reconcile it behaves as before.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

_SPARE_THREADS = 16


class Threads:
    """Those of one controller."""

    def __init__(self, name: str, workers: int) -> None:
        # Python's own pool has four more threads than the machine has cores, whatever `workers` is.
        self.pool = ThreadPoolExecutor(workers + _SPARE_THREADS, name)
        self._running: set[Future[Any]] = set()

    def __bool__(self) -> bool:
        return bool(self._running)

    def follow(self) -> list[Future[Any]]:
        """Return a list that gets each call which the current task hands to an executor."""
        loop, started = asyncio.get_running_loop(), list[Future[Any]]()
        if "run_in_executor" not in vars(loop):
            vars(loop)["run_in_executor"] = partial(_run_in_executor, loop.run_in_executor)
        _STARTER.set((self, started))
        return started

    def add(self, call: Future[Any]) -> None:
        self._running.add(call)
        call.add_done_callback(self._running.discard)

    async def end(self) -> None:
        await ended(list(self._running))


_STARTER = ContextVar[tuple[Threads, list[Future[Any]]] | None]("threads", default=None)


def _run_in_executor(
    original: Callable[..., Any], executor: Executor | None, function: Any, *args: object
) -> Any:
    if (starter := _STARTER.get()) is None:
        return original(executor, function, *args)
    threads, started = starter
    call = (executor or threads.pool).submit(_without_stop_iteration, function, *args)
    threads.add(call)
    # A task that outlives its reconcile keeps the list, which must not grow for ever.
    started[:] = [*(each for each in started if not each.done()), call]
    return asyncio.wrap_future(call)


def _without_stop_iteration(function: Any, *args: object) -> Any:
    """Before Python 3.12, whoever awaits a thread that has raised it waits for ever."""
    try:
        return function(*args)
    except StopIteration as error:
        raise RuntimeError("it raised StopIteration, as `next` does if nothing is left") from error


async def ended(calls: list[Future[Any]]) -> None:
    while not all(each.done() for each in calls):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
