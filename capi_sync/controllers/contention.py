"""Backing off from the keys of one Node that do not stay as we write them.

Repairs are counted by key and value. Too many within a minute pause that key, for twice as long
each time, and a quiet minute forgets it. Changes that admission refuses are kept apart, and are
tried again at growing intervals.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from capi_sync.decision.intent import Keep
from capi_sync.decision.keys import Key, KeyValue
from capi_sync.fleet.writer import Search

FLIPS = 5
WINDOW = 60.0
LONGEST_PAUSE = 16 * WINDOW
FIRST_RECHECK, LONGEST_RECHECK = 2.0, 300.0


@dataclass(slots=True)
class _Fight:
    repairs: list[float] = field(default_factory=list)
    pause: float = 0.0
    paused_until: float = 0.0
    by_admission: bool = False


class Contention:
    """The recent repairs on one Node. A new value from the source starts a new count."""

    def __init__(self) -> None:
        self._fights: dict[KeyValue, _Fight] = {}

    def __bool__(self) -> bool:
        return bool(self._fights)

    def repaired(self, key: Key, value: str | None, now: float, *, altered: bool = False) -> None:
        """`altered`: the reply lacked the value. That needs no counting, since it will again."""
        fight = self._fights.setdefault((key, value), _Fight())
        fight.repairs = [time for time in fight.repairs if now - time < WINDOW] + [now]
        fight.by_admission = altered
        if altered or len(fight.repairs) >= FLIPS:
            fight.pause = min(max(2 * fight.pause, WINDOW), LONGEST_PAUSE)
            fight.paused_until = now + fight.pause

    def contested(self, now: float) -> dict[KeyValue, float]:
        """Return the keys to leave alone, each with the seconds until the next attempt."""
        self._fights = {
            subject: fight
            for subject, fight in self._fights.items()
            if now - max(fight.paused_until, fight.repairs[-1]) < WINDOW
        }
        return {
            subject: fight.paused_until - now
            for subject, fight in self._fights.items()
            if fight.paused_until > now
        }

    def altered(self, now: float) -> list[KeyValue]:
        """Return those of them that admission changes."""
        return [subject for subject in self.contested(now) if self._fights[subject].by_admission]


@dataclass(slots=True)
class Refusals:
    """The changes to one Node that admission refuses, and when to ask it again."""

    kept: dict[KeyValue, Keep] = field(default_factory=dict)
    recheck_at: float = 0.0
    search: Search = field(default_factory=Search)
    _pause: float = 0.0

    def add(self, kept: Mapping[KeyValue, Keep], now: float) -> None:
        """A key's new refusal takes the place of its last."""
        keys = {key for key, _ in kept}
        self.kept = {each: keep for each, keep in self.kept.items() if each[0] not in keys}
        self.kept.update(kept)
        self.postpone(now)

    def retain(self, keys: Collection[Key]) -> None:
        self.kept = {each: keep for each, keep in self.kept.items() if each[0] in keys}

    def postpone(self, now: float) -> None:
        self._pause = min(max(2 * self._pause, FIRST_RECHECK), LONGEST_RECHECK)
        self.recheck_at = now + self._pause
