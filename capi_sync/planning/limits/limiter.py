"""One policy's disruption limit across its clusters: the hold, the approval and the batches."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import APPROVED_ANNOTATION, NodeLabelPolicy, Rollout
from capi_sync.api.policy_status import Approval, Hold, PolicyStatus
from capi_sync.planning.limits.rollout import Pace
from capi_sync.planning.summary import ClusterReport

QUIET = 0.5
"""Seconds without a new waiting Node before any may go, so that a burst is counted whole."""
LONGEST_BURST = 5.0


def approval_text(generation: int, nodes: int) -> str:
    return json.dumps({"generation": generation, "nodes": nodes}, separators=(",", ":"))


class OtherShardsUsage(NamedTuple):
    """What the other shards say of the policy."""

    held_in: tuple[str, ...] | None = None
    approvals: tuple[Approval, ...] = ()
    waiting: int = 0
    finished: bool = True


ALONE = OtherShardsUsage()


@dataclass
class LimitDecision:
    granted: list[tuple[ObjectKey, str]] = field(default_factory=list)
    lapsed: bool = False
    """The approval annotation no longer applies, and is to be removed."""
    waiting: int = 0
    """The Nodes still to be disrupted, less those that the approval has counted."""
    again_after: float | None = None

    def ask_again(self, seconds: float | None) -> None:
        if seconds is not None:
            self.again_after = min(seconds, self.again_after or seconds)


class Limiter:
    def __init__(self, obj: NodeLabelPolicy, now: float, shard: str = "") -> None:
        status = obj.status
        self.hold = status.part(shard).hold if status else None
        self._approval = status.part(shard).approval if status else None
        self._approved: set[tuple[ObjectKey, str]] = set()
        """The Nodes that this process has disrupted under the approval."""
        self._lapsed: str | None = None
        """The annotation that has lapsed, for as long as it is still on the policy."""
        self._unfinished = obj.metadata.generation if _unfinished(obj) else None
        self._resumed_at = now if status else None
        self._paces: dict[ObjectKey, Pace] = {}
        self._bursts: dict[ObjectKey, tuple[frozenset[str], float, float]] = {}
        """By cluster: the waiting Nodes, and when they began and last went on growing."""

    @property
    def approval(self) -> Approval | None:
        if self._approval is None:
            return None
        used = (self._approval.disrupted_nodes or 0) + len(self._approved)
        return self._approval.model_copy(update={"disrupted_nodes": used})

    def resumes(self, obj: NodeLabelPolicy) -> bool:
        """Whether an earlier manager left work, which may be in clusters no longer selected."""
        if not _unfinished(obj):
            self._unfinished = None
        return obj.metadata.generation == self._unfinished

    def allows(self, cluster: ObjectKey, node: str) -> bool:
        return cluster in self._paces and node in self._paces[cluster].granted

    def disrupted(self, cluster: ObjectKey, node: str, now: float) -> None:
        self._pace(cluster).disrupted(node, now)
        if self._approval is not None:
            self._approved.add((cluster, node))

    def finished(self, cluster: ObjectKey, node: str) -> None:
        self._pace(cluster).granted.discard(node)

    def revoke(self) -> None:
        for pace in self._paces.values():
            pace.granted.clear()

    def review(
        self,
        obj: NodeLabelPolicy,
        reports: Sequence[ClusterReport],
        now: float,
        usage: OtherShardsUsage = ALONE,
    ) -> LimitDecision:
        rollout = obj.spec.rollout or Rollout()
        waiting = {report.cluster: report.waiting for report in reports}
        self._paces = {cluster: self._pace(cluster) for cluster in waiting}
        decided = all(report.decided for report in reports)
        done = decided and not any(
            status.disrupts for report in reports for status in report.statuses.values()
        )
        pending = {(cluster, node) for cluster, nodes in waiting.items() for node in nodes}
        lapsed = self._review_approval(obj, pending, done, usage)
        review = LimitDecision(lapsed=lapsed, waiting=len(pending - self._approved))

        held_in = set(self.hold.clusters if self.hold else ())
        over = {
            str(report.cluster)
            for report in reports
            if report.decided
            and self._paces[report.cluster].exceeded(
                rollout, waiting[report.cluster], report.statuses.keys(), now
            )
        }
        joins = usage.held_in is not None and bool(pending)
        over.update(usage.held_in or () if joins else ())
        unseen = any(each.unreachable and str(each.cluster) in held_in for each in reports)
        if self._approval or rollout.max_disrupted_nodes is None or (done and not unseen):
            self.hold = None
        elif self.hold or over or joins:
            nodes = len(pending)
            if self.hold and (unseen or not decided):
                nodes = max(nodes, self.hold.nodes)
            self.hold = Hold(nodes=nodes, clusters=tuple(sorted(held_in | over)))
            self.revoke()
            return review

        bursts, self._bursts = self._bursts, {}
        for report in reports:
            cluster, pace = report.cluster, self._paces[report.cluster]
            if self._still_growing(cluster, waiting[cluster], bursts, now) or not report.decided:
                review.ask_again(QUIET / 2)
                continue
            nodes_now, later = pace.grant(rollout, waiting[cluster], report.statuses.keys(), now)
            review.granted += [(cluster, node) for node in nodes_now]
            review.ask_again(later)
        return review

    def _review_approval(
        self,
        obj: NodeLabelPolicy,
        pending: set[tuple[ObjectKey, str]],
        done: bool,
        usage: OtherShardsUsage,
    ) -> bool:
        """Adopt the annotation's approval if it holds. Return whether it has lapsed."""
        text = obj.metadata.annotations.get(APPROVED_ANNOTATION)
        # If removing it fails, it must not be adopted afresh with nothing used up.
        if text is not None and text == self._lapsed:
            return True
        self._lapsed = None
        try:
            given = Approval.model_validate_json(text or "")
        except ValidationError:
            self._approval, self._approved = None, set()
            return text is not None
        known = self._approval
        if known is None or not known.same(given):
            self._approval = known = Approval(generation=given.generation, nodes=given.nodes)
            self._approved = set()
        used = (each.disrupted_nodes or 0 for each in (known, *usage.approvals) if each.same(known))
        total = sum(used) + len(self._approved | pending) + usage.waiting
        finished = done and usage.finished
        if finished or known.generation != obj.metadata.generation or total > known.nodes:
            self._approval, self._lapsed, self._approved = None, text, set()
        return self._approval is None

    def _still_growing(
        self,
        cluster: ObjectKey,
        waiting: set[str],
        bursts: dict[ObjectKey, tuple[frozenset[str], float, float]],
        now: float,
    ) -> bool:
        if not waiting:
            return False
        known, began, grew = bursts.get(cluster, (frozenset(), now, now))
        if not waiting <= known:
            began, grew = began if now - grew < 2 * QUIET else now, now
        self._bursts[cluster] = frozenset(waiting), began, grew
        return now - grew < QUIET and now - began < LONGEST_BURST

    def _pace(self, cluster: ObjectKey) -> Pace:
        if cluster not in self._paces:
            self._paces[cluster] = Pace(self._resumed_at)
        return self._paces[cluster]


def would_hold(obj: NodeLabelPolicy, reports: Sequence[ClusterReport]) -> bool:
    """Whether a manager that started now, and served every shard, would hold the policy."""
    status = (obj.status or PolicyStatus()).model_copy(update={"shards": ()})
    limiter = Limiter(obj.model_copy(update={"status": status}), 0)
    limiter.review(obj, reports, 0)
    return limiter.hold is not None


def _unfinished(obj: NodeLabelPolicy) -> bool:
    status = obj.status
    if status is None:
        return False
    ready = status.ready is not None and status.ready.status == "True"
    return not ready or status.observed_generation != obj.metadata.generation
