"""Keeps a Node's annotations, its ledger among them, within what the API server accepts.

Every key takes room in the ledger, and a request that passes the limit is refused whole. So new
keys are admitted in the order of precedence for as long as they fit. A key that is on the Node
already never goes to make room.

The ledger's size is reckoned, a little high, by the same sum before and after a write. Measuring
its text would find room for a few more keys after each write.
"""

import json
from collections.abc import Mapping, Sequence, Set
from functools import cached_property

from capi_sync.api.core import Node
from capi_sync.api.syntax import MAX_ANNOTATION_BYTES
from capi_sync.decision.intent import NOT_ADMITTED, Intent, State
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import ANNOTATIONS, BOOKKEEPING, Ledger
from capi_sync.decision.outcome import Outcome
from capi_sync.decision.source import Sources

HEADROOM = 4096
"""Each source leaves so many bytes more than the one before it, for that one and other writers."""
_PER_ANNOTATION, _PER_SOURCE, _PER_KEY = 100, 48, 3
_PER_DIGEST, _FOR_EVIDENCE = 22, 1024
_FEW = 200
_LEDGER_NAMES = frozenset(key.name for key in BOOKKEEPING)


class Room:
    """The room in one Node's annotations. It is reckoned once, and only if a key needs some."""

    def __init__(
        self, node: Node, ledger: Ledger, sources: Sources, features: Sequence[str]
    ) -> None:
        self._node, self._ledger, self._sources, self._features = node, ledger, sources, features

    @cached_property
    def _entries(self) -> set[tuple[str, str]]:
        ledger = self._ledger
        entries = {(_part(key), name) for key, name in ledger.claims.items()}
        entries |= {("once", name) for name in ledger.once}
        return entries | {("unset", name) for name in ledger.unset}

    @cached_property
    def _used(self) -> int:
        ledger, annotations = self._ledger, self._node.metadata.annotations.items()
        listed = [*ledger.claims, *(key for keys in ledger.once.values() for key in keys)]
        listed += [key for keys in ledger.unset.values() for key in keys]
        features = sum(len(name) + _PER_KEY for name in self._features)
        return (
            sum(_size(name, value) for name, value in annotations if name not in _LEDGER_NAMES)
            + len(ANNOTATIONS) * (_PER_ANNOTATION + features)
            + sum(_source_size(name) for _, name in self._entries)
            + sum(map(_key_size, listed))
            + _FOR_EVIDENCE
        )

    def _is_ample(self, outcomes: Sequence[Outcome], intents: Sequence[Intent]) -> bool:
        """A much rougher and higher sum, which settles it for nearly every Node."""
        if len(outcomes) + len(intents) > _FEW:
            return False
        annotations = self._node.metadata.annotations
        texts = [*annotations, *annotations.values(), *self._features]
        texts += [each.name for each in intents]
        for each in outcomes:
            texts += (each.key.name, each.source, each.new or "")
        # No character costs more than 12 bytes, as an escaped name in the ledger does.
        return 12 * len("".join(texts)) + 100 * len(texts) < self._limit("") // 2

    def _limit(self, source: str) -> int:
        return MAX_ANNOTATION_BYTES - HEADROOM * self._sources.rank(source)

    def admit(
        self, outcomes: list[Outcome], intents: Sequence[Intent], places: Mapping[str, int]
    ) -> tuple[list[Outcome], set[str]]:
        """Return the outcomes, and the set-once sources that have no room even for an entry."""
        if self._is_ample(outcomes, intents):
            return outcomes, set()
        starting = {
            each.name for each in intents if each.once and each.name not in self._ledger.once
        }
        growing = [each for each in outcomes if _enters_ledger(each, starting) or _growth(each) > 0]
        if not growing and not starting:
            return outcomes, set()
        added = {("once", name) for name in starting}
        used = self._used + sum(map(_source_size, starting))
        crowded_out = {name for name in starting if used > self._limit(name)}
        rejected = {}
        freed = sum(map(_freed, outcomes))
        for each in sorted(growing, key=lambda each: (places[each.source], _growth(each))):
            entry = "once" if each.state == State.ONCE else _part(each.key), each.source
            cost = max(_growth(each), 0)
            if _enters_ledger(each, starting):
                cost += 0 if entry in added or entry in self._entries else _source_size(each.source)
                cost += 0 if each.old_claim and each.new_claim else _key_size(each.key)
            excess = (
                used + cost - self._limit(each.source) if cost and each.state != State.HELD else 0
            )
            # A removal may be held back or refused, so its room is not used until it has been made.
            if 0 < excess <= freed and each.state == State.SYNCED and each.key.type != "taint":
                rejected[each.key] = each.kept(
                    State.HELD, "waits for the room of keys that are to go"
                )
                freed -= cost
            elif excess > 0:
                reason = f"the Node's annotations would exceed {MAX_ANNOTATION_BYTES // 1024} KiB"
                if each.key.type != "annotation":
                    reason += ", since the ledger that lists each key is one of them"
                rejected[each.key] = each.kept(State.REJECTED, reason)
            else:
                used += cost
                added.add(entry)
        return [rejected.get(each.key, each) for each in outcomes], crowded_out


def _enters_ledger(outcome: Outcome, starting: Set[str]) -> bool:
    if outcome.state == State.HELD:
        # A new policy's keys are about to come, and a later one must not take their room.
        return outcome.old_claim is None
    if outcome.state in (State.ONCE, *NOT_ADMITTED) or outcome.lacks_value:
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
