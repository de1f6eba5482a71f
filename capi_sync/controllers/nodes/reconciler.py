"""Reads a Node and its sources from the caches, decides, and writes the difference."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from capi_sync import ApiError, Requeue
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nodes import admission
from capi_sync.controllers.nodes.confirmer import Confirmer
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.policies.state import PolicyStates
from capi_sync.controllers.served import ServedClusters
from capi_sync.controllers.state import ClusterState, now
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.writer import KeysRefused, StaleNode
from capi_sync.planning.confirmation import to_confirm
from capi_sync.planning.context import NodeKey
from capi_sync.planning.intent import Keep, Problem, State
from capi_sync.planning.keys import GATE, KeyValue, has_value, value_on
from capi_sync.planning.limits.disruption import causes, disrupts, holding
from capi_sync.planning.limits.limiter import Limiter
from capi_sync.planning.node_plan import NodePlan
from capi_sync.planning.policy_status import PolicyNodeStatus, Progress
from capi_sync.planning.requests import Apply, Patch, requests_for
from capi_sync.planning.sources.source import History

_UNCONFIRMED = Keep(State.HELD, "waits for a live read of its sources")


@dataclass(frozen=True)
class NodeReconciler:
    fleet: Fleet
    clusters: ServedClusters
    policies: PolicyStates
    confirmer: Confirmer
    reporter: Reporter
    metrics: NodeMetrics

    async def reconcile(self, key: NodeKey) -> Requeue | None:
        if (cluster := self.clusters.states.get(key.cluster)) is None:
            return None  # Reconnecting queues every Node again.
        node = cluster.nodes.get(ObjectKey("", key.name))
        if node and cluster.starting and value_on(node, GATE) is None:
            return None
        cluster.policies.taken(key.name)
        if node is None or (assessment := self._assess(cluster, node)) is None:
            self._record(cluster, key.name, {})
            cluster.forget(key.name)
            return None

        state, dry_run = cluster.node(key.name), self.fleet.settings.dry_run
        if assessment.blocked:
            state.write_error = 0
            self.confirmer.cancel(cluster, key.name)
        self._record(cluster, key.name, assessment.statuses)
        decision, problems, complete = assessment.plan.decision, list(assessment.problems), None
        try:
            if dry_run:
                changes = [] if assessment.blocked else decision.changes
                self.reporter.would_change(cluster, key.name, changes)
            writes = not (dry_run or assessment.blocked)
            complete = writes and await self._carry_out(cluster, assessment)
        except KeysRefused:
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
        is_new = partial(self.policies.is_new, state, node)
        return self.fleet.assess(served, cluster.workload, node, history, is_new)

    def _within_limits(
        self, cluster: ClusterState, assessment: Assessment
    ) -> tuple[NodePlan, dict[str, Limiter]]:
        """Return the plan less what must wait, and the limiters that let the rest through."""
        name = assessment.plan.context.node.metadata.name
        limiters = {
            policy: known.limiter
            for policy in assessment.limited
            if (known := self.policies.get(policy)) and known.limiter.allows(cluster.key, name)
        }
        return holding(assessment.plan, assessment.limited - limiters.keys()), limiters

    def _decide(self, cluster: ClusterState, key: ObjectKey) -> NodePlan | None:
        assessment = self._assess(cluster, node) if (node := cluster.nodes.get(key)) else None
        return assessment.plan if assessment else None

    async def _carry_out(self, cluster: ClusterState, assessment: Assessment) -> bool | None:
        """Return whether nothing was held back, or None if the Node waits for live reads."""
        latest = assessment.plan.context.node
        state = cluster.node(name := latest.metadata.name)
        plan, limiters = self._within_limits(cluster, assessment)
        waiting = self.confirmer.unconfirmed(
            cluster, plan, partial(self._decide, cluster, latest.key)
        )
        if waiting:
            if not state.awaited and waiting == to_confirm(plan.decision):
                return None  # The answer queues the Node, which is then written once.
            # The rest is decided again, since a nodeSelector may read a label that now stays.
            confirmed = to_confirm(plan.decision) - waiting
            rest = self._assess(cluster, latest, waiting) or assessment
            plan, limiters = self._within_limits(cluster, rest)
            unasked = {key for key, _ in to_confirm(plan.decision) - confirmed}
            plan = replace(plan, decision=plan.decision.keeping(unasked, *_UNCONFIRMED))

        requests = requests_for(plan.decision)
        if admission.undoes_ledger(state) and not plan.decision.changes:
            requests = []
        status = [each for each in requests if isinstance(each, Patch) and each.status]

        def written(node: Node, request: Apply | Patch) -> None:
            nonlocal latest
            cluster.nodes.remember(latest := node)
            self._note_changes(cluster, plan, request, node, limiters)

        await admission.send(cluster, latest, requests[: len(requests) - len(status)], written)
        was_refused, state.write_error = state.write_error, 0
        finished = {} if waiting else limiters
        for limiter in finished.values():
            limiter.finished(cluster.key, name)
        if finished or was_refused or waiting:
            done = {each: assessment.statuses[each]._replace(disrupts=False) for each in finished}
            self._record(cluster, name, assessment.statuses | done)
        complete = all(outcome.state != State.HELD for outcome in plan.decision.outcomes)
        if complete and (plan.context.owner or plan.context.local):
            state.arrival = None
        # Only now, so that refused extended resources never keep a rollout's batch open.
        await admission.send(cluster, latest, status, written)
        return None if waiting else complete

    def _note_changes(
        self,
        cluster: ClusterState,
        plan: NodePlan,
        request: Apply | Patch,
        reply: Node,
        allowed: Collection[str],
    ) -> None:
        state = cluster.node(name := plan.context.node.metadata.name)
        changes = [change for change in plan.decision.changes if change.key in request.values]
        altered = {
            key: value for key, value in request.values.items() if not has_value(reply, key, value)
        }
        self.reporter.changed(cluster, name, [each for each in changes if each.key not in altered])
        for key, value in altered.items():
            state.repaired(key, value, altered=True)
            # A write that changed nothing brings no watch event.
            cluster.enqueue(name, state.priority)
        for change in changes:
            if change.may_be_fight and change.new is not None and change.key not in altered:
                state.repaired(change.key, change.new)
            for policy in causes(plan, change).intersection(allowed) if disrupts(change) else ():
                if known := self.policies.get(policy):
                    known.limiter.disrupted(cluster.key, name, now())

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
