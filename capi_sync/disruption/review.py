"""One run of a cluster's gate, with what comes before and after it.

Before it, the cluster claims its share of each approval. After it, the holds that the cluster
causes begin or end, and the Nodes that may go get their places.
"""

import math
from collections.abc import Collection
from operator import attrgetter
from typing import Any

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.text import count
from capi_sync.disruption.budget import Budget, Notice
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.gate import EVERYTHING, WINDOW, Terms, Usage, Waiting, gate
from capi_sync.disruption.queue import Place
from capi_sync.disruption.stored import Entry

CLOSED = "budgets that cannot be read"
"""Stands in for them, and lets nothing through."""
SHORTEST_PLACE = 5.0
"""Seconds that a place lasts even if batches are shorter, since a write may need live reads."""
GIT_PATIENCE = WINDOW
"""Seconds for which an approval from Git waits for more of its change, which may come in parts."""

_VERBS = {
    "LabelChanged": "change {} on",
    "LabelRemoved": "remove {} from",
    "TaintRemoved": "remove the taint {} from",
    "NoExecuteAdded": "add the taint {} to",
    "NoScheduleAdded": "add the taint {} to",
    "ResourceReduced": "reduce {} on",
}


class Review:
    def __init__(self, limits: Any, cluster: Cluster, now: float, complete: bool) -> None:
        self._limits, self._now = limits, now
        self._complete = complete and not cluster.paused and not limits.closed(cluster.key)
        self._cluster, self._queue = str(cluster.key), limits.queues[cluster.key]
        self._queue.begin_review(now, lambda name, mark: limits.counts(name, mark, now))
        self._waiting: list[Waiting] = []
        self.pending: dict[str, dict[str, dict[str, Disruption]]] = {}
        """By budget, change and Node. Paused Nodes are not here."""
        self.limits: dict[str, int | None] = {}
        """By budget, in Nodes. It is filled by `run`."""
        self._paused: dict[str, set[Disruption]] = {}
        """By budget, the changes that wait on paused Nodes."""
        touched: dict[Disruption, list[str]] = {}
        for node, known in self._queue.waiting.items():
            changes = {}
            for each in sorted(known.changes, key=attrgetter("change")):
                if each not in touched:
                    touched[each] = limits.touched(cluster, each)
                changes[each] = touched[each]
                for name in touched[each]:
                    if known.paused:
                        self._paused.setdefault(name, set()).add(each)
                    else:
                        self.pending.setdefault(name, {}).setdefault(each.change, {})[node] = each
            if not known.paused:
                ready = now >= known.not_before and node not in self._queue.places
                self._waiting.append(Waiting(node, changes, ready))
        self._budgets = [
            budget
            for name, budget in limits.budgets.items()
            if name in self.pending
            or self._cluster in budget.own
            or self._cluster in budget.waiting
        ]

    def run(self) -> tuple[list[str], float]:
        queue, now = self._queue, self._now
        self.claim()
        usage = queue.usage([CLOSED, *(each.name for each in self._budgets)], now)
        terms = {each.name: self.terms(each, usage[each.name]) for each in self._budgets}
        terms[CLOSED] = Terms(batch=0, not_before=math.inf)
        queue.batch_bases = {
            name: n for name, n in queue.batch_bases.items() if name in self.pending
        }
        admission = gate(self._waiting, terms, usage, now)
        for source in queue.stopped_by.keys() | admission.stopped_by.keys():
            policy = self._limits.budgets.get(source)
            if policy and queue.stopped_by.get(source) != admission.stopped_by.get(source):
                self._limits.listener.store(policy)
        queue.stopped_by = admission.stopped_by
        queue.pending = {
            name: len(set[str]().union(*by.values())) for name, by in self.pending.items()
        }
        self.limits = {name: each.limit for name, each in terms.items()}
        for budget in self._budgets:
            self._hold(budget, terms[budget.name], admission.overruns.get(budget.name, ()))

        for node, changes in admission.going.items():
            paced = [
                terms[name].interval
                for names in changes.values()
                for name in names
                if terms[name].batch
            ]
            queue.places[node] = Place(
                changes, now + max(min(paced, default=math.inf), SHORTEST_PLACE)
            )
        times = [each.not_before for each in queue.waiting.values()]
        times += [place.until for place in queue.places.values()]
        times += [each.last_progress + GIT_PATIENCE for each in self._budgets if each.approval]
        return list(admission.going), min([admission.again_at, *(at for at in times if at > now)])

    def claim(self) -> None:
        """Take this cluster's share of each approval: the Nodes that it has covered or will."""
        for budget in self._budgets:
            entry = self._entry(budget)
            if (approval := budget.approval) is None or entry.finished:
                continue
            marks = self._queue.marks.items()
            nodes = {
                node
                for node, each in marks
                if budget.name in each and each[budget.name].approval == approval.id
            }
            covered = self._covered(budget)
            nodes.update(node for node, _ in covered)
            if not (claimed := max(entry.claimed, len(nodes))):
                continue
            paused = any(
                budget.approves(each, self._cluster) for each in self._paused.get(budget.name, ())
            )
            if covered:
                budget.last_progress = self._now
            elsewhere = sum(each.claimed for each in budget.claims) - entry.claimed
            more_may_come = (
                approval.generation is None
                and claimed + elsewhere < approval.nodes
                and self._now < budget.last_progress + GIT_PATIENCE
            )
            finished = self._complete and not (covered or paused or more_may_come)
            first = not budget.claims
            self._put(budget, entry, approval=approval.id, claimed=claimed, finished=finished)
            if first and budget.approval:
                speed = ", without waiting for batches" if approval.now else ""
                message = f"a change to at most {count(approval.nodes, 'Node')} is approved{speed}"
                self._limits.listener.notice(budget, Notice("Approved", message, warning=False))

    def _covered(self, budget: Budget) -> list[tuple[str, Disruption]]:
        """Return the pending changes that the budget's approval covers, each with its Node."""
        pending = self.pending.get(budget.name, {}) if budget.approval else {}
        return [
            (node, each)
            for nodes in pending.values()
            for node, each in nodes.items()
            if budget.approves(each, self._cluster)
        ]

    def terms(self, budget: Budget, usage: Usage) -> Terms:
        queue = self._queue
        population = queue.population(budget.name)
        size = len(population)
        if budget.is_policy:
            # A Node that has lost a policy's last key is still one of its Nodes.
            size += sum(
                self._now - at < WINDOW and n not in population for n, at in usage.disrupted.items()
            )
        base = queue.batch_bases[budget.name] = max(size, queue.batch_bases.get(budget.name, 0))
        # Whoever served the cluster before may have sent writes that have not landed yet.
        alone = self._limits.preview or self._cluster in budget.new_in
        return Terms(
            limit=budget.node_count(budget.limit, size),
            batch=budget.node_count(budget.batch, base, batch=True),
            interval=budget.interval,
            per_change=not budget.is_policy,
            held=budget.held,
            approved={each for _, each in self._covered(budget)},
            approval_stored=self._limits.preview or budget.claim_is_stored(self._cluster),
            skips_batches=budget.approval is not None and budget.approval.now,
            not_before=-math.inf if alone else queue.taken_over_at + budget.interval,
        )

    def _hold(self, budget: Budget, terms: Terms, overrun: Collection[str]) -> None:
        entry, pending = self._entry(budget), self.pending.get(budget.name, {})
        let_go = terms.approved if terms.approval_stored else frozenset()
        asked = [each for nodes in pending.values() for each in nodes.values()]
        # A paused Node is no part of an approval, but does not keep up a hold that was approved.
        approved = {each.change for each in let_go}
        still = {each.change for each in asked if each not in let_go}
        still |= {each.change for each in self._paused.get(budget.name, ())} - approved
        held = {each for each in entry.held if each in still or (each == EVERYTHING and still)}
        if not self._complete and not let_go:
            held = set(entry.held)
        held.update(overrun)

        begins = not all(map(budget.holds, overrun))
        everywhere = budget.held.difference(entry.held).union(
            held, *(each.held for each in budget.entries if each.cluster != self._cluster)
        )
        waits = {
            change: left
            for change, nodes in pending.items()
            if (change in everywhere or EVERYTHING in everywhere)
            and (left := {n: each for n, each in nodes.items() if each not in terms.approved})
        }
        nodes = len({node for each in waits.values() for node in each})
        budget.waiting.pop(self._cluster, None)
        if nodes or (held and self._complete):
            budget.waiting[self._cluster] = nodes
        why = _describe(max(waits.values(), key=len).values()) if waits else entry.why
        counted = budget.waiting.get(self._cluster, entry.nodes)
        self._put(
            budget,
            entry,
            held=tuple(sorted(held)),
            nodes=counted if held else 0,
            why=why if held else "",
        )
        if begins:
            message = (
                f"{why} in {self._cluster}, past the limit of {terms.limit}. "
                f"Revert the change, or run: {approve_command(budget)}"
            )
            self._limits.listener.notice(budget, Notice("ApprovalRequired", message))

    def _entry(self, budget: Budget) -> Entry:
        return budget.own.get(self._cluster) or Entry(cluster=self._cluster)

    def _put(self, budget: Budget, entry: Entry, **fields: object) -> None:
        before, new = budget.standing, entry.model_copy(update=fields)
        if new != entry:
            budget.own[self._cluster] = new
            budget.recount()
        self._limits.changed(budget, before)
        self._limits.listener.store(budget)


def approve_command(budget: Budget) -> str:
    return f"capi-sync approve {'' if budget.is_policy else '--budget '}{budget.object.key}"


def _describe(changes: Collection[Disruption]) -> str:
    sources, first = sorted({each.source for each in changes}), next(iter(changes))
    who = sources[0] + (f" and {len(sources) - 1} more" if sources[1:] else "")
    return f"{who} would {_VERBS[first.kind].format(first.key.name)} {count(len(changes), 'Node')}"
