"""Reads a Node and its sources from the caches, decides, and writes the difference."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from capi_sync import ApiError, Client, Objects, Requeue
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.nfd.fleet import FeatureWatchers
from capi_sync.controllers.nfd.watcher import FeatureWatcher
from capi_sync.controllers.nodes.arrivals import Arrivals
from capi_sync.controllers.nodes.contention import Contention
from capi_sync.controllers.nodes.freshness import Behind, Freshness
from capi_sync.controllers.nodes.metrics import NodeMetrics
from capi_sync.controllers.nodes.reporting import Reporter
from capi_sync.controllers.policies.limits import Limits
from capi_sync.controllers.policies.tally import PolicyStatusIndex
from capi_sync.controllers.served import ServedClusters
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.writer import StaleNode, write
from capi_sync.planning.context import NodeKey
from capi_sync.planning.intent import Problem, State
from capi_sync.planning.keys import GATE, value_on
from capi_sync.planning.limits.disruption import causes, disrupts, holding
from capi_sync.planning.node_plan import NodePlan
from capi_sync.planning.policy_status import PolicyNodeStatus, Progress
from capi_sync.planning.requests import Apply, Patch, requests_for
from capi_sync.planning.sources.source import History


@dataclass(frozen=True)
class NodeReconciler:
    clusters: ServedClusters
    fleet: Fleet
    tally: PolicyStatusIndex
    limits: Limits
    arrivals: Arrivals
    reporter: Reporter
    metrics: NodeMetrics
    freshness: Freshness
    dry_run: bool
    watchers: FeatureWatchers | None = None
    _contention: dict[NodeKey, Contention] = field(default_factory=dict)
    _refusals: dict[NodeKey, int] = field(default_factory=dict)
    """The HTTP status of each Node's last write, if it was refused."""

    async def reconcile(self, key: NodeKey) -> Requeue | None:
        watcher = self.watchers.get(key.cluster) if self.watchers else None
        if watcher and watcher.starting and not self._behind_gate(key):
            return None  # Every Node is enqueued again within moments.
        self.tally.taken(key)
        cluster, cache = self.clusters.get(key.cluster), self.clusters.connected(key.cluster)
        nodes = self.clusters.nodes(key.cluster)
        workload = self.fleet.inventory.workloads.get(key.cluster)
        if cluster is None or cache is None or nodes is None or workload is None:
            return None  # Reconnecting enqueues every Node again.
        node = nodes.store.get(ObjectKey("", key.name))
        if node is None:
            self._forget(key)
            return None

        contention = self._contention.get(key)
        contested = contention.contested(_now()) if contention else {}
        history = History(
            contested,
            partial(self.arrivals.joined_after, key),
            self.arrivals.registered_taints(key),
            partial(watcher.missing_for, key.name) if watcher else None,
        )
        is_new = partial(self.arrivals.is_new, key, node)
        assessment = self.fleet.assess(cluster, workload, node, history, is_new)
        if assessment.blocked:
            self._refusals.pop(key, None)
        self._record(key, assessment.statuses)
        problems, complete = assessment.problems, None
        try:
            if self.dry_run:
                changes = [] if assessment.blocked else assessment.plan.decision.changes
                self.reporter.would_change(key, changes)
            writes = not (self.dry_run or assessment.blocked)
            complete = writes and await self._carry_out(
                key, cache.client, nodes, assessment, watcher
            )
        except Behind:
            return Requeue()
        except StaleNode:
            await nodes.refresh(node.key)
            return Requeue()
        except ApiError as error:
            problems = [*problems, Problem("WriteFailed", str(error))]
            self._refusals[key] = error.code
            self._record(key, assessment.statuses)
            raise
        finally:
            self.metrics.record(key, assessment, written=complete)
            report = watcher.report if watcher else None
            self.reporter.problems(key, node, problems, assessment.involved, cache, report)
        waits = list(contested.values())
        waits += [each.expires_in for each in assessment.plan.answers if each.expires_in]
        return Requeue(min(waits)) if waits else None

    def _behind_gate(self, key: NodeKey) -> bool:
        node = self.clusters.node_store(key.cluster).get(ObjectKey("", key.name))
        return node is not None and value_on(node, GATE) is not None

    def forget_cluster(self, cluster: ObjectKey) -> None:
        self.reporter.forget_cluster(cluster)
        self.metrics.forget_cluster(cluster)
        for memory in (self._contention, self._refusals):
            for key in [key for key in memory if key.cluster == cluster]:
                del memory[key]

    def _forget(self, key: NodeKey) -> None:
        self.tally.record(key, {})
        self.reporter.forget(key)
        self.metrics.forget(key)
        self.arrivals.settled(key)
        self._contention.pop(key, None)
        self._refusals.pop(key, None)

    async def _carry_out(
        self,
        key: NodeKey,
        client: Client,
        nodes: Objects[Node],
        assessment: Assessment,
        watcher: FeatureWatcher | None,
    ) -> bool:
        """Return whether nothing was held back."""
        limiters = {name: each for name in assessment.limited if (each := self.limits.get(name))}
        allowed = {name for name, limiter in limiters.items() if limiter.allows(*key)}
        plan = holding(assessment.plan, assessment.limited - allowed)
        await self.freshness.confirm(plan, watcher)

        latest, requests = plan.context.node, requests_for(plan.decision)
        status = requests[-1:] if requests and _is_status(requests[-1]) else []

        def written(node: Node, request: Apply | Patch) -> None:
            nonlocal latest
            nodes.remember(latest := node)
            self._note_changes(key, plan, request, allowed)

        await write(client, latest, requests[: len(requests) - len(status)], written)
        was_refused = self._refusals.pop(key, None) is not None
        for name in allowed:
            limiters[name].finished(*key)
        if allowed or was_refused:
            done = {name: assessment.statuses[name]._replace(disrupts=False) for name in allowed}
            self.tally.record(key, assessment.statuses | done)
        complete = all(outcome.state != State.HELD for outcome in plan.decision.outcomes)
        if complete and (plan.context.owner or plan.context.local):
            self.arrivals.settled(key)
        if status:
            # Only now, so that refused extended resources never keep a rollout's batch open.
            await write(client, latest, status, written)
        return complete

    def _note_changes(
        self, key: NodeKey, plan: NodePlan, request: Apply | Patch, allowed: Collection[str]
    ) -> None:
        changes = [change for change in plan.decision.changes if change.key in request.values]
        self.reporter.changed(key, changes)
        for change in changes:
            if change.may_be_fight and change.new is not None:
                contention = self._contention.setdefault(key, Contention())
                contention.repaired(change.key, change.new, _now())
            for name in causes(plan, change).intersection(allowed) if disrupts(change) else ():
                if limiter := self.limits.get(name):
                    limiter.disrupted(*key, _now())

    def _record(self, key: NodeKey, statuses: dict[str, PolicyNodeStatus]) -> None:
        """A refusal stands until a write succeeds, or status would change with every retry."""
        if code := self._refusals.get(key):
            message = f"writes are refused with HTTP {code}"
            statuses = statuses | {
                name: status._replace(message=message, refused=True)
                for name, status in statuses.items()
                if status.progress == Progress.PENDING
            }
        self.tally.record(key, statuses)


def _is_status(request: Apply | Patch) -> bool:
    return isinstance(request, Patch) and request.status


def _now() -> float:
    return asyncio.get_running_loop().time()
