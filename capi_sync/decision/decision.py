"""The one decision: given a Node and the intents in order, what becomes of each key."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from capi_sync.api.core import Node
from capi_sync.decision.evidence import DISRUPTED
from capi_sync.decision.intent import NOT_ADMITTED, Intent, Keep, State
from capi_sync.decision.keys import (
    EVICTING,
    MANAGER,
    Key,
    other_writers,
    owned_by_us,
    owners_of,
    release_mark,
    value_on,
)
from capi_sync.decision.ledger import APPLIED, Entries, Ledger, closest_owner, entries_of, render
from capi_sync.decision.outcome import Outcome
from capi_sync.decision.size_limit import Room
from capi_sync.decision.source import NO_HISTORY, History, Sources
from capi_sync.decision.stock import synced_by_stock


@dataclass(frozen=True, slots=True)
class Decision:
    node: Node
    ledger: Ledger
    outcomes: tuple[Outcome, ...]
    once: Entries
    """The set-once part of the ledger, as it is to be."""
    sources: Sources
    owner: str
    features: tuple[str, ...] = ()
    """The NodeFeatures that the ledger is to name."""
    record: str | None = None
    """What the Node is to say of its disruptions, once a request changes one of `disrupts`."""
    disrupts: frozenset[Key] = frozenset()
    erases_evidence: bool = False
    """The evidence goes even if that takes a request of its own."""
    unsure: frozenset[Key] = frozenset()
    """The keys whose change, of whatever kind, waits for live reads."""
    valueless: frozenset[Key] = frozenset()
    """The labels that have no valid value yet, if some source is setting keys once."""

    def rendered(self, claims: Mapping[Key, str], annotation: Key) -> str | None:
        entries = entries_of(claims, annotation)
        traits = [self.sources.traits(name) for name in entries]
        owner = self.owner if any(each.records_owner for each in traits) else ""
        features = self.features if any(each.records_features for each in traits) else ()
        return render(entries, owner, features)

    @property
    def changes(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.old != outcome.new]

    @property
    def unset(self) -> Entries:
        """The set-once keys that admission or a missing value has kept off the Node."""
        before = self.ledger
        unset = {name: set(before.unset.get(name, ())) for name in self.once}
        for each in self.outcomes if unset else ():
            name, key = each.source, each.key
            if name not in unset:
                continue
            # A policy that has become `Always` keeps its entry, and has no set-once keys.
            tried = name not in before.once or key in before.once[name]
            kept_off = each.state in NOT_ADMITTED or key in self.valueless
            if each.state in (State.ONCE, State.SYNCED, State.SHARED, State.CONFLICT):
                unset[name].discard(key)
            elif kept_off and tried and key not in self.once[name]:
                unset[name].add(key)
        return {name: frozenset(keys) for name, keys in unset.items() if keys}

    def keeping(self, keys: Collection[Key], state: State, reason: str) -> "Decision":
        outcomes = (
            each.kept(state, reason) if each.key in keys else each for each in self.outcomes
        )
        return replace(self, outcomes=tuple(outcomes))


def decide(
    node: Node,
    ledger: Ledger,
    intents: Sequence[Intent],
    sources: Sources,
    *,
    owner: str = "",
    features: tuple[str, ...] | None = None,
    history: History = NO_HISTORY,
) -> Decision:
    """Decide every key that an intent wants or the ledger lists.

    An object that the ledger names and `intents` lacks is gone, and its keys stay.
    `owner` is the kind of object that the Node belongs to now.
    """
    present = {intent.name: intent for intent in intents}
    wanted: dict[Key, list[Intent]] = {}
    for intent in intents:
        for key in intent.wants:
            wanted.setdefault(key, []).append(intent)

    outcomes = [
        decide_key(node, ledger, key, wanted.get(key, ()), present, sources, history)
        for key in sorted(wanted.keys() | ledger.claims.keys())
    ]
    features = ledger.features if features is None else features
    places = {intent.name: place for place, intent in enumerate(intents)}
    sets_once = any(source.once for source in intents)
    lacking = {each for each in outcomes if each.lacks_value} if sets_once else set()
    outcomes, crowded_out = Room(node, ledger, sources, features).admit(outcomes, intents, places)
    # One for which the ledger has no room has another reason by now.
    valueless = frozenset(each.key for each in outcomes if lacking and each in lacking)
    outcomes = [_handed_over(each, present) for each in _until_replaced(outcomes)]

    if node.spec.taints and (left := value_on(node, EVICTING)) is not None:
        outcomes = [each for each in outcomes if each.key != EVICTING]
        outcomes.append(Outcome(EVICTING, State.REMOVED, MANAGER, left, None, None, None))

    once = dict(ledger.once)
    by_source: dict[str, dict[Key, State]] = {}
    for each in outcomes if sets_once else ():
        by_source.setdefault(each.source, {})[each.key] = each.state
    for source in intents:
        if source.forgets:
            once.pop(source.name, None)
        elif source.once and source.name not in crowded_out:
            states = by_source.get(source.name, {})
            keys = {key for key, state in states.items() if state == State.ONCE}
            keys.update(k for k in once.get(source.name, ()) if states.get(k) not in NOT_ADMITTED)
            once[source.name] = frozenset(keys)
    # A pool that still lists the Node does not mean that its Machine is not coming back.
    owner = closest_owner(owner, ledger.owner)
    unsure = frozenset(key for each in intents for key in each.unsure)
    record = value_on(node, DISRUPTED)
    return Decision(
        *(node, ledger, tuple(outcomes), once, sources, owner, features, record),
        unsure=unsure,
        valueless=valueless,
    )


def decide_key(
    node: Node,
    ledger: Ledger,
    key: Key,
    bidders: Sequence[Intent],
    present: Mapping[str, Intent],
    sources: Sources,
    history: History,
) -> Outcome:
    """`bidders` are the intents that want the key, winner first, and `present` has all by name."""
    if bidders:
        outcome = _wanted(node, ledger, key, bidders, present, sources)
    else:
        outcome = _unwanted(node, ledger, key, present, sources)
    if history.kept:
        outcome = outcome.unless(history.kept)
    if history.contested and outcome.may_be_fight and (key, outcome.new) in history.contested:
        writer = " and ".join(other_writers(node, key)) or "another writer"
        verb = "removing" if outcome.old is None else "changing"
        outcome = outcome.kept(State.CONTESTED, f"{writer} keeps {verb} it")
    return outcome


def _wanted(
    node: Node,
    ledger: Ledger,
    key: Key,
    bidders: Sequence[Intent],
    present: Mapping[str, Intent],
    sources: Sources,
) -> Outcome:
    winner, old, claim = bidders[0], value_on(node, key), ledger.claims.get(key)
    value = winner.wants[key]
    losers: tuple[tuple[str, str], ...] = ()
    if len(bidders) > 1:
        bids = ((source.name, source.wants[key]) for source in bidders[1:])
        losers = tuple((name, bid) for name, bid in bids if isinstance(bid, str))
    untouched = Outcome(key, State.SYNCED, winner.name, old, old, claim, claim, "", losers)
    if isinstance(value, Keep):
        kept = untouched.kept(value.state, value.reason)
        # Nothing repairs a set-once key, so it has no place among the claims.
        return kept._replace(new_claim=None) if value.state == State.ONCE else kept

    if claim and claim not in present and old is not None:
        # A source that is gone may be back in a moment, so its absence promotes no loser.
        precedes = sources.rank(winner.name) - sources.rank(claim)
        if precedes > 0 or (precedes == 0 and old != value and not winner.overwrites):
            state = State.SHARED if old == value else State.CONFLICT
            return untouched.kept(state, f"belongs to {claim}, which is gone")

    if old is not None and (holder := _holder(node, ledger, key, winner, sources)):
        state = State.SHARED if old == value else State.CONFLICT
        return untouched._replace(state=state, new_claim=None, reason=f"belongs to {holder}")

    if winner.once:
        return untouched._replace(state=State.ONCE, new=value, new_claim=None)
    repair = claim is not None and old != value and (old is None or _overwritten(node, key))
    return Outcome(
        key, State.SYNCED, winner.name, old, value, claim, winner.name, "", losers, repair
    )


def _until_replaced(outcomes: list[Outcome]) -> list[Outcome]:
    """A taint whose effect changes keeps the old one for as long as the new one cannot be set."""
    missing = {
        each.taint_of_source: each
        for each in outcomes
        if each.key.type == "taint" and each.new is None
        if each.state in (State.REJECTED, *NOT_ADMITTED)
    }

    def kept(old: Outcome) -> Outcome:
        lifted = old.key.type == "taint" and old.changed and old.new is None
        if not lifted or (new := missing.get(old.taint_of_source)) is None:
            return old
        return old.kept(new.state, f"it stays until {new.key.name} is set: {new.reason}")

    return [*map(kept, outcomes)] if missing else outcomes


def _handed_over(outcome: Outcome, present: Mapping[str, Intent]) -> Outcome:
    """A winner with no value to give still takes over from a source that is going for good."""
    holder = present.get(outcome.new_claim or "")
    if holder is None or not holder.forgets or outcome.state == State.HELD:
        return outcome
    return outcome._replace(new_claim=None if outcome.key in holder.releases else outcome.source)


def _holder(node: Node, ledger: Ledger, key: Key, winner: Intent, sources: Sources) -> str | None:
    """Return the other writer from whom `winner` may not take a key that is on the Node."""
    if sources.traits(winner.name).defers_to_stock and synced_by_stock(node, key):
        return "Cluster API"
    claim = ledger.claims.get(key)
    adopted = winner.adopts and value_on(node, key) == winner.wants[key]
    if winner.overwrites or adopted or claim == winner.name:
        return None
    if key.type in ("taint", "resource"):
        ours = claim is not None or any(key in keys for keys in ledger.once.values())
        ours = ours or owned_by_us(node, release_mark(key, value_on(node, key) or ""))
        return None if ours else "another writer"
    if writers := _rivals(node, ledger, key, sources):
        return " and ".join(writers)
    ours = claim is not None or owned_by_us(node, key)
    return None if ours else "an unknown writer"


def _rivals(node: Node, ledger: Ledger, key: Key, sources: Sources) -> list[str]:
    """Return a key's other writers, without the one from which it was taken over."""
    writers = other_writers(node, key)
    predecessor = writers and sources.traits(ledger.claims.get(key, "")).predecessor
    if not predecessor:
        return writers
    if key in ledger.adopted:
        return []
    # An update that changes a key disowns us, so one that shares it with us came before.
    shared = owned_by_us(node, key)
    applying = {owner.manager for owner in owners_of(node, key) if owner.applied}
    return [name for name in writers if name != predecessor and (name in applying or not shared)]


def _overwritten(node: Node, key: Key) -> bool:
    """Whether the value on the Node is not one that we wrote."""
    # A tool that restored the Node owns every key, the ledger too, and has changed none.
    if key.type != "taint" and not owned_by_us(node, APPLIED):
        return False
    return not owned_by_us(node, key) and bool(other_writers(node, key))


def _unwanted(
    node: Node, ledger: Ledger, key: Key, present: Mapping[str, Intent], sources: Sources
) -> Outcome:
    old, claim = value_on(node, key), ledger.claims[key]
    source = present.get(claim)
    if source is None:
        return Outcome(key, State.STALE, claim, old, old, claim, claim, "its source is gone")

    released = Outcome(key, State.RELEASED, claim, old, old, claim, None)
    if key in source.releases:
        return released
    if sources.traits(claim).defers_to_stock and synced_by_stock(node, key):
        return released._replace(reason="belongs to Cluster API")
    if (
        key.type != "taint"
        and not source.removes_shared
        and (writers := _rivals(node, ledger, key, sources))
    ):
        return released._replace(reason=f"belongs to {' and '.join(writers)}")
    return released._replace(state=State.REMOVED, new=None)
