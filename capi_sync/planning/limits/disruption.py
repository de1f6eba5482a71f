"""Which changes can evict a workload, whose doing they are, and holding them back."""

import math
from collections.abc import Collection
from dataclasses import replace

from capi_sync.planning.intent import State
from capi_sync.planning.keys import GATE, value_on
from capi_sync.planning.node_plan import NodePlan
from capi_sync.planning.outcome import Outcome
from capi_sync.planning.sources.policy.prepared import is_policy
from capi_sync.planning.sources.policy.source import policies_of


def disrupts(outcome: Outcome) -> bool:
    if not outcome.changed or (outcome.repair and outcome.old is None):
        return False
    if outcome.key.type == "taint":
        # A new value evicts the Pods that tolerate only the old one. It is never taken for a
        # repair, since whoever last changed any taint seems to have written them all.
        return outcome.new is None or outcome.key.name.endswith(":NoExecute")
    return outcome.key.type == "label" and outcome.old is not None and not outcome.repair


def causes(plan: NodePlan, outcome: Outcome) -> set[str]:
    """Return the policies behind an outcome: its winner, and one that gave the key up to it."""
    if not is_policy(outcome.source):
        return set()
    gave_up = (
        source.name
        for source in plan.intents
        if source.name == outcome.old_claim and outcome.key not in source.wants
    )
    return {outcome.source, *filter(is_policy, gave_up)}


def disruptors(plan: NodePlan) -> set[str]:
    """Return the policies that would disrupt the Node. One behind the gate has no Pods yet."""
    disruptions = [outcome for outcome in plan.decision.outcomes if disrupts(outcome)]
    if not disruptions or value_on(plan.context.node, GATE) is not None:
        return set()
    return {name for outcome in disruptions for name in causes(plan, outcome)}


def holding(plan: NodePlan, policies: Collection[str]) -> NodePlan:
    """Return the plan with all of these policies' keys left as they are."""
    if not policies:
        return plan
    decision = plan.decision
    policies = {*policies, *_dependents(plan, policies)}
    keys = {each.key for each in decision.outcomes if not causes(plan, each).isdisjoint(policies)}
    held = decision.keeping(keys, State.HELD, "waits for its batch, or for approval")
    # A policy must not be recorded as having set a key once while that key is held back.
    waiting = {*policies, *(each.source for each in decision.outcomes if each.key in keys)}
    once = {name: keys for name, keys in decision.once.items() if name not in waiting}
    once |= {name: keys for name, keys in decision.ledger.once.items() if name in waiting}
    return replace(plan, decision=replace(held, once=once))


def _dependents(plan: NodePlan, policies: Collection[str]) -> set[str]:
    """Return the policies whose nodeSelector reads a label that these are about to take over."""
    labels = {
        each.key.name
        for each in plan.decision.outcomes
        if each.key.type == "label"
        and disrupts(each)
        and not is_policy(each.old_claim or "")
        and not causes(plan, each).isdisjoint(policies)
    }
    return {
        policy.name
        for policy in policies_of(plan)
        if (selector := policy.spec.node_selector)
        and any(key in labels for key, _, _ in selector.requirements)
    }


def node_count(amount: int | str, population: int, *, round_up: bool = False) -> int:
    if isinstance(amount, int):
        return amount
    hundredths = int(amount.removesuffix("%")) * population
    return math.ceil(hundredths / 100) if round_up else hundredths // 100
