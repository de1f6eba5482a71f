"""The changes that are held, what holds each, and letting them through.

An approval is an annotation on a policy or a budget, and each of those has only one. So all that a
person agrees to in one run is written together, at the end.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from capi_sync import Client, Conflict
from capi_sync.api.budget import NodeChangeBudget, built_in_manifest
from capi_sync.api.change import OPEN, NodeChange
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.decision.evidence import timestamp
from capi_sync.decision.keys import MANAGER
from capi_sync.disruption.approval import approval_text, parse_change
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import Change
from capi_sync.disruption.rule import Guard
from capi_sync.operations.holds import Forecast, PendingChange
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.reader import FleetReader, Unreached, Visit
from capi_sync.operations.records import KeyChange
from capi_sync.operations.survey import Survey
from capi_sync.operations.user import user_name


class Approval(NamedTuple):
    object: Guard
    """As it was shown."""
    id: str
    nodes: int
    shown: str
    """The ID of what was agreed to this time."""
    policies: Mapping[str, int]


@dataclass(frozen=True)
class HeldChange:
    change: Change
    name: str
    record: NodeChange | None
    held_by: list[Budget]
    why: str
    changes: list[KeyChange]
    """In the clusters that were read."""
    unseen: dict[str, int]
    """By each cluster that could not be read, the Nodes that are said to wait there."""

    @property
    def nodes(self) -> int:
        return len({each[:2] for each in self.changes}) + sum(self.unseen.values())


@dataclass(frozen=True)
class Holds:
    """What the manager would hold now. Of a cluster that cannot be read, what it last stored."""

    reader: FleetReader
    forecast: Forecast
    unreachable: list[Unreached]
    warnings: list[str]

    @classmethod
    async def read(cls, reader: FleetReader, within: Budget | None = None) -> Self:
        """With `within`, read only the clusters that it can concern."""
        survey = Survey(reader, reader.fleet, reader.budgets)

        async def look(visit: Visit) -> None:
            await survey.look(visit)

        def reached(cluster: Cluster) -> bool:
            return within is None or within.rule.reaches(cluster.key)

        unreachable = await reader.visit(look, reached)
        about = {within.rule.key} if within and within.rule.source else ()
        warnings = survey.result(unreachable, reached, about).warnings
        return cls(reader, survey.forecast, unreachable, warnings)

    def unseen_holds(self, budget: Budget) -> list[Unreached]:
        return [each for each in self.unreachable if str(each.cluster) in budget.held_in]

    def changes(self) -> set[Change]:
        """Return all that may be under way."""
        stored = (each for budget in self.reader.budgets for each in budget.held_changes)
        recorded = (Change(*each.identity) for each in self.reader.history if each.is_open)
        return {*self.forecast.parts(), *stored, *recorded}

    def of(self, change: Change, *, paced: bool = False) -> HeldChange:
        """With `paced`, the budgets for whose batches, stages or evictions it waits count too."""
        budgets = self.reader.budgets
        name = budgets.name_of(change)
        record = self.reader.history.get(name)
        seen = self.forecast.holders().get(change, set())
        held_by = [
            each
            for each in budgets
            if each.name in seen
            or self._holds_unseen(each, change, record)
            or (paced and self._paces(each, change))
        ]
        unseen = dict[str, int]()
        recorded = record.status.clusters if record else ()
        waiting = {each.name: each.waiting for each in recorded if each.phase in OPEN}
        for cluster in (str(each.cluster) for each in self.unreachable):
            entries = (each.entries.of(cluster) for each in held_by)
            counts = [
                each.nodes for each in entries if each.held and change in (each.changes or [change])
            ]
            if counts or waiting.get(cluster):
                unseen[cluster] = max(waiting.get(cluster, 0), *counts, 1)
        why = self.forecast.why(change) or (record.status.why if record else "")
        changes = self.forecast.pending_changes(change)
        return HeldChange(change, name, record, held_by, why, changes, unseen)

    def _paces(self, budget: Budget, change: Change) -> bool:
        missed = {str(each.cluster) for each in self.unreachable}
        steps = budget.entries.steps.get(change.subject, {})
        if any(steps[name].phase == "waiting" for name in missed & steps.keys()):
            return True
        pending = self.forecast.change(budget, paced=True, only={change})
        if pending is None or budget.rule.batch or budget.rule.stages:
            return pending is not None
        return any(
            each.key.endswith(":NoExecute") and each.new is not None for each in pending.changes
        )

    def _holds_unseen(self, budget: Budget, change: Change, record: NodeChange | None) -> bool:
        # Only a budget can say that it holds something. A hold that has been restored from status
        # does not say what, so there the record may.
        named = record is not None and budget.name in record.status.held_by
        entries = (budget.entries.of(str(each.cluster)) for each in self.unseen_holds(budget))
        return any(change in each.changes or (named and not each.changes) for each in entries)

    def held(self, *, paced: bool = False) -> list[HeldChange]:
        found = (self.of(each, paced=paced) for each in self.changes() if self.of(each).held_by)
        return sorted(found, key=lambda each: each.name)

    async def impact(self, changes: list[KeyChange]) -> FleetImpact:
        impact = FleetImpact()
        await impact.judge_again(self.reader, changes)
        impact.sort()
        return impact

    def approvals(self, agreed: Collection[HeldChange], *, paced: bool) -> list[Approval]:
        found = []
        for budget in dict.fromkeys(budget for each in agreed for budget in each.held_by):
            own = [each for each in agreed if budget in each.held_by]
            pending = self.forecast.change(
                budget,
                paced=paced,
                only={each.change for each in own},
                unseen=[each.change for each in own if each.unseen],
                unseen_nodes=sum(nodes for each in own for nodes in each.unseen.values()),
            )
            found += [self.approval(budget, pending)] if pending else []
        return found

    def approval(self, budget: Budget, pending: PendingChange) -> Approval:
        """It replaces the last one, so it keeps what that still covers where we cannot look."""
        last, missed = budget.approval, {str(each.cluster) for each in self.unreachable}
        left = sum(e.claimed for e in budget.claims if e.cluster in missed and not e.finished)
        if not (last and last.digests and left):
            return Approval(
                budget.object, pending.id, pending.nodes, pending.shown, pending.policies
            )
        digests = last.digests.union(parse_change(pending.id).digests or ())
        nodes, policies = pending.nodes + left, {**dict(last.policies), **pending.policies}
        both = f"{''.join(sorted(digests))}-{nodes}"
        return Approval(budget.object, both, nodes, pending.shown, policies)


async def record_approvals(
    client: Client, approvals: Iterable[Approval], *, now: bool
) -> Guard | None:
    """If an object is no longer the one that was shown, write nothing, and return it."""
    current = []
    for each in approvals:
        if (live := await _if_unchanged(client, each.object)) is None:
            return each.object
        current.append(each._replace(object=live))
    at, by = timestamp(time.time()), await user_name(client)
    for obj, change, nodes, shown, policies in current:
        carries = parse_change(shown).digests != parse_change(change).digests
        text = approval_text(
            obj.metadata.generation,
            nodes,
            change,
            now=now,
            at=at,
            by=by,
            shown=shown if carries else "",
            policies=policies,
        )
        patch = {"metadata": {"uid": obj.metadata.uid, "annotations": {APPROVED_ANNOTATION: text}}}
        await client.patch(type(obj), obj.key, patch, manager=f"{MANAGER}-approve")
    return None


async def _if_unchanged(client: Client, shown: Guard) -> Guard | None:
    if not (stored := bool(shown.metadata.uid)):  # It stands in for the built-in budget.
        with suppress(Conflict):
            await client.create(NodeChangeBudget, built_in_manifest(shown.metadata.namespace))
    live = await client.get(type(shown), shown.key)
    versions = {(each.metadata.uid, each.metadata.generation) for each in (live, shown)}
    return live if (len(versions) == 1 if stored else live.spec == shown.spec) else None
