"""Writing a policy's status: only on change, at a bounded rate, and never ahead of the work."""

import asyncio
from collections.abc import Sized

import structlog

from capi_sync import ClusterCache
from capi_sync.api.lease import MAIN, lease_name
from capi_sync.api.objects import Condition, condition
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import Hold, PolicyStatus, ShardStatus
from capi_sync.controllers.policies.state import PolicyState
from capi_sync.decision.keys import MANAGER
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.stored import LET_THROUGH, USED_CONDITION
from capi_sync.sources.policy.shards import HOLDS, OtherShards, merge_summaries, summary_of

INTERVAL = 1.0
"""The least time between two writes of one policy's status."""
PROGRESS_RATE = 10
"""Writes a second, of all policies together, that merely count progress."""
PATIENCE = 5.0
"""How long a new generation's Nodes may be undecided before status says so."""
RESTART_PATIENCE = 60.0
"""The same for a generation that status has seen, so that a restart does not flap Ready."""


class StatusWriter:
    """A shard writes its own entry. The main process also writes the sum of them."""

    def __init__(self, cache: ClusterCache, policies: Sized) -> None:
        self._cache, self._policies = cache, policies

    async def write(
        self,
        obj: NodeLabelPolicy,
        state: PolicyState,
        budget: Budget,
        own: ShardStatus,
        others: OtherShards,
    ) -> NodeLabelPolicy | float | None:
        """Return the written policy, or the seconds until a write is due, or None if none is."""
        now = asyncio.get_running_loop().time()
        stored = obj.status or PolicyStatus()
        if own.observed_generation is not None:
            state.undecided_since = None
        else:
            state.undecided_since = state.undecided_since or now
            before = stored.part(own.name)
            seen = before.observed_generation == obj.metadata.generation
            patience = RESTART_PATIENCE if seen else PATIENCE
            same_hold = (own.hold and own.hold.clusters) == (before.hold and before.hold.clusters)
            if (wait := state.undecided_since + patience - now) > 0 and same_hold:
                return wait

        entry = tuple(each for each in stored.shards if each.name == own.name)
        if own.name == MAIN:
            new = _sum(obj, budget, own, others)
            # Other controllers may keep conditions of their own.
            ours = ("Ready", USED_CONDITION)
            ready = tuple(each for name in ours for each in stored.conditions if each.type == name)
            old = stored.model_copy(update={"conditions": ready, "shards": entry})
        else:
            new = PolicyStatus(shards=(own,) if own.clusters else ())
            old = PolicyStatus(shards=entry)
        if new == old:
            return None
        turn = len(self._policies) / PROGRESS_RATE if _merely_progress(old, new) else 0
        if (wait := state.status_written + max(INTERVAL, turn) - now) > 0:
            return wait

        state.status_written = now
        fields = new.model_dump(mode="json", by_alias=True, exclude_none=True)
        body = {
            "metadata": {**obj.key._asdict(), "uid": obj.metadata.uid},
            "status": {name: value for name, value in fields.items() if value != []},
        }
        manager = lease_name(own.name) if own.name else MANAGER
        written = await self._cache.client.apply(
            NodeLabelPolicy, body, manager=manager, force=True, subresource="status"
        )
        # A hold has been announced by the cluster that caused it.
        quiet = "Progressing", *HOLDS, old.ready and old.ready.reason
        if new.ready and new.ready.reason not in quiet:
            self._announce(obj, new.ready)
        return written

    def _announce(self, obj: NodeLabelPolicy, ready: Condition) -> None:
        self._cache.event(obj, ready.reason, ready.message, warning=ready.status != "True")
        structlog.get_logger().info(
            "policy status", policy=str(obj.key), reason=ready.reason, message=ready.message
        )


def _merely_progress(old: PolicyStatus, new: PolicyStatus) -> bool:
    """Whether they differ in nothing that a shard, a next leader or `kubectl wait` acts on."""
    if not (old.ready and new.ready and old.ready.reason == new.ready.reason == "Progressing"):
        return False
    counts = {"matched_nodes", "synced_nodes", "conditions"}
    same_generation = old.ready.observed_generation == new.ready.observed_generation
    same_generation &= old.conditions[1:] == new.conditions[1:]
    return same_generation and old.model_dump(exclude=counts) == new.model_dump(exclude=counts)


def _sum(
    obj: NodeLabelPolicy, budget: Budget, own: ShardStatus, others: OtherShards
) -> PolicyStatus:
    old = obj.status or PolicyStatus()
    if hold := own.hold:
        reported = sum(each.hold.nodes for each in others.entries if each.hold)
        hold = Hold(
            nodes=hold.nodes + max(reported, budget.held_by_other_shards), clusters=hold.clusters
        )
    summary = merge_summaries(summary_of(own), others)
    approval = own.approval
    if approval is not None:
        used = (each.approval for each in (own, *others.entries))
        total = sum(each.disrupted_nodes or 0 for each in used if each and each.same(approval))
        approval = approval.model_copy(update={"disrupted_nodes": total})

    ready = condition(obj, "Ready", summary.ready, summary.reason, summary.message)
    decided = own.observed_generation is not None and not others.behind
    used_approvals, shown = budget.used_status()
    return PolicyStatus(
        observed_generation=obj.metadata.generation if decided else old.observed_generation,
        matched_nodes=summary.matched,
        synced_nodes=summary.synced,
        conflicted_nodes=summary.conflicted,
        unreachable_clusters=summary.unreachable,
        hold=hold,
        approval=approval,
        shards=(own,) if others.entries or others.behind else (),
        used_approvals=used_approvals,
        let_through=obj.metadata.annotations.get(LET_THROUGH),
        conditions=(ready, *shown),
    )
