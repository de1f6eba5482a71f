"""What the manager would hold of the changes that a command has found.

It runs the manager's own review, once for each cluster. The claims and holds that this gives go
into the command's copy of the budgets, which is never stored.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.stock import synced_by_stock
from capi_sync.disruption.approval import change_id, parse_change
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.marks import Marks
from capi_sync.disruption.review import Asking, ClusterReview, Pending, Situation, claims, review
from capi_sync.disruption.rule import Rule
from capi_sync.fleet.assessment import Assessment
from capi_sync.operations.reader import Visit
from capi_sync.operations.records import KeyChange
from capi_sync.sources.policy.summary import Reports


class Held(NamedTuple):
    """A budget's changes in one cluster, which wait for `capi-sync approve`."""

    policy: str
    """Empty for a NodeChangeBudget."""
    cluster: str
    nodes: int
    limit: int
    change: str
    """The ID that approves them, with those in the other clusters."""
    budget: str
    """Empty for a policy."""


@dataclass(frozen=True)
class PendingChange:
    """All that one approval would let through."""

    id: str
    nodes: int
    changes: list[KeyChange]


@dataclass
class _Found:
    """What is kept of one cluster after its visit."""

    cluster: Cluster
    complete: bool
    nodes: list[str]
    marks: Marks
    asking: dict[str, Asking] = field(default_factory=dict)
    changes: dict[str, list[tuple[KeyChange, str | None]]] = field(default_factory=dict)
    """By Node, each with the source that the ledger names."""


class Forecast:
    def __init__(self, budgets: Budgets, reports: Reports, now: Callable[[], float]) -> None:
        self._budgets, self._reports, self._now = budgets, reports, now
        self.by_stock: set[str] = set()
        """The keys whose change counts, but which stock Cluster API writes whatever we hold."""
        self._found: dict[ObjectKey, _Found] = {}
        self._pending: dict[ObjectKey, Pending] = {}
        self._reviews: dict[ObjectKey, ClusterReview] = {}

    def add_cluster(self, visit: Visit) -> None:
        cluster, marks = visit.cluster, Marks()
        for node in visit.workload.nodes:
            marks.saw(node, visit.now)
        complete = visit.fleet.sees_all_changes(cluster, visit.workload)
        complete &= not cluster.paused and not self._budgets.closed(cluster.key)
        names = [node.metadata.name for node in visit.workload.nodes]
        self._found[cluster.key] = _Found(cluster, complete, names, marks)

    def add_node(self, assessment: Assessment) -> None:
        plan = assessment.plan
        if counted := self._budgets.counted(plan, self._now()):
            key, node = plan.context.cluster.key, plan.context.node
            found, name = self._found[key], node.metadata.name
            found.asking[name] = Asking(frozenset(counted), bool(assessment.blocked))
            changes = plan.decision.changes
            found.changes[name] = [(KeyChange.of(key, name, e), e.old_claim) for e in changes]
            self.by_stock.update(str(e.key) for e in counted if synced_by_stock(node, e.key))

    def run(self) -> None:
        now = self._now()
        situations = {key: self._situation(self._found[key], now) for key in sorted(self._found)}
        # An approval is for so many Nodes in all clusters, so each must have claimed its share.
        for situation in situations.values():
            for budget, entry, progressed_at in claims(situation, now):
                budget.claim(entry, progressed_at)
        for key, situation in situations.items():
            self._pending[key], self._reviews[key] = situation.pending, review(situation, now)
            for budget, entry, waiting, _ in self._reviews[key].holds:
                budget.hold(entry, waiting)

    def _situation(self, found: _Found, now: float) -> Situation:
        def population(rule: Rule) -> Collection[str]:
            report = self._reports[rule.source].get(found.cluster.key) if rule.source else None
            return report.statuses.keys() if report else found.nodes

        found.marks.forget_unless(partial(self._budgets.still_counts, now=now))
        pending = Pending(self._budgets, found.cluster, found.asking)
        return Situation(str(found.cluster.key), pending, found.marks, population, found.complete)

    def held(self) -> Iterator[Held]:
        for budget in self._budgets:
            if not budget.held or (change := self.change(budget)) is None:
                continue
            name = str(budget.rule.key)
            policy, other = (name, "") if budget.rule.source else ("", name)
            for key, pending in self._pending.items():
                if nodes := {node for node, e in pending.of(budget) if _waits(budget, key, e)}:
                    limit = self._reviews[key].limits[budget.name] or 0
                    yield Held(policy, str(key), len(nodes), limit, change.id, other)

    def held_changes(self) -> set[KeyChange]:
        found = (self.change(each) for each in self._budgets if each.held)
        return {each for change in found if change for each in change.changes}

    def change(self, budget: Budget, *, paced: bool = False) -> PendingChange | None:
        """Return what the budget holds, or with `paced` all that waits for it."""
        covered, found, waits = set(), defaultdict[tuple[ObjectKey, str], set[str]](set), False
        for key, pending in self._pending.items():
            for node, each in pending.of(budget):
                waits |= paced or _waits(budget, key, each)
                # A new approval replaces the last, so it must cover what that one did.
                if paced or budget.holds(each.change) or budget.approves(each, str(key)):
                    covered.add(each)
                    found[key, node].add(each.key.name)
        if not waits:
            return None
        changes = [
            change
            for (key, node), keys in found.items()
            for change, holder in self._found[key].changes[node]
            if change.key in keys or budget.name in (change.source, holder)
        ]
        changes.sort(key=lambda change: change[:4])
        # An ID works once, so the same change, made again, gets the next ceiling.
        ids = (change_id(budget.rule.spec, covered, nodes) for nodes in count(len(found)))
        used = budget.stored.ended.changes
        unused = next(each for each in ids if parse_change(each).id not in used)
        return PendingChange(unused, len(found), changes)

    def waits_for(self, source: str) -> list[str]:
        stopped_by = {key: each.stopped_by for key, each in self._reviews.items()}
        return self._budgets.waits_for(source, stopped_by)


def _waits(budget: Budget, cluster: ObjectKey, change: Disruption) -> bool:
    return budget.holds(change.change) and not budget.approves(change, str(cluster))
