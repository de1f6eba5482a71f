"""What the manager would hold of the changes that a command has found.

It runs the manager's own review, once for each cluster. The claims and holds that this gives go
into the command's copy of the budgets, which is never stored.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.stock import synced_by_stock
from capi_sync.disruption.approval import change_id, parse_change
from capi_sync.disruption.budget import UNHEALTHY, Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Change, Disruption, Harm
from capi_sync.disruption.exemptions import sort_changes
from capi_sync.disruption.gate import holds
from capi_sync.disruption.marks import Marks
from capi_sync.disruption.review import (
    Ask,
    Asking,
    ClusterReview,
    Pending,
    Situation,
    claims,
    concerns,
    review,
)
from capi_sync.disruption.rule import Rule
from capi_sync.fleet.assessment import Assessment
from capi_sync.fleet.verdicts import (
    MAY_HARM,
    able_nodes,
    asked_by_pools,
    judge,
    nodes_to_read,
    of_nodes,
)
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.order import Order, Share, order_of
from capi_sync.operations.reader import Visit
from capi_sync.operations.records import KeyChange
from capi_sync.sources.policy.summary import Reports


class Held(NamedTuple):
    """The changes in one cluster that a budget holds, and that one ID approves."""

    policy: str
    """Empty for a NodeChangeBudget."""
    cluster: str
    nodes: int
    limit: int
    change: str
    """The ID that approves them, with those in the other clusters."""
    budget: str
    """Empty for a policy."""
    why: str = ""
    """A few words on what the worst of them would do."""
    name: str = ""
    """That one's name as a NodeChange."""
    also: tuple[str, ...] = ()
    """The names of the other changes that the ID approves."""


@dataclass(frozen=True)
class PendingChange:
    """All that one approval would let through."""

    id: str
    nodes: int
    changes: list[KeyChange]
    parts: frozenset[Change] = frozenset()
    shown: str = ""
    """The ID of these changes alone. The other also covers what is approved already."""
    policies: Mapping[str, int] = field(default_factory=dict)
    """The generation of each policy whose edit it covers."""


@dataclass
class _Found:
    """What is kept of one cluster after its visit."""

    cluster: Cluster
    complete: bool
    nodes: Collection[str]
    marks: Marks
    asking: dict[str, Asking] = field(default_factory=dict)
    changes: dict[tuple[str, Disruption], KeyChange] = field(default_factory=dict)
    blind: str = ""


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
        names = able_nodes(visit.fleet, cluster.key, visit.workload.nodes)
        self._found[cluster.key] = _Found(cluster, complete, names, marks)

    def add_node(self, assessment: Assessment) -> None:
        plan = assessment.plan
        _, _, asking, late = sort_changes(self._budgets, plan, self._now(), None)
        if not asking:
            return
        key, node = plan.context.cluster.key, plan.context.node
        found, name = self._found[key], node.metadata.name
        found.asking[name] = Asking(frozenset(asking.values()), bool(assessment.blocked), late)
        for each in plan.decision.changes:
            if each.key in asking:
                found.changes[name, asking[each.key]] = KeyChange.of(key, name, each)

    async def judge(self, visit: Visit) -> None:
        """Call this after the cluster's last Node."""
        cluster, budgets, found = visit.cluster, self._budgets, self._found[visit.cluster.key]
        edits = budgets.edited_in(cluster)
        for name, changes in asked_by_pools(visit.fleet, cluster, visit.workload, edits).items():
            if changes:
                found.asking[name] = Asking(changes, paused=cluster.paused, pool=True)
        asked = {
            name: changes
            for name, each in found.asking.items()
            if not each.paused
            if (changes := frozenset(filter(partial(budgets.needs_verdict, cluster), each.changes)))
        }
        others = {name: each.changes for name, each in found.asking.items() if not each.paused}
        read = nodes_to_read(asked)
        pods = ClusterPods() if read is None else await visit.read_pods()
        found.blind = pods.unread[0] if pods.fit_unread else ""
        harms = defaultdict[str, dict[Disruption, Harm]](dict)
        # The manager reads the Pods of only some Nodes, and judges the rest by the templates.
        nodes, on = read or set(), partial(judge, visit.fleet, cluster, visit.workload)
        verdicts = list(on(asked, others, of_nodes(pods, nodes), nodes))
        if more := {node for each in verdicts for node in each.unread}:
            verdicts = list(on(asked, others, of_nodes(pods, nodes | more), nodes | more))
        for verdict in verdicts:
            for name, own in verdict.harms.items():
                harms[name] |= own
        found.asking |= {
            name: found.asking[name]._replace(harms=own) for name, own in harms.items()
        }
        for name, each in found.changes:
            node = visit.workload.nodes.get(ObjectKey("", name))
            if node and synced_by_stock(node, each.key):
                charge = budgets.charge(cluster, each, harms[name].get(each, Harm()))
                self.by_stock.update([str(each.key)] * bool(charge.counts or charge.strands))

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
            return report.statuses.keys() & found.nodes if report else found.nodes

        found.marks.forget_unless(partial(self._budgets.still_counts, now=now))
        pending = Pending(self._budgets, found.cluster, found.asking, now)
        return Situation(
            str(found.cluster.key),
            pending,
            found.marks,
            population,
            found.complete,
            blind=found.blind,
        )

    def held(self, among: Set[KeyChange] | None = None) -> Iterator[Held]:
        """With `among`, an ID approves only these, and the rest of the edits that they are in."""
        for budget in (each for each in self._budgets if each.held):
            waiting = {
                key: [
                    each
                    for each in pending.of(budget)
                    if _holds_back(budget, each) and self._is_waiting(budget, key, each, among)
                ]
                for key, pending in self._pending.items()
            }
            parts = {each.change.part_of for asks in waiting.values() for each in asks}
            for group in _approved_together(budget, parts) if among is None else [parts]:
                yield from self._held(budget, group, waiting, among)

    def _held(
        self,
        budget: Budget,
        group: Set[Change],
        waiting: Mapping[ObjectKey, list[Ask]],
        among: Set[KeyChange] | None,
    ) -> Iterator[Held]:
        change, name = self.change(budget, only=group, among=among), str(budget.rule.key)
        policy, other = (name, "") if budget.rule.source else ("", name)
        names = {part: self._budgets.name_of(part) for part in group}
        for key, found in waiting.items():
            if change and (asks := [each for each in found if each.change.part_of in group]):
                result, nodes = self._reviews[key], len({each.node for each in asks})
                parts = sorted({each.change.part_of for each in asks})
                worst = max(parts, key=lambda part: _badness(result.why.get(part, "")))
                limit, why = result.limits[budget.name] or 0, result.why.get(worst, "")
                also = tuple(sorted(names[each] for each in group - {worst}))
                yield Held(
                    policy, str(key), nodes, limit, change.id, other, why, names[worst], also
                )

    def _is_waiting(
        self, budget: Budget, cluster: ObjectKey, ask: Ask, among: Set[KeyChange] | None
    ) -> bool:
        shown = among is None or self._found[cluster].changes.get(ask[:2]) in among
        return shown and _waits(budget, cluster, ask)

    def held_changes(self) -> set[KeyChange]:
        found = (self.change(each) for each in self._budgets if each.held)
        return {each for change in found if change for each in change.changes}

    def holders(self) -> dict[Change, set[str]]:
        """Return each change that is held, with the budgets whose approval it needs."""
        found = defaultdict[Change, set[str]](set)
        for each in self._reviews.values():
            for change, names in each.held_by.items():
                found[change].update(filter(self._budgets.get, names))
        for budget in self._budgets:
            for change in filter(self._budgets.is_current, budget.halted):
                found[change].add(budget.name)
        return {change: names for change, names in found.items() if names}

    def parts(self) -> set[Change]:
        return {change for each in self._pending.values() for change in each.asked}

    def why(self, change: Change) -> str:
        """Say in a few words what a held change would do where it is worst."""
        if unwell := max(each.unhealthy(change) for each in self._budgets):
            return f"{UNHEALTHY}: {unwell}"
        found = (each.why.get(change, "") for each in self._reviews.values())
        return max(found, key=_badness, default="")

    def pending_changes(self, part: Change) -> list[KeyChange]:
        found = (each.changes.items() for each in self._found.values())
        changes = [change for items in found for (_, e), change in items if e.part_of == part]
        return sorted(changes, key=lambda change: change[:4])

    def change(
        self,
        budget: Budget,
        *,
        paced: bool = False,
        only: Collection[Change] | None = None,
        among: Set[KeyChange] | None = None,
        unseen: Iterable[Change] = (),
        unseen_nodes: int = 0,
    ) -> PendingChange | None:
        """Return what the budget holds, or with `paced` all that waits for it.

        `only` and `among` narrow that. The `unseen` changes are in clusters that were not read.
        """
        asks = [
            (key, each) for key, pending in self._pending.items() for each in pending.of(budget)
        ]
        wanted = [
            (key, each)
            for key, each in asks
            if only is None or each.change.part_of in only
            if self._is_waiting(budget, key, each, among) or (paced and _is_paced(budget, each))
        ]
        halts = [step for _, step in budget.halts if only is None or step.change in only]
        if not (wanted or unseen_nodes or halts):
            return None
        # An edit goes whole, and so does a policy on each Node.
        parts = {each.change.part_of for _, each in wanted} | {each.change for each in halts}
        edits = {each.change.part_of for _, each in wanted if each.change.cause == "edit"}
        on = {(key, each.node, each.change.part_of) for key, each in wanted}
        shown = [
            (k, e)
            for k, e in asks
            if e.change.part_of in edits or (k, e.node, e.change.part_of) in on
        ]
        # A new approval replaces the last, so it must cover what that one did.
        covered = shown + [
            (key, each) for key, each in asks if budget.approves(each.change, str(key))
        ]
        # Pods move, so a Node that has none now may count by the time that its turn comes.
        nodes = unseen_nodes + len(
            {
                (key, each.node)
                for key, each in covered
                if _is_paced(budget, each)
                or (budget.rule.judges_pods and each.change.kind in MAY_HARM)
            }
        )
        found = (self._found[key].changes.get((each.node, each.change)) for key, each in shown)
        changes = sorted(filter(None, found), key=lambda change: change[:4])
        # An ID works once, so the same change, made again, gets the next ceiling.
        listed, unseen = [(str(key), each.change) for key, each in covered], list(unseen)
        ids = (change_id(budget.rule, listed, most, unseen, halts) for most in count(max(nodes, 1)))
        used = budget.stored.ended.changes
        unused = next(each for each in ids if parse_change(each).id not in used)
        own = [(str(key), each.change) for key, each in shown]
        alone = change_id(budget.rule, own, max(nodes, 1), unseen, halts)
        edited = {*unseen, *(each.part_of for _, each in listed if each.cause == "edit")}
        policies = filter(None, (self._budgets.get(each.subject) for each in edited))
        generations = {each.name: each.object.metadata.generation for each in policies}
        return PendingChange(unused, max(nodes, 1), changes, frozenset(parts), alone, generations)

    def order(self, changes: Iterable[KeyChange]) -> Order:
        """Return the order in which some of the changes would be made."""
        wanted, shares = set(changes), []
        for key, pending in self._pending.items():
            found, bases = self._found[key], self._reviews[key].batch_bases
            for budget in pending.budgets:
                asks = [e for e in pending.of(budget) if found.changes.get(e[:2]) in wanted]
                batch = budget.rule.batch and budget.rule.batch.of(bases.get(budget.name, 0))
                shares.append(Share(found.cluster, budget, asks, batch))
        return order_of(shares)

    def waits_for(self, source: str) -> list[str]:
        return self._budgets.waits_for(source, {k: e.waits_for for k, e in self._reviews.items()})


def _approved_together(budget: Budget, parts: Set[Change]) -> Iterable[set[Change]]:
    """An object has room for one ID, so all that a plan is the first to see held must share one.

    What is held already may be another team's mistake. There each policy and each feature rule has
    an ID of its own, and the Machines' keys have one between them.
    """
    known = budget.halted.union(*(each.changes for each in budget.stored.entries.values()))
    groups = defaultdict[str | None, set[Change]](set)
    for each in parts:
        source = each.subject if each.version else ""
        groups[source if each in known else None].add(each)
    return groups.values()


def _badness(why: str) -> tuple[bool, str]:
    return why.startswith("would strand"), why


def _is_paced(budget: Budget, ask: Ask) -> bool:
    return concerns(budget, ask.charge) or ask.charge.waits_for(budget.name, ask.change)


def _holds_back(budget: Budget, ask: Ask) -> bool:
    return concerns(budget, ask.charge) or ask.change.part_of in budget.halted


def _waits(budget: Budget, cluster: ObjectKey, ask: Ask) -> bool:
    if ask.change.part_of in budget.halted:
        return not budget.hurries(ask.change, str(cluster))
    held = holds(budget.entries.held.keys(), ask.change, counts=concerns(budget, ask.charge))
    return held and budget.rule.can_hold and not budget.approves(ask.change, str(cluster))
