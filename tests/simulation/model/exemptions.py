"""The writes that need not ask: a joining Node's first keys, repairs, and going back."""

import math
from dataclasses import dataclass

from tests.simulation.model.objects import POOL, WINDOW

_REVIEW = 0.2


@dataclass
class _Spell:
    """A time in which one change had something to do."""

    start: float
    end: float = math.inf


class Exemptions:
    def __init__(self, state):
        self._state = state
        self._made = {}
        """By Node and key: the old value, the time and the changes of each write that asked."""
        self._spells = {}
        """By change, the spells that did not end with its being done."""
        self._just_done = []
        """The changes, with their spells, whose end no manager may have stored yet."""
        self._hidden = []
        """The spells of the changes that an edit overrides. They last while anything is held."""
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

    def goes_back(self, write, now):
        """The first Nodes of a mistake may be done up to ten minutes before the rest come.

        One that was withdrawn counts as unfinished for ten more minutes, and one that is done
        until the next review.
        """
        ending = [(change, spell) for change, spell in self._just_done if now - spell.end < _REVIEW]
        return any(
            spell.start <= at + WINDOW + 1 and spell.end >= min(at, now - WINDOW)
            for old, at, changes in self._made.get(write[:2], ())
            if old == write.new
            for change in changes
            for spell in (*self._spells.get(change, ()), *(e for of, e in ending if of == change))
        )

    def covers(self, write, now):
        free = write.host.leaving or self.is_repair(write) or self.goes_back(write, now)
        return free or self.is_first(write, now)

    def landed(self, write, now):
        made = write.host.keys.get(write.key), now, self._changes_of(write, now)
        self._made.setdefault(write[:2], []).append(made)
        # It is what one edit does while another, which will override it, is withheld.
        overridden = (
            write.key in self._state.wanted(write.host) and write not in self._state.pending
        )
        for change in made[2] if overridden else ():
            self._spells.setdefault(change, []).insert(0, _Spell(now, now + 1))

    def held(self, guard, hidden, now):
        """What waits only until a withheld edit overrides it is unfinished, and then withdrawn."""
        for write in (each for each in hidden if guard in each.policies):
            for change in self._changes_of(write, now):
                self._spells.setdefault(change, []).insert(0, spell := _Spell(now, now))
                self._hidden.append(spell)

    def changed(self, now):
        for spell in self._hidden:
            spell.end = now
        guards = self._state.guards.values()
        self._hidden = self._hidden if any(each.holds for each in guards) else []
        found = {}
        for write in self._state.pending:
            for change in self._changes_of(write, now):
                found.setdefault(change, []).append(write)
        for change in found.keys() - self._last.keys():
            self._spells.setdefault(change, []).append(_Spell(now))
        for change in self._last.keys() - found.keys():
            spells, left = self._spells[change], self._last[change]
            if all(each.host.keys.get(each.key) == each.new for each in left):
                self._just_done.append((change, _Spell(spells.pop().start, now)))
            else:
                spells[-1].end = now
        self._last = found

    def stored_until(self, time):
        self._just_done = [each for each in self._just_done if each[1].end > time]

    def restarted(self):
        """A change that was done and reverted behind a manager's back looks unfinished to it."""
        for change, spell in self._just_done:
            made = ((e.new, self._made.get(e[:2], ())) for e in self._state.pending)
            if any(old == new and change in of for new, found in made for old, _, of in found):
                self._spells[change].insert(0, spell)

    def _changes_of(self, write, now):
        """An edit is one change. Apart from that, a mistake and its revert are two."""
        found = {(write.key, write.new)} if write.key == POOL else set()
        for each in write.policies:
            edit, gives = (each, each.spec), each.spec.on(write.host).get(write.key) == write.new
            found.add((*edit, write.new is not None and gives))
            unfinished = edit in self._last or (each, write.host.site) in self._state.paused_edits
            found.update([edit] * (each.edited_at == now or unfinished))
        return found

    def note_arrivals(self, edits, now):
        for host in (each for each in self._state.hosts.values() if each.arriving):
            host.first.add((POOL, host.pool))
            for policy in self._state.policies:
                for spec in edits.specs_in(policy, host.site, now):
                    older = policy.since.get(spec, math.inf) < host.born
                    if older or edits.was_done_for(host, policy, spec):
                        host.first.update(spec.on(host).items())
