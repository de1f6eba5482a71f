"""One cluster's Nodes that wait to be disrupted, and those that may be now.

A Node with changes that count *waits*. A review gives it a *place*, which lasts for one batch. Its
write is then announced with `send`, and its result is told with `settle`. A Node whose write has
failed, or that did not use its place in time, goes to the back.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from capi_sync.api.core import Node
from capi_sync.decision.evidence import Mark
from capi_sync.decision.keys import Key
from capi_sync.disruption.budgets import YOUTH, Counted, Sighting
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.marks import Marks
from capi_sync.disruption.review import NO_REVIEW, Asking, ClusterReview, Population

QUIET = 0.5
"""Seconds without a new waiting Node before any may go, so that a burst is counted whole."""
LONGEST_BURST = 5.0
FIRST_RETRY, LONGEST_RETRY = 0.1, 60.0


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
    changes: Counted
    until: float
    sending: bool = False
    replaced: dict[str, Mark | None] | None = None
    """The marks from before the request in flight, while it is sure that none took effect."""


@dataclass(slots=True)
class WaitingNode:
    changes: frozenset[Disruption]
    paused: bool
    failures: int = 0
    not_before: float = -math.inf


@dataclass(eq=False)
class ClusterQueue:
    taken_over_at: float
    population: Population | None = None
    """None while the cluster is not connected."""
    waiting: dict[str, WaitingNode] = field(default_factory=dict)
    """Oldest first."""
    places: dict[str, Place] = field(default_factory=dict)
    marks: Marks = field(default_factory=Marks)
    undone: dict[str, set[Key]] = field(default_factory=dict)
    """By Node, the keys that admission took back out of a disruptive write."""
    young: dict[str, Sighting] = field(default_factory=dict)
    last_review: ClusterReview = NO_REVIEW
    _burst: tuple[float, float] | None = None
    """When Nodes began to join the queue, and when the last one did."""

    # What the watch shows.

    def saw(self, node: Node, now: float, *, joining: bool = False) -> None:
        name, born = node.metadata.name, node.metadata.creation_timestamp
        if born and now - born.timestamp() < YOUTH:
            self.young.setdefault(name, Sighting(now, joining))
        if self.marks.saw(node, now) and (place := self.places.get(name)):
            place.replaced = None

    def deleted(self, node: Node) -> None:
        self.withdraw(name := node.metadata.name)
        self.marks.deleted(node)
        self.undone.pop(name, None)
        self.young.pop(name, None)

    def disconnected(self) -> None:
        """The marks stay, since they may be all that knows of a write or of a deleted Node."""
        self.population, self.last_review = None, self.last_review._replace(stopped_by={})
        self.waiting.clear()
        self.places.clear()

    # Waiting.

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

    def to_the_back(self, node: str, now: float) -> None:
        self.places.pop(node, None)
        if known := self.waiting.pop(node, None):
            known.not_before = now + min(FIRST_RETRY * 2 ** min(known.failures, 30), LONGEST_RETRY)
            known.failures += 1
            self.waiting[node] = known

    # Reviews.

    def settles_at(self) -> float:
        if self._burst is None:
            return -math.inf
        return min(self._burst[0] + LONGEST_BURST, self._burst[1] + QUIET)

    def begin_review(self, now: float, counts: Callable[[str, Mark], bool]) -> dict[str, Asking]:
        """Forget what no longer counts, take back unused places, and return who waits."""
        self._burst = None
        for node, place in list(self.places.items()):
            if now >= place.until and not place.sending:
                self.to_the_back(node, now)
        self.marks.forget_unless(counts)
        self.young = {node: seen for node, seen in self.young.items() if now - seen.at < YOUTH}
        return {
            node: Asking(
                each.changes, each.paused, now >= each.not_before and node not in self.places
            )
            for node, each in self.waiting.items()
        }

    def next_expiry(self, now: float) -> float:
        times = [each.not_before for each in self.waiting.values()]
        times += [place.until for place in self.places.values()]
        return min((at for at in times if at > now), default=math.inf)

    def revoke(self, budget: str) -> None:
        for node, place in list(self.places.items()):
            if any(budget in names for names in place.changes.values()):
                if place.sending:
                    place.until = -math.inf
                else:
                    del self.places[node]

    def revoke_unused(self) -> None:
        self.places = {node: place for node, place in self.places.items() if place.sending}

    # Writes.

    def send(self, node: str, marks: Mapping[str, Mark]) -> None:
        """From here on the Node counts, unless the server is known to have refused."""
        place = self.places[node]
        place.sending, place.replaced = True, self.marks.sending(node, marks)

    def settle(self, node: str, sent: Counted, result: WriteResult, now: float) -> None:
        place = self.places.get(node)
        if result is WriteResult.REFUSED and place and place.replaced is not None:
            self.marks.refused(node, place.replaced, now)
        elif result is not WriteResult.NOT_SENT:
            # A stale write counts too, since an earlier attempt of it may have taken effect.
            budgets = {name for names in sent.values() for name in names}
            self.marks.sent(node, budgets, now, answered=result is not WriteResult.UNKNOWN)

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

    def note_undone(self, node: str, undone: Collection[Key], written: Collection[Key]) -> None:
        """The Node's digests name the undone values, and must not pass them off as repairs."""
        if keys := self.undone.pop(node, set()).difference(written).union(undone):
            self.undone[node] = keys
