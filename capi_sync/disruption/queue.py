"""One cluster's side of the limits: who waits, who has a place, and who has been disrupted.

What counts is read from the Nodes. Memory only adds what they cannot say: a write whose outcome is
not known yet, and the record of a Node that has been deleted since.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from capi_sync.api.core import Node
from capi_sync.decision.evidence import DISRUPTED, Mark, parse_record
from capi_sync.decision.keys import Key, value_on
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.gate import Usage

QUIET = 0.5
"""Seconds without a new waiting Node before any may go, so that a burst is counted whole."""
LONGEST_BURST = 5.0
YOUTH = 600.0
FIRST_RETRY, LONGEST_RETRY = 0.1, 60.0
ANY_BUDGET = "*"
"""A damaged record counts against every budget."""


class WriteResult(Enum):
    WRITTEN = auto()
    STALE = auto()
    """The Node had changed. It is decided again, and keeps its place."""
    REFUSED = auto()
    UNKNOWN = auto()
    """No reply came, or one that does not say whether the write took effect."""
    NOT_SENT = auto()


@dataclass(slots=True)
class Place:
    changes: Mapping[Disruption, Sequence[str]]
    until: float
    sending: bool = False
    before: dict[str, Mark | None] | None = None
    """The marks that the request in flight replaced, while it is sure that none took effect."""


@dataclass(slots=True)
class WaitingNode:
    changes: frozenset[Disruption]
    paused: bool
    failures: int = 0
    not_before: float = -math.inf


@dataclass(eq=False)
class ClusterQueue:
    taken_over_at: float
    population: Callable[[str], Collection[str]] = lambda _: ()
    """The Nodes of which a budget's percentages are taken."""
    connected: bool = True
    waiting: dict[str, WaitingNode] = field(default_factory=dict)
    """Oldest first."""
    places: dict[str, Place] = field(default_factory=dict)
    marks: dict[str, dict[str, Mark]] = field(default_factory=dict)
    """By Node, then by budget."""
    undone: dict[str, set[Key]] = field(default_factory=dict)
    first_seen: dict[str, tuple[float, bool]] = field(default_factory=dict)
    """For each young Node: when, and whether it was seen to join."""
    batch_bases: dict[str, int] = field(default_factory=dict)
    """By budget, its largest population during this change, so that batches do not shrink."""
    stopped_by: Mapping[str, Collection[str]] = field(default_factory=dict)
    pending: Mapping[str, int] = field(default_factory=dict)
    """By budget, the Nodes that waited at the last review."""
    reviewed_at: float = -math.inf
    _tried: dict[str, dict[str, float]] = field(default_factory=dict)
    _texts: dict[str, str] = field(default_factory=dict)
    _uncertain: set[str] = field(default_factory=set)
    _burst: tuple[float, float] | None = None
    """When Nodes began to join the queue, and when the last one did."""

    def saw(self, node: Node, now: float, *, joining: bool = False) -> bool:
        """Take note of a version of a Node. Return whether it has a new record."""
        name, born = node.metadata.name, node.metadata.creation_timestamp
        if born and now - born.timestamp() < YOUTH:
            self.first_seen.setdefault(name, (now, joining))
        text = value_on(node, DISRUPTED)
        if text is None or text == self._texts.get(name):
            return False
        self._texts[name] = text
        record = parse_record(text)
        # A write that we gave up on may take effect long after the time that it names.
        late = name in self._uncertain
        self._uncertain.discard(name)
        marks = self.marks.setdefault(name, {})
        for budget, mark in ({ANY_BUDGET: Mark(now)} if record is None else record).items():
            known = marks.get(budget, Mark(-math.inf))
            landed = late and all(mark.at >= each.at for each in (record or {}).values())
            at = now if landed else min(mark.at, now)
            marks[budget] = Mark(max(at, known.at), known.approval or mark.approval)
        if place := self.places.get(name):
            place.before = None
        return True

    def deleted(self, node: Node) -> None:
        name = node.metadata.name
        self.withdraw(name)
        if marks := self.marks.pop(name, None):
            # Another Node may come under the same name, and is another Node.
            self.marks[f"{name}/{node.metadata.uid}"] = marks
        for memory in (self._texts, self.undone, self.first_seen):
            memory.pop(name, None)
        self._uncertain.discard(name)

    def wait(self, node: str, changes: frozenset[Disruption], paused: bool, now: float) -> bool:
        """Return whether this is news to the gate."""
        known = self.waiting.get(node)
        if known and (known.changes, known.paused) == (changes, paused):
            return False
        if known is None:
            self.waiting[node] = WaitingNode(changes, paused)
        else:
            known.changes, known.paused = changes, paused
        self._burst = self._burst[0] if self._burst else now, now
        return True

    def withdraw(self, node: str) -> bool:
        self.places.pop(node, None)
        return self.waiting.pop(node, None) is not None

    def settles_at(self) -> float:
        return (
            min(self._burst[0] + LONGEST_BURST, self._burst[1] + QUIET)
            if self._burst
            else -math.inf
        )

    def begin_review(self, now: float, counts: Callable[[str, Mark], bool]) -> None:
        """Forget what no longer counts, and take back the places that were not used in time."""
        self._burst, self.reviewed_at = None, now
        for node, place in list(self.places.items()):
            if now >= place.until and not place.sending:
                self.to_the_back(node, now)
        for node, marks in list(self.marks.items()):
            if not any(counts(budget, mark) for budget, mark in marks.items()):
                del self.marks[node]
        for budget, tried in self._tried.items():
            self._tried[budget] = {n: at for n, at in tried.items() if counts(budget, Mark(at))}
        self.first_seen = {n: seen for n, seen in self.first_seen.items() if now - seen[0] < YOUTH}

    def usage(self, budgets: Iterable[str], now: float) -> dict[str, Usage]:
        disrupted: dict[str, dict[str, float]] = {name: {} for name in budgets}
        for node, marks in self.marks.items():
            for name, times in disrupted.items():
                if found := [marks[each].at for each in (name, ANY_BUDGET) if each in marks]:
                    times[node] = min(max(found), now)
        # A Node with a place may be written at any moment.
        for node, place in self.places.items():
            for name in {
                name for names in place.changes.values() for name in names
            } & disrupted.keys():
                disrupted[name][node] = now
        return {name: Usage(times, self._tried.get(name, {})) for name, times in disrupted.items()}

    def revoke(self, budget: str) -> None:
        for node, place in list(self.places.items()):
            if any(budget in names for names in place.changes.values()):
                if place.sending:
                    place.until = -math.inf
                else:
                    del self.places[node]

    def send(self, node: str, marks: Mapping[str, Mark]) -> None:
        """From here on the Node counts, unless the server is known to have refused."""
        place, known = self.places[node], self.marks.setdefault(node, {})
        place.sending, place.before = True, {budget: known.get(budget) for budget in marks}
        known.update(marks)

    def settle(
        self, node: str, sent: Mapping[Disruption, Sequence[str]], result: WriteResult, now: float
    ) -> None:
        budgets = {name for names in sent.values() for name in names}
        place, marks = self.places.get(node), self.marks.get(node, {})
        if result is WriteResult.REFUSED and place and place.before is not None:
            for budget, mark in place.before.items():
                self._tried.setdefault(budget, {})[node] = now
                marks.pop(budget, None)
                marks.update({budget: mark} if mark else {})
        elif result is not WriteResult.NOT_SENT:
            # It took effect at some time until now. So may an earlier attempt of a stale write.
            marks.update({name: marks[name]._replace(at=now) for name in budgets if name in marks})
        if result is WriteResult.UNKNOWN:
            self._uncertain.add(node)
        if place and result is WriteResult.STALE:
            place.sending = False
        elif result is WriteResult.WRITTEN:
            self.places.pop(node, None)
            if known := self.waiting.get(node):
                known.changes = known.changes.difference(sent)
                if not known.changes:
                    del self.waiting[node]
        else:
            self.to_the_back(node, now)

    def to_the_back(self, node: str, now: float) -> None:
        self.places.pop(node, None)
        if known := self.waiting.pop(node, None):
            known.not_before = now + min(FIRST_RETRY * 2 ** min(known.failures, 30), LONGEST_RETRY)
            known.failures += 1
            self.waiting[node] = known
