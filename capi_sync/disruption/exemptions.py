"""Sorts a Node's changes into those that must ask, and those that are exempt.

Each exemption has a reason, and holds only while that does:

- A new Node gets its *first* keys at once, since they come only because the Node has come.
- A repair puts back what another writer has undone. That is not so for a NoExecute taint, since
  Pods may have landed meanwhile.
- Going back undoes our own write, of a change that was never finished.
- A Node that is being deleted has no Pods to keep. But a NoExecute taint would cut its drain short.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.decision.context import NodeContext
from capi_sync.decision.evidence import digest, last_wrote, value_digest, values_before
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import EVICTING, Key, other_writers, owned_by_us
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome
from capi_sync.disruption.budgets import Budgets, rule_object, rules_version
from capi_sync.disruption.changes import (
    DELETED,
    REPAIRED,
    Change,
    Disruption,
    change_of_key,
    kind_of,
)

YOUTH = 600.0
"""For so many seconds a Node can be new."""
_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_FOUND_LATE = "feature.node.kubernetes.io/"
"""Node Feature Discovery labels a Node only once its agent runs there."""
_EVICTS = "NoExecuteAdded"


@dataclass(slots=True)
class Sighting:
    """What a running manager knows of a young Node."""

    at: float
    joining: bool = False
    new: bool | None = None
    """Whether it had had no key of ours yet when this process first decided it."""
    inputs: object = None
    """What its keys depended on when it first had an owner. If that changes, it is an edit."""
    labels: Mapping[str, str] | None = None
    """Its labels at that time, or once its cloud provider had set them."""
    missed: set[str] = field(default_factory=set)
    """The policies whose edit was held when it joined. It has gone into service without that."""


class Sorted(NamedTuple):
    first: set[Key]
    free: set[Key]
    """The other exempt changes."""
    asking: dict[Key, Disruption]
    late: frozenset[Change] = frozenset()
    """The edits after which it joined, so that no approval's count can have included it."""


def is_leaving(context: NodeContext) -> bool:
    return any(each.metadata.deletion_timestamp for each in (context.node, context.machine) if each)


def sort_changes(
    budgets: Budgets,
    plan: NodePlan,
    now: float,
    seen: Sighting | None,
    undone: Collection[Key] = (),
) -> Sorted:
    """`undone` has the keys that admission took back, which the Node's evidence still names."""
    context, changes, result = plan.context, plan.decision.changes, Sorted(set(), set(), {})
    seen = seen or Sighting(now)
    is_new = _is_new(plan, seen, now)
    if context.gated:  # It has no Pods yet.
        return result._replace(first={each.key for each in changes})
    if is_leaving(context):
        evicting = (each for each in changes if kind_of(each.key, each.old, each.new) == _EVICTS)
        result.asking.update((each.key, _disruption(budgets, plan, each)) for each in evicting)
        return result._replace(free={each.key for each in changes} - result.asking.keys())
    before = values_before(context.node) if changes else {}
    for outcome in changes:
        if (key := outcome.key) == EVICTING:
            result.free.add(key)
            continue
        unclaimed = not outcome.old_claim and (seen.joining or not _set_since(plan, outcome))
        if is_new and unclaimed and _is_first(budgets, plan, seen, outcome.source):
            result.first.add(key)
            continue
        each, was = _disruption(budgets, plan, outcome), before.get(digest(*key))
        repairs = key not in undone and _repairs(budgets, plan, outcome, each)
        goes_back = was is not None and was.value == value_digest(key, outcome.new)
        # While an edit is withheld, the earlier spec only stands in. Nobody has reverted it.
        goes_back &= plan.question.history.earlier.keys().isdisjoint((each.source, each.holder))
        if was and goes_back and budgets.leads_back(was):
            result.free.add(key)
        elif not repairs:
            result.asking[key] = each
        elif each.evicts:
            result.asking[key] = each._replace(
                part_of=Change(f"{REPAIRED}{key}"), cause="repair", group=""
            )
        else:
            result.free.add(key)
    if any(each.cause == "hardware" for each in result.asking.values()):
        # A policy that selects on a feature follows the hardware too.
        for key, each in result.asking.items():
            if each.cause == "other" and budgets.get(each.part_of.subject):
                result.asking[key] = each._replace(cause="hardware")
    late = frozenset(
        edit
        for edit in {each.part_of for each in result.asking.values() if each.cause == "edit"}
        if (policy := budgets.get(edit.subject)) and _joined(context, seen) > policy.spec_seen
    )
    return result._replace(late=late)


def _is_new(plan: NodePlan, seen: Sighting, now: float) -> bool:
    """Whether a key that the Node lacks can be explained by nothing but its having joined."""
    context, ledger = plan.context, plan.question.ledger
    if (born := context.node.metadata.creation_timestamp) is None:
        return False
    if now - born.timestamp() >= YOUTH:
        return False
    if seen.new is None:
        seen.new = seen.joining or context.gated or not (ledger.claims or ledger.once)
    if seen.new and context.placed and not context.workload.unread:
        machine, group = context.machine, context.group
        inputs = (
            context.cluster.metadata.labels,
            machine and (machine.metadata.labels, machine.spec.taints),
            group and group.spec.template.metadata.labels,
            rules_version(context.workload),
        )
        same = seen.inputs in (None, inputs) and not _is_relabelled(plan, seen.labels)
        seen.new, seen.inputs = same or context.gated, inputs
        starting = any(each.key == _UNINITIALIZED for each in context.node.spec.taints)
        if context.gated or starting or seen.labels is None:
            seen.labels = None if starting else context.node.metadata.labels
    return seen.new


def _is_relabelled(plan: NodePlan, before: Mapping[str, str] | None) -> bool:
    """Whether someone has changed a label that a policy selects Nodes by."""
    if before is None or before == (labels := plan.context.node.metadata.labels):
        return False
    ours = {each.key.name for each in plan.decision.outcomes if each.old_claim or each.new_claim}
    return any(
        before.get(name) != labels.get(name)
        for source in plan.decision.sources
        for name in source.selects_on(plan.context, plan.question.history)
        if name not in ours and not name.startswith(_FOUND_LATE)
    )


def _set_since(plan: NodePlan, outcome: Outcome) -> bool:
    """Whether a label has a value that the Node did not register with, which Pods may rely on."""
    replaces = outcome.key.type == "label" and outcome.old is not None
    return replaces and bool({*other_writers(plan.context.node, outcome.key)} - {"kubelet"})


def _is_first(budgets: Budgets, plan: NodePlan, seen: Sighting, source: str) -> bool:
    if (policy := budgets.get(source)) is None:
        return True
    withheld = source in plan.question.history.earlier
    if withheld and policy.was_done_in(str(plan.context.cluster.key)):
        return True  # Every Node that was there for the earlier spec has its keys.
    missed = source in seen.missed and not withheld
    return not missed and _joined(plan.context, seen) > policy.spec_seen


def _joined(context: NodeContext, seen: Sighting) -> float:
    """The timestamp has whole seconds and another clock, so what we saw counts too."""
    born = context.node.metadata.creation_timestamp
    return min(seen.at, born.timestamp() + seen.joining) if born else 0


def _repairs(budgets: Budgets, plan: NodePlan, outcome: Outcome, each: Disruption) -> bool:
    node, key = plan.context.node, outcome.key
    if not outcome.old_claim or outcome.new is None:
        return False
    if (ours := last_wrote(node, key, outcome.new)) is not None:
        # A label that we still own has had no other writer, whatever its digest says.
        return ours and not (key.type == "label" and outcome.old and owned_by_us(node, key))
    # Whoever last changed any taint seems to have written them all.
    undone = outcome.old is None or (outcome.repair and key.type != "taint")
    return undone and not any(b.holds(each) for b in budgets.guards_of(plan.context.cluster, each))


def _disruption(budgets: Budgets, plan: NodePlan, outcome: Outcome) -> Disruption:
    key, source, holder = outcome.key, outcome.source, outcome.old_claim or ""
    context, kind, group = plan.context, kind_of(key, outcome.old, outcome.new), plan.context.group
    found = Disruption(
        f"{kind} {key.name}", kind, key, source, holder, outcome.new, change_of_key(key)
    )
    specs = [each for name in (source, holder) if (each := _spec_of(budgets, context, name))]
    if edited := next((change for change, is_edit in specs if is_edit), None):
        return found._replace(part_of=edited, cause="edit")
    found = found._replace(group=source_name(group) if group else "")
    if source.startswith("NodeFeature") and _is_reported_on(plan):
        found = found._replace(cause="hardware")
    return found._replace(part_of=specs[0][0]) if specs else found


def _is_reported_on(plan: NodePlan) -> bool:
    """Without the NodeFeature that nfd-worker names after the Node, its hardware is not known."""
    own = f"/{plan.context.node.metadata.name}"
    return any(name.endswith(own) for name in plan.decision.features)


def _spec_of(budgets: Budgets, context: NodeContext, source: str) -> tuple[Change, bool] | None:
    """For a policy or a feature rule, return its change, and whether its spec was edited."""
    if policy := budgets.get(source):
        return Change(source, policy.rule.version), policy.is_edited_in(context.cluster)
    if (key := rule_object(source)) is None:
        return None
    if (obj := context.workload.of(NodeFeatureRule).get(key)) is None:
        return Change(source, DELETED), True
    # One rule can read what another has found, so an edit of any may be behind this.
    known = budgets.built_in.entries.of(str(context.cluster.key)).spec
    return Change(source, obj.spec.digest), known != rules_version(context.workload)
