"""Whether a change is due in a cluster, going by the steps of the clusters in earlier stages.

A cluster that has not said that the change has passed it holds up every later stage. So an outage
or a lost annotation can only make a change wait.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Protocol

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.duration import format_duration
from capi_sync.api.meta import ObjectKey
from capi_sync.api.text import some
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Change
from capi_sync.disruption.rule import scope_of
from capi_sync.disruption.steps import Step
from capi_sync.disruption.stored import cluster_key

_GONE = "{} has gone before it passed, and is waited for ten minutes"


class Connections(Protocol):
    """What only the manager knows of the clusters."""

    def local(self) -> Cluster | None: ...

    def is_down(self, cluster: ObjectKey) -> bool:
        """Whether this process has tried to connect, and has failed."""

    def never_started(self, cluster: Cluster) -> bool: ...


def all_clusters(budgets: Budgets, connections: Connections) -> Iterator[Cluster]:
    """Yield those of all shards."""
    yield from (each for each in budgets.clusters if each.metadata.deletion_timestamp is None)
    yield from filter(None, [connections.local()])


def stage_for(budget: Budget, cluster: Cluster, step: Step | None) -> int | None:
    """A cluster that has got a change stays answerable for it, even if it is then relabelled."""
    stage = budget.stage_of(cluster)
    if step and step.touched and step.phase != "passed" and step.stage < len(budget.rule.stages):
        return step.stage if stage is None else min(stage, step.stage)
    return stage


def contradiction(budgets: Budgets, clusters: Iterable[Cluster]) -> list[str]:
    """Return the budgets whose stages together make some cluster wait for itself."""
    if len(staged := [each for each in budgets if each.rule.stages]) < 2:
        return []
    # A budget's name with a number stands for the moment at which that stage has passed.
    order = TopologicalSorter[ObjectKey | tuple[str, int]]()
    for cluster, budget in itertools.product(clusters, staged):
        if (stage := budget.stage_of(cluster)) is not None:
            order.add(cluster.key, *((budget.name, earlier) for earlier in range(stage)))
            order.add((budget.name, stage), cluster.key)
    try:
        order.prepare()
    except CycleError as error:
        return sorted({each[0] for each in error.args[1] if not isinstance(each, ObjectKey)})
    return []


def about_contradiction(names: Sequence[str]) -> str:
    return f"the stages of {' and '.join(names)} put clusters in opposite orders. Mend one of them"


def stage_wait(budgets: Budgets, connections: Connections, budget: Budget, asker: Step) -> str:
    """Say which earlier stage a waiting step waits for, and why. Return nothing if it is due.

    The words name few clusters, since each change of them wakes all that wait.
    """
    if not asker.stage:
        return ""
    change, steps = asker.change, budget.entries.steps.get(asker.change.subject, {})
    found: dict[tuple[int, int, str], list[str]] = {}
    names = {name for name, step in steps.items() if step.stage < asker.stage}
    names.update(budgets.staged_before(budget, asker.stage))
    local = {str(each.key): each for each in filter(None, [connections.local()])}
    for name in names.union(local):
        cluster, step = local.get(name) or budgets.clusters.get(cluster_key(name)), steps.get(name)
        if cluster is None or cluster.metadata.deletion_timestamp:
            # It may be on its way from another management cluster.
            last = min(asker.stage, len(budget.rule.stages))
            if step and step.phase != "passed" and step.stage < last:
                found.setdefault((step.stage, 0, _GONE), []).append(name)
            continue
        if (stage := stage_for(budget, cluster, step)) is None or stage >= asker.stage:
            continue
        step = step if step is None or budgets.is_current(step.change) else None
        if step and step.phase == "passed" and step.round >= asker.round:
            continue
        if step or _may_touch(budgets, connections, cluster, change):
            why = _why(budget, connections, cluster, stage, step)
            found.setdefault((stage, *why), []).append(name)
    if not found:
        return ""
    stage, _, words = first = min(found)
    words = words.replace("{}", some(sorted(found[first]), 2), 1)
    if budget.name in (opposed := contradiction(budgets, all_clusters(budgets, connections))):
        words = about_contradiction(opposed)
    words += ", and the budget is deleted once that is over" * budget.rule.deleted
    return f"stage {budget.rule.stages[stage].name} of {budget.name}: {words}"


def _may_touch(
    budgets: Budgets, connections: Connections, cluster: Cluster, change: Change
) -> bool:
    if not cluster.paused and connections.never_started(cluster):
        return False
    if (policy := budgets.get(change.subject)) and not policy.rule.reaches(cluster.key):
        return False
    if policy is None or not policy.is_unfinished:
        return (
            True  # It is no edit, so the cluster's own labels or Machines may be about to change.
        )
    # Where an edit is done, it may have just taken the policy's last keys away.
    is_done = bool(policy.entries.of(str(cluster.key)).spec)
    selects = scope_of(policy.object, policy.rule.reaches_all).selects(cluster)
    return selects or is_done or policy.is_edited_in(cluster)


def _why(
    budget: Budget, connections: Connections, cluster: Cluster, stage: int, step: Step | None
) -> tuple[int, str]:
    """Return a rank, the most telling first, and words with a place for the clusters' names."""
    if cluster.paused:
        return 0, "{} is paused"
    if connections.is_down(cluster.key):
        return 1, "{} is unreachable"
    if step and step.trouble:
        return 2, f"in {{}}, {step.trouble}"
    if step is None or step.phase == "passed":
        return 3, "{} has not answered yet, which it cannot while it or its shard is down"
    if step.phase == "waiting":
        return 4, "its Nodes are not all changed yet"
    soak = budget.rule.stages[stage].soak if step.touched else 0
    return 5, f"it soaks for {format_duration(soak)}" if soak else "its health is being checked"
