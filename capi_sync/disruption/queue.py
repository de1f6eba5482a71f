"""One cluster's Nodes that wait to be changed, and those that may be now.

A Node with changes that are not exempt *waits*. It gets a *verdict* on what they do to its Pods,
and a review then gives it a *place*, which lasts for one batch. Its write is announced with `send`,
and its result is told with `settle`. A Node whose write has failed, or that did not use its place
in time, goes to the back.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from capi_sync.api.change import MOST_KEYS
from capi_sync.api.core import Node
from capi_sync.decision.evidence import Mark
from capi_sync.decision.keys import Key, value_on
from capi_sync.disruption.changes import HARMLESS, Change, Disruption, Harm
from capi_sync.disruption.exemptions import YOUTH, Sighting
from capi_sync.disruption.gate import Charge
from capi_sync.disruption.health import Reading
from capi_sync.disruption.marks import Marks
from capi_sync.disruption.review import NO_REVIEW, Asking, ClusterReview, Population

QUIET = 0.5
"""Seconds without a new disruption before any Node may go, so that a burst is counted whole."""
LONGEST_BURST = 5.0
FIRST_RETRY, LONGEST_RETRY = 0.1, 60.0
VERDICT_RENEWED, VERDICT_LASTS = 40.0, 60.0
STAGE_PATIENCE = 600.0

Going = Mapping[Disruption, Charge]
Verdicts = Mapping[str, Mapping[Disruption, Harm]]
"""By Node."""


class Basis(NamedTuple):
    """What a verdict has taken for granted of the Nodes on which it depends."""

    labels: Mapping[str, Mapping[str, str]]
    """By Node."""
    mentioned: Set[str]
    """The labels that some workload asks about. No other label matters."""


class WriteResult(Enum):
    WRITTEN = auto()
    STALE = auto()
    """The Node had changed. It is decided again, and keeps its place."""
    REFUSED = auto()
    UNKNOWN = auto()
    """No reply came, or one that does not say whether the write took effect."""
    NOT_SENT = auto()
    BEGUN = auto()
    """The Node has got only the taint that precedes evictions, and keeps its place."""


@dataclass(slots=True)
class Place:
    changes: Going
    until: float
    sending: bool = False
    replaced: dict[str, Mark | None] | None = None
    """The marks from before the request in flight, while it is sure that none took effect."""
    reading: Reading | None = None
    """The cluster's health when the place was given, if the Node is to record a baseline."""
    pods_left: bool | None = None
    """Whether Pods must be evicted before its NoExecute taint. None until that is looked at."""

    def is_usable(self, now: float) -> bool:
        return now < self.until and not self.sending

    @property
    def counts(self) -> bool:
        return any(charge.counts for charge in self.changes.values())


@dataclass(slots=True)
class WaitingNode:
    asking: Asking
    verdicts: dict[Disruption, tuple[Harm, float]] = field(default_factory=dict)
    """Each with the time at which its Pods were read."""
    judged_with: tuple[Mapping[str, str], Set[str]] | None = None
    """Its own part of their `Basis`."""
    answered: frozenset[Disruption] = frozenset()
    """The changes of which a review has said that they go or wait."""
    failures: int = 0
    write_failed: bool = False
    not_before: float = -math.inf
    refusal: str = ""
    """Why its Pods cannot be evicted."""
    tried_at: float = -math.inf
    """When that was last found out. It is tried only while it has a place."""


@dataclass(slots=True)
class Clocks:
    """What is remembered of one step, beside what is stored."""

    began: float
    changed_at: float = -math.inf
    """When its change last reached a Node."""
    troubled_since: float | None = None
    awaited: set[str] | None = None
    """The other clusters that were unhealthy, and that its next batch waits for."""
    awaited_after: float = -math.inf

    def restart(self, now: float) -> None:
        self.began, self.changed_at, self.troubled_since, self.awaited = now, -math.inf, None, None


@dataclass(slots=True)
class Progress:
    """How far one change has come in the cluster, since its record last took note."""

    keys: set[tuple[Key, str | None, str | None]] = field(default_factory=set)
    """Each with an old and a new value."""
    reverted: dict[tuple[Key, str | None], bool] = field(default_factory=dict)
    """By key and new value, whether the last Node to stop asking for that had not got it."""
    done: set[str] = field(default_factory=set)
    withdrawn: bool = False
    """The last Node to stop asking for it had not been changed."""
    source: str = ""
    earlier_spec: str = ""
    approved_by: str = ""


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
    progress: dict[Change, Progress] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    """The origins for which the last Node to stop asking had been changed."""
    witnessed: set[str] = field(default_factory=set)
    """The open origins that this process has seen a Node ask for, or go back from."""
    calm_since: dict[str, float] = field(default_factory=dict)
    """By open origin, since when no Node has asked for it."""
    doubted: set[Change] = field(default_factory=set)
    """The changes to judge again, after any verdict that is under way. A Node has given one up,
    or another change has been released."""
    fresh: set[str] = field(default_factory=set)
    """The Nodes that have asked for more since the last early verdict was begun."""
    held_patience: float = 0
    """The seconds by which the verdict on a held edit is renewed later than others."""
    blind: str = ""
    """Why the last verdict had to do without the Pods."""
    deferred: set[str] = field(default_factory=set)
    """The Nodes that are not written at all until a review has answered them, to save a request."""
    in_doubt_since: float = math.inf
    """Since when the reviews have had to leave some answer open."""
    reading: Reading | None = None
    """The latest of the cluster's health, while any change needs one."""
    read_at: float = math.inf
    """When the next is due."""
    clocks: dict[tuple[str, str], Clocks] = field(default_factory=dict)
    """By budget and subject."""
    evicted_at: dict[str, float] = field(default_factory=dict)
    """By subject, when a Pod was last evicted for it."""
    _burst: tuple[float, float] | None = None
    """When disruptions began to join the queue, and when the last one did."""

    # What the watch shows.

    def saw(self, node: Node, now: float, *, joining: bool = False) -> None:
        name, born = node.metadata.name, node.metadata.creation_timestamp
        if born and now - born.timestamp() < YOUTH:
            self.young.setdefault(name, Sighting(now, joining))
        live = not joining and now > self.taken_over_at
        if self.marks.saw(node, now, live=live) and (place := self.places.get(name)):
            place.replaced = None

    def deleted(self, node: Node) -> None:
        if known := self.waiting.pop(name := node.metadata.name, None):
            self.finished.update(each.origin for each in known.asking.changes)
        self.places.pop(name, None)
        self.marks.deleted(node)
        self.undone.pop(name, None)
        self.young.pop(name, None)
        self.deferred.discard(name)

    def disconnected(self) -> None:
        """The marks stay, since they may be all that knows of a write or of a deleted Node."""
        self.population, self.last_review = None, NO_REVIEW
        self.reading, self.read_at = None, math.inf
        for each in (self.waiting, self.places, self.deferred):
            each.clear()

    # Waiting.

    def ask(
        self, name: str, asking: Asking, node: Node | None = None, *, leaving: bool = False
    ) -> bool:
        """Take what a Node, or else a pool, now asks for. Return whether that is news.

        A Node that is `leaving` stops asking, but withdraws nothing.
        """
        known = self.waiting.get(name)
        relabelled = bool(known and node and self._outdate_if_relabelled(known, node))
        if known.asking == asking if known else not asking.changes:
            return relabelled
        known = self.waiting.setdefault(name, WaitingNode(Asking(frozenset())))
        for each in known.asking.changes - asking.changes:
            done = leaving or node is None or value_on(node, each.key) == each.value
            self._given_up(name, each, done=done)
        for each in asking.changes - known.asking.changes:
            self.fresh.update([name] * (each.cause != "edit"))
            if each.cause != "repair":
                progress = self.progress.setdefault(each.part_of, Progress(source=each.source))
                if node and len(progress.keys) < MOST_KEYS:
                    progress.keys.add((each.key, value_on(node, each.key), each.value))
                    if each.cause != "edit":  # An edit is withdrawn whole, as its phase says.
                        progress.reverted[each.key, each.value] = False
        known.asking = asking
        known.refusal = known.refusal if any(each.evicts for each in asking.changes) else ""
        known.verdicts = {e: found for e, found in known.verdicts.items() if e in asking.changes}
        if not asking.changes:
            del self.waiting[name]
            self.places.pop(name, None)
        return True

    def _given_up(self, name: str, each: Disruption, *, done: bool) -> None:
        progress = self.progress.get(each.part_of) or Progress()
        if self.waiting[name].asking.pool:
            return
        progress.withdrawn = not done
        if (each.key, each.value) in progress.reverted:
            progress.reverted[each.key, each.value] = not done
        if done:
            progress.done.add(name)
            self.finished.add(each.origin)
        else:
            self.finished.discard(each.origin)
            self.doubted.add(each.part_of)

    def disrupted(self, now: float) -> None:
        self._burst = self._burst[0] if self._burst else now, now

    def to_the_back(self, node: str, now: float) -> None:
        self.places.pop(node, None)
        if known := self.waiting.pop(node, None):
            known.not_before = now + min(FIRST_RETRY * 2 ** min(known.failures, 30), LONGEST_RETRY)
            known.failures += 1
            self.waiting[node] = known

    # Verdicts.

    def unjudged(
        self, now: float, needs: Callable[[Disruption], bool], busy: Set[Change]
    ) -> set[Change]:
        """Return the changes that need a verdict on any of their Nodes."""
        found, doubted, self.doubted = set[Change](), self.doubted, self.doubted & busy
        for known in self.waiting.values():
            for each in () if known.asking.paused else known.asking.changes:
                _, at = known.verdicts.get(each, (None, -math.inf))
                due = now - at >= self._patience(each) + VERDICT_RENEWED or each.part_of in doubted
                if due and each.part_of not in found:
                    if needs(each):
                        found.add(each.part_of)
                    else:
                        known.verdicts.pop(each, None)  # Its age would end every place.
        return found - busy

    def _patience(self, each: Disruption) -> float:
        """A change that is stopped is judged again anyway, before it goes on."""
        if each.part_of in self.last_review.not_due:
            return STAGE_PATIENCE
        # Of any other change, some Nodes may go while the rest are held.
        is_held = each.cause == "edit" and each.part_of in self.last_review.stopped
        return self.held_patience if is_held else 0

    def outdate(self, changes: Collection[Change]) -> bool:
        """Have some changes judged again before they go. Return whether any had a verdict."""
        self.doubted.update(changes)
        found = [
            (known, each)
            for known in (self.waiting.values() if changes else ())
            for each in known.verdicts
            if each.part_of in changes
        ]
        for known, each in found:
            known.verdicts[each] = known.verdicts[each][0], -math.inf
        return bool(found)

    def _outdate_if_relabelled(self, known: WaitingNode, node: Node) -> bool:
        """A Pod that needs one of two labels is harmed by losing ours once the other has gone."""
        if known.judged_with is None:
            return False
        before, mentioned = known.judged_with
        if mentioned.isdisjoint(key for key, _ in before.items() ^ node.metadata.labels.items()):
            return False
        known.judged_with = None
        known.verdicts = {each: (harm, -math.inf) for each, (harm, _) in known.verdicts.items()}
        if node.metadata.name in self.places:
            self._revoke(node.metadata.name)
        return True

    def judged(self, verdicts: Verdicts, basis: Basis, read_at: float, now: float) -> None:
        for name, harms in verdicts.items():
            if (known := self.waiting.get(name)) is None:
                continue
            if name in basis.labels:  # Its other verdicts may rest on older labels.
                labels = known.judged_with[0] if known.judged_with else basis.labels[name]
                known.judged_with = labels, basis.mentioned
            for each in harms.keys() & known.asking.changes:
                harm, (before, _) = harms[each], known.verdicts.get(each, (HARMLESS, 0))
                known.verdicts[each] = harm, read_at
                # An edit arrives whole. Anything else may be the start of a burst.
                if harm != HARMLESS and before == HARMLESS and each.cause != "edit":
                    self.disrupted(now)
                if harm != before and (place := self.places.get(name)) and each in place.changes:
                    self._revoke(name)

    # Reviews.

    def settles_at(self) -> float:
        if self._burst is None:
            return -math.inf
        return min(self._burst[0] + LONGEST_BURST, self._burst[1] + QUIET)

    def begin_review(self, now: float, counts: Callable[[str, Mark], bool]) -> dict[str, Asking]:
        """Forget what no longer counts, take back unused places, and return who waits."""
        self._burst = None
        for node, place in list(self.places.items()):
            if now < place.until or place.sending:
                continue
            if node in self.waiting and self.waiting[node].asking.evicting:
                del self.places[node]  # It gets the next, for as long as its evictions take.
            else:
                self.to_the_back(node, now)
        self.marks.forget_unless(counts)
        self.young = {node: seen for node, seen in self.young.items() if now - seen.at < YOUTH}
        return {
            node: each.asking._replace(
                ready=now >= each.not_before and self._lacks_place(node, each.asking),
                harms={change: harm for change, (harm, _) in each.verdicts.items()},
                judged_until=min(
                    (at + self._patience(e) for e, (_, at) in each.verdicts.items()), default=now
                )
                + VERDICT_LASTS,
            )
            for node, each in self.waiting.items()
        }

    def _lacks_place(self, node: str, asking: Asking) -> bool:
        if place := self.places.get(node):
            return not (place.sending or asking.changes <= place.changes.keys())
        return not asking.pool

    def give_place(
        self, node: str, changes: Going, until: float, reading: Reading | None = None
    ) -> bool:
        """Return whether that is news. A place that grows by more changes does not last longer."""
        place = self.places.setdefault(node, Place({}, until))
        known, place.changes = place.changes, {**place.changes, **changes}
        place.until, place.reading = min(place.until, until), reading or place.reading
        if any(each.evicts for each in changes.keys() - known.keys()):
            place.pods_left = None
        self.deferred.discard(node)
        return known.keys() != place.changes.keys()

    def next_expiry(self, now: float) -> float:
        times = [each.not_before for each in self.waiting.values()]
        times += [place.until for place in self.places.values()]
        times += [
            at + self._patience(each) + VERDICT_RENEWED
            for known in self.waiting.values()
            for each, (_, at) in known.verdicts.items()
        ]
        return min((at for at in times if at > now), default=math.inf)

    def revoke(self, source: str = "") -> None:
        """Take back the places of the changes to one source's keys, or else all places."""
        self.revoke_if(lambda each, _: not source or source in (each.source, each.holder))

    def revoke_if(self, is_void: Callable[[Disruption, Charge], bool]) -> None:
        for node, place in list(self.places.items()):
            if any(is_void(*each) for each in place.changes.items()):
                self._revoke(node)

    def _revoke(self, node: str) -> None:
        if self.places[node].sending:
            self.places[node].until = -math.inf
        else:
            del self.places[node]

    # Writes.

    def send(self, node: str, marks: Mapping[str, Mark]) -> None:
        """From here on the Node counts, unless the server is known to have refused."""
        place = self.places[node]
        place.sending, place.replaced = True, self.marks.sending(node, marks)

    def settle(self, node: str, sent: Going, result: WriteResult, now: float) -> None:
        place, budgets = self.places.get(node), {n for e in sent.values() for n in e.counts}
        if result is WriteResult.REFUSED and place and place.replaced is not None:
            self.marks.refused(node, place.replaced, now)
        elif budgets and result is not WriteResult.NOT_SENT:
            # A stale write counts too, since an earlier attempt of it may have taken effect.
            self.marks.sent(node, budgets, now, answered=result is not WriteResult.UNKNOWN)

        if node in self.waiting:
            self.waiting[node].write_failed = result in (WriteResult.REFUSED, WriteResult.UNKNOWN)
        if result is WriteResult.WRITTEN:
            self.places.pop(node, None)
            self._written(node, sent)
            # What takes no room keeps its place, which it may have got during this write.
            asked = self.waiting[node].asking.changes if node in self.waiting else frozenset()
            rest = {e: c for e, c in place.changes.items() if e in asked} if place else {}
            if place and rest and not any(charge.counts for charge in rest.values()):
                self.give_place(node, rest, place.until, place.reading)
        elif place and (
            result in (WriteResult.STALE, WriteResult.BEGUN) or (sent and not place.counts)
        ):
            place.sending = False  # It takes no room from others, so it may try again.
        else:
            self.to_the_back(node, now)

    def _written(self, node: str, sent: Iterable[Disruption]) -> None:
        if known := self.waiting.get(node):
            for each in known.asking.changes.intersection(sent):
                self._given_up(node, each, done=True)
                known.verdicts.pop(each, None)
            known.asking = known.asking._replace(changes=known.asking.changes.difference(sent))
            if not known.asking.changes:
                del self.waiting[node]

    def note_undone(self, node: str, undone: Collection[Key], written: Collection[Key]) -> None:
        """The Node's digests name the undone values, and must not pass them off as repairs."""
        if keys := self.undone.pop(node, set()).difference(written).union(undone):
            self.undone[node] = keys
