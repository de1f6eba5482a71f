"""Asks every source about one Node, and decides. The manager and every command come here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from capi_sync.api.core import Node
from capi_sync.decision.context import NodeContext
from capi_sync.decision.decision import Decision, decide
from capi_sync.decision.handover import handed_over, owner_after_handover, owner_kind
from capi_sync.decision.intent import Intent, State, source_name
from capi_sync.decision.key_limit import within_key_limit
from capi_sync.decision.keys import (
    GATE,
    ONCE_MANAGER,
    Key,
    other_writers,
    owners_of,
    repels,
    value_on,
)
from capi_sync.decision.ledger import Ledger
from capi_sync.decision.outcome import Outcome
from capi_sync.decision.source import (
    NO_HISTORY,
    Answer,
    History,
    Question,
    SelectedLabels,
    Source,
    Sources,
)
from capi_sync.decision.stock import synced_by_stock

_SELECTOR_ROUNDS = 4
_STILL_WANTED = (State.REFUSED, State.CONTESTED, State.REJECTED, State.PAUSED)

_AnswerT = TypeVar("_AnswerT", bound=Answer)


@dataclass(frozen=True, slots=True)
class NodePlan:
    question: Question
    answers: Sequence[Answer]
    """One from each source, in their order."""
    intents: Sequence[Intent]
    decision: Decision

    @property
    def context(self) -> NodeContext:
        return self.question.context

    def answer(self, kind: type[_AnswerT]) -> _AnswerT | None:
        return next((each for each in self.answers if isinstance(each, kind)), None)


def plan_node(
    sources: Sources,
    context: NodeContext,
    ledger: Ledger,
    history: History = NO_HISTORY,
) -> NodePlan:
    selecting = {}
    for source in sources:
        ledger = source.adopt(context, ledger)
        if names := source.selects_on(context, history):
            selecting[source] = names
    selected = {name for names in selecting.values() for name in names}
    before = selectable_labels(context.node, ledger, (), selected, sources)

    def by_labels(labels: SelectedLabels, last: NodePlan | None = None) -> NodePlan:
        question = Question(context, ledger, history, labels)
        answers = [
            last.answers[place] if last and each not in selecting else _ask(sources, each, question)
            for place, each in enumerate(sources)
        ]
        return _decided(sources, question, answers)

    plan = by_labels(before)

    # A nodeSelector sees the labels as this decision leaves them, so one write is enough.
    if not selected:
        return _with_gate(plan)
    for _ in range(_SELECTOR_ROUNDS):
        labels = selectable_labels(context.node, ledger, plan.decision.outcomes, selected, sources)
        if labels == plan.question.labels:
            return _with_gate(plan)
        plan = by_labels(labels, plan)
    # Selectors and labels go in a circle, as when two policies exclude each other's Nodes.
    return _with_gate(by_labels(SelectedLabels(before.visible), plan))


def _ask(sources: Sources, source: Source, question: Question) -> Answer:
    if (keep := source.unavailable(question.context.workload)) is None:
        return within_key_limit(source.wants(question), question.ledger)
    ledger = question.ledger
    names = sorted(name for name in set(ledger.claims.values()) if sources.of(name) is source)
    return Answer([Intent(name, dict.fromkeys(ledger.keys_of(name), keep)) for name in names])


def _decided(sources: Sources, question: Question, answers: Sequence[Answer]) -> NodePlan:
    context = question.context
    intents = [intent for answer in answers for intent in answer.intents]
    intents.sort(key=lambda intent: intent.yields)
    decision = decide(
        context.node,
        question.ledger,
        intents,
        sources,
        owner=owner_kind(context),
        features=next((each.rests_on for each in answers if each.rests_on is not None), None),
        history=question.history,
    )
    if handed_over(context, question.ledger):
        decision = replace(decision, owner=owner_after_handover(context, decision))
    return NodePlan(question, answers, intents, decision)


def selectable_labels(
    node: Node,
    ledger: Ledger,
    outcomes: Sequence[Outcome],
    names: Collection[str],
    sources: Sources,
) -> SelectedLabels:
    if not names:
        return SelectedLabels()
    decided = {outcome.key: outcome for outcome in outcomes}
    labels, hidden = dict[str, str](), dict[str, str]()
    for name in names:
        key = Key("label", name)
        outcome = decided.get(key)
        value = outcome.new if outcome else node.metadata.labels.get(name)
        if value is None:
            continue
        claim = outcome.new_claim if outcome else ledger.claims.get(key)
        if outcome and outcome.changed:
            visible = sources.traits(outcome.source).selectable
        elif other_writers(node, key) or synced_by_stock(node, key):
            visible = True
        elif claim or key in ledger.claims:
            visible = sources.traits(claim or ledger.claims[key]).selectable
        else:
            visible = all(owner.manager != ONCE_MANAGER for owner in owners_of(node, key)) and all(
                key not in keys for keys in ledger.once.values()
            )
        (labels if visible else hidden)[name] = value
    return SelectedLabels(labels, hidden)


def missing_taints(decision: Decision) -> list[Outcome]:
    """Return the taints that should keep Pods off the Node, and that cannot be set."""
    return [
        each
        for each in decision.outcomes
        if repels(each.key) and each.new is None and each.state in _STILL_WANTED
    ]


def _with_gate(plan: NodePlan) -> NodePlan:
    context, decision = plan.context, plan.decision
    gate = value_on(context.node, GATE)
    if gate is None or not context.placed:
        return plan
    if any(outcome.state == State.HELD for outcome in decision.outcomes):
        return plan
    if any(intent.waits for intent in plan.intents) or missing_taints(decision):
        return plan
    source = source_name(context.owner or context.cluster)
    outcomes = (
        *(outcome for outcome in decision.outcomes if outcome.key != GATE),
        Outcome(GATE, State.REMOVED, source, gate, None, None, None).unless(
            plan.question.history.kept
        ),
    )
    return replace(plan, decision=replace(decision, outcomes=outcomes))
