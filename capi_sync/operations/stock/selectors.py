"""Finds few selectors for some of a namespace's Nodes, and for none of its others.

It tries the whole namespace, then whole Clusters, then whole pools. Those go on selecting the
Nodes that replace today's. What is left can only be selected by its hostname. A selector for pools
or hostnames always names its Clusters, since another Cluster may come to use the same names.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from capi_sync.api.cluster_api import OWN_NAME_LABEL
from capi_sync.decision.keys import Key
from capi_sync.operations.stock.nodes import HOSTNAME, Pool

_MOST_VALUES = 1024
_T = TypeVar("_T", bound=Hashable)


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    cluster: str
    """Its name in the namespace."""
    name: str
    groups: Sequence[Pool]
    """Each label by which a selector can tell it from other Nodes."""
    pool: Pool | None
    values: Mapping[Key, str]
    """Of the keys to import."""


class Selector(NamedTuple):
    clusters: tuple[str, ...] = ()
    """Empty for the whole namespace."""
    field: str = ""
    label: str = ""
    values: tuple[str, ...] = ()

    @property
    def lasts(self) -> bool:
        """Whether it also selects a Node that replaces one of its own."""
        return self.label != HOSTNAME

    def fields(self) -> dict[str, Any]:
        narrow = {self.field: _one_of(self.label, self.values)} if self.field else {}
        return {"clusterSelector": _one_of(OWN_NAME_LABEL, self.clusters), **narrow}


def _one_of(label: str, values: Sequence[str]) -> dict[str, Any]:
    if len(values) > 1:
        return {"matchExpressions": [{"key": label, "operator": "In", "values": list(values)}]}
    return {"matchLabels": {label: values[0]}} if values else {}


def grouped(members: Iterable[Member], by: Callable[[Member], _T]) -> dict[_T, set[Member]]:
    groups = defaultdict[_T, set[Member]](set)
    for each in members:
        groups[by(each)].add(each)
    return groups


class Namespace:
    def __init__(self, members: Sequence[Member], *, whole: bool) -> None:
        """`whole` says that it has no Cluster beside those of the `members`."""
        self.members, self._whole = members, whole
        self._clusters = grouped(members, lambda each: each.cluster)
        self._within = defaultdict[tuple[str, Pool], set[Member]](set)
        for each in members:
            for group in each.groups:
                self._within[each.cluster, group].add(each)

    def is_alone(self, member: Member) -> bool:
        """Whether it is the only Node of its pool or of its Cluster."""
        pool = self._within.get((member.cluster, member.pool), ()) if member.pool else ()
        return 1 in (len(pool), len(self._clusters[member.cluster]))

    def lasting(self, wanted: Set[Member], least: int = 1) -> dict[Selector, set[Member]]:
        """Return selectors for the whole Clusters and pools among `wanted`, with their Nodes.

        A namespace, Cluster or pool counts only if it has at `least` so many Nodes.
        """
        if self._whole and len(wanted) == len(self.members) >= least:
            return {Selector(): set(wanted)}
        by_cluster = grouped(wanted, lambda each: each.cluster)
        whole = [n for n, own in by_cluster.items() if len(own) == len(self._clusters[n]) >= least]
        found = {
            Selector(names): {each for name in names for each in by_cluster[name]}
            for names in _chunks(whole)
        }
        rest = set(wanted).difference(*found.values())
        return found | self._by_label({(e.cluster, e.pool) for e in rest if e.pool}, rest, least)

    def by_hostname(self, wanted: Set[Member]) -> dict[Selector, set[Member]]:
        """A Node whose hostname is missing, or is another's too, is left out."""
        found = {
            (e.cluster, group) for e in wanted for group in e.groups if group.label == HOSTNAME
        }
        return self._by_label(found, wanted)

    def of_clusters(self, wanted: Set[Member]) -> dict[Selector, set[Member]]:
        """Return selectors that select other Nodes too."""
        return {Selector((n,)): own for n, own in grouped(wanted, lambda e: e.cluster).items()}

    def _by_label(
        self, groups: Iterable[tuple[str, Pool]], wanted: Set[Member], least: int = 1
    ) -> dict[Selector, set[Member]]:
        values = defaultdict[tuple[str, str, str], set[str]](set)
        for cluster, group in groups:
            if len(own := self._within.get((cluster, group), set())) >= least and own <= wanted:
                values[cluster, group.selector, group.label].add(group.value)
        clusters = defaultdict[tuple[str, str, tuple[str, ...]], list[str]](list)
        for (cluster, field, label), own_values in values.items():
            for chunk in _chunks(own_values):
                clusters[field, label, chunk].append(cluster)

        found = {}
        for (field, label, chunk), names in clusters.items():
            pools = [Pool(field, label, value) for value in chunk]
            for some in _chunks(names):
                sets = [self._within[name, pool] for name in some for pool in pools]
                found[Selector(some, field, label, chunk)] = set[Member]().union(*sets)
        return found


def _chunks(values: Iterable[str]) -> Iterator[tuple[str, ...]]:
    ordered = sorted(values)
    return (tuple(ordered[n : n + _MOST_VALUES]) for n in range(0, len(ordered), _MOST_VALUES))
