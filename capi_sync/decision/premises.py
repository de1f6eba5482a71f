"""The changes to a Node that must land for its other changes to be right.

A decision assumes that all of it is written. If admission then refuses or undoes a label that a
nodeSelector reads, the policy's taint is on the Node already, and has evicted Pods for nothing.
If it undoes a new Node's taint, the gate taint is lifted already, and any Pod may land. So the
manager tries a decision that has such a premise as a dry run first.
"""

from collections.abc import Iterable
from dataclasses import replace

from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import GATE, Key, repels
from capi_sync.decision.node_plan import NodePlan, plan_node, selectable_labels

_UNDONE = Keep(State.CONTESTED, "")


def premises(plan: NodePlan) -> set[Key]:
    decision = plan.decision
    changes = decision.changes
    # The ledger's entry rests on a set-once key, and admission has kept these off before.
    found = {each.key for each in changes if each.key in decision.ledger.unset.get(each.source, ())}
    taints = [each for each in changes if each.key.type == "taint"]
    lifted = {each.taint_of_source for each in taints if each.new is None}
    found |= {each.key for each in taints if each.old is None and each.taint_of_source in lifted}
    if any(each.key == GATE for each in taints):
        found |= {each.key for each in taints if each.old is None and repels(each.key)}
    return found | _selected_labels(plan) if len(changes) > 1 else found


def _selected_labels(plan: NodePlan) -> set[Key]:
    """Return the labels that change for a nodeSelector, if any other change follows from that."""
    question, sources = plan.question, plan.decision.sources
    selected = {name for e in sources for name in e.selects_on(plan.context, question.history)}
    if not selected:
        return set()
    before = selectable_labels(plan.context.node, question.ledger, (), selected, sources)
    # One after the other, since a policy's label may itself follow from a visible one.
    kinds = zip(before, question.labels, strict=True)
    return {key for old, new in kinds for key in _if_followed(plan, old.items() ^ new.items())}


def _if_followed(plan: NodePlan, labels: Iterable[tuple[str, str]]) -> set[Key]:
    question, changes = plan.question, {each.key: each.new for each in plan.decision.changes}
    if not (moving := {Key("label", name) for name, _ in labels} & changes.keys()):
        return set()
    kept = {**question.history.kept, **{(key, changes.pop(key)): _UNDONE for key in moving}}
    history = replace(question.history, kept=kept)
    without = plan_node(plan.decision.sources, plan.context, question.ledger, history)
    anyway = {(each.key, each.new) for each in without.decision.changes}
    return set() if changes.items() <= anyway else moving
