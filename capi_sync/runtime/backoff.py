"""Delays between attempts at something that keeps failing."""

import asyncio
import random
from contextlib import suppress

from capi_sync.kube.errors import retry_after


class Backoff:
    """Doubles with jitter, and starts over after a healthy spell."""

    def __init__(self, first: float = 0.8, limit: float = 30.0, healthy: float = 120.0) -> None:
        self._first, self._limit, self._healthy = first, limit, healthy
        self._delay = first
        self._resumed = 0.0

    def next(self, error: BaseException | None = None) -> float:
        """Never less than the server asked for with `error`."""
        now = asyncio.get_running_loop().time()
        if now - self._resumed >= self._healthy:
            self._delay = self._first
        delay = min(self._delay * random.uniform(1, 1.25), self._limit)
        self._delay = min(self._delay * 2, self._limit)
        self._resumed = now + delay
        return max(delay, retry_after(error))


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
