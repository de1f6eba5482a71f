"""What the manager would change, and what a person should know before it does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import Rollout
from capi_sync.api.policy_status import PolicyStatus
from capi_sync.commands.daemon_sets import daemon_set_warnings
from capi_sync.commands.features import cluster_problems
from capi_sync.commands.fleet import Fleet, Unreached, Workload
from capi_sync.commands.records import KeyChange, KeyConflict, conflicts_of, some
from capi_sync.controllers.nfd.state import UNREADABLE
from capi_sync.planning.decision import Decision
from capi_sync.planning.intent import split_source_name
from capi_sync.planning.limits.disruption import causes, node_count
from capi_sync.planning.policy_status import Progress
from capi_sync.planning.sources.policy.prepared import EffectiveMode, Policy, flaws
from capi_sync.planning.summary import count

_WORTH_A_WARNING = ("InvalidValue", "LedgerDamaged", "RuleFailed")


class Held(NamedTuple):
    """A policy's disruptions in one cluster, which wait for `capi-sync approve`."""

    policy: str
    cluster: str
    nodes: int
    limit: int


@dataclass
class Preview:
    clusters: int = 0
    nodes: int = 0
    changes: list[KeyChange] = field(default_factory=list)
    conflicts: list[KeyConflict] = field(default_factory=list)
    unreachable: list[Unreached] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    limited: defaultdict[str, list[KeyChange]] = field(default_factory=lambda: defaultdict(list))
    """By policy, its changes to the Nodes that count against its limits."""
    blind: bool = False
    """Some cluster's features could not be read."""


async def preview(
    fleet: Fleet,
    about: Collection[ObjectKey] | None = None,
    clusters: Callable[[Cluster], bool] = lambda _: True,
) -> Preview:
    """`about` names the policies to warn of, if not all."""
    result = Preview()
    matched, pending = Counter[str](), Counter[str]()
    disruptions: list[Held] = []
    notes: defaultdict[str, list[str]] = defaultdict(list)

    async def visit(workload: Workload) -> None:
        cluster = workload.cluster.key
        population, disrupted = Counter[str](), Counter[str]()
        changing: list[Decision] = []
        for node, assessment in workload:
            plan, where = assessment.plan, f"{cluster}/{node}"
            result.nodes += 1
            result.conflicts += conflicts_of(plan)
            for name, status in assessment.statuses.items():
                population[name] += 1
                matched[name] += status.matched
                pending[name] += status.progress == Progress.PENDING
            if assessment.blocked:
                if plan.decision.changes or assessment.problems:
                    notes[f"nothing is written because {assessment.blocked}"].append(where)
                continue
            for problem in assessment.problems:
                if problem.reason in _WORTH_A_WARNING:
                    notes[problem.message].append(where)
            disrupted.update(assessment.limited)
            changing += [plan.decision] if plan.decision.changes else []
            for outcome in plan.decision.changes:
                result.changes.append(change := KeyChange.of(cluster, node, outcome))
                for name in causes(plan, outcome) & assessment.limited:
                    result.limited[name].append(change)
        for name, nodes in disrupted.items():
            rollout = (policy := fleet.planner.policies.get(name)) and policy.spec.rollout
            if (amount := (rollout or Rollout()).max_disrupted_nodes) is not None:
                limit = node_count(amount, population[name])
                disruptions.append(
                    Held(str(split_source_name(name)[1]), str(cluster), nodes, limit)
                )
        result.warnings.extend(await daemon_set_warnings(workload, changing))
        for problem in cluster_problems(workload.features):
            result.warnings.append(f"{cluster}: {problem.message}")
            result.blind |= problem.reason == UNREADABLE
        result.clusters += 1

    result.unreachable = await fleet.visit(visit, clusters)
    result.changes.sort(key=lambda change: change[:4])
    result.conflicts.sort(key=lambda conflict: conflict[:4])
    result.held = sorted(_held(fleet, disruptions))
    result.warnings.sort()
    for policy in fleet.planner.policies:
        if about is None or policy.object.key in about:
            complete = not result.unreachable
            found = _about(policy, fleet, matched[policy.name], pending[policy.name], complete)
            result.warnings += [f"policy {policy.object.key} {message}" for message in found]
    result.warnings += [
        f"policy {key} cannot be parsed, so its keys stay as they are: {item.reason}"
        for key, item in sorted(fleet.policies.quarantined.items())
    ]
    result.warnings += [f"{note}: {some(sorted(nodes))}" for note, nodes in sorted(notes.items())]
    return result


def _held(fleet: Fleet, disruptions: list[Held]) -> Iterator[Held]:
    """One cluster past the limit holds the policy everywhere, and so does an earlier hold."""
    waiting = {each.policy for each in disruptions if each.nodes > each.limit}
    for policy in fleet.policies:
        status = policy.status or PolicyStatus()
        if status.hold:
            waiting.add(str(policy.key))
        elif status.approval and status.approval.generation == policy.metadata.generation:
            waiting.discard(str(policy.key))
    return (each for each in disruptions if each.policy in waiting)


def _about(policy: Policy, fleet: Fleet, matched: int, pending: int, complete: bool) -> list[str]:
    messages = [f"has a mistake: {message}" for _, message in flaws(policy)]
    if policy.object.metadata.deletion_timestamp is not None:
        return messages
    if not matched:
        mismatches = [policy.cluster_mismatch(cluster) for cluster in fleet.clusters.values()]
        if all(mismatches):
            namespace = policy.object.metadata.namespace
            selective = next((each for each in mismatches if each and "Selector" in each), None)
            cause = selective or f"there is no Cluster in namespace {namespace}"
            messages.append(f"matches no Cluster: {cause}")
        else:
            reached = "" if complete else " in the clusters that were reached"
            messages.append(f"matches no Node{reached}. Check its selectors")
    if pending and policy.mode in (EffectiveMode.DRY_RUN, EffectiveMode.PAUSED):
        would = f"Enforce would change {count(pending, 'Node')}"
        messages.append(f"changes nothing in mode {policy.spec.mode}. {would}")
    return messages
