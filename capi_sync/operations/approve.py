"""The change that a policy or a budget holds back, and letting it through."""

import time
from collections import defaultdict
from dataclasses import dataclass

from capi_sync import Client
from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.decision.evidence import timestamp
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import MANAGER
from capi_sync.disruption.approval import approval_text
from capi_sync.disruption.rule import Guard
from capi_sync.operations.holds import PendingChange
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.plan import preview
from capi_sync.operations.reader import FleetReader, Unreached, Visit


@dataclass(frozen=True)
class HeldChange:
    object: Guard
    change: PendingChange
    unreachable: list[Unreached]
    unseen: list[Unreached]
    """The clusters that went past the limit, and whose Nodes could not be read."""
    warnings: list[str]
    waits_for: list[str]
    """The other budgets for which a policy's changes wait."""
    impact: FleetImpact


async def held_change(reader: FleetReader, obj: Guard, *, paced: bool) -> HeldChange:
    """With `paced`, a change that only waits for its batches counts too."""
    budget = reader.budgets[source_name(obj)]
    result = await preview(
        reader,
        {obj.key} if budget.rule.source else (),
        lambda cluster: budget.rule.reaches(cluster.key),
        with_impact=False,
    )
    change = result.forecast.change(budget, paced=paced) or PendingChange("", 0, [])
    unseen = [each for each in result.unreachable if str(each.cluster) in budget.held_in]
    impact, warnings = await _impact_of(reader, change)
    return HeldChange(
        obj,
        change,
        result.unreachable,
        unseen,
        warnings + result.warnings,
        result.forecast.waits_for(budget.name),
        impact,
    )


async def _impact_of(reader: FleetReader, change: PendingChange) -> tuple[FleetImpact, list[str]]:
    """Only the whole fleet says which changes are held, so their clusters are visited again."""
    impact, warnings, by_cluster = FleetImpact(), list[str](), defaultdict(list)
    for each in change.changes:
        by_cluster[each.cluster].append(each)

    async def judge(visit: Visit) -> None:
        warnings.extend(await impact.add(visit, by_cluster[str(visit.cluster.key)]))

    if by_cluster:
        missed = await reader.visit(judge, lambda cluster: str(cluster.key) in by_cluster)
        impact.unknown += missed
    impact.sort()
    return impact, impact.warnings + sorted(warnings)


async def record_approval(client: Client, held: HeldChange, *, now: bool) -> bool:
    """Return False if the object is no longer the one that was shown."""
    model, shown = type(held.object), held.object.metadata
    live = (await client.get(model, held.object.key)).metadata
    if (live.uid, live.generation) != (shown.uid, shown.generation):
        return False
    at = timestamp(time.time())
    text = approval_text(shown.generation, held.change.nodes, held.change.id, now=now, at=at)
    patch = {"metadata": {"uid": shown.uid, "annotations": {APPROVED_ANNOTATION: text}}}
    await client.patch(model, held.object.key, patch, manager=f"{MANAGER}-approve")
    return True
