"""For one policy: guard it with a finalizer, let disruptions through, and report status."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from capi_sync import Client, Conflict, Invalid, KubeconfigError, NotFound, Requeue
from capi_sync.api.cluster_api import DELETE_FOR_MOVE_ANNOTATION
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import FINALIZER, NodeLabelPolicy
from capi_sync.api.policy_status import Approval, Hold, ShardStatus
from capi_sync.controllers.limits import LimitsController
from capi_sync.controllers.policies.state import PolicyStates
from capi_sync.controllers.policies.status import StatusWriter
from capi_sync.controllers.served import ServedClusters
from capi_sync.disruption.changes import DELETED, Change
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.uninstall import is_uninstalling
from capi_sync.sources.policy.prepared import Policy, policy_name
from capi_sync.sources.policy.shards import Shards
from capi_sync.sources.policy.summary import ClusterReport, summarize


@dataclass(frozen=True)
class PolicyReconciler:
    client: Client
    fleet: Fleet
    clusters: ServedClusters
    policies: PolicyStates
    runner: LimitsController
    status: StatusWriter
    shards: Shards

    @property
    def tick(self) -> float:
        """Seconds between looks at a policy whose Nodes are changing. Many policies take turns."""
        return min(max(0.2, len(self.policies.informer.store) / 50), 2) + self.runner.lag

    async def reconcile(self, key: ObjectKey) -> Requeue | None:
        informer = self.policies.informer
        obj = informer.store.get(key)
        if obj is None or key in informer.store.quarantined:
            return None
        try:
            return await self._reconcile(obj)
        except NotFound:
            return None
        except (Conflict, Invalid) as error:
            if isinstance(error, Invalid) and "metadata." not in error.message:
                raise
            await informer.refresh(key)
            return Requeue()

    async def _reconcile(self, obj: NodeLabelPolicy) -> Requeue | None:
        deleted = obj.metadata.deletion_timestamp is not None
        guarded = FINALIZER in obj.metadata.finalizers
        # `clusterctl move` strips the finalizers of what it is about to delete.
        moving = DELETE_FOR_MOVE_ANNOTATION in obj.metadata.annotations
        if self.shards.main and not (deleted or guarded or moving) and obj.spec.mode != "DryRun":
            await self.policies.informer.set_finalizer(obj, FINALIZER, present=True)
            return None
        if deleted and not self.fleet.policy_source.is_uninstalling(obj):
            self.policies.set_uninstalling(obj, await is_uninstalling(self.client, obj))
            if self.policies.informer.store.get(obj.key) is not obj:
                return Requeue(0)

        # No await until the reports are acted on: they must still be true.
        if (state := self.policies.get(policy_name(obj.key))) is None:
            return None
        policy, limits = state.policy, self.runner.limits
        budget = limits.budgets[policy.name]
        reports = self._reports(policy, budget.held_in, anywhere=deleted or state.resumes(obj))
        others = self.shards.others(policy, obj)
        decided = all(report.decided for report in reports)
        hold = None
        if budget.held and (self.shards.main or budget.held_nodes):
            hold = Hold(nodes=budget.held_nodes, clusters=budget.held_in)
        held = limits.budgets.hold_on(budget)
        deletion = limits.budgets.name_of(Change(policy.name, DELETED)) if deleted else ""
        summary = summarize(policy, reports, limits.waits_for(policy.name), held, deletion)
        released = deleted and self._released(obj, reports)

        # A shard that is uninstalled too may never answer, and the keys stay either way.
        everywhere = released and (others.released or self.fleet.policy_source.is_uninstalling(obj))
        if self.shards.main and guarded and everywhere:
            await self.policies.informer.set_finalizer(obj, FINALIZER, present=False)
            return None
        if deleted and not guarded:
            return None if decided else Requeue(self.tick)

        if (kept := await self.runner.store(self.policies.informer, budget)) is None:
            return None
        wait, approval = kept.wait, None
        if budget.approval and budget.claimed and not summary.ready:
            approval = Approval(
                generation=obj.metadata.generation,
                nodes=budget.approval.nodes,
                disrupted_nodes=limits.used(budget),
            )

        own = ShardStatus(
            name=self.shards.name,
            clusters=self.shards.fingerprint(policy),
            observed_generation=obj.metadata.generation if decided else None,
            matched_nodes=summary.matched,
            synced_nodes=summary.synced,
            conflicted_nodes=summary.conflicted,
            unreachable_clusters=summary.unreachable,
            waiting_nodes=limits.pending(budget),
            released=released,
            reason=summary.reason,
            message=summary.message,
            hold=hold,
            approval=approval,
        )
        written = await self.status.write(obj, state, budget, own, others)
        if isinstance(written, NodeLabelPolicy):
            self.policies.informer.remember(written)
        elif written is not None:
            wait = min(wait, written)
        wait = wait if decided else min(wait, self.tick)
        return None if wait == math.inf else Requeue(wait)

    def _reports(
        self, policy: Policy, held_in: Collection[str], *, anywhere: bool
    ) -> list[ClusterReport]:
        """`anywhere`: the policy may have keys to remove from clusters that it does not select."""
        namespace = policy.object.metadata.namespace
        reports = []
        for cluster in self.fleet.clusters():
            key = cluster.key
            if namespace not in (key.namespace, self.shards.system_namespace):
                continue
            if state := self.clusters.states.get(key):
                index, name = state.policies, policy.name
                # Until an edit is let through or withheld, nothing of it is even tried.
                restraint = self.runner.limits.edits.restraint(cluster)
                decided = index.decided(name) and (
                    cluster.paused or name not in restraint.undecided
                )
                statuses, tally = index.statuses(name), index.tally(name)
                reports.append(ClusterReport(key, statuses, decided, tally=tally))
                continue
            concerned = (
                not policy.cluster_mismatch(cluster)
                or policy.name in self.clusters.left_behind.get(key, ())
                or str(key) in held_in
            )
            if (failure := self.clusters.failure(key)) is None:
                # Still connecting. Only its Nodes can tell whether they hold the policy's keys.
                if concerned or anywhere:
                    reports.append(ClusterReport(key, decided=False))
            elif concerned and not self.clusters.pending(cluster):
                # Other causes change from one attempt to the next, and status would follow them.
                why = str(failure) if isinstance(failure, KubeconfigError) else ""
                reports.append(ClusterReport(key, unreachable=True, failure=why))
        return reports

    def _released(self, obj: NodeLabelPolicy, reports: list[ClusterReport]) -> bool:
        """Whether the finalizer may go. An uninstall does not wait for what cannot be written."""
        patient = not self.fleet.policy_source.is_uninstalling(obj)
        return not any(
            not report.decided
            or (patient and report.unreachable)
            or any(
                each.in_ledger and (patient or not (each.paused or each.refused))
                for each in report.statuses.values()
            )
            for report in reports
        )
