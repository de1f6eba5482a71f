"""One live read serves every worker that asked for it before it began."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

_T = TypeVar("_T")


@dataclass
class _Read:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    begun: int = 0
    finished: int = 0
    """The number of the read that gave `result`."""
    result: Any = None


class SharedReads:
    def __init__(self) -> None:
        self._reads: dict[Hashable, _Read] = {}

    async def get(self, subject: Hashable, read: Callable[[], Awaitable[_T]]) -> _T:
        shared = self._reads.setdefault(subject, _Read())
        too_early = shared.begun
        shared.waiting += 1
        try:
            async with shared.lock:
                if shared.finished <= too_early:
                    shared.begun += 1
                    shared.result = await read()
                    shared.finished = shared.begun
                return cast(_T, shared.result)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                del self._reads[subject]
