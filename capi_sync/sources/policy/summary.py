"""A policy's status in all clusters, summed into its counts and its Ready condition."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.meta import ObjectKey
from capi_sync.api.text import count
from capi_sync.sources.policy.node_status import PolicyNodeStatus, SyncState
from capi_sync.sources.policy.prepared import EffectiveMode, Policy, flaws

_MAX_MESSAGE = 1000


class Tally(NamedTuple):
    """How a policy stands on one cluster's Nodes."""

    matched: int
    synced: int
    conflicted: int
    pending: int
    explained: Mapping[SyncState, tuple[str, str, int]]
    """Of the Nodes that have a message: the first, its message, and how many there are."""


def tally(statuses: Mapping[str, PolicyNodeStatus]) -> Tally:
    matched = synced = conflicted = pending = 0
    # Most Nodes stand alike.
    for status, nodes in Counter(statuses.values()).items():
        pending += nodes if status.progress == SyncState.PENDING else 0
        if status.matched:
            matched += nodes
            synced += nodes if status.progress <= SyncState.SHARED else 0
            conflicted += nodes if status.progress == SyncState.CONFLICT else 0
    messages = defaultdict[SyncState, list[tuple[str, str]]](list)
    for node, status in statuses.items():
        if status.message:
            messages[status.progress].append((node, status.message))
    explained = {state: (*min(found), len(found)) for state, found in messages.items()}
    return Tally(matched, synced, conflicted, pending, explained)


@dataclass(frozen=True)
class ClusterReport:
    cluster: ObjectKey
    statuses: dict[str, PolicyNodeStatus] = field(default_factory=dict)
    """By Node."""
    decided: bool = True
    unreachable: bool = False
    failure: str = ""
    tally: Tally | None = None
    """Of its statuses, if the caller has kept that."""


_Examples = list[tuple[str, str, int]]
"""For each cluster, a Node with its message, and the number of Nodes that it stands for."""
Reports = defaultdict[str, dict[ObjectKey, ClusterReport]]
"""By policy, then by cluster."""


def add_reports(
    reports: Reports, cluster: ObjectKey, node: str, statuses: Mapping[str, PolicyNodeStatus]
) -> None:
    for policy, status in statuses.items():
        reports[policy].setdefault(cluster, ClusterReport(cluster)).statuses[node] = status


class PolicySummary(NamedTuple):
    matched: int
    synced: int
    conflicted: int
    unreachable: int
    reason: str
    message: str

    @property
    def ready(self) -> bool:
        return self.reason == "Synced"


def summarize(
    policy: Policy,
    reports: Sequence[ClusterReport],
    waits_for: Sequence[str] = (),
    held: tuple[str, str] | None = None,
    deletion: str = "",
) -> PolicySummary:
    """Messages hold no times and pick their example by name, so they change only with the facts.

    `held` is the reason and the message of a hold, and `deletion` the name of the change that
    deletes it.
    """
    matched = synced = conflicted = pending = 0
    explained: dict[SyncState, _Examples] = {}
    own = policy.object.metadata.namespace
    for report in reports:
        found = report.tally or tally(report.statuses)
        matched, synced = matched + found.matched, synced + found.synced
        conflicted, pending = conflicted + found.conflicted, pending + found.pending
        for state, (node, words, nodes) in found.explained.items():
            cluster = report.cluster.name if report.cluster.namespace == own else report.cluster
            explained.setdefault(state, []).append((f"{cluster}/{node}", words, nodes))
    unreachable = sorted(str(report.cluster) for report in reports if report.unreachable)
    flaw = next((message for _, message in flaws(policy)), None)

    if held:
        reason, message = held
    elif SyncState.CONFLICT in explained:
        reason, message = "Conflict", _example(explained[SyncState.CONFLICT])
    elif flaw or SyncState.INVALID in explained:
        reason, message = "InvalidValue", flaw or _example(explained[SyncState.INVALID])
    elif unreachable:
        why = next(each.failure for each in reports if str(each.cluster) == unreachable[0])
        reason = "Unreachable"
        message = f"cannot reach {_first(unreachable)}" + (f": {why}" if why else "")
    elif policy.mode is EffectiveMode.PAUSED and policy.object.metadata.deletion_timestamp:
        reason = "Progressing"
        message = "Paused: to finish deleting it, set mode: Enforce or deletionPolicy: Orphan"
    elif pending or waits_for:
        reason, message = "Progressing", _pending(policy, pending, explained.get(SyncState.PENDING))
        message += f"; waiting for {' and '.join(waits_for)}" if waits_for else ""
    elif not all(report.decided for report in reports) or policy.mode is EffectiveMode.STARTING:
        reason, message = "Progressing", "deciding which Nodes change"
    else:
        reason, message = "Synced", f"on {count(matched, 'Node')}" if matched else "matches no Node"
        if SyncState.SHARED in explained:
            message += f"; {_example(explained[SyncState.SHARED])}, with the same value"
    if deletion and policy.mode is EffectiveMode.DELETE and (held or waits_for):
        way_back = f"; to keep the policy, run: capi-sync undo {deletion}"
        message = message[: _MAX_MESSAGE - len(way_back)] + way_back
    return PolicySummary(
        matched, synced, conflicted, len(unreachable), reason, message[:_MAX_MESSAGE]
    )


def _pending(policy: Policy, nodes: int, stuck: _Examples | None) -> str:
    amount = count(nodes, "Node")
    if policy.mode is EffectiveMode.DRY_RUN:
        return f"DryRun: enforcing it would change {amount}"
    if policy.mode is EffectiveMode.PAUSED:
        return f"Paused: resuming it would change {amount}"
    return f"{amount} to go; {_example(stuck)}" if stuck else f"{amount} to go"


def _example(examples: _Examples) -> str:
    name, message, _ = min(examples)
    return f"{message} on {name}{_more(sum(nodes for _, _, nodes in examples))}"


def _first(names: Sequence[str]) -> str:
    return f"{min(names, default='a cluster')}{_more(len(names))}"


def _more(total: int) -> str:
    return f" and {total - 1} more" if total > 1 else ""
