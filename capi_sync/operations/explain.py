"""Why one Node has each of its keys, and why each policy does or does not match it."""

from dataclasses import dataclass, replace

from capi_sync.api.core import Node
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import some
from capi_sync.decision.intent import State, source_name
from capi_sync.decision.keys import Key, owners_of, value_on
from capi_sync.decision.ledger import BOOKKEEPING
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome
from capi_sync.disruption.changes import HARMLESS
from capi_sync.disruption.exemptions import sort_changes
from capi_sync.operations.history import History
from capi_sync.operations.reader import Visit
from capi_sync.operations.records import drift, wanted_value
from capi_sync.sources.nfd.merging import Values
from capi_sync.sources.nfd.rules import Result
from capi_sync.sources.nfd.source import FeatureAnswer
from capi_sync.sources.policy.fields import provenance, value_of
from capi_sync.sources.policy.reading import provider_objects
from capi_sync.sources.policy.source import policies_of
from capi_sync.sources.policy.values.providers import FoundObject

_ORDER = ("label", "taint", "annotation", "resource")
_OF_THE_NODE = ("NearMatch", "AwaitingMachine", "AwaitingTaint")


@dataclass(frozen=True)
class Loser:
    source: str
    value: str


@dataclass(frozen=True)
class ExplainedKey:
    type: str
    key: str
    value: str | None
    state: str
    managers: list[str]
    source: str | None = None
    wanted: str | None = None
    reason: str = ""
    losers: tuple[Loser, ...] = ()
    budgets: tuple[str, ...] = ()
    """Those that its pending change counts against."""
    change: str = ""
    """The name of its last change."""


@dataclass(frozen=True)
class ExplainedPolicy:
    policy: str
    mode: str
    matches: bool
    reason: str


@dataclass(frozen=True)
class ExplainedRule:
    rule: str
    matches: bool
    reason: str


@dataclass(frozen=True)
class ExplainedProblem:
    reason: str
    message: str


@dataclass(frozen=True)
class Explanation:
    cluster: str
    node: str
    owners: list[str]
    """Its Machine, and its MachineDeployment or MachinePool."""
    blocked: str | None
    problems: list[ExplainedProblem]
    """What concerns the whole Node, and no one key."""
    keys: list[ExplainedKey]
    policies: list[ExplainedPolicy]
    rules: list[ExplainedRule]
    budgets: list[str]
    """The NodeChangeBudgets that guard its cluster."""


def explain(visit: Visit, node: Node, history: History) -> Explanation:
    assessment, fleet = visit.assess(node), visit.fleet
    stored = fleet.inventory.of(NodeLabelPolicy)
    budgets, where = visit.budgets, str(visit.cluster.key)
    plan, held, against = assessment.plan, dict[Key, str](), {}
    for key, each in sort_changes(budgets, plan, visit.now, None).asking.items():
        guards = budgets.guards_of(visit.cluster, each)
        holding = [b.name for b in guards if b.holds(each) and not b.approves(each, where)]
        held |= {key: f"waits for {' and '.join(holding)}"} if holding else {}
        against[key] = tuple(budgets.charge(visit.cluster, each, HARMLESS).counts)
    for key, reason in held.items():
        plan = replace(plan, decision=plan.decision.keeping([key], State.HELD, reason))
    decided = {outcome.key: outcome for outcome in plan.decision.outcomes}
    keys = {
        *decided,
        *(Key("label", name) for name in node.metadata.labels),
        *(Key("annotation", name) for name in node.metadata.annotations),
        *(Key("taint", taint.id) for taint in node.spec.taints),
    }.difference(BOOKKEEPING)

    policies = []
    for policy in fleet.policies:
        mismatch = policy.cluster_mismatch(visit.cluster) or policies_of(plan).get(policy)
        mode = "Deleting" if policy.object.metadata.deletion_timestamp else policy.spec.mode
        policies.append(ExplainedPolicy(str(policy.object.key), mode, not mismatch, mismatch or ""))
    policies += [
        ExplainedPolicy(str(key), "", False, f"it cannot be parsed: {item.reason}")
        for key, item in stored.quarantined.items()
    ]
    rules, last = _rules(plan), history.last_changes(where, node.metadata.name)
    matched = {each.rule: each.reason for each in rules if each.matches}
    return Explanation(
        str(visit.cluster.key),
        node.metadata.name,
        [source_name(owner) for owner in (plan.context.machine, plan.context.group) if owner],
        assessment.blocked,
        [
            ExplainedProblem(each.reason, each.message)
            for each in assessment.problems
            if each.reason in _OF_THE_NODE
        ],
        [
            replace(
                _key(plan, key, decided.get(key), matched),
                budgets=against.get(key, ()),
                change=last.get(key, ""),
            )
            for key in sorted(keys, key=lambda key: (_ORDER.index(key.type), key.name))
        ],
        sorted(policies, key=lambda policy: not policy.matches),
        rules,
        [str(each.object.key) for each in budgets.guarding(visit.cluster)],
    )


def _key(
    plan: NodePlan, key: Key, outcome: Outcome | None, matched: dict[str, str]
) -> ExplainedKey:
    node = plan.context.node
    value = value_on(node, key)
    managers = [] if value is None else sorted({owner.manager for owner in owners_of(node, key)})
    if outcome is None:
        return ExplainedKey(*key, value, "unmanaged", managers)
    state, reason = str(outcome.state), outcome.reason
    if outcome.repair:
        state, reason = "drifted", drift(node, outcome)
    elif outcome.state == State.REMOVED:
        state, reason = "pending", reason or "its source no longer wants it"
    elif outcome.changed:
        state = "pending"
    losers = tuple(Loser(*loser) for loser in outcome.losers)
    wanted = wanted_value(plan, outcome)
    if wanted is not None and not reason:
        reason = matched.get(outcome.source, "")
    reason = "; ".join(filter(None, [reason, _provenance(plan, outcome)]))
    return ExplainedKey(*key, value, state, managers, outcome.source, wanted, reason, losers)


def _provenance(plan: NodePlan, outcome: Outcome) -> str:
    """Say where a policy read a key's value."""
    key, context = outcome.key, plan.context
    matching = (each for each, mismatch in policies_of(plan).items() if not mismatch)
    policy = next((each for each in matching if each.name == outcome.source), None)
    if policy is None or key in policy.fixed:
        return ""
    for label in policy.spec.labels_from:
        if key == ("label", label.key):
            return provenance(policy, label, value_of(policy, label, context, plan.decision.ledger))
    path, behind = f"metadata.{key.type}s['{key.name}']", provider_objects(policy, context)
    for kind in policy.spec.propagate.from_ if policy.spec.propagate else ():
        found = behind.get(kind)
        if isinstance(found, FoundObject) and found.object.kept.get(path, 0) == wanted_value(
            plan, outcome
        ):
            return f"from {path} of {found}"
    return ""


def _rules(plan: NodePlan) -> list[ExplainedRule]:
    answer = plan.answer(FeatureAnswer)
    results = answer.evaluation.results if answer else {}
    return [ExplainedRule(rule.source, each.matched, _why(each)) for rule, each in results.items()]


def _why(result: Result) -> str:
    if result.error:
        return f"fails: {result.error}"
    if not result.matched:
        return f"no match in {' or '.join(dict.fromkeys(result.missed))}"
    terms = [
        f"{feature} ({some(list(map(_element, elements)))})" if elements else feature
        for feature, elements in result.matches
    ]
    return f"matched {' and '.join(terms) or 'unconditionally'}"


def _element(element: Values) -> str:
    if "Name" in element and element.keys() <= {"Name", "Value"}:
        return "=".join(filter(None, element.values()))
    return " ".join(f"{name}={value}" for name, value in sorted(element.items()))
