"""The tasks that a cluster's rollouts need: reading its health, and evicting Pods."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.judging import LONGEST_READ
from capi_sync.controllers.state import ClusterState
from capi_sync.disruption.evictions import Look, still_goes, take_note, to_look_at
from capi_sync.disruption.health import Reading
from capi_sync.disruption.limits import Limits
from capi_sync.fleet.evictions import Evictor
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.health import read_health
from capi_sync.fleet.verdicts import leaving_nodes

FIRST_RETRY, LONGEST_RETRY = 0.5, 5.0
"""Seconds between two tries of a refused eviction."""
EVICTORS = 8
_READING, _EVICTING = ("reading health",), ("evicting",)


@dataclass(frozen=True)
class RolloutTasks:
    limits: Limits
    fleet: Fleet
    on_reading: Callable[[ClusterState], None]
    on_eviction: Callable[[ObjectKey], None]

    def begin(self, state: ClusterState, now: float) -> None:
        """Call this after each review."""
        if now >= self.limits.queues[state.key].read_at:
            state.start(_READING, partial(self._read, state))
        if any(self._looks(state)):
            state.start(_EVICTING, partial(self._evict, state))

    async def _read(self, state: ClusterState) -> None:
        queue, began = self.limits.queues[state.key], time.time()
        leaving = leaving_nodes(self.fleet, state.key, state.nodes.store)
        try:
            async with asyncio.timeout(LONGEST_READ):
                queue.reading = await read_health(state.cache.client, leaving, time.time)
        except TimeoutError:
            why = f"reading its Pods takes more than {LONGEST_READ:g} seconds"
            queue.reading = Reading(began, time.time(), why)
        self.on_reading(state)

    def _looks(self, state: ClusterState) -> Iterator[Look]:
        queue = self.limits.queues[state.key]
        return to_look_at(self.limits.budgets, str(state.key), queue, time.time())

    async def _evict(self, state: ClusterState) -> None:
        pause = FIRST_RETRY
        while looks := list(self._looks(state)):
            evictor, each = await Evictor.start(state.cache.client), iter(looks)
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(EVICTORS, len(looks))):
                    workers.create_task(self._look_at(state, evictor, each))
            tried = {(each.node, each.evicts) for each in looks}
            left = {(each.node, each.evicts) for each in self._looks(state)}
            if left and left <= tried:
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_RETRY)

    async def _look_at(self, state: ClusterState, evictor: Evictor, looks: Iterator[Look]) -> None:
        queue = self.limits.queues[state.key]
        for look in looks:
            found = await evictor.look(look, partial(still_goes, queue, look))
            if take_note(queue, look, found, time.time()):
                self.on_eviction(state.key)
            if found.pods_left is False or (found.pods_left and not look.evicts):
                state.decide_again(look.node)
