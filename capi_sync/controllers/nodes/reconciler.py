"""Reads a Node and its sources from the caches, decides, writes the difference, and reports.

`fleet/carry_out.py` has the order in which a decision is written. `_Attempt` is the manager's side
of that: the live reads, the requests, and what is remembered of their replies.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from capi_sync import FRESH, ApiError, Requeue
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.controllers.limits import LimitsController
from capi_sync.controllers.nodes import admission
from capi_sync.controllers.nodes.confirmer import Confirmer
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.policies.state import PolicyStates
from capi_sync.controllers.served import ServedClusters
from capi_sync.controllers.state import BULK, ClusterState, NodeState, now
from capi_sync.decision.confirmation import UNCONFIRMED
from capi_sync.decision.context import NodeKey
from capi_sync.decision.intent import Problem, State
from capi_sync.decision.keys import GATE, Key, KeyValue, has_value, value_on
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.premises import premises
from capi_sync.decision.requests import Apply, Patch
from capi_sync.decision.source import History
from capi_sync.disruption.restrict import note_blocked, restrict
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.carry_out import carry_out
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.settled import statuses_if_settled
from capi_sync.fleet.writer import KeysRefused, PremiseUndone, StaleNode
from capi_sync.sources.policy.node_status import PolicyNodeStatus, SyncState


@dataclass(frozen=True)
class NodeReconciler:
    fleet: Fleet
    clusters: ServedClusters
    policies: PolicyStates
    limits: LimitsController | None
    """None in a dry run, which writes nothing."""
    confirmer: Confirmer
    reporter: Reporter
    metrics: NodeMetrics
    favouring_fresh: Callable[[NodeKey], AbstractContextManager[None]]
    """Slows a rollout while a change to a single Node is written."""

    async def reconcile(self, key: NodeKey) -> Requeue | None:
        if (cluster := self.clusters.states.get(key.cluster)) is None:
            return None  # Reconnecting queues every Node again.
        node = cluster.nodes.get(ObjectKey("", key.name))
        if node and (cluster.starting or cluster.awaits_values) and value_on(node, GATE) is None:
            return None
        if node and self.clusters.waits_for_relisting(cluster):
            return None
        cluster.policies.taken(key.name)
        if node is None or (assessment := self.assess(cluster, node)) is None:
            self._record(cluster, key.name, {})
            cluster.forget(key.name)
            return None
        cluster.working[key.name] = now()
        try:
            return await self._work(cluster, node, assessment)
        finally:
            del cluster.working[key.name]

    def ask(self, cluster: ClusterState, name: str) -> None:
        """Tell the limits what a Node asks for, and write nothing. That needs no worker."""
        node = cluster.nodes.get(ObjectKey("", name))
        if not (self.limits and node and (assessment := self.assess(cluster, node))):
            return
        self._record(cluster, name, assessment.statuses)
        if assessment.blocked:
            note_blocked(self.limits.limits, assessment.plan, time.time())
        else:
            attempt = _Attempt(self, self.limits, cluster, cluster.node(name), assessment)
            as_if = partial(attempt.decide, frozenset())
            restrict(self.limits.limits, assessment.plan, time.time(), as_if)

    async def _work(
        self, cluster: ClusterState, node: Node, assessment: Assessment
    ) -> Requeue | None:
        state, decision = cluster.node(node.metadata.name), assessment.plan.decision
        self._look_for_lost_replies(state, node)
        problems, complete = list(assessment.problems), None
        was_retrying, state.retrying = state.retrying, True
        try:
            complete = await self._act(cluster, state, assessment)
        except (KeysRefused, PremiseUndone):
            return Requeue()
        except StaleNode:
            await cluster.nodes.refresh(node.key)
            return Requeue()
        except ApiError as error:
            problems.append(Problem("WriteFailed", str(error)))
            state.write_error = error.code
            self._record(cluster, node.metadata.name, assessment.statuses)
            raise
        finally:
            problems += admission.undecided_problems(state, decision)
            problems += [Problem("Unconfirmed", state.awaited)] if state.awaited else []
            self.metrics.record(state, assessment.counts, written=complete)
            state.priority = min(state.priority, BULK) if complete else state.priority
            self.reporter.problems(cluster, node, problems, assessment.involved)

        # To count a pass that only waits for reads as a success would reset the backoff.
        state.retrying = was_retrying and complete is None
        if state.retrying:
            return Requeue()
        may_write = self.limits is not None and not assessment.blocked
        await admission.recheck(cluster, decision, may_write=may_write)
        waits = [answer.expires_in for answer in assessment.plan.answers if answer.expires_in]
        waits += state.contention.contested(now()).values() if state.contention else ()
        waits += [max(state.refusals.recheck_at - now(), 0)] if state.refusals else ()
        return Requeue(min(waits)) if waits else None

    def assess(
        self,
        cluster: ClusterState,
        node: Node,
        unconfirmed: Collection[KeyValue] = (),
        earlier: Mapping[str, Object | None] = {},
    ) -> Assessment | None:
        if (served := self.fleet.cluster(cluster.key)) is None:
            return None
        state = cluster.node(node.metadata.name)
        history = History(
            state.contention.contested(now()) if state.contention else (),
            partial(self.policies.joined_after, state),
            state.arrival.taints if state.arrival else None,
            state.missing_for,
            admission.not_admitted(state) | dict.fromkeys(unconfirmed, UNCONFIRMED),
            earlier,
        )
        return self.fleet.assess(served, cluster.workload, node, history)

    async def _act(
        self, cluster: ClusterState, state: NodeState, assessment: Assessment
    ) -> bool | None:
        """Return whether all is written, or None if the Node waits for reads or for a review."""
        plan, name = assessment.plan, assessment.plan.context.node.metadata.name
        if self.limits and assessment.blocked:
            # Its changes still keep a hold up, so the limits must know of them.
            if note_blocked(self.limits.limits, plan, time.time()):
                self.limits.review_soon(cluster.key)
            state.write_error = 0
            self.confirmer.cancel(cluster, name)
        self._record(cluster, name, assessment.statuses)
        if self.limits is None:
            changes = [] if assessment.blocked else plan.decision.changes
            self.reporter.would_change(cluster, plan.context.node, changes)
        if self.limits is None or assessment.blocked:
            return False

        attempt = _Attempt(self, self.limits, cluster, state, assessment)
        written, awaits_reads = await carry_out(self.limits.limits, plan, attempt)
        if written is None:
            return None
        was_refused, state.write_error = state.write_error, 0
        if attempt.settled is not None:
            self._record(cluster, name, attempt.settled)
        elif was_refused or awaits_reads:
            self._record(cluster, name, assessment.statuses)
        complete = all(each.state != State.HELD for each in written.decision.outcomes)
        complete &= not any(intent.waits for intent in written.intents)
        if complete and plan.context.placed:
            state.arrival = None
        return None if awaits_reads else complete

    def _look_for_lost_replies(self, state: NodeState, node: Node) -> None:
        """Log the changes of a request that took effect, although no reply said so."""
        for request, lines in state.unanswered[:1]:
            # Its values include the ledger or the digests, so another writer's edit does not match.
            if all(has_value(node, key, value) for key, value in request.values.items()):
                self.reporter.changed(lines)
                state.unanswered = ()

    def _record(
        self, cluster: ClusterState, node: str, statuses: Mapping[str, PolicyNodeStatus]
    ) -> None:
        """A refusal stands until a write succeeds, or status would change with every retry."""
        state = cluster.node(node)
        whole = bool(state.write_error)
        message = f"writes are refused with HTTP {state.write_error}" if whole else state.awaited
        if message:
            statuses = {
                name: status._replace(message=message, refused=whole or status.refused)
                if status.progress == SyncState.PENDING
                else status
                for name, status in statuses.items()
            }
        for policy in cluster.policies.record(node, statuses):
            self.policies.wake(policy)


@dataclass(slots=True)
class _Attempt:
    """The manager's `NodeAccess`, for one decision about one Node."""

    reconciler: NodeReconciler
    limits: LimitsController
    cluster: ClusterState
    state: NodeState
    assessment: Assessment
    settled: Mapping[str, PolicyNodeStatus] | None = None
    """How the policies stand after the write, if that is certain without another decision."""

    def now(self) -> float:
        return time.time()

    def review_soon(self) -> None:
        self.limits.review_soon(self.cluster.key)

    def unconfirmed(self, plan: NodePlan) -> frozenset[KeyValue]:
        # The reads outlive this attempt, and must not keep its decision in memory.
        reconciler, cluster, key = self.reconciler, self.cluster, plan.context.node.key
        earlier = plan.question.history.earlier

        def decide() -> NodePlan | None:
            node = cluster.nodes.get(key)
            assessment = reconciler.assess(cluster, node, (), earlier) if node else None
            return assessment.plan if assessment else None

        return reconciler.confirmer.unconfirmed(cluster, plan, decide)

    def reads_are_late(self) -> bool:
        return bool(self.state.awaited)

    def decide(self, without: Set[KeyValue], earlier: Mapping[str, Object | None]) -> NodePlan:
        node = self.assessment.plan.context.node
        return (
            self.reconciler.assess(self.cluster, node, without, earlier) or self.assessment
        ).plan

    async def write(
        self, plan: NodePlan, requests: Sequence[Apply | Patch], undone: set[Key]
    ) -> None:
        state, node = self.state, plan.context.node
        state.writing = True
        try:
            if plan.decision.changes or not admission.undoes_ledger(state):
                await self._send(plan, requests, undone)
            whole = plan.decision.outcomes is self.assessment.plan.decision.outcomes
            calm = not (state.contention or state.refusals)
            if whole and calm and (written := self.cluster.nodes.get(node.key)):
                self.settled = statuses_if_settled(self.assessment, requests, written)
        finally:
            priority, state.changed_while_writing = state.changed_while_writing, None
            state.writing = False
            if priority is not None and self.settled is None:
                self.cluster.enqueue(node.metadata.name, priority)

    async def _send(
        self, plan: NodePlan, requests: Sequence[Apply | Patch], undone: set[Key]
    ) -> None:
        cluster, state, reporter = self.cluster, self.state, self.reconciler.reporter
        node, changes = plan.context.node, plan.decision.changes
        lines = reporter.describe(cluster, node, changes)
        unanswered = [(each, [lines[k] for k in lines if k in each.values]) for each in requests]
        state.unanswered = unanswered

        def replied(reply: Node, request: Apply | Patch) -> None:
            cluster.nodes.remember(reply)
            unanswered.pop(0)
            altered = {key for key, new in request.values.items() if not has_value(reply, key, new)}
            undone.update(altered)
            made = [e for e in changes if e.key in request.values and e.key not in altered]
            reporter.changed(lines[each.key] for each in made)
            for key in altered:
                state.repaired(key, request.values[key], altered=True)
                # A write that changed nothing brings no watch event.
                cluster.enqueue(node.metadata.name, state.priority)
            for each in made:
                if each.may_be_fight and each.new is not None:
                    state.repaired(each.key, each.new)

        key, fresh = NodeKey(cluster.key, node.metadata.name), state.priority >= FRESH
        with self.reconciler.favouring_fresh(key) if fresh else nullcontext():
            await admission.send(cluster, node, requests, premises(plan), replied)
        state.unanswered = ()
