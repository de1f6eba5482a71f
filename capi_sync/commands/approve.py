"""The change that a policy or a budget holds back, and letting it through."""

from dataclasses import dataclass

from capi_sync import Client
from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.commands.holds import PendingChange
from capi_sync.commands.plan import preview
from capi_sync.fleet.lists import FleetReader, Unreached
from capi_sync.planning.intent import source_name
from capi_sync.planning.keys import MANAGER
from capi_sync.planning.limits.approval import approval_text
from capi_sync.planning.limits.stored import Guard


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


async def held_change(reader: FleetReader, obj: Guard, *, paced: bool) -> HeldChange:
    """With `paced`, a change that only waits for its batches counts too."""
    budget = reader.limits.budgets[source_name(obj)]
    namespace = obj.metadata.namespace
    result = await preview(
        reader,
        {obj.key} if budget.is_policy else (),
        lambda cluster: budget.reaches_all or cluster.metadata.namespace == namespace,
    )
    change = result.forecast.change(budget, paced=paced) or PendingChange("", 0, [])
    unseen = [each for each in result.unreachable if str(each.cluster) in budget.held_in]
    return HeldChange(
        obj,
        change,
        result.unreachable,
        unseen,
        result.warnings,
        reader.limits.waits_for(budget.name),
    )


async def record_approval(client: Client, held: HeldChange, *, now: bool) -> bool:
    """Return False if the object is no longer the one that was shown."""
    model, shown = type(held.object), held.object.metadata
    live = (await client.get(model, held.object.key)).metadata
    if (live.uid, live.generation) != (shown.uid, shown.generation):
        return False
    text = approval_text(shown.generation, held.change.nodes, held.change.id, now=now)
    patch = {"metadata": {"uid": shown.uid, "annotations": {APPROVED_ANNOTATION: text}}}
    await client.patch(model, held.object.key, patch, manager=f"{MANAGER}-approve")
    return True
