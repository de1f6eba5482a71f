"""Keeps a Node's annotations, its ledger among them, within what the API server accepts.

Every key takes room in the ledger, and a request that passes the limit is refused whole. So new
keys are admitted in the order of precedence for as long as they fit. A key that is on the Node
already never goes to make room.

The ledger's size is reckoned, a little high, by the same sum before and after a write. Measuring
its text would find room for a few more keys after each write.
"""

import json
from collections.abc import Sequence

from capi_sync.api.core import Node
from capi_sync.api.syntax import MAX_ANNOTATION_BYTES
from capi_sync.planning.intent import NOT_ADMITTED, Intent, State
from capi_sync.planning.keys import Key
from capi_sync.planning.ledger import ANNOTATIONS, BOOKKEEPING, Ledger
from capi_sync.planning.outcome import Outcome
from capi_sync.planning.sources.source import Sources

HEADROOM = 4096
"""Each source leaves so many bytes more than the one before it, for that one and other writers."""
_PER_ANNOTATION, _PER_SOURCE, _PER_KEY = 100, 48, 3
_PER_DIGEST, _FOR_EVIDENCE = 22, 1024
_LEDGER_NAMES = frozenset(key.name for key in BOOKKEEPING)


def within_size_limit(
    node: Node,
    ledger: Ledger,
    outcomes: list[Outcome],
    intents: Sequence[Intent],
    sources: Sources,
    features: Sequence[str],
) -> tuple[list[Outcome], set[str]]:
    """Return the outcomes, and the set-once sources that have no room even for an empty entry."""
    starting = [each.name for each in intents if each.once and each.name not in ledger.once]
    growing = [each for each in outcomes if _enters_ledger(each, starting) or _growth(each) > 0]
    if not growing and not starting:
        return outcomes, set()
    entries = {(_part(key), name) for key, name in ledger.claims.items()}
    entries |= {("once", name) for name in (*ledger.once, *(i.name for i in intents if i.once))}
    listed = [*ledger.claims, *(key for keys in ledger.once.values() for key in keys)]
    listed += [key for keys in ledger.unset.values() for key in keys]
    entries |= {("unset", name) for name in ledger.unset}
    annotations = node.metadata.annotations.items()
    used = (
        sum(_size(name, value) for name, value in annotations if name not in _LEDGER_NAMES)
        + len(ANNOTATIONS) * (_PER_ANNOTATION + sum(len(name) + _PER_KEY for name in features))
        + sum(_source_size(name) for _, name in entries)
        + sum(map(_key_size, listed))
        + _FOR_EVIDENCE
    )

    def limit(source: str) -> int:
        return MAX_ANNOTATION_BYTES - HEADROOM * sources.rank(source)

    crowded_out = {name for name in starting if used > limit(name)}
    places = {intent.name: place for place, intent in enumerate(intents)}
    rejected = {}
    freed = sum(map(_freed, outcomes))
    for each in sorted(growing, key=lambda each: (places[each.source], _growth(each))):
        entry = "once" if each.state == State.ONCE else _part(each.key), each.source
        cost = max(_growth(each), 0)
        if _enters_ledger(each, starting):
            cost += 0 if entry in entries else _source_size(each.source)
            cost += 0 if each.old_claim and each.new_claim else _key_size(each.key)
        excess = used + cost - limit(each.source) if cost and each.state != State.HELD else 0
        # A removal may be held back or refused, so its room is not used until it has been made.
        if 0 < excess <= freed and each.state == State.SYNCED and each.key.type != "taint":
            rejected[each.key] = each.kept(State.HELD, "waits for the room of keys that are to go")
            freed -= cost
        elif excess > 0:
            reason = f"the Node's annotations would exceed {MAX_ANNOTATION_BYTES // 1024} KiB"
            if each.key.type != "annotation":
                reason += ", since the ledger that lists each key is one of them"
            rejected[each.key] = each.kept(State.REJECTED, reason)
        else:
            used += cost
            entries.add(entry)
    return [rejected.get(each.key, each) for each in outcomes], crowded_out


def _enters_ledger(outcome: Outcome, starting: Sequence[str]) -> bool:
    if outcome.state == State.HELD:
        # A new policy's keys are about to come, and a later one must not take their room.
        return outcome.old_claim is None
    if outcome.state in (State.ONCE, *NOT_ADMITTED):
        return outcome.source in starting
    return outcome.new_claim not in (None, outcome.old_claim)


def _freed(outcome: Outcome) -> int:
    # A taint may stay until its replacement is set, and then each would wait for the other.
    if outcome.key.type == "taint" or outcome.new_claim or not outcome.old_claim:
        return 0
    return _key_size(outcome.key) - _growth(outcome)


def _growth(outcome: Outcome) -> int:
    if outcome.key.type != "annotation" or not outcome.changed:
        return 0
    return _size(outcome.key.name, outcome.new) - _size(outcome.key.name, outcome.old)


def _part(key: Key) -> str:
    return "label" if key.type == "annotation" else key.type


def _key_size(key: Key) -> int:
    return len(key.name) + _PER_KEY + (0 if key.type == "annotation" else _PER_DIGEST)


def _source_size(name: str) -> int:
    return len(json.dumps(name)) + _PER_SOURCE


def _size(name: str, value: str | None) -> int:
    return 0 if value is None else len(name) + len(value.encode(errors="replace"))
