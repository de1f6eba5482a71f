"""The order in which clusters would get a plan's changes, and how long that takes at the least."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.change import NodeChange
from capi_sync.api.cluster_api import Cluster
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import Change
from capi_sync.disruption.review import Ask
from capi_sync.operations.records import KeyChange


class Share(NamedTuple):
    """What one cluster has to do under one budget."""

    cluster: Cluster
    budget: Budget
    asks: list[Ask]
    batch: int | None


class StageRow(NamedTuple):
    budget: str
    stage: str
    clusters: list[str]
    nodes: int
    soak: float
    """In seconds. It is 0 if no later stage has anything to do."""


@dataclass(frozen=True)
class Order:
    stages: list[StageRow] = field(default_factory=list)
    seconds: float = 0
    """With no wait for an approval, for health or for an eviction."""
    waits: list[str] = field(default_factory=list)
    """What the changes that are under way wait for now."""


def order_of(shares: Iterable[Share]) -> Order:
    batches = defaultdict[tuple[Change, str], float](float)
    staged = defaultdict[tuple[Budget, Change], dict[int, list[str]]](dict)
    nodes = defaultdict[tuple[Budget, int], set[tuple[str, str]]](set)
    for cluster, budget, asks, batch in shares:
        name, place = str(cluster.key), budget.stage_of(cluster)
        by_change = defaultdict[Change, list[Ask]](list)
        for each in asks:
            if budget.name in each.charge.watchers and not budget.hurries(each.change, name):
                by_change[each.change.part_of].append(each)
        for change, own in by_change.items():
            paced = len({each.node for each in own if budget.name in each.charge.counts})
            seconds = (paced - 1) // batch * budget.rule.interval if batch and paced else 0
            batches[change, name] = max(batches[change, name], seconds)
            if place is not None:
                staged[budget, change].setdefault(place, []).append(name)
                nodes[budget, place].update((name, each.node) for each in own)

    times = [_seconds(budget, change, own, batches) for (budget, change), own in staged.items()]
    rows = [
        StageRow(
            str(budget.rule.key),
            budget.rule.stage_name(place),
            sorted({cluster for cluster, _ in found}),
            len(found),
            budget.rule.stages[place].soak
            if any(b is budget and p > place for b, p in nodes)
            else 0,
        )
        for (budget, place), found in sorted(nodes.items(), key=lambda e: (e[0][0].name, e[0][1]))
    ]
    return Order(rows, max([0, *times, *batches.values()]))


def _seconds(
    budget: Budget,
    change: Change,
    clusters: Mapping[int, list[str]],
    batches: Mapping[tuple[Change, str], float],
) -> float:
    writing = sum(max(batches[change, name] for name in own) for own in clusters.values())
    return writing + sum(budget.rule.stages[place].soak for place in sorted(clusters)[:-1])


def current_waits(records: Iterable[NodeChange], changes: Iterable[KeyChange]) -> list[str]:
    sources, found = {each.source for each in changes}, []
    for record in records:
        status = record.status
        if status.phase == "Progressing" and status.why and record.spec.source in sources:
            soaks = sorted(
                each.why for each in status.clusters if each.phase == "Done" and each.why
            )
            more = f". That {soaks[-1]}" if soaks else ""
            found.append(f"Change {record.metadata.name} is under way, and {status.why}{more}.")
    return found
