"""A budget's entries, one for each cluster, and the text in which they are stored.

Entries that differ only in their numbers are stored together, so that a hold in a thousand clusters
fits in one annotation.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel, NonNegativeInt

from capi_sync.disruption.changes import Change
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.disruption.steps import Step, StoredSteps

MOST_LISTED = 16
"""Of one cluster's held changes. If it has more, it holds all."""
_LONGEST_TEXT = 100_000


class Entry(NamedTuple):
    """One cluster's part. One with nothing in it says that a hold in status has ended."""

    cluster: str
    nodes: int = 0
    """Those that are held."""
    claimed: int = 0
    """How many of the approval's Nodes the cluster has taken. It is stored before they go."""
    held: tuple[str, ...] = ()
    """The kinds of change, each with its key, that passed the limit there."""
    changes: tuple[Change, ...] = ()
    """What those are parts of."""
    why: str = ""
    approval: str = ""
    finished: bool = False
    guarded: str = ""
    """A digest of the Cluster's labels, as they were when the budget last selected it."""
    spec: str = ""
    """On a policy, the version that was last let through, if it is not the one for all clusters.
    On the built-in budget, that of the feature rules."""
    begun: str = ""
    """On a policy, the version that is partly made. It is the last let through if another comes."""
    open: tuple[tuple[str, int], ...] = ()
    """On the built-in budget, the origin of each unfinished change, and when it first waited."""
    steps: tuple[Step, ...] = ()

    @property
    def empty(self) -> bool:
        own = self.held, self.approval, self.guarded, self.spec, self.begun, self.open, self.steps
        return not any(own)

    def unheld(self) -> "Entry":
        return self._replace(held=(), changes=(), nodes=0, why="")


class _Alike(BaseModel):
    clusters: dict[str, tuple[NonNegativeInt, NonNegativeInt]]
    """Each with its `nodes` and `claimed`."""
    held: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    why: str = ""
    approval: str = ""
    finished: bool = False
    spec: str = ""
    begun: str = ""
    open: tuple[tuple[str, int], ...] = ()


class _Text(BaseModel):
    version: Literal[2]
    entries: list[_Alike] = []
    guarded: dict[str, str] = {}
    steps: StoredSteps = StoredSteps()


def parse_entries(text: str) -> dict[str, Entry]:
    """Raises ValueError."""
    stored = _Text.model_validate_json(text)
    entries = {
        cluster: Entry(cluster, *numbers, **{n: v for n, v in alike if n != "clusters"})
        for alike in stored.entries
        for cluster, numbers in alike.clusters.items()
    }
    for cluster, labels in stored.guarded.items():
        entries[cluster] = entries.get(cluster, Entry(cluster))._replace(guarded=labels)
    for cluster, steps in stored.steps.by_cluster().items():
        entries[cluster] = entries.get(cluster, Entry(cluster))._replace(steps=steps)
    return entries


def render_entries(entries: Iterable[Entry]) -> str | None:
    entries = sorted(entries)
    if len(text := _rendered(entries)) > _LONGEST_TEXT:
        # To hold everything takes little room, and lets nothing through that was held.
        coarse = {"held": (EVERYTHING,), "changes": (), "why": "", "open": ()}
        entries = [e._replace(**coarse) if e.held else e for e in entries]  # type: ignore[arg-type]
        text = _rendered([e._replace(steps=tuple(map(Step.in_short, e.steps))) for e in entries])
    return text if entries else None


def _rendered(entries: list[Entry]) -> str:
    alike: dict[Entry, dict[str, tuple[int, int]]] = {}
    for each in entries:
        rest = each._replace(cluster="", nodes=0, claimed=0, guarded="", steps=())
        if not (rest.empty and (each.guarded or each.steps)):
            alike.setdefault(rest, {})[each.cluster] = each.nodes, each.claimed
    groups = [_Alike.model_validate(e._asdict() | {"clusters": each}) for e, each in alike.items()]
    guarded = {each.cluster: each.guarded for each in entries if each.guarded}
    steps = StoredSteps.of({each.cluster: each.steps for each in entries if each.steps})
    text = _Text(version=2, entries=groups, guarded=guarded, steps=steps)
    return text.model_dump_json(exclude_defaults=True)


class Entries:
    """This process's entries, laid over the stored ones, with their sums."""

    def __init__(self, kept: Mapping[str, Entry]) -> None:
        self.own: dict[str, Entry] = {}
        self.held = Counter[str | Change]()
        """By each item of `held` and of `changes`, the clusters that have it."""
        self.claimed = Counter[str]()
        """By approval, the Nodes that the clusters have claimed."""
        self.steps: dict[str, dict[str, Step]] = {}
        """By their change's subject, and then by cluster."""
        self.halts: dict[tuple[str, str], Step] = {}
        """Those of them that are held, by cluster and subject."""
        self._kept = kept
        self._open: dict[str, float] | None = None
        for entry in kept.values():
            self._add(entry, 1)

    def __iter__(self) -> Iterator[Entry]:
        return iter({**self._kept, **self.own}.values())

    def of(self, cluster: str) -> Entry:
        return self.own.get(cluster) or self._kept.get(cluster) or Entry(cluster)

    def put(self, entry: Entry) -> None:
        self._add(self.of(entry.cluster), -1)
        self.own[entry.cluster] = entry
        self._add(entry, 1)

    def hand_over(self, cluster: str) -> None:
        if entry := self.own.pop(cluster, None):
            self._add(entry, -1)
            self._add(self.of(cluster), 1)

    def open_since(self, origin: str) -> float:
        """Return when a change first had to wait in any cluster, or infinity if it is not open."""
        if self._open is None:
            # Of one origin's times, the earliest comes last and stays.
            self._open = dict(sorted({e for entry in self for e in entry.open}, reverse=True))
        return self._open.get(origin, math.inf)

    def all_steps(self) -> Iterator[tuple[str, Step]]:
        """Yield each with its cluster."""
        return (each for steps in self.steps.values() for each in steps.items())

    def _add(self, entry: Entry, sign: int) -> None:
        items: tuple[str | Change, ...] = (*entry.held, *entry.changes)
        for each in items:
            self.held[each] += sign
            if not self.held[each]:
                del self.held[each]
        self.claimed[entry.approval] += sign * entry.claimed
        for step in entry.steps:
            subject = step.change.subject
            if sign > 0:
                self.steps.setdefault(subject, {})[entry.cluster] = step
                self.halts |= {(entry.cluster, subject): step} if step.held else {}
            elif (steps := self.steps.get(subject)) and steps.pop(entry.cluster, None):
                self.halts.pop((entry.cluster, subject), None)
                if not steps:
                    del self.steps[subject]
        if entry.open:
            self._open = None
