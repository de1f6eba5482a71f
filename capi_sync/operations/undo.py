"""Finding the way back from a change. `restore.py` then takes it.

While an edit is unfinished, the policy itself says which spec was last let through. Once it is
done, only the record has the earlier spec, and anyone who may edit a record could have put it
there. So it then counts only if the policy has its digest, or if each key that it would change goes
back to the value which its Node remembers from before that very change.
"""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from capi_sync.api.change import NEW_POLICY, NodeChange
from capi_sync.api.objects import Metadata
from capi_sync.api.policy import NodeLabelPolicy, PolicySpec
from capi_sync.api.text import some
from capi_sync.decision.evidence import digest, value_digest, values_before
from capi_sync.decision.intent import split_source_name
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import rule_object
from capi_sync.disruption.changes import DELETED, REPAIRED, Change
from capi_sync.disruption.stored import NO_SPEC
from capi_sync.fleet.records import earlier_version
from capi_sync.operations.reader import FleetReader, Visit
from capi_sync.operations.records import KeyChange

Action = Literal["edit", "delete", "restore", "none"]


class CannotUndo(Exception):
    """The message says why, and what to do instead."""


@dataclass
class WayBack:
    action: Action
    policy: NodeLabelPolicy | None
    """As it is now, if it exists."""
    spec: PolicySpec | None
    """What it is to have. None if it is not to exist."""
    finished: bool = False
    """The Nodes have been changed, so going back is a change like any other."""
    changes: list[KeyChange] = field(default_factory=list)
    """What going back from a finished change does."""
    doubt: str = ""
    """Why the record's word for the earlier spec cannot be taken."""


def is_of_policy(change: Change) -> bool:
    return bool(change.version) and change.subject.startswith(f"{NodeLabelPolicy.resource.kind}/")


def by_hand(change: Change, record: NodeChange | None, policy: Budget | None) -> str:
    """Say what to put back, or nothing if it is a policy's spec, which `undo` can do."""
    if rule := rule_object(change.subject):
        if change.version == DELETED:
            return f"apply NodeFeatureRule {rule} again in the workload clusters"
        return (
            f"give NodeFeatureRule {rule} its earlier spec in the workload clusters. "
            "If no rule was edited, the Nodes' own features have changed"
        )
    if change.subject.startswith(REPAIRED):
        return (
            "drop the taint from its policy or Machine. Another writer has removed it from the "
            "Nodes, and this change would put it back"
        )
    if not is_of_policy(change):
        source = f", such as {record.spec.source}" if record else ""
        return (
            f"put the {change.subject} back as it was on the Machines or in their template{source}"
        )
    unfinished = policy is not None and policy.let_through != policy.rule.version
    if unfinished or change.version == DELETED or (record and record.spec.earlier_spec):
        return ""
    return (
        f"put back what {change.subject} selects by or reads, such as the labels of a Cluster or a "
        "Machine, or a table. No edit of the policy is known to be the cause"
    )


def is_spec_lost(change: Change, record: NodeChange | None, policy: Budget | None) -> bool:
    """Whether nothing has the spec from before an edit, as after an upgrade during its hold."""
    if policy is None or change.version == DELETED or (record and record.spec.earlier_spec):
        return False
    return policy.let_through != NO_SPEC and policy.as_of(policy.let_through) is None


async def way_back(reader: FleetReader, change: Change, record: NodeChange | None) -> WayBack:
    """This may leave the reader's fleet as it would be afterwards."""
    budget = reader.budgets.get(change.subject)
    if remedy := by_hand(change, record, budget):
        raise CannotUndo(f"it is no edit of a policy. To take it back, {remedy}")
    _, key = split_source_name(change.subject)
    policies = reader.fleet.inventory.of(NodeLabelPolicy)
    if key in policies.quarantined:
        raise CannotUndo(f"policy {key} cannot be parsed: {policies.quarantined[key].reason}")
    policy, version = policies.get(key), budget.rule.version if budget else DELETED
    recorded = earlier_version(record) if record else ""
    if version != change.version:
        if version == recorded or (change.version == DELETED and not recorded):
            return WayBack("none", policy, policy.spec if policy else None)
        since = "deleted" if version == DELETED else "edited"
        raise CannotUndo(
            f"policy {key} has been {since} since. For its latest change, see `capi-sync history`"
        )
    if policy and version == DELETED:
        return WayBack("restore", policy, policy.spec)

    if policy and budget and budget.let_through != version:
        followed = {budget.let_through, *(each.spec for each in budget.entries)} - {"", version}
        earlier = recorded if recorded in followed else budget.let_through
        # A policy that has lost its annotations and its status looks new too.
        if earlier == NO_SPEC and recorded in ("", DELETED):
            return WayBack("delete", policy, None)
        if known := budget.as_of(earlier):
            return WayBack("edit", policy, _with_limits_of(policy, known.spec))
        if record and recorded in followed:
            return WayBack("edit", policy, _with_limits_of(policy, _recorded_spec(record)))
    if not (record and recorded):
        raise CannotUndo(f"the earlier spec of policy {key} is not known. Take it from Git")

    if record.spec.earlier_spec == NEW_POLICY:
        way = WayBack("delete" if policy else "none", policy, None, finished=True)
    elif policy:
        way = WayBack("edit", policy, _with_limits_of(policy, _recorded_spec(record)), True)
    else:
        way = WayBack("restore", None, _recorded_spec(record), finished=True)
    await _ask_the_nodes(reader, change, way)
    if budget and budget.was_at(recorded):
        way.doubt = ""
    return way


def _recorded_spec(record: NodeChange) -> PolicySpec:
    return PolicySpec.model_validate_json(record.spec.earlier_spec)


def _with_limits_of(policy: NodeLabelPolicy, spec: PolicySpec) -> PolicySpec:
    """No digest covers `rollout`, and going back must not lift a limit."""
    return spec.model_copy(update={"rollout": policy.spec.rollout})


async def _ask_the_nodes(reader: FleetReader, change: Change, way: WayBack) -> None:
    _pretend(reader, change, way)
    await reader.read_values()
    origin, witnessed_at = digest(*change, ""), list[float]()
    unexplained: dict[str, float] = {}
    """By Node, when it joined."""

    async def look(visit: Visit) -> None:
        for name, assessment in visit:
            plan = assessment.plan
            node, where = plan.context.node, visit.cluster.key
            before = {key: e for key, e in values_before(node).items() if e.origin == origin}
            witnessed_at.extend(each.at for each in before.values())
            if way.policy is None and plan.question.ledger.keys_of(change.subject):
                witnessed_at.append(math.inf)  # It still has the keys of the policy that is gone.
            for each in plan.decision.changes:
                if change.subject in (each.source, each.old_claim) and not each.repair:
                    way.changes.append(KeyChange.of(where, name, each))
                    was = before.get(digest(*each.key))
                    if was is None or was.value != value_digest(each.key, each.new):
                        born = node.metadata.creation_timestamp
                        unexplained[f"{where}/{name}"] = born.timestamp() if born else 0

    unreachable = await reader.visit(look)
    way.changes.sort(key=lambda each: each[:4])
    # A Node that has joined since was never any different.
    began = min(witnessed_at, default=math.inf)
    if older := sorted(name for name, joined in unexplained.items() if joined < began):
        way.doubt = f"it would give {some(older)} keys that are not known to have been there before"
    elif not witnessed_at:
        way.doubt = "no Node remembers that change"
        way.doubt += "".join(f", and {key} cannot be read: {why}" for key, why in unreachable[:1])


def _pretend(reader: FleetReader, change: Change, way: WayBack) -> None:
    _, key = split_source_name(change.subject)
    now = datetime.fromtimestamp(reader.now(), UTC)
    new = Metadata(name=key.name, namespace=key.namespace, creation_timestamp=now)
    metadata = way.policy.metadata if way.policy else new
    if way.spec is None:
        metadata = metadata.model_copy(update={"deletion_timestamp": now})
    if spec := way.spec or (way.policy and way.policy.spec):
        policy = NodeLabelPolicy(metadata=metadata, spec=spec)
        reader.fleet.inventory.of(NodeLabelPolicy).put(policy)
        reader.load()
