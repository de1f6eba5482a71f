"""Makes the live reads that a Node's riskier changes wait for, while the Node holds no worker.

The reads go into the caches, and so queue every Node that they affect. When they have ended, a
change is confirmed if the caches still lead to it, and the Node is queued again to make it. So
nothing is compared by version, and an object that is edited all the time delays nobody.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from capi_sync import ApiError, KubeError, Objects
from capi_sync.api.meta import Object
from capi_sync.controllers.state import ClusterState, Confirmation, now
from capi_sync.decision.confirmation import live_reads, to_confirm
from capi_sync.decision.keys import KeyValue
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.source import LiveRead

PATIENCE = 1.0
"""An answer is late once no live read for the cluster has succeeded for so many seconds."""
FIRST_RETRY, LONGEST_RETRY = 0.1, 30.0

Decide = Callable[[], NodePlan | None]


@dataclass
class _SharedRead:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    begun: int = 0
    finished: int = 0
    """The number of the read that gave `trouble`."""
    trouble: str = ""


class Confirmer:
    def __init__(self, management: Mapping[type[Object], Objects[Any]]) -> None:
        self._management = management
        self._reads: dict[Hashable, _SharedRead] = {}

    def unconfirmed(
        self, cluster: ClusterState, plan: NodePlan, decide: Decide
    ) -> frozenset[KeyValue]:
        """Return the changes that must wait, and see that they are asked about.

        An answer serves one decision. `decide` makes the Node's decision again from the caches.
        """
        state = cluster.node(name := plan.context.node.metadata.name)
        waiting, last = to_confirm(plan.decision), state.confirmation
        if last and last.done and live_reads(plan, waiting & last.changes) <= last.reads:
            waiting -= last.changes
        if not waiting:
            self.cancel(cluster, name)
        elif last is None or last.done:
            self.cancel(cluster, name)
            state.confirmation = asked = Confirmation(waiting, live_reads(plan, waiting))
            if last and last.failures:
                asked.trouble, asked.failures = last.trouble, last.failures
            cluster.start(name, partial(self._confirm, cluster, name, asked, decide))
        return waiting

    def cancel(self, cluster: ClusterState, node: str) -> None:
        cluster.node(node).confirmation = None
        cluster.stop(node)

    async def _confirm(
        self, cluster: ClusterState, node: str, asked: Confirmation, decide: Decide
    ) -> None:
        state, loop = cluster.node(node), asyncio.get_running_loop()

        timer: asyncio.TimerHandle

        def check_progress() -> None:
            nonlocal timer
            # In a rollout a Node waits long for its turn, and is still to be written only once.
            if now() - cluster.answered_at < PATIENCE:
                timer = loop.call_later(PATIENCE, check_progress)
            elif not asked.trouble:
                asked.trouble = "the server is slow to answer"
                cluster.enqueue(node, state.priority)

        if asked.failures:
            await asyncio.sleep(min(FIRST_RETRY * 2 ** min(asked.failures, 30), LONGEST_RETRY))
        timer, trouble = loop.call_later(PATIENCE, check_progress), ""
        try:
            for read in asked.reads:
                if trouble := await self._read(cluster, read):
                    break
                cluster.answered_at = now()
        finally:
            timer.cancel()

        if trouble:
            asked.changes, asked.failures = frozenset(), asked.failures + 1
        else:
            asked.failures = 0
            if asked.disturbed:
                # Now, not when a worker is free: by then the caches may be behind again.
                asked.changes &= to_confirm(plan.decision) if (plan := decide()) else frozenset()
        asked.done, asked.trouble = True, trouble
        cluster.enqueue(node, state.priority)

    async def _read(self, cluster: ClusterState, read: LiveRead) -> str:
        """Return what went wrong, in words that stay the same from one attempt to the next."""
        informer = cluster.informers.get(read.model) or self._management.get(read.model)
        if informer is None:
            return f"{read.model.resource} is being listed again"

        async def catch_up() -> str:
            try:
                # A list may serve other clusters too, so it must not wait for this one's slots.
                async with cluster.read_slots if read.name else nullcontext():
                    current = await informer.catch_up(read.namespace, read.name)
            except KubeError as error:
                how = (
                    f"with HTTP {error.code}" if isinstance(error, ApiError) else "to get an answer"
                )
                return f"reading {read.model.resource} fails {how}"
            return "" if current else f"the watch of {read.model.resource} is behind"

        return await self._shared((informer, read), catch_up)

    async def _shared(self, subject: Hashable, read: Callable[[], Awaitable[str]]) -> str:
        """One read serves every Node that asked for it before it began."""
        shared = self._reads.setdefault(subject, _SharedRead())
        too_early = shared.begun
        shared.waiting += 1
        try:
            async with shared.lock:
                if shared.finished <= too_early:
                    shared.begun += 1
                    shared.trouble = await read()
                    shared.finished = shared.begun
                return shared.trouble
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                del self._reads[subject]
