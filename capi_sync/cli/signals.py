"""SIGTERM and SIGINT for a command that writes, and so must say how far it has come."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

_T = TypeVar("_T")


class Stopped(Exception):
    """A signal came before anything was written."""


@contextmanager
def _on_signal(handle: Callable[[], object]) -> Iterator[None]:
    numbers = signal.SIGTERM, signal.SIGINT
    before = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop() -> None:
    raise Stopped


def ask_until_signal(ask: Callable[[], bool]) -> bool:
    """A question blocks the event loop, so only an exception can end it."""
    with _on_signal(_stop):
        return ask()


async def until_signal(
    work: Coroutine[Any, Any, _T], finish_early: Callable[[], Awaitable[_T]] | None = None
) -> _T:
    """Return the result of `work`. After a signal, return `finish_early`'s, or raise Stopped."""
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    task, waiter = asyncio.create_task(work), asyncio.create_task(signalled.wait())
    with _on_signal(lambda: loop.call_soon_threadsafe(signalled.set)):
        try:
            await asyncio.wait([task, waiter], return_when=asyncio.FIRST_COMPLETED)
            if finish_early and task.done():
                return task.result()
            if finish_early:
                return await finish_early()
            if signalled.is_set():
                raise Stopped
            return task.result()
        finally:
            waiter.cancel()
            if task.cancel():
                with suppress(asyncio.CancelledError):
                    await task
