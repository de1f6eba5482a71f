"""The change that a policy's limit holds back, and letting it through."""

from dataclasses import dataclass

from capi_sync.api.policy import APPROVED_ANNOTATION, NodeLabelPolicy
from capi_sync.commands.plan import preview
from capi_sync.commands.records import KeyChange
from capi_sync.fleet.lists import FleetReader, Unreached
from capi_sync.kube.client import Client
from capi_sync.planning.intent import source_name
from capi_sync.planning.keys import MANAGER
from capi_sync.planning.limits.limiter import approval_text


@dataclass(frozen=True)
class HeldChange:
    policy: NodeLabelPolicy
    changes: list[KeyChange]
    unreachable: list[Unreached]
    warnings: list[str]

    @property
    def nodes(self) -> int:
        return len({(change.cluster, change.node) for change in self.changes})

    @property
    def unseen(self) -> list[Unreached]:
        """The clusters that went past the limit, and whose Nodes could not be read."""
        hold = self.policy.status.hold if self.policy.status else None
        return [each for each in self.unreachable if hold and str(each.cluster) in hold.clusters]


async def held_change(reader: FleetReader, policy: NodeLabelPolicy) -> HeldChange:
    namespace = policy.metadata.namespace
    anywhere = namespace == reader.fleet.settings.system_namespace
    result = await preview(
        reader, {policy.key}, lambda cluster: anywhere or cluster.metadata.namespace == namespace
    )
    held = any(each.policy == str(policy.key) for each in result.held)
    changes = sorted(result.limited[source_name(policy)], key=lambda change: change[:4])
    return HeldChange(policy, changes if held else [], result.unreachable, result.warnings)


async def record_approval(client: Client, change: HeldChange) -> bool:
    """Return False if the policy is no longer the one that was shown."""
    shown = change.policy.metadata
    live = (await client.get(NodeLabelPolicy, change.policy.key)).metadata
    if (live.uid, live.generation) != (shown.uid, shown.generation):
        return False
    annotations = {APPROVED_ANNOTATION: approval_text(shown.generation, change.nodes)}
    patch = {"metadata": {"uid": shown.uid, "annotations": annotations}}
    await client.patch(NodeLabelPolicy, change.policy.key, patch, manager=f"{MANAGER}-approve")
    return True
