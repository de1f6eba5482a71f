"""The change that a policy or a budget holds back, and letting it through."""

import time
from dataclasses import dataclass

from capi_sync import Client
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.decision.evidence import timestamp
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import MANAGER
from capi_sync.disruption.approval import approval_text
from capi_sync.disruption.rule import Guard
from capi_sync.operations.holds import PendingChange
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.reader import FleetReader, Unreached, Visit
from capi_sync.operations.survey import Survey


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
    survey, impact = Survey(reader, reader.fleet, reader.budgets), FleetImpact()

    async def look(visit: Visit) -> None:
        await survey.look(visit)

    def reached(cluster: Cluster) -> bool:
        return budget.rule.reaches(cluster.key)

    unreachable = await reader.visit(look, reached)
    result = survey.result(unreachable, reached, {obj.key} if budget.rule.source else ())
    change = survey.forecast.change(budget, paced=paced) or PendingChange("", 0, [])
    await impact.judge_again(reader, change.changes)
    impact.sort()
    return HeldChange(
        obj,
        change,
        unreachable,
        [each for each in unreachable if str(each.cluster) in budget.held_in],
        impact.warnings + result.warnings,
        survey.forecast.waits_for(budget.name),
        impact,
    )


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
