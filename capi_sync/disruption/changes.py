"""Which changes can hurt a workload, which are proven not to, and holding the others back."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from capi_sync.api.budget import ChangeKind
from capi_sync.api.quantity import parse_quantity
from capi_sync.decision.decision import Decision
from capi_sync.decision.evidence import last_wrote
from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import GATE, Key, owned_by_us, value_on
from capi_sync.decision.node_plan import NodePlan, plan_node
from capi_sync.decision.outcome import Outcome

_TAINTS: dict[str, ChangeKind] = {"NoExecute": "NoExecuteAdded", "NoSchedule": "NoScheduleAdded"}


class Disruption(NamedTuple):
    change: str
    """The kind of change and the key, such as `LabelRemoved example.com/gpu`."""
    kind: ChangeKind
    key: Key
    source: str
    holder: str
    """The source that the ledger names for the key, if any."""
    value: str | None = None
    """The key's new value."""


def kind_of(outcome: Outcome) -> ChangeKind | None:
    key, old, new = outcome.key, outcome.old, outcome.new
    if old == new or key.type == "annotation":
        return None
    if key.type == "taint":
        # A new value evicts or repels the Pods that tolerate only the old one.
        return "TaintRemoved" if new is None else _TAINTS.get(key.name.rpartition(":")[2])
    if old is None:
        return None
    if key.type == "label":
        return "LabelRemoved" if new is None else "LabelChanged"
    grows = new is not None and (parse_quantity(new) or 0) >= (parse_quantity(old) or 0)
    return None if grows else "ResourceReduced"


def disruptions(
    decision: Decision,
    is_new: Callable[[str], bool],
    is_held: Callable[[Disruption], bool],
    undone: Collection[Key],
) -> list[Disruption]:
    """Return the changes that count: all that can hurt, unless the Node proves one exempt.

    `is_new` says whether the Node is new to a source. `undone` has the keys that admission took
    back out of our write, of which the Node's evidence says too much.
    """
    found = []
    for outcome in decision.outcomes:
        if (kind := kind_of(outcome)) is None:
            continue
        key, holder = outcome.key, outcome.old_claim or ""
        each = Disruption(f"{kind} {key.name}", kind, key, outcome.source, holder, outcome.new)
        if not holder:
            exempt = is_new(outcome.source)
        elif key in undone or outcome.new is None:
            exempt = False
        elif outcome.old is None:
            exempt = True
        elif (ours := last_wrote(decision.node, key, outcome.new)) is None:
            # Whoever last changed any taint seems to have written them all.
            exempt = outcome.repair and key.type == "label" and not is_held(each)
        else:
            # A label that we still own has had no other writer, whatever its digest says.
            exempt = ours and not (key.type == "label" and owned_by_us(decision.node, key))
        if not exempt:
            found.append(each)
    # A Node behind the gate has no Pods yet.
    return [] if found and value_on(decision.node, GATE) is not None else found


def holding(
    plan: NodePlan,
    blocked: Collection[Key],
    policies: Collection[str],
    allowed: Collection[Key],
    reason: str,
) -> NodePlan:
    """Return the plan with the blocked keys left as they are, and the other keys of `policies`.

    A policy's changes to one Node are made together, so that a rename is never half done. Only
    repairs and `allowed` keys go ahead.
    """
    keys, node = set(blocked), plan.context.node
    for each in plan.decision.outcomes if policies else ():
        moves = each.changed or each.old_claim != each.new_claim
        theirs = each.source in policies or each.old_claim in policies
        # On a restored Node only the digest shows that a change is a repair.
        repair = each.repair or (
            each.changed and each.new is not None and last_wrote(node, each.key, each.new)
        )
        if moves and theirs and not repair and each.key not in allowed:
            keys.add(each.key)

    question, sources = plan.question, plan.decision.sources
    selected = {Key("label", name) for each in sources for name in each.selects_on(plan.context)}
    if not selected.isdisjoint(keys):
        # A nodeSelector must go on seeing the label that stays.
        first = {(each.key, each.new) for each in plan.decision.changes}
        kept = {change: Keep(State.HELD, reason) for change in first if change[0] in keys}
        history = replace(question.history, kept={**question.history.kept, **kept})
        plan = plan_node(sources, plan.context, question.ledger, history)
        unasked = (each for each in plan.decision.changes if (each.key, each.new) not in first)
        keys.update(each.key for each in unasked if kind_of(each) and not each.repair)

    decision = plan.decision
    # A policy must not be recorded as having set a key once while that key is held back.
    waiting = {*policies, *(each.source for each in decision.outcomes if each.key in keys)}
    once = {name: set_once for name, set_once in decision.once.items() if name not in waiting}
    once |= {name: set_once for name, set_once in decision.ledger.once.items() if name in waiting}
    return replace(plan, decision=replace(decision.keeping(keys, State.HELD, reason), once=once))
