"""The work queue: each key once, by priority, and fair between groups such as clusters.

A wanted key is in one of three places: behind a timer, ready in its group, or running and to be run
again afterwards. Groups that have a ready key and a free worker take turns, and `_offer` works out
after each change whether a group is among them.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from capi_sync.runtime.metrics import QueueMetrics

KeyT = TypeVar("KeyT", bound=Hashable)

FRESH = 0
"""The priority of a change to one object."""
BACKGROUND = -100
"""The priority of an initial list or a resync."""

LOWEST_EVERY = 10
"""Every tenth key of a group comes from its lowest priority, so that none starves."""
FAVOUR_LASTS = 1.0
"""Seconds. Fresh changes come in runs, as when a pool grows, and the next one gains most."""
FIRST_RETRY = 0.005
LONGEST_RETRY = 1000.0


@dataclass(slots=True)
class _Group(Generic[KeyT]):
    ready: dict[int, OrderedDict[KeyT, float]] = field(default_factory=dict)
    """By priority, each key with the time at which it became ready."""
    active: int = 0
    taken: int = 0
    favours: int = 0


class WorkQueue(Generic[KeyT]):
    """Hands out at most `workers` keys of a group at once, and never one key twice at once."""

    def __init__(
        self,
        metrics: QueueMetrics,
        *,
        workers: int = 1,
        group: Callable[[KeyT], Hashable] = lambda _: None,
    ) -> None:
        if workers < 1:
            raise ValueError(f"workers must be at least 1, not {workers}")
        self._metrics = metrics
        self._workers = workers
        self._group_of = group
        self._groups: dict[Hashable, _Group[KeyT]] = {}
        self._turns: OrderedDict[Hashable, None] = OrderedDict()
        """The groups that have a ready key and a free worker, in turn."""
        self._wanted: dict[KeyT, int] = {}
        """The priority of each key that is to run: now, after a delay, or after its current run."""
        self._timers: dict[KeyT, asyncio.TimerHandle] = {}
        self._running: dict[KeyT, float] = {}
        self._failures: dict[KeyT, int] = {}
        self._available = asyncio.Event()
        metrics.track(self._running_times)

    def __contains__(self, key: KeyT) -> bool:
        return key in self._wanted or key in self._running

    @property
    def ready(self) -> bool:
        return bool(self._turns)

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, key: KeyT, *, priority: int = FRESH, after: float = 0) -> None:
        """Queue a key. A duplicate keeps the highest priority and the earliest time."""
        known = self._wanted.get(key)
        timer = self._timers.get(key)
        if known is not None and timer is None:
            if priority > known:
                self._wanted[key] = priority
                if key not in self._running:
                    self._enter(key, priority, self._leave(key, known))
            return

        self._wanted[key] = priority if known is None else max(priority, known)
        loop = asyncio.get_running_loop()
        if timer is not None:
            if after > 0 and timer.when() <= loop.time() + after:
                return
            timer.cancel()
        if after > 0:
            self._timers[key] = loop.call_later(after, self._release, key)
        else:
            self._release(key)

    def retry(self, key: KeyT, *, priority: int = FRESH, at_least: float = 0) -> None:
        """Queue a failed key after a delay that doubles until `forget`."""
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        self._metrics.retries.inc()
        delay = min(FIRST_RETRY * 2 ** min(failures, 30), LONGEST_RETRY)
        self.add(key, priority=priority, after=max(delay, at_least))

    def failures(self, key: KeyT) -> int:
        return self._failures.get(key, 0)

    def forget(self, key: KeyT) -> None:
        self._failures.pop(key, None)

    async def get(self) -> tuple[KeyT, int]:
        """Wait for a key and its priority. The caller must call `done` with it."""
        while not self._turns:
            self._available.clear()
            await self._available.wait()
        name, _ = self._turns.popitem(last=False)
        group = self._groups[name]
        group.taken += 1
        group.active += 1
        priority = (max if group.taken % LOWEST_EVERY else min)(group.ready)
        key = next(iter(group.ready[priority]))
        self._running[key] = now = asyncio.get_running_loop().time()
        self._metrics.waited.observe(now - self._leave(key, priority))
        del self._wanted[key]
        self._offer(name)
        return key, priority

    def done(self, key: KeyT) -> None:
        now = asyncio.get_running_loop().time()
        self._metrics.worked.observe(now - self._running.pop(key))
        name = self._group_of(key)
        self._groups[name].active -= 1
        if key in self._wanted and key not in self._timers:
            self._enter(key, self._wanted[key], now)
        self._offer(name)

    @contextmanager
    def favouring_fresh(self, key: KeyT) -> Iterator[None]:
        """Leave lower priorities half of a running key's group's workers, until a moment after.

        To go first here is not enough: a request also waits behind our others at a busy server.
        """

        def end() -> None:
            group.favours -= 1
            if self._groups.get(name) is group:
                self._offer(name)

        group = self._groups[name := self._group_of(key)]
        group.favours += 1
        self._offer(name)
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(FAVOUR_LASTS, end)

    def _release(self, key: KeyT) -> None:
        self._timers.pop(key, None)
        self._metrics.adds.inc()
        if key not in self._running:
            self._enter(key, self._wanted[key], asyncio.get_running_loop().time())

    def _enter(self, key: KeyT, priority: int, since: float) -> None:
        name = self._group_of(key)
        if name not in self._groups:
            self._groups[name] = _Group()
        self._groups[name].ready.setdefault(priority, OrderedDict())[key] = since
        self._metrics.depth(priority).inc()
        self._offer(name)

    def _leave(self, key: KeyT, priority: int) -> float:
        ready = self._groups[self._group_of(key)].ready
        since = ready[priority].pop(key)
        if not ready[priority]:
            del ready[priority]
        self._metrics.depth(priority).dec()
        return since

    def _offer(self, name: Hashable) -> None:
        group, workers = self._groups[name], self._workers
        if group.favours and max(group.ready, default=FRESH) < FRESH:
            workers -= workers // 2
        if group.ready and group.active < workers:
            self._turns.setdefault(name)
            self._available.set()
        else:
            self._turns.pop(name, None)
            if not group.ready and not group.active:
                del self._groups[name]

    def _running_times(self) -> list[float]:
        if not self._running:
            return []
        now = asyncio.get_running_loop().time()
        return [now - started for started in self._running.values()]
