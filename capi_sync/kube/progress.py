"""Whether a list that comes in pages is getting anywhere."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from capi_sync.kube.decoding import Page
from capi_sync.kube.errors import TimedOut, TooLarge

MAX_EMPTY_PAGES = 1000
"""A selector can leave a page empty, so a few are no fault."""
SECONDS_PER_OBJECT = 0.2


class ListProgress:
    """A list has `patience` seconds, and each new object gives a little of that time back.

    So a large list takes as long as it needs, and one that hangs or trickles ends in time.
    """

    def __init__(self, operation: str, patience: float | None) -> None:
        self._operation, self._patience, self._left = operation, patience, patience
        self._seen: set[int] = set()
        self._empty = 0

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._left):
                yield
        except TimeoutError:
            raise TimedOut(
                f"cannot {self._operation}: the cluster is unreachable (its answer has stalled for "
                f"{self._patience:g}s). If it is only slow, raise --cluster-timeout"
            ) from None
        finally:
            if self._left is not None:
                self._left -= time.monotonic() - started

    def add(self, page: Page[Any]) -> None:
        before = len(self._seen)
        self._seen.update(hash(item.key) for item in page.items)
        new = len(self._seen) - before
        self._empty += not new
        if page.continue_token and page.items and not new:
            raise TooLarge(f"cannot {self._operation}: the list repeats itself, and has no end")
        if self._empty > MAX_EMPTY_PAGES:
            raise TooLarge(
                f"cannot {self._operation}: the list has more than {MAX_EMPTY_PAGES} empty pages"
            )
        if self._left is not None and self._patience is not None:
            self._left = min(self._left + new * SECONDS_PER_OBJECT, self._patience)
