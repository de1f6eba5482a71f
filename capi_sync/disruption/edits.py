"""Whether each policy's latest edit has been let through in each cluster.

An edit starts *undecided*. Its keys then stay as they are, and joining Nodes wait a moment. Once
its Nodes have been judged, a review either lets it *through* or *withholds* it. While it is
withheld, the cluster is decided by the last version that was let through there. When no Node asks
for it any more, it is done, and the cluster's entry names it as that last version.

A harmless cluster must not get an edit that another is about to hold. So no cluster lets one
through until all of this process's clusters have judged it, or are down, or have taken too
long. If that answer is overdue, the edit is withheld *for now*, until it comes.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Change
from capi_sync.disruption.review import ClusterReview, Pending
from capi_sync.disruption.stored import NO_SPEC

Patience = Callable[[ObjectKey], float]
"""Gives the seconds for which the other clusters wait for one cluster's verdict."""


class Restraint(NamedTuple):
    """What keeps one cluster from simply following the objects as they are."""

    earlier: Mapping[str, NodeLabelPolicy | None]
    """The policies whose edit is withheld, each as it was before. None if it is new."""
    lost: frozenset[str]
    """Those whose edit is withheld, and whose earlier spec is not known."""
    undecided: Mapping[str, NodeLabelPolicy | None]
    """Those whose edit may yet be withheld, also as they were before."""
    paused: frozenset[str]
    all_paused: bool


UNRESTRAINED = Restraint({}, frozenset(), {}, frozenset(), all_paused=False)


class _Decided(NamedTuple):
    version: str
    withheld: bool
    had_keys: bool = False
    """Some Node has keys that it would change, so it cannot be a new policy."""
    for_now: bool = False
    """It is withheld only because a verdict is overdue."""


@dataclass
class _Awaited:
    version: str
    since: float
    clusters: set[ObjectKey]
    """Those that have not judged it yet."""
    waiting: set[ObjectKey] = field(default_factory=set)


class Edits:
    def __init__(
        self, budgets: Budgets, served: Callable[[], Iterable[Cluster]], patience: Patience
    ) -> None:
        self._budgets, self._served, self._patience = budgets, served, patience
        self._decided: dict[ObjectKey, dict[str, _Decided]] = {}
        self._awaited: dict[str, _Awaited] = {}
        self._restraints: dict[ObjectKey, tuple[int, Cluster, Restraint]] = {}
        self._revision = 0

    def changed(self) -> None:
        """Call this after any change to a budget."""
        self._revision += 1

    def superseded(self, policy: str) -> None:
        for decided in self._decided.values():
            decided.pop(policy, None)
        self._awaited.pop(policy, None)

    def forget(self, cluster: ObjectKey) -> None:
        self._decided.pop(cluster, None)
        self._restraints.pop(cluster, None)

    def undecided_in(self, policy: str) -> list[ObjectKey]:
        found = self._restraints.items()
        return [key for key, (_, _, restraint) in found if policy in restraint.undecided]

    def awaits_verdict(self, cluster: ObjectKey) -> bool:
        return any(each.for_now for each in self._decided.get(cluster, {}).values())

    def has_any(self, cluster: ObjectKey) -> bool:
        return bool(self._decided.get(cluster))

    def is_through(self, cluster: ObjectKey, change: Change) -> bool:
        known = self._decided.get(cluster, {}).get(change.subject)
        return known is not None and (known.version, known.withheld) == (change.version, False)

    def restraint(self, cluster: Cluster) -> Restraint:
        """The result is the same object for as long as it is equal."""
        revision, seen, known = self._restraints.get(cluster.key, (-1, None, UNRESTRAINED))
        if revision != self._revision or seen is not cluster:
            found = self._restraint(cluster)
            known = next((each for each in (known, UNRESTRAINED) if each == found), found)
            self._restraints[cluster.key] = self._revision, cluster, known
        return known

    def _restraint(self, cluster: Cluster) -> Restraint:
        earlier, lost, undecided = dict[str, NodeLabelPolicy | None](), set(), {}
        for policy in self._budgets.edited_in(cluster):
            known = self._decided.get(cluster.key, {}).get(policy.name)
            version = policy.version_in(str(cluster.key))
            if known is None:
                undecided[policy.name] = policy.as_of(version)
            # A pause counts before the next review, or a joining Node would get half of each spec.
            elif known.withheld or self._budgets.pause_on(cluster, [policy.name]):
                if policy.as_of(version) or (version == NO_SPEC and not known.had_keys):
                    earlier[policy.name] = policy.as_of(version)
                else:
                    lost.add(policy.name)
        paused = (each.name for each in self._budgets if each.rule.source and each.rule.paused)
        return Restraint(
            earlier,
            frozenset(lost),
            undecided,
            frozenset(paused),
            self._budgets.pauses(cluster),
        )

    def decide(
        self,
        cluster: Cluster,
        pending: Pending,
        review: ClusterReview,
        is_known: Callable[[str], bool],
        *,
        overdue: bool,
    ) -> set[ObjectKey]:
        """Take a review's word on the cluster's open edits. Return the clusters that waited for it.

        `is_known` says whether a policy has told the Nodes what it wants. Once an answer is
        `overdue`, the edit is withheld for now, so that joining Nodes wait no longer.
        """
        decided, released = self._decided.setdefault(cluster.key, {}), set[ObjectKey]()
        before, edited = dict(decided), self._budgets.edited_in(cluster)
        for name in decided.keys() - {each.name for each in edited}:
            del decided[name]
        for policy in edited:
            edit = Change(policy.name, policy.rule.version)
            if not is_known(policy.name):
                continue
            had_keys = any(each.holder == policy.name for each in pending.asked.get(edit, ()))
            if overdue:
                for_now = _Decided(edit.version, withheld=True, had_keys=had_keys, for_now=True)
                decided.setdefault(policy.name, for_now)
            if edit in pending.unjudged:
                continue
            guards = [policy, *self._budgets.over(cluster)]
            held = edit not in pending.asked and any(edit in each.entries.held for each in guards)
            paused = self._budgets.pause_on(cluster, [policy.name]) is not None
            withheld = held or paused or edit in review.stopped
            awaited = self._others(policy, cluster.key, review.at)
            if not awaited.clusters:
                released |= awaited.waiting
                awaited.waiting = set()
            if cluster.paused:
                decided.pop(policy.name, None)  # Its Nodes have not been judged.
            elif withheld or not awaited.clusters:
                decided[policy.name] = _Decided(edit.version, withheld, had_keys)
            else:
                awaited.waiting.add(cluster.key)
        if decided != before:
            self.changed()
        return released - {cluster.key}

    def _others(self, policy: Budget, judged: ObjectKey, now: float) -> _Awaited:
        awaited = self._awaited.get(policy.name)
        if awaited is None or awaited.version != policy.rule.version:
            clusters = {each.key for each in self._served() if policy.is_edited_in(each)}
            awaited = self._awaited[policy.name] = _Awaited(policy.rule.version, now, clusters)
        awaited.clusters.discard(judged)
        # One cluster that is still worth waiting for is enough, so the others are not asked.
        while awaited.clusters:
            if now < awaited.since + self._patience(other := awaited.clusters.pop()):
                awaited.clusters.add(other)
                break
        return awaited
