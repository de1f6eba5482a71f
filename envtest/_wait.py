"""Polling for a condition."""

import asyncio
import inspect
import reprlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from envtest._errors import ApiError, UnknownKind, WaitTimeout

T = TypeVar("T")

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.1


def wait_for(condition: Callable[[], T], *, timeout: float = 30.0, message: str = "") -> T:
    """Call `condition` until it returns something truthy, and return that.

    A failed assertion, a 404 and a kind that is not served yet all mean "not yet".
    After `timeout` seconds, raise an error that is both an EnvtestError and a TimeoutError.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    if inspect.iscoroutinefunction(condition):
        raise TypeError("wait_for cannot call an async function. Use: await eventually(...)")
    wait = _Wait(condition, timeout, message)
    while True:
        with wait.attempt():
            if result := wait.saw(condition()):
                return result
        time.sleep(wait.next_pause())


async def eventually(
    condition: Callable[[], T | Awaitable[T]], *, timeout: float = 30.0, message: str = ""
) -> T:
    """Like `wait_for`, but it lets the event loop run, and `condition` may be async."""
    __tracebackhide__ = True
    wait = _Wait(condition, timeout, message)
    while True:
        with wait.attempt():
            result = condition()
            if value := wait.saw(await result if inspect.isawaitable(result) else result):
                return cast(T, value)
        await asyncio.sleep(wait.next_pause())


class _Wait:
    def __init__(self, condition: object, timeout: float, message: str) -> None:
        self._subject = message or getattr(condition, "__qualname__", repr(condition))
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._pause, self._last = _FIRST_PAUSE, ""
        self._failure: Exception | None = None

    def saw(self, result: T) -> T:
        if not result:
            self._failure, self._last = None, f"it returned {reprlib.repr(result)}"
        return result

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except (AssertionError, ApiError, UnknownKind) as error:
            if isinstance(error, ApiError) and error.status != 404:
                raise
            self._failure, self._last = error, f"{type(error).__name__}: {error}"

    def next_pause(self) -> float:
        __tracebackhide__ = True
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise WaitTimeout(
                f"timed out after {self._timeout:g}s: {self._subject}\nLast seen: {self._last}"
            ) from self._failure
        pause, self._pause = self._pause, min(self._pause * 1.5, _LONGEST_PAUSE)
        return min(pause, remaining)
