"""Logging each change, and telling people of each problem once."""

from collections.abc import Iterable, Sequence

import structlog

from capi_sync import ClusterCache
from capi_sync.api.core import Node
from capi_sync.api.meta import Object
from capi_sync.api.objects import generation_of
from capi_sync.controllers.state import ClusterState, LogLine
from capi_sync.decision.evidence import repairs_drift
from capi_sync.decision.intent import Problem, source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.outcome import Outcome
from capi_sync.fleet.fleet import Fleet

_ROUTINE = frozenset({"Stale", "Overridden", "Unparsable", "AwaitingMachine"})
"""Logged without an Event: these happen in every rollout, or have an Event already."""
_MOST_EVENTS = 10
MOST_PROBLEMS = 100
_LONGEST_MESSAGE = 5000


class Reporter:
    def __init__(self, fleet: Fleet, management: ClusterCache) -> None:
        self._fleet, self._management = fleet, management
        self._log = structlog.get_logger().bind()

    def describe(
        self, cluster: ClusterState, node: Node, outcomes: Iterable[Outcome]
    ) -> dict[Key, LogLine]:
        """Call this before the write, since a source may be edited while that is under way."""
        name, lines = str(cluster.key), dict[Key, LogLine]()
        for outcome in outcomes:
            store, key = self._fleet.sources.locate(outcome.source, cluster.workload)
            source = store.get(key)
            lines[outcome.key] = {
                "cluster": name,
                "node": node.metadata.name,
                "type": outcome.key.type,
                "key": outcome.key.name,
                "old": outcome.old,
                "new": outcome.new,
                "source": outcome.source,
                "sourceGeneration": (generation_of(source)[1] or None) if source else None,
                "sourceVersion": source.metadata.resource_version if source else None,
                "drift": repairs_drift(node, outcome),
            }
        return lines

    def changed(self, lines: Iterable[LogLine], event: str = "changed") -> None:
        for line in lines:
            self._log.info(event, **line)

    def would_change(self, cluster: ClusterState, node: Node, outcomes: Sequence[Outcome]) -> None:
        state = cluster.node(node.metadata.name)
        new = (each for each in outcomes if each not in state.previewed)
        self.changed(self.describe(cluster, node, new).values(), "would change")
        state.previewed = outcomes

    def problems(
        self,
        cluster: ClusterState,
        node: Node,
        problems: Sequence[Problem],
        involved: Sequence[Object],
    ) -> None:
        """Report those of a Node's current problems that are new."""
        state = cluster.node(node.metadata.name)
        if not (problems or state.reported):
            return
        if len(problems) > MOST_PROBLEMS:
            more = Problem("TooManyProblems", "the Node has more problems: run `capi-sync explain`")
            problems = [
                *sorted(problems, key=lambda each: each.reason in _ROUTINE)[:MOST_PROBLEMS],
                more,
            ]
        problems = [each._replace(message=each.message[:_LONGEST_MESSAGE]) for each in problems]
        known, state.reported = state.reported, frozenset(problems)
        for problem in problems:
            if problem in known:
                continue
            routine = problem.reason in _ROUTINE
            (self._log.info if routine else self._log.warning)(
                problem.message,
                reason=problem.reason,
                cluster=str(cluster.key),
                node=node.metadata.name,
                **({"source": problem.source} if problem.source else {}),
            )
            # An Event would only add to the load of a server that cannot answer reads.
            if not routine and problem.reason != "Unconfirmed":
                self._events(cluster, node, problem, involved)

    def _events(
        self, cluster: ClusterState, node: Node, problem: Problem, involved: Sequence[Object]
    ) -> None:
        source = self._fleet.sources.of(problem.source)
        store, key = self._fleet.sources.locate(problem.source, cluster.workload)
        obj, note = store.get(key), f"Node {node.metadata.name}: {problem.message}"
        if obj and type(obj) in cluster.informers:
            # A broken rule is broken on every Node, and gets one Event.
            reported = cluster.reported.setdefault(source_name(obj), set())
            if problem.message not in reported and len(reported) < _MOST_EVENTS:
                reported.add(problem.message)
                cluster.cache.event(obj, problem.reason, note, warning=True)
            return
        for each in () if source and source.has_status else [obj] if obj else involved:
            if each is not self._fleet.inventory.local:
                self._management.event(each, problem.reason, note, warning=True)
        # One bad value in a template would otherwise be an Event on each of its Nodes.
        if problem.reason not in ("InvalidValue", "Conflict"):
            cluster.cache.event(node, problem.reason, problem.message, warning=True)
