"""Polling for a condition."""

import reprlib
import time
from collections.abc import Callable
from typing import TypeVar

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
    deadline = time.monotonic() + timeout
    pause = _FIRST_PAUSE
    while True:
        failure: Exception | None = None
        try:
            if result := condition():
                return result
            last = f"it returned {reprlib.repr(result)}"
        except (AssertionError, ApiError, UnknownKind) as error:
            if isinstance(error, ApiError) and error.status != 404:
                raise
            failure = error
            last = f"{type(error).__name__}: {error}"

        remaining = deadline - time.monotonic()
        if remaining <= 0:
            subject = message or getattr(condition, "__qualname__", repr(condition))
            raise WaitTimeout(
                f"timed out after {timeout:g}s: {subject}\nLast seen: {last}"
            ) from failure
        time.sleep(min(pause, remaining))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
