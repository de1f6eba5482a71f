"""Gets the verdicts on a cluster's waiting changes, in tasks that read its Pods and keep none.

A whole verdict, on all the Nodes of a change, is begun by a review. An early one, on a few Nodes,
is begun as soon as they ask. They run side by side, so that a list that hangs holds up no other.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import structlog

from capi_sync.api.meta import ObjectKey
from capi_sync.cluster_api import Cluster
from capi_sync.controllers.state import ClusterState
from capi_sync.disruption.limits import Asked, Limits
from capi_sync.disruption.shortcut import MOST_NODES, place_harmless, to_judge_early
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.pods import read_pods
from capi_sync.fleet.verdicts import Verdict, judge, nodes_to_read
from capi_sync.impact.pods import ClusterPods
from capi_sync.runtime.backoff import Backoff

BLIND_AGE = 30.0
"""A verdict without the Pods counts as so many seconds old, so that it is soon tried again."""
LONGEST_READ = 45.0
"""After so many seconds, a verdict would be too old by the time that a Node was written."""
REFUSAL_DOUBTED = 5.0
"""A server that has just started answers Forbidden until it has loaded its roles."""
LONGEST_PAUSE = 5.0
TEMPLATES_LAST = 1.0
_WHOLE, _EARLY = [("judging", number) for number in range(3)], ("judging early",)

_T = TypeVar("_T")
_Read = Callable[[ClusterState, Collection[str], str], Awaitable[tuple[ClusterPods, float]]]


@dataclass(frozen=True)
class Judging:
    limits: Limits
    fleet: Fleet
    on_read: Callable[[ObjectKey, str], None]
    """It is told why the Pods could not be read, or nothing if they could."""
    on_verdict: Callable[[ClusterState], None]

    def begin(self, state: ClusterState, cluster: Cluster, now: float) -> None:
        state.judging = {task: each for task, each in state.judging.items() if state.runs(task)}
        if (task := next((each for each in _WHOLE if each not in state.judging), None)) is None:
            return
        asked, others = self.limits.to_judge(cluster, now, set().union(*state.judging.values()))
        if asked:
            state.judging[task] = {each.part_of for own in asked.values() for each in own}
            state.start(task, partial(self._judge, state, cluster, asked, others))

    def begin_early(self, state: ClusterState) -> None:
        state.start(_EARLY, partial(self._judge_early, state))

    async def _judge(
        self, state: ClusterState, cluster: Cluster, asked: Asked, others: Asked
    ) -> None:
        queue = self.limits.queues[state.key]
        verdicts, read_at = await self._verdicts(state, cluster, asked, others, _read)
        impacts = await _use_up((each.impact() for each in verdicts), asked)
        for each, impact in zip(verdicts, impacts, strict=True):
            queue.judged(each.harms, each.basis, read_at, time.time())
            parts = {change.part_of for found in each.harms.values() for change in found}
            state.impact |= dict.fromkeys(parts & queue.progress.keys(), impact)
        self.on_verdict(state)

    async def _judge_early(self, state: ClusterState) -> None:
        while cluster := self.fleet.cluster(state.key):
            asked, others = to_judge_early(self.limits, cluster)
            if not asked:
                break
            verdicts, read_at = await self._verdicts(state, cluster, asked, others, _read_lately)
            cluster = self.fleet.cluster(state.key) or cluster
            for each in verdicts:
                found = each.harms, each.basis, read_at
                for node in place_harmless(self.limits, cluster, *found, time.time()):
                    state.decide_again(node)

    async def _verdicts(
        self, state: ClusterState, cluster: Cluster, asked: Asked, others: Asked, read: _Read
    ) -> tuple[list[Verdict], float]:
        """Also return the time from which they count."""
        nodes, pods, read_at = nodes_to_read(asked), ClusterPods(), time.time()
        for _ in range(2):  # The templates may show that the Pods of more Nodes matter.
            if nodes is not None:
                pods, read_at = await read(state, nodes, self.limits.queues[state.key].blind)
            where = self.fleet, cluster, state.workload
            verdicts = await _use_up(judge(*where, asked, others, pods, nodes or ()), asked)
            if not (more := {node for each in verdicts for node in each.unread}):
                break
            nodes = more.union(nodes or ())
        if nodes is not None:
            self.on_read(state.key, pods.unread[0] if pods.fit_unread else "")
        return verdicts, time.time() - BLIND_AGE if pods.fit_unread else read_at


async def _use_up(work: Iterable[_T], asked: Asked) -> list[_T]:
    """To judge thousands of Nodes takes seconds, in which the Lease must still be renewed."""
    return list(work) if len(asked) <= MOST_NODES else await asyncio.to_thread(list, work)


async def _read(
    state: ClusterState, nodes: Collection[str], known: str
) -> tuple[ClusterPods, float]:
    """A server that restarts must neither let a change through nor have it held, so ask again.

    `known` says why the last verdict had to do without the Pods.
    """
    first, backoff = time.time(), Backoff(limit=LONGEST_PAUSE)
    why = f"reading its Pods takes more than {LONGEST_READ:g} seconds"
    with suppress(TimeoutError):
        async with asyncio.timeout(LONGEST_READ):
            while True:
                began, pods = time.time(), await read_pods(state.cache.client, nodes, hurry=True)
                is_new = pods.fit_unread and pods.unread[0] != known
                if not (pods.failure or (is_new and time.time() < first + REFUSAL_DOUBTED)):
                    return pods, began
                if why != pods.unread[0]:
                    message = f"changes wait for a verdict, because {pods.unread[0]}"
                    structlog.get_logger().warning(message, cluster=str(state.key))
                why = pods.unread[0]
                await asyncio.sleep(backoff.next())
    return ClusterPods(unread=[why], evictions_unread=True, fit_unread=True, failure=why), first


async def _read_lately(
    state: ClusterState, nodes: Collection[str], known: str
) -> tuple[ClusterPods, float]:
    """Machines are labelled one by one, and each must not cost a list of every workload."""
    if nodes:
        return await _read(state, nodes, known)
    if state.templates is None:
        state.templates = await _read(state, nodes, known)
        asyncio.get_running_loop().call_later(TEMPLATES_LAST, setattr, state, "templates", None)
    return state.templates
