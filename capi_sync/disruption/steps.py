"""How far a change has come in each cluster, under a budget that has batches or stages.

Clusters never talk to each other, since they may be in different shards. Each writes its *step*
into its own entry of the budget, and reads those of the others.
"""

from collections.abc import Iterable, Mapping, Set
from typing import Literal, NamedTuple

from pydantic import BaseModel, NonNegativeInt

from capi_sync.decision.evidence import digest
from capi_sync.disruption.changes import Change

Phase = Literal["waiting", "watching", "passed"]
"""Its Nodes wait. Then they are all changed, and are watched. Then they have stayed healthy."""

_ANY, _SOME_SYMPTOM = "*", "?"
UNREAD = digest("unread")
"""The symptom of a cluster whose health cannot be read."""
MOST_SYMPTOMS = 64


class Step(NamedTuple):
    change: Change
    phase: Phase
    since: int
    """What Nodes recorded from then on belongs to it, even if an edit has superseded that."""
    stage: int = 0
    round: int = 0
    """A waiting step asks the earlier stages with a number, which a passed one gives back. So an
    answer from an earlier time that the same change was made does not count."""
    touched: bool = False
    """Some Node has been changed here, or is about to be."""
    trouble: str = ""
    """Says what is unhealthy, or which eviction is refused."""
    symptoms: tuple[str, ...] = ()
    """A digest of each thing that is unhealthy."""
    held: bool = False
    holds: int = 0
    """The number of its last hold. An approval releases only the hold that it names."""
    excused: tuple[str, ...] = ()
    """The symptoms that an approval has accepted. A workload's holds for all clusters."""

    def untroubled(self) -> "Step":
        return self._replace(trouble="", symptoms=(), held=False)

    def in_short(self) -> "Step":
        """Return it in a form that many clusters share, and that excuses nothing more."""
        trouble = self.trouble and "something is unhealthy"
        return self._replace(trouble=trouble, symptoms=self.symptoms and (_SOME_SYMPTOM,))

    def excusing(self, symptoms: Iterable[str]) -> "Step":
        return self._replace(excused=listed({*self.excused, *symptoms}))


def node_symptom(cluster: str, node: str) -> str:
    return f"{digest(cluster)}/{digest(node)}"


def _by_sort(symptoms: Iterable[str]) -> dict[str, set[str]]:
    """All workloads are one sort, and so are the Nodes of each cluster."""
    sorts: dict[str, set[str]] = {}
    for each in symptoms:
        cluster, slash, _ = each.rpartition("/")
        sorts.setdefault(each if each == UNREAD else cluster + slash + _ANY, set()).add(each)
    return sorts


def _counted(symptoms: Iterable[str]) -> int:
    numbers = (each.partition(_ANY)[2] for each in symptoms)
    return max((int(each) for each in numbers if each.isdecimal()), default=0)


def unexcused(symptoms: Set[str], excused: Set[str]) -> set[str]:
    """Those that were only counted are excused for as long as there are no more of them."""
    known = _by_sort(excused)
    found = _by_sort(symptoms - excused).items()
    return {e for sort, own in found if len(own) > _counted(known.get(sort, ())) for e in own}


def listed(symptoms: Iterable[str]) -> tuple[str, ...]:
    """Return them as they are stored. Too many of one sort are only counted, as in `*70`."""
    found: list[str] = []
    for sort, own in _by_sort(symptoms).items():
        named, counted = [each for each in own if _ANY not in each], _counted(own)
        if len(named) > MOST_SYMPTOMS:
            named, counted = [], max(counted, len(named))
        found += [*named, f"{sort}{counted}"] if counted else named
    return tuple(sorted(found))


class _Alike(BaseModel):
    at: list[NonNegativeInt]
    """Places in the list of clusters."""
    change: Change
    phase: Phase
    since: int
    stage: int = 0
    round: int = 0
    touched: bool = False
    trouble: str = ""
    symptoms: tuple[str, ...] = ()
    held: bool = False
    holds: int = 0
    excused: tuple[str, ...] = ()


class StoredSteps(BaseModel):
    """Equal steps are stored once, so that a change in a thousand clusters takes little room."""

    clusters: list[str] = []
    alike: list[_Alike] = []

    @classmethod
    def of(cls, steps: Mapping[str, Iterable[Step]]) -> "StoredSteps":
        places: dict[Step, list[int]] = {}
        for place, own in enumerate(steps.values()):
            for step in own:
                places.setdefault(step, []).append(place)
        alike = [_Alike(at=at, **step._asdict()) for step, at in places.items()]
        return cls(clusters=list(steps), alike=alike)

    def by_cluster(self) -> dict[str, tuple[Step, ...]]:
        found: dict[str, list[Step]] = {}
        for each in self.alike:
            step = Step(**{name: value for name, value in each if name != "at"})
            for place in each.at:
                if place >= len(self.clusters):
                    raise ValueError("a step names no cluster")
                found.setdefault(self.clusters[place], []).append(step)
        return {cluster: tuple(sorted(own)) for cluster, own in found.items()}
