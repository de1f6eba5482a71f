"""What a dry-run or paused policy would do to a Node if it alone were enforced.

Deciding the whole Node again for each such policy would cost the square of their number. So only
the policy's own keys are decided, each against the best of its other bidders.
"""

from collections import ChainMap
from dataclasses import replace
from typing import NamedTuple

from capi_sync.decision.decision import decide_key
from capi_sync.decision.intent import Intent
from capi_sync.decision.key_limit import MAX_OBJECT_KEYS, MAX_SOURCE_KEYS, too_many_keys
from capi_sync.decision.keys import Key
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome
from capi_sync.decision.size_limit import Room
from capi_sync.sources.policy.prepared import EffectiveMode, Policy
from capi_sync.sources.policy.source import intent_of


class Trial(NamedTuple):
    outcomes: list[Outcome]
    initializes: bool = False
    """It would enter the ledger as having set its keys once, or it waits for a list."""
    refusal: str = ""


class Trials:
    def __init__(self, plan: NodePlan) -> None:
        self._plan, self._left = plan, MAX_SOURCE_KEYS
        self._present = {each.name: each for each in plan.intents}
        in_order = (each.name for answer in plan.answers for each in answer.intents)
        self._places = {name: place for place, name in enumerate(in_order)}
        self._best: dict[Key, list[Intent]] = {}
        """Two, since a paused policy is a bidder itself."""
        for intent in plan.intents:
            for key in intent.wants:
                if len(best := self._best.setdefault(key, [])) < 2:
                    best.append(intent)
        decision = plan.decision
        self._room = Room(decision.node, decision.ledger, decision.sources, decision.features)

    def of(self, policy: Policy, *, matched: bool) -> Trial:
        question, decision, name = self._plan.question, self._plan.decision, policy.name
        own = intent_of(replace(policy, mode=EffectiveMode.ENFORCE), question, matched=matched)
        if len(own.wants) > MAX_OBJECT_KEYS:
            return Trial([], refusal=too_many_keys(len(own.wants)))
        if len(own.wants) > self._left:
            why = f"the dry-run and paused policies ask for over {MAX_SOURCE_KEYS:,} keys"
            return Trial([], refusal=why)
        self._left -= len(own.wants)

        ledger, present, outcomes = decision.ledger, ChainMap({name: own}, self._present), []
        for key in sorted({*own.wants, *ledger.keys_of(name)}):
            bidders = [each for each in self._best.get(key, ()) if each.name != name][:1]
            bidders += [own] if key in own.wants else []
            bidders.sort(key=lambda each: (each.yields, self._places[each.name]))
            outcomes.append(
                decide_key(
                    decision.node, ledger, key, bidders, present, decision.sources, question.history
                )
            )
        outcomes, _ = self._room.admit(outcomes, [own], self._places)
        return Trial(outcomes, own.waits or (own.once and name not in ledger.once))
