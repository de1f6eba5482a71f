"""What the manager's gate would do with the changes that a command has found."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from capi_sync.api.meta import ObjectKey
from capi_sync.decision.stock import synced_by_stock
from capi_sync.disruption.approval import change_id, parse_change
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.review import Review
from capi_sync.fleet.assessment import Assessment
from capi_sync.operations.reader import FleetReader, Visit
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


class Forecast:
    def __init__(self, reader: FleetReader, reports: Reports) -> None:
        self._reader, self._limits, self._reports = reader, reader.limits, reports
        self.by_stock: set[str] = set()
        """The keys whose change counts, but which stock Cluster API writes whatever we hold."""
        self._complete: dict[ObjectKey, bool] = {}
        self._changes: defaultdict[tuple[ObjectKey, str], list[tuple[KeyChange, str | None]]]
        self._changes = defaultdict(list)
        """By cluster and Node, each with the source that the ledger names."""
        self._reviews: dict[ObjectKey, Review] = {}

    def add_cluster(self, visit: Visit) -> None:
        key, names = visit.cluster.key, [node.metadata.name for node in visit.workload.nodes]

        def population(budget: str) -> Collection[str]:
            report = (
                self._reports[budget].get(key) if self._limits.budgets[budget].is_policy else None
            )
            return report.statuses.keys() if report else names

        self._limits.queues[key].population = population
        self._complete[key] = visit.fleet.sees_all_changes(visit.cluster, visit.workload)

    def add_node(self, assessment: Assessment) -> None:
        plan, now = assessment.plan, self._reader.now()
        key, node = plan.context.cluster.key, plan.context.node
        if counted := self._limits.disruptions(plan, now):
            self._limits.queues[key].wait(
                node.metadata.name, frozenset(counted), bool(assessment.blocked), now
            )
            self.by_stock.update(
                str(each.key) for each in counted if synced_by_stock(node, each.key)
            )
            for each in plan.decision.changes:
                change = KeyChange.of(key, node.metadata.name, each)
                self._changes[key, node.metadata.name].append((change, each.old_claim))

    def run(self) -> None:
        now = self._reader.now()
        for key, complete in sorted(self._complete.items()):
            if cluster := self._reader.fleet.cluster(key):
                self._reviews[key] = Review(self._limits, cluster, now, complete)
        # An approval is for so many Nodes in all clusters, so each must have claimed its share.
        for review in self._reviews.values():
            review.claim()
        for review in self._reviews.values():
            review.run()

    def held(self) -> Iterator[Held]:
        for budget in self._limits.budgets.values():
            if not budget.held or (change := self.change(budget)) is None:
                continue
            name = str(budget.object.key)
            policy, other = (name, "") if budget.is_policy else ("", name)
            for key, review in self._reviews.items():
                pending = review.pending.get(budget.name, {})
                if nodes := {
                    node
                    for by_node in pending.values()
                    for node, each in by_node.items()
                    if self._waits(budget, key, each)
                }:
                    limit = review.limits[budget.name] or 0
                    yield Held(policy, str(key), len(nodes), limit, change.id, other)

    def change(self, budget: Budget, *, paced: bool = False) -> PendingChange | None:
        """Return what the budget holds, or with `paced` all that waits for it."""
        covered, found, waits = set(), defaultdict[tuple[ObjectKey, str], set[str]](set), False
        for key, review in self._reviews.items():
            for nodes in review.pending.get(budget.name, {}).values():
                for node, each in nodes.items():
                    waits |= paced or self._waits(budget, key, each)
                    # A new approval replaces the last, so it must cover what that one did.
                    if paced or budget.holds(each.change) or budget.approves(each, str(key)):
                        covered.add(each)
                        found[key, node].add(each.key.name)
        changes = [
            change
            for where, keys in found.items()
            for change, holder in self._changes[where]
            if change.key in keys or budget.name in (change.source, holder)
        ]
        changes.sort(key=lambda change: change[:4])
        if not waits:
            return None
        # An ID works once, so the same change, made again, gets the next ceiling.
        ids = (change_id(budget.spec, covered, nodes) for nodes in count(len(found)))
        unused = next(each for each in ids if not budget.has_used(parse_change(each)))
        return PendingChange(unused, len(found), changes)

    def _waits(self, budget: Budget, cluster: ObjectKey, change: Disruption) -> bool:
        return budget.holds(change.change) and not budget.approves(change, str(cluster))
