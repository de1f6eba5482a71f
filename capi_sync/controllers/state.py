"""All that the manager remembers about a connected cluster and its Nodes.

Nothing else keeps anything by cluster or by Node. When a connection ends, its ClusterState is
dropped with its tasks and its metrics, and work that was under way writes to a state that nobody
reads any more.
"""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capi_sync import BACKGROUND, Change, ClusterCache, Objects
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.controllers.contention import Contention, Refusals
from capi_sync.controllers.status_index import PolicyStatusIndex
from capi_sync.controllers.supervisor import Job, Supervisor
from capi_sync.decision.context import NodeKey, Workload
from capi_sync.decision.intent import Problem
from capi_sync.decision.keys import Key, KeyValue
from capi_sync.decision.outcome import Outcome
from capi_sync.decision.requests import Apply, Patch
from capi_sync.decision.source import LiveRead
from capi_sync.disruption import changes
from capi_sync.disruption.edits import Restraint
from capi_sync.fleet.assessment import NO_COUNTS, Counts
from capi_sync.fleet.writer import Search
from capi_sync.impact.effects import Impact
from capi_sync.impact.pods import ClusterPods

LogLine = Mapping[str, object]

BULK = -50
"""The priority of a change to many Nodes, so that a new Node does not wait behind a rollout."""
PLACED = BULK - 1
"""That of a rollout's writes. A review waits for first decisions, so those must go ahead."""
STUCK_AFTER = 1.0
LIVE_READS = 16
"""How many of a cluster's objects are read live at once."""

Queue = Callable[[NodeKey, int], None]
"""Takes a Node to reconcile, and its priority."""


class Arrival(NamedTuple):
    """How a Node was seen to join."""

    moment: int
    """From `moment()`."""
    taints: frozenset[str]


def moment() -> int:
    """Orders Nodes and policies as they were seen, since their timestamps are whole seconds."""
    return time.monotonic_ns()


@dataclass(eq=False, slots=True)
class Confirmation:
    """Some of a Node's changes, and the live reads that they wait for."""

    changes: frozenset[KeyValue]
    reads: frozenset[LiveRead]
    done: bool = False
    """The reads have ended. `changes` then holds only those that they confirmed."""
    disturbed: bool = False
    """The Node or one of its sources has changed since it was decided."""
    trouble: str = ""
    """Why the answer is late. The Node's other changes do not wait for a late answer."""
    failures: int = 0


@dataclass(slots=True)
class NodeState:
    arrival: Arrival | None = None
    """Set until a new Node has had its first keys."""
    changed_at: float | None = None
    """When the oldest change that is still to be written was seen."""
    priority: int = BACKGROUND
    """The highest among those changes."""
    counts: Counts = NO_COUNTS
    confirmation: Confirmation | None = None
    contention: Contention | None = None
    refusals: Refusals | None = None
    search: Search | None = None
    retrying: bool = False
    """Its last attempt failed, and all passes since have only waited."""
    write_error: int = 0
    """The HTTP status of the last write, if it was refused whole."""
    unanswered: Sequence[tuple[Apply | Patch, list[LogLine]]] = ()
    """Requests without a good reply, each with its changes. They may have taken effect."""
    writing: bool = False
    has_asked: bool = False
    """It waits for a worker, but the limits already know what it asks for."""
    changed_while_writing: int | None = None
    """That change's priority. It is most likely our own, so it waits for the reply."""
    reported: frozenset[Problem] = frozenset()
    previewed: Sequence[Outcome] = ()
    """The changes that a dry run has logged."""
    missing_since: dict[str, float] | None = None
    """When each vanished object was first missed. A restart only makes the wait longer."""

    @property
    def awaited(self) -> str:
        """Why a confirmation is late, if one is."""
        trouble = self.confirmation.trouble if self.confirmation else ""
        return trouble and f"a change waits for a live read, but {trouble}"

    def repaired(self, key: Key, value: str | None, *, altered: bool = False) -> None:
        self.contention = self.contention or Contention()
        self.contention.repaired(key, value, now(), altered=altered)

    def missing_for(self, name: str) -> float:
        self.missing_since = self.missing_since or {}
        return now() - self.missing_since.setdefault(name, now())


@dataclass(eq=False)
class ClusterState:
    key: ObjectKey
    cache: ClusterCache
    nodes: Objects[Node]
    workload: Workload
    _queue: Queue
    _supervisor: Supervisor
    informers: dict[type[Object], Objects[Any]] = field(default_factory=dict)
    """Of the kinds that sources read in this cluster."""
    node_states: dict[str, NodeState] = field(default_factory=dict)
    working: dict[str, float] = field(default_factory=dict)
    """The Nodes that have a worker, oldest first, and since when."""
    policies: PolicyStatusIndex = field(default_factory=PolicyStatusIndex)
    reported: dict[str, set[str]] = field(default_factory=dict)
    """By the name of a source's object in this cluster, its problems that have an Event."""
    impact: dict[changes.Change, Sequence[Impact]] = field(default_factory=dict)
    """From each change's last verdict, for its record."""
    judging: dict[Hashable, set[changes.Change]] = field(default_factory=dict)
    """By task, the changes on which it is getting a verdict."""
    templates: tuple[ClusterPods, float] | None = None
    """The workloads' templates and when they were read, for a moment after an early verdict."""
    restraint: Restraint | None = None
    """As the last review left it."""
    guarded: bool | None = None
    """Whether a NodeChangeBudget selects it, as last logged."""
    starting: bool = False
    """Its Nodes wait for a moment, after which they are all queued."""
    awaits_values: bool = False
    """The same, for the providers' objects and the tables that its policies read."""
    on_node_change: list[Callable[[Change[Node]], None]] = field(default_factory=list)
    on_cluster_change: list[Callable[[], None]] = field(default_factory=list)
    read_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LIVE_READS))
    answered_at: float = 0
    """When a live read for one of its Nodes last succeeded."""
    on_close: ExitStack = field(default_factory=ExitStack)
    closed: bool = False
    _tasks: dict[Hashable, asyncio.Task[None]] = field(default_factory=dict)
    """A Node's task has the Node's name. Others have a tuple."""

    def node(self, name: str) -> NodeState:
        if (state := self.node_states.get(name)) is None:
            state = self.node_states[name] = NodeState()
        return state

    def forget(self, name: str) -> None:
        self.node_states.pop(name, None)
        self.stop(name)

    def enqueue(self, name: str, priority: int = BULK) -> None:
        """Queue a Node because something that its decision reads may have changed."""
        if self.closed:
            return
        node = self.node(name)
        if node.changed_at is None:
            node.changed_at, node.priority = now(), priority
        node.priority, node.has_asked = max(node.priority, priority), False
        if node.confirmation:
            node.confirmation.disturbed = True
        self.policies.queued(name)
        self._queue(NodeKey(self.key, name), priority)

    def decide_again(self, name: str) -> None:
        """Queue a Node that a review has answered. It asks nothing new, so no review waits."""
        if not self.closed and (node := self.node_states.get(name)):
            if node.confirmation:
                node.confirmation.disturbed = True
            self._queue(NodeKey(self.key, name), node.priority if node.priority > BULK else PLACED)

    @property
    def has_stuck_worker(self) -> bool:
        return now() - next(iter(self.working.values()), math.inf) > STUCK_AFTER

    def node_changed(self, name: str, priority: int) -> None:
        if (node := self.node_states.get(name)) and node.writing and not node.confirmation:
            node.changed_while_writing = priority
        else:
            self.enqueue(name, priority)

    def enqueue_all(self, priority: int = BULK) -> None:
        for node in self.nodes.store:
            self.enqueue(node.metadata.name, priority)

    def enqueue_changing(self) -> None:
        """Queue the Nodes whose labels are about to change, and may then match a new selector."""
        for name, node in self.node_states.items():
            if node.writing or node.counts.changes:
                self.enqueue(name)

    def start(self, name: Hashable, job: Job) -> None:
        """Run `job` until it returns, is stopped or the state is dropped, unless it is running."""
        if name in self._tasks or self.closed:
            return
        if task := self._supervisor.start(self.key, job):
            self._tasks[name] = task
            task.add_done_callback(
                lambda _: self.stop(name) if self._tasks.get(name) is task else None
            )

    def runs(self, name: Hashable) -> bool:
        return name in self._tasks

    def stop(self, name: Hashable) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()

    def close(self) -> None:
        self.closed = True
        for name in list(self._tasks):
            self.stop(name)
        self.on_close.close()


def now() -> float:
    return asyncio.get_running_loop().time()
