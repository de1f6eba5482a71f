"""Backing off from a key that another writer keeps changing back."""

from dataclasses import dataclass, field

from capi_sync.planning.keys import Key

FLIPS = 5
WINDOW = 60.0
LONGEST_PAUSE = 16 * WINDOW


@dataclass(slots=True)
class _Fight:
    repairs: list[float] = field(default_factory=list)
    pause: float = 0.0
    paused_until: float = 0.0


class Contention:
    """The recent repairs on one Node. A new value from the source starts a new count."""

    def __init__(self) -> None:
        self._fights: dict[tuple[Key, str], _Fight] = {}

    def __bool__(self) -> bool:
        return bool(self._fights)

    def repaired(self, key: Key, value: str, now: float) -> None:
        fight = self._fights.setdefault((key, value), _Fight())
        fight.repairs = [time for time in fight.repairs if now - time < WINDOW] + [now]
        if len(fight.repairs) >= FLIPS:
            fight.pause = min(max(2 * fight.pause, WINDOW), LONGEST_PAUSE)
            fight.paused_until = now + fight.pause

    def contested(self, now: float) -> dict[tuple[Key, str], float]:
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
