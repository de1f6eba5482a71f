"""The writes that need not ask: a joining Node's first keys, repairs, and going back."""

import math
from dataclasses import dataclass

from tests.simulation.model.objects import POOL, WINDOW


@dataclass
class _Spell:
    """A time in which one change had something to do."""

    start: float
    end: float = math.inf


def _changes_of(write):
    """A policy's change is of one spec. That of Machines is of one key, and here of one value."""
    of_machines = [(write.key, write.new)] * (write.key == POOL)
    return {*((each, each.spec) for each in write.policies), *of_machines}


class Exemptions:
    def __init__(self, state):
        self._state = state
        self._made = {}
        """By Node and key: the old value, the time and the changes of each write that asked."""
        self._spells = {}
        """By change, the spells that did not end with its being done."""
        self._last = {}
        """By change, what it had to do when last looked at."""

    def is_first(self, write, now):
        host, young = write.host, now - write.host.born < WINDOW
        first = young and write.key not in host.ledger() and (write.key, write.new) in host.first
        return host.gated or first

    def is_repair(self, write):
        host, key, new = write[:3]
        if new is None or key not in host.ledger() or write.change.startswith("NoExecuteAdded"):
            return False
        return key in host.unproven if key in host.undone else host.written.get(key, new) == new

    def goes_back(self, write):
        """The first Nodes of a mistake may be done up to ten minutes before the rest come."""
        return any(
            spell.start <= at + WINDOW + 1 and spell.end > at
            for old, at, changes in self._made.get(write[:2], ())
            if old == write.new
            for change in changes
            for spell in self._spells.get(change, ())
        )

    def covers(self, write, now):
        free = write.host.leaving or self.is_repair(write) or self.goes_back(write)
        return free or self.is_first(write, now)

    def landed(self, write, now):
        made = write.host.keys.get(write.key), now, _changes_of(write)
        self._made.setdefault(write[:2], []).append(made)

    def changed(self, now):
        found = {}
        for write in self._state.pending:
            for change in _changes_of(write) if self._is_new(write) else ():
                found.setdefault(change, []).append(write)
        for change in found.keys() - self._last.keys():
            self._spells.setdefault(change, []).append(_Spell(now))
        for change in self._last.keys() - found.keys():
            spells, left = self._spells[change], self._last[change]
            if all(each.host.keys.get(each.key) == each.new for each in left):
                spells.pop()
            else:
                spells[-1].end = now
        self._last = found

    def _is_new(self, write):
        """Taking a write back does not make the change that made it unfinished."""
        return not any(
            old == write.new and changes & _changes_of(write)
            for old, _, changes in self._made.get(write[:2], ())[-1:]
        )

    def note_arrivals(self, specs_in):
        for host in (each for each in self._state.hosts.values() if each.arriving):
            host.first.add((POOL, host.pool))
            for policy in self._state.policies:
                for spec in specs_in(policy, host.site):
                    older = policy.since.get(spec, math.inf) < host.born
                    host.first.update(spec.on(host).items() if older else ())
