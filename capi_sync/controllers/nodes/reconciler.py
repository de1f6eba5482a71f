"""Reads a Node and its sources from the caches, decides, and writes the difference."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from capi_sync import FRESH, ApiError, Requeue
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nodes import admission
from capi_sync.controllers.nodes.confirmer import Confirmer
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.policies.state import PolicyStates
from capi_sync.controllers.served import ServedClusters
from capi_sync.controllers.state import ClusterState, now
from capi_sync.decision.confirmation import to_confirm
from capi_sync.decision.context import NodeKey
from capi_sync.decision.decision import Decision
from capi_sync.decision.intent import Keep, Problem, State
from capi_sync.decision.keys import GATE, Key, KeyValue, has_value, value_on
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.premises import premises
from capi_sync.decision.requests import Apply, Patch, requests_for
from capi_sync.decision.source import History
from capi_sync.disruption.limits import Limits
from capi_sync.disruption.queue import WriteResult
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.settled import statuses_if_settled
from capi_sync.fleet.writer import KeysRefused, StaleNode
from capi_sync.sources.policy.node_status import PolicyNodeStatus, Progress

_UNCONFIRMED = Keep(State.HELD, "waits for a live read of its sources")
_MOST_PARKED_KEYS, _MOST_PARKED_NODES = 32, 5000
"""These bound the memory of the decisions that are kept while their Nodes wait."""


@dataclass(frozen=True)
class NodeReconciler:
    fleet: Fleet
    clusters: ServedClusters
    policies: PolicyStates
    limits: Limits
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
        if node is None or (assessment := self._resume(cluster, node)) is None:
            self._record(cluster, key.name, {})
            cluster.forget(key.name)
            return None

        state, dry_run = cluster.node(key.name), self.fleet.settings.dry_run
        if state.unanswered:
            self._look_for_lost_replies(cluster, node)
        if assessment.blocked and not dry_run:
            self.limits.restrict(assessment.plan, time.time(), paused=True)
            state.write_error = 0
            self.confirmer.cancel(cluster, key.name)
        self._record(cluster, key.name, assessment.statuses)
        decision, problems, complete = assessment.plan.decision, list(assessment.problems), None
        try:
            if dry_run:
                changes = [] if assessment.blocked else decision.changes
                self.reporter.would_change(cluster, node, changes)
            writes = not (dry_run or assessment.blocked)
            complete = writes and await self._carry_out(cluster, assessment)
        except (KeysRefused, admission.PremiseUndone):
            return Requeue()
        except StaleNode:
            await cluster.nodes.refresh(node.key)
            return Requeue()
        except ApiError as error:
            problems.append(Problem("WriteFailed", str(error)))
            state.write_error = error.code
            self._record(cluster, key.name, assessment.statuses)
            raise
        finally:
            problems += admission.undecided_problems(state, decision)
            problems += [Problem("Unconfirmed", state.awaited)] if state.awaited else []
            self.metrics.record(state, assessment.counts, written=complete)
            self.reporter.problems(cluster, node, problems, assessment.involved)

        await admission.recheck(cluster, decision, may_write=writes)
        waits = [answer.expires_in for answer in assessment.plan.answers if answer.expires_in]
        waits += state.contention.contested(now()).values() if state.contention else ()
        waits += [max(state.refusals.recheck_at - now(), 0)] if state.refusals else ()
        return Requeue(min(waits)) if waits else None

    def _resume(self, cluster: ClusterState, node: Node) -> Assessment | None:
        state = cluster.node(node.metadata.name)
        parked, state.parked = state.parked, None
        if parked and parked.plan.context.node is node and self.fleet.cluster(cluster.key):
            return parked
        return self._assess(cluster, node)

    def _park(self, cluster: ClusterState, assessment: Assessment) -> None:
        """Keep a decision that rests only on objects, since a change to those queues the Node."""
        state = cluster.node(name := assessment.plan.context.node.metadata.name)
        workload, queue = cluster.workload, self.limits.queues.get(cluster.key)
        if queue is None or not (state.confirmation or name in queue.waiting):
            return
        small = len(assessment.plan.decision.outcomes) <= _MOST_PARKED_KEYS
        timeless = not (state.contention or state.refusals or state.arrival or workload.stores)
        if small and timeless and len(cluster.node_states) <= _MOST_PARKED_NODES:
            state.parked = assessment

    def _assess(
        self, cluster: ClusterState, node: Node, held: Collection[KeyValue] = ()
    ) -> Assessment | None:
        if (served := self.fleet.cluster(cluster.key)) is None:
            return None
        state = cluster.node(node.metadata.name)
        history = History(
            state.contention.contested(now()) if state.contention else (),
            partial(self.policies.joined_after, state),
            state.arrival.taints if state.arrival else None,
            state.missing_for,
            admission.not_admitted(state) | dict.fromkeys(held, _UNCONFIRMED),
        )
        return self.fleet.assess(served, cluster.workload, node, history)

    def _decide(self, cluster: ClusterState, key: ObjectKey) -> NodePlan | None:
        assessment = self._assess(cluster, node) if (node := cluster.nodes.get(key)) else None
        return assessment.plan if assessment else None

    async def _carry_out(self, cluster: ClusterState, assessment: Assessment) -> bool | None:
        """Return whether nothing was held back, or None if the Node waits for live reads."""
        node = assessment.plan.context.node
        state = cluster.node(name := node.metadata.name)
        plan, placed = self.limits.restrict(assessment.plan, time.time())
        waiting = self.confirmer.unconfirmed(
            cluster, plan, partial(self._decide, cluster, node.key)
        )
        self._park(cluster, assessment)
        if waiting:
            if not state.awaited and waiting == to_confirm(plan.decision):
                return None  # The answer queues the Node, which is then written once.
            # The rest is decided again, since a nodeSelector may read a label that now stays.
            confirmed = to_confirm(plan.decision) - waiting
            rest = self._assess(cluster, node, waiting) or assessment
            plan, placed = self.limits.restrict(rest.plan, time.time(), asks=False)
            unasked = {key for key, _ in to_confirm(plan.decision) - confirmed}
            plan = replace(plan, decision=plan.decision.keeping(unasked, *_UNCONFIRMED))

        changing = {each.key for each in plan.decision.changes} if placed else ()
        going = {each: names for each, names in placed.items() if each.key in changing}
        decision = self.limits.send(cluster.key, plan.decision, going, time.time())
        result, undone = WriteResult.UNKNOWN, set[Key]()
        requests, settled = requests_for(decision), None
        state.writing = True
        try:
            if requests:
                state.parked = None
                await self._write(cluster, decision, requests, premises(plan), undone)
                whole = plan is assessment.plan and not (state.contention or state.refusals)
                if whole and (written := cluster.nodes.get(node.key)):
                    settled = statuses_if_settled(assessment, requests, written)
            result = WriteResult.WRITTEN if going else WriteResult.NOT_SENT
        except StaleNode:
            result = WriteResult.STALE
            raise
        except admission.PremiseUndone:
            result = WriteResult.REFUSED
            raise
        except (KeysRefused, ApiError) as error:
            answer = error.error if isinstance(error, KeysRefused) else error
            # A gateway that fails may have passed the request on.
            result = WriteResult.REFUSED if answer.code < 500 or answer.by_admission else result
            raise
        finally:
            priority, state.changed_while_writing = state.changed_while_writing, None
            state.writing = False
            if priority is not None and settled is None:
                cluster.enqueue(name, priority)
            if going or (placed and not waiting):
                self.limits.settle(cluster.key, name, going, result, time.time(), undone)

        was_refused, state.write_error = state.write_error, 0
        if settled is not None:
            self._record(cluster, name, settled)
        elif was_refused or waiting:
            self._record(cluster, name, assessment.statuses)
        complete = all(outcome.state != State.HELD for outcome in decision.outcomes)
        complete &= not any(intent.waits for intent in plan.intents)
        if complete and (plan.context.owner or plan.context.local):
            state.arrival = None
        return None if waiting else complete

    async def _write(
        self,
        cluster: ClusterState,
        decision: Decision,
        requests: Sequence[Apply | Patch],
        rests_on: set[Key],
        undone: set[Key],
    ) -> None:
        """Add to `undone` each key that a reply shows not to be as it was sent."""
        state = cluster.node(name := decision.node.metadata.name)
        if not (changes := decision.changes) and admission.undoes_ledger(state):
            return
        lines = self.reporter.describe(cluster, decision.node, changes)
        unanswered = [(each, [lines[k] for k in lines if k in each.values]) for each in requests]
        state.unanswered = unanswered

        def written(reply: Node, request: Apply | Patch) -> None:
            cluster.nodes.remember(reply)
            unanswered.pop(0)
            made = [each for each in changes if each.key in request.values]
            altered = {
                key for key, value in request.values.items() if not has_value(reply, key, value)
            }
            undone.update(altered)
            self.reporter.changed(lines[each.key] for each in made if each.key not in altered)
            for key in altered:
                state.repaired(key, request.values[key], altered=True)
                # A write that changed nothing brings no watch event.
                cluster.enqueue(name, state.priority)
            for each in made:
                if each.may_be_fight and each.new is not None and each.key not in altered:
                    state.repaired(each.key, each.new)

        fresh = state.priority >= FRESH
        with self.favouring_fresh(NodeKey(cluster.key, name)) if fresh else nullcontext():
            await admission.send(cluster, decision.node, requests, rests_on, written)
        state.unanswered = ()

    def _look_for_lost_replies(self, cluster: ClusterState, node: Node) -> None:
        """Log the changes of a request that took effect, although no reply said so."""
        state = cluster.node(node.metadata.name)
        request, lines = state.unanswered[0]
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
                if status.progress == Progress.PENDING
                else status
                for name, status in statuses.items()
            }
        for policy in cluster.policies.record(node, statuses):
            self.policies.wake(policy)
