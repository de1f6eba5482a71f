"""Logging each change, and telling people of each problem once."""

from collections.abc import Callable, Iterable, Sequence

import structlog

from capi_sync import ClusterCache
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.fleet.fleet import Fleet
from capi_sync.planning.context import NodeKey, Workload
from capi_sync.planning.decision import Outcome
from capi_sync.planning.intent import Problem
from capi_sync.planning.sources.nfd.names import is_feature
from capi_sync.planning.sources.policy.prepared import is_policy

_ROUTINE = frozenset({"Stale", "Overridden", "Unparsable", "AwaitingMachine"})
"""Logged without an Event: these happen in every rollout, or have an Event already."""


class Reporter:
    def __init__(self, fleet: Fleet, management: ClusterCache) -> None:
        self._fleet = fleet
        self._management = management
        self._reported: dict[ObjectKey, dict[str, frozenset[Problem]]] = {}
        self._previewed: dict[NodeKey, list[Outcome]] = {}
        self._log = structlog.get_logger().bind()

    def changed(self, key: NodeKey, outcomes: Iterable[Outcome], event: str = "changed") -> None:
        for outcome in outcomes:
            self._log.info(
                event,
                cluster=str(key.cluster),
                node=key.name,
                type=outcome.key.type,
                key=outcome.key.name,
                old=outcome.old,
                new=outcome.new,
                source=outcome.source,
            )

    def would_change(self, key: NodeKey, outcomes: list[Outcome]) -> None:
        known = self._previewed.pop(key, [])
        if outcomes:
            self._previewed[key] = outcomes
        self.changed(key, [each for each in outcomes if each not in known], "would change")

    def problems(
        self,
        key: NodeKey,
        node: Node,
        problems: Sequence[Problem],
        involved: Sequence[Object],
        workload: ClusterCache,
        on_feature: Callable[[str, Problem, Object | None], None] | None = None,
    ) -> None:
        """Report those of a Node's current problems that are new."""
        reported = self._reported.setdefault(key.cluster, {})
        known = reported.pop(key.name, frozenset())
        if problems:
            reported[key.name] = frozenset(problems)
        for problem in problems:
            if problem in known:
                continue
            routine = problem.reason in _ROUTINE
            (self._log.info if routine else self._log.warning)(
                problem.message,
                reason=problem.reason,
                cluster=str(key.cluster),
                node=key.name,
                **({"source": problem.source} if problem.source else {}),
            )
            if routine:
                continue
            objects = self._fleet.inventory.workloads.get(key.cluster, Workload())
            store, name = self._fleet.sources.locate(problem.source, objects)
            if on_feature and is_feature(problem.source):
                on_feature(key.name, problem, store.get(name))
                continue
            source = store.get(name)
            # A policy's status names its problems, and its Events are its transitions.
            for obj in () if is_policy(problem.source) else [source] if source else involved:
                note = f"Node {key.name}: {problem.message}"
                if obj is not self._fleet.inventory.local:
                    self._management.event(obj, problem.reason, note, warning=True)
            # One bad value in a template would otherwise be an Event on each of its Nodes.
            if problem.reason not in ("InvalidValue", "Conflict"):
                workload.event(node, problem.reason, problem.message, warning=True)

    def forget(self, key: NodeKey) -> None:
        self._reported.get(key.cluster, {}).pop(key.name, None)
        self._previewed.pop(key, None)

    def forget_cluster(self, cluster: ObjectKey) -> None:
        self._reported.pop(cluster, None)
        for key in [key for key in self._previewed if key.cluster == cluster]:
            del self._previewed[key]
