"""All sources together for one Node. `run`, `plan`, `explain` and `prune` all start here."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from capi_sync.api.core import Node
from capi_sync.planning.context import NodeContext
from capi_sync.planning.decision import Decision, Outcome, decide
from capi_sync.planning.intent import Intent, State, is_policy, source_name
from capi_sync.planning.keys import GATE, ONCE_MANAGER, Key, other_writers, owners_of, value_on
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.sources.machine import machine_sources
from capi_sync.planning.sources.nfd.sources import FeaturePlan, plan_features
from capi_sync.planning.sources.policy.prepared import EffectiveMode, Policy, PolicySet
from capi_sync.planning.sources.policy.source import policy_source
from capi_sync.planning.stock import ManagedKeys, synced_by_stock

_SELECTOR_ROUNDS = 4


@dataclass(frozen=True, slots=True)
class History:
    """What only a running manager can know about a Node."""

    contested: Collection[tuple[Key, str]] = ()
    joined_after: Callable[[Policy], bool] = lambda _: False
    """Whether it saw the Node join after the policy was made, which beats whole-second clocks."""
    registered_taints: Set[str] | None = None
    """The taints with which it saw the Node join."""


NO_HISTORY = History()


@dataclass(frozen=True, slots=True)
class NodePlan:
    context: NodeContext
    decision: Decision
    sources: Sequence[Intent]
    policies: Mapping[Policy, str | None]
    """Those that select the Cluster or are in the ledger, each with why it does not match."""
    features: FeaturePlan | None = None


@dataclass(frozen=True)
class Planner:
    managed: ManagedKeys
    policies: PolicySet

    def plan(
        self,
        context: NodeContext,
        ledger: Ledger,
        history: History = NO_HISTORY,
        *,
        enforcing: Policy | None = None,
    ) -> NodePlan:
        """`enforcing` is a dry-run or paused policy to decide as if it were enforced."""
        features = None
        if context.features is not None:
            features = plan_features(context.node, ledger, context.features)
            ledger = features.ledger
        selecting = self.policies.selecting(context.cluster)
        unselected = {
            policy: mismatch
            for name in sorted(ledger.sources)
            if (policy := self.policies.get(name))
            and policy.may_reach(context.cluster)
            and (mismatch := policy.cluster_mismatch(context.cluster))
        }
        if context.local and ledger.owner:
            # A Cluster served this Node before, and its absence is no reason to remove anything.
            unselected = {}
        selected = selecting.node_keys
        first = machine_sources(context, ledger, self.managed)
        fifth = features.sources if features else ()
        owner = "" if context.local else (context.owner or context.cluster).resource.kind

        def plan_for(labels: Mapping[str, str]) -> NodePlan:
            policies = selecting.mismatches(context, labels) | unselected
            sources = first + _policy_sources(context, ledger, history, policies, enforcing, fifth)
            decision = decide(
                context.node, ledger, sources, owner=owner, contested=history.contested
            )
            if features:
                decision = replace(decision, features=features.inputs)
            return NodePlan(context, decision, sources, policies, features)

        # A nodeSelector sees the labels as this decision leaves them, so one write is enough.
        labels = selectable_labels(context.node, ledger, (), selected)
        plan = initial = plan_for(labels)
        for _ in range(_SELECTOR_ROUNDS):
            after = selectable_labels(context.node, ledger, plan.decision.outcomes, selected)
            if after == labels:
                return _with_gate(plan)
            plan = plan_for(labels := after)
        return _with_gate(initial)


def selectable_labels(
    node: Node, ledger: Ledger, outcomes: Sequence[Outcome], names: Collection[str]
) -> dict[str, str]:
    """Return those of the named labels that a nodeSelector sees: all that no policy created."""
    if not names:
        return {}
    decided = {outcome.key: outcome for outcome in outcomes}
    labels = {}
    for name in names:
        key = Key("label", name)
        outcome = decided.get(key)
        value = outcome.new if outcome else node.metadata.labels.get(name)
        if value is None:
            continue
        claim = outcome.new_claim if outcome else ledger.claims.get(key)
        if outcome and outcome.changed:
            visible = not is_policy(outcome.source)
        elif other_writers(node, key) or synced_by_stock(node, key):
            visible = True
        elif claim or key in ledger.claims:
            visible = not is_policy(claim or ledger.claims[key])
        else:
            visible = all(owner.manager != ONCE_MANAGER for owner in owners_of(node, key)) and all(
                key not in keys for keys in ledger.once.values()
            )
        if visible:
            labels[name] = value
    return labels


def _policy_sources(
    context: NodeContext,
    ledger: Ledger,
    history: History,
    policies: Mapping[Policy, str | None],
    enforcing: Policy | None,
    features: Sequence[Intent],
) -> list[Intent]:
    """Return the sources from the third on. A dry run outranks nothing, so it comes last."""
    named = ledger.sources
    born = context.node.metadata.creation_timestamp
    sources: list[Intent] = []
    dry_runs: list[Intent] = []
    for policy, mismatch in policies.items():
        if mismatch and policy.name not in named:
            continue
        made = policy.object.metadata.creation_timestamp
        newer = history.joined_after(policy) or bool(born and made and born > made)
        acting = replace(policy, mode=EffectiveMode.ENFORCE) if policy is enforcing else policy
        source = policy_source(
            acting,
            context,
            ledger,
            matched=not mismatch,
            node_is_newer=newer,
            registered=history.registered_taints,
        )
        (dry_runs if acting.mode is EffectiveMode.DRY_RUN else sources).append(source)
    return [*sources, *features, *dry_runs]


def _with_gate(plan: NodePlan) -> NodePlan:
    context, decision = plan.context, plan.decision
    gate = value_on(context.node, GATE)
    if gate is None or not (context.owner or context.local):
        return plan
    if any(outcome.state == State.HELD for outcome in decision.outcomes):
        return plan
    source = source_name(context.owner or context.cluster)
    outcomes = (
        *(outcome for outcome in decision.outcomes if outcome.key != GATE),
        Outcome(GATE, State.REMOVED, source, gate, None, None, None),
    )
    return replace(plan, decision=replace(decision, outcomes=outcomes))
