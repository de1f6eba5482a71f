"""What a change's record is to say, from how the change stands in each cluster.

No decision reads a record. Each process brings its own clusters up to date in it, and the phase of
the whole follows from all of them.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import count as attempts
from itertools import islice
from typing import NamedTuple, get_args

from capi_sync.api.change import (
    MOST_IMPACT,
    MOST_KEYS,
    MOST_NAMES,
    NEW_POLICY,
    OPEN,
    ChangedKey,
    ChangeImpact,
    ChangeSpec,
    ChangeStatus,
    ClusterProgress,
    NodeChange,
    Phase,
)
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import PolicySpec
from capi_sync.api.text import count, some
from capi_sync.decision.evidence import timestamp
from capi_sync.disruption.budget import UNHEALTHY, skip_advice
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import DELETED, Change
from capi_sync.disruption.queue import ClusterQueue, Progress
from capi_sync.disruption.rule import version_of
from capi_sync.disruption.stages import stage_for
from capi_sync.impact.effects import EFFECTS, Impact

REOPENED_FOR = 60.0
"""Seconds for which more of the same change joins a record that was done."""
KEPT_FOR, MOST_ENDED = 30 * 86400.0, 1000


class Standing(NamedTuple):
    """How a change stands in one cluster that this process has reviewed."""

    waiting: Sequence[str]
    progress: Progress | None
    """None if this process has not seen it there."""
    held_by: Sequence[str] = ()
    paused: bool = False
    why: str = ""
    stage: tuple[int, str] = 0, ""

    @property
    def has_news(self) -> bool:
        return bool(self.waiting or self.held_by or (self.progress and self.progress.done))


def standing_in(
    budgets: Budgets, cluster: Cluster | None, queue: ClusterQueue, change: Change
) -> Standing:
    review = queue.last_review
    waiting = [
        node
        for node in sorted(review.nodes.get(change, ()))
        if (known := queue.waiting.get(node))
        if any(each.part_of == change for each in known.asking.changes)
    ]
    guards = list(filter(None, map(budgets.get, sorted(review.waits_for.get(change, ())))))
    held_by = [each.name for each in guards if each.name in review.held_by.get(change, ())]
    pauses = [each.name for each in guards if each.rule.paused]
    blocked = bool(waiting) and all(queue.waiting[node].asking.paused for node in waiting)
    stage, soak = _stage(budgets, cluster, queue, change) if cluster else ((0, ""), "")
    where = str(cluster.key) if cluster else ""
    unwell = [b for b in budgets if any((c, e.change) == (where, change) for c, e in b.halts)]
    if unwell:  # It may have no Node left to change.
        held_by = sorted({*held_by, *(each.name for each in unwell)})
        why = f"{UNHEALTHY}: {unwell[0].unhealthy(change)}"
    elif held_by:
        why = review.why.get(change, "")
    elif pauses or blocked:
        paused = pauses[0] if pauses else where if cluster and cluster.paused else ""
        why = (
            f"{paused} is paused"
            if paused
            else f"its Nodes in {where} are paused, or cannot be written"
        )
    elif waiting and change in review.waits:
        why = f"waits for {review.waits[change]}"
    elif failing := next((node for node in waiting if queue.waiting[node].write_failed), None):
        why = f"Node {failing} in {where} cannot be written. The manager's log says why"
    else:
        why = f"waits for a batch of {guards[0].name}" if guards else soak
    progress = queue.progress.get(change)
    return Standing(waiting, progress, held_by, bool(pauses or blocked), why, stage)


def _stage(
    budgets: Budgets, cluster: Cluster, queue: ClusterQueue, change: Change
) -> tuple[tuple[int, str], str]:
    """Return the cluster's stage under its first budget that has any, and words for its soak."""
    for budget in budgets.guarding(cluster):
        step = budget.entries.steps.get(change.subject, {}).get(str(cluster.key))
        if (place := stage_for(budget, cluster, step)) is None:
            continue
        clocks, stages = queue.clocks.get((budget.name, change.subject)), budget.rule.stages
        soak = stages[place].soak if place < len(stages) else 0
        words = ""
        if step and step.phase == "watching" and soak and clocks and clocks.changed_at > 0:
            words = f"soaks until {timestamp(math.ceil(clocks.changed_at + soak))[:19]}Z"
        return (place, budget.rule.stage_name(place)), words
    return (0, ""), ""


def current_record(
    records: Iterable[NodeChange], seen: Sequence[Progress], now: float
) -> NodeChange | None:
    """Of one change's records, return the one that is open, or that more of it is to join."""
    latest = max(records, key=lambda each: (each.is_open, each.spec.started_at), default=None)
    if latest is None or latest.is_open:
        return latest
    if latest.status.phase != "Done" or now - ended_at(latest) >= REOPENED_FOR:
        return None
    # What starts from another spec, or from the values that this one left, is another change.
    if _earlier_spec(seen) != latest.spec.earlier_spec:
        return None
    left = {(each.type, each.key, each.new) for each in latest.status.keys}
    follows = any((*key, old) in left for each in seen for key, old, _ in each.keys)
    return None if follows else latest


def unused_name(change: Change, taken: Collection[str]) -> str:
    return next(name for name in map(change.name, attempts()) if name not in taken)


def new_spec(change: Change, seen: Sequence[Progress], now: float) -> ChangeSpec:
    source = next((each.source for each in seen if each.source), change.subject)
    return ChangeSpec(
        source=change.subject if change.version else source,
        key="" if change.version else change.subject,
        version=change.version,
        started_at=timestamp(now),
        earlier_spec=_earlier_spec(seen),
    )


def _earlier_spec(seen: Iterable[Progress]) -> str:
    return next((each.earlier_spec for each in seen if each.earlier_spec), "")


def updated(
    record: NodeChange,
    budgets: Budgets,
    standings: Mapping[str, Standing],
    impact: Mapping[str, Sequence[Impact]],
    now: float,
    unseen: Collection[str] = (),
) -> ChangeStatus:
    """`standings` and `impact` are by cluster. The other clusters stay as the record has them.

    The change concerns the `unseen` clusters too, but they have not said how it stands there.
    """
    old, ending = record.status, _ending(record, budgets)
    policy = budgets.get(record.spec.source)
    cut_short = bool(ending and policy and not policy.was_at(record.spec.version))
    clusters = {each.name: each for each in old.clusters}
    room = MOST_NAMES - sum(len(each.nodes) for each in old.clusters)
    for name, standing in sorted(standings.items()):
        known = clusters.get(name)
        if known or standing.has_news:
            clusters[name] = new = _cluster(name, known, standing, room, cut_short=cut_short)
            room -= len(new.nodes) - len(known.nodes if known else ())
    for name, each in clusters.items() if ending else ():
        ended = "Done" if each.phase == "Done" else ending
        clusters[name] = each.model_copy(update={"phase": ended, "why": ""})

    found = sorted(clusters.values(), key=lambda each: each.name)
    phase: Phase = min((e.phase for e in found), key=get_args(Phase).index, default="Withdrawn")
    seen = [each.progress for each in standings.values() if each.progress]
    if ending and phase == "Done" and any(each.withdrawn for each in seen):
        phase = ending  # A cluster that it never reached may not be in the record yet.
    # The earliest stage is what the later ones wait for.
    alike = sorted((e for e in found if e.phase == phase and e.why), key=lambda e: e.place)
    held_by = {name for each in standings.values() for name in each.held_by}
    done, held = sum(each.done for each in found), phase == "Held"
    why = alike[0].why if alike and phase in OPEN else ""
    missing = sorted(set(unseen) - clusters.keys())
    if missing and phase == "Done" and old.phase != "Done":
        phase, why = "Progressing", f"it has not reached {some(missing, 2)}"
    if held and why.startswith("would"):
        why += f" in {count(len(alike), 'cluster')}"
    return ChangeStatus(
        phase=phase,
        nodes=f"{done}/{done + sum(each.waiting for each in found)}",
        why=why,
        message=_advice(record, phase, budgets, waits=why.startswith("waits")),
        held_by=tuple(sorted(held_by or old.held_by)) if held else (),
        held_since=timestamp(now) if held and old.phase != "Held" else old.held_since,
        approved_by=next((each.approved_by for each in seen if each.approved_by), old.approved_by),
        ended_at="" if phase in OPEN else _ended_at(old, done, now),
        keys=_keys(old, seen),
        impact=_impact(old, impact),
        clusters=tuple(found),
    )


def _keys(old: ChangeStatus, seen: Sequence[Progress]) -> tuple[ChangedKey, ...]:
    """Machines' edits of one key share a record, so one that is done may have a reverted value."""
    keys = {(each.type, each.key, each.old, each.new): each.withdrawn for each in old.keys}
    found: dict[tuple[str, str, str | None, str | None], bool] = {}
    for progress in seen:
        for key, before, value in progress.keys:
            which = key.type, key.name, before, value
            found[which] = found.get(which) or progress.reverted.get((key, value), False)
    keys.update(sorted(found.items(), key=repr))
    return tuple(
        ChangedKey(type=kind, key=name, old=before, new=value, withdrawn=withdrawn or None)
        for (kind, name, before, value), withdrawn in islice(keys.items(), MOST_KEYS)
    )


def _cluster(
    name: str, known: ClusterProgress | None, standing: Standing, room: int, *, cut_short: bool
) -> ClusterProgress:
    """It is `cut_short` if its policy was edited again before the change was done everywhere."""
    known, progress = known or ClusterProgress(name=name, phase="Progressing"), standing.progress
    phase, waiting, done = known.phase, len(standing.waiting), progress.done if progress else set()
    if waiting or standing.held_by:
        phase = "Held" if standing.held_by else "Paused" if standing.paused else "Progressing"
    elif phase in OPEN or done:
        # After a restart, only the record says how it stood.
        stopped = (cut_short or phase != "Progressing") and bool(known.waiting)
        withdrawn = progress.withdrawn if progress else stopped
        left = max(known.waiting - len(done), 0)
        phase, waiting = ("Withdrawn", left) if withdrawn else ("Done", 0)
    else:
        return known.model_copy(update={"why": standing.why}) if phase == "Done" else known
    more = sorted({*standing.waiting, *done}.difference(known.nodes))[: max(room, 0)]
    return ClusterProgress(
        name=name,
        phase=phase,
        stage=standing.stage[1],
        place=standing.stage[0],
        done=known.done + len(done.difference(standing.waiting)),
        waiting=waiting,
        why="" if phase == "Withdrawn" else standing.why,
        nodes=tuple(sorted((*known.nodes, *more))),
    )


def _ending(record: NodeChange, budgets: Budgets) -> Phase | None:
    """Return how the change of a policy has ended, if that has been edited since."""
    spec = record.spec
    if spec.key or not spec.source.startswith("NodeLabelPolicy/"):
        return None
    policy = budgets.get(spec.source)
    version = policy.rule.version if policy else DELETED
    if version == spec.version:
        return None
    return "Withdrawn" if version == earlier_version(record) else "Superseded"


def earlier_version(record: NodeChange) -> str:
    """Return nothing if the record does not say."""
    if record.spec.earlier_spec == NEW_POLICY:
        return DELETED
    try:
        return version_of(PolicySpec.model_validate(json.loads(record.spec.earlier_spec)))
    except (ValueError, RecursionError):
        return ""


def _advice(record: NodeChange, phase: Phase, budgets: Budgets, *, waits: bool) -> str:
    name, policy = record.metadata.name, budgets.get(record.spec.source)
    is_revert = policy and not policy.rule.deleted and policy.was_at(record.spec.version)
    can_undo = record.spec.earlier_spec and not is_revert
    undo = f"To take it back, run: capi-sync undo {name}" if can_undo else ""
    if phase == "Held" or waits:
        decide = f"To see it and decide, run: capi-sync approve {name}"
        return f"{skip_advice(name) if waits else decide}{'; ' * bool(undo)}{undo.lower()}"
    return undo if phase in OPEN else ""


def _impact(old: ChangeStatus, found: Mapping[str, Sequence[Impact]]) -> tuple[ChangeImpact, ...]:
    """As a change is made, less is left of its impact. So the record keeps the most that it saw."""
    items = {(each.cluster, each.workload, each.effect): each for each in old.impact}
    for each in (item for items in found.values() for item in items):
        name = f"{each.kind} {each.namespace}/{each.name}" if each.namespace else each.name
        known = items.get((each.cluster, name, each.effect))
        if known is None or known.pods < each.pods:
            items[each.cluster, name, each.effect] = ChangeImpact(
                cluster=each.cluster,
                workload=name,
                effect=each.effect,
                pods=each.pods,
                reason=each.reason,
            )
    ranks: dict[str, int] = {effect: rank for rank, effect in enumerate(EFFECTS)}
    worst = sorted(
        items.values(), key=lambda e: (ranks.get(e.effect, 0), -e.pods, e.cluster, e.workload)
    )
    return tuple(worst[:MOST_IMPACT])


def _ended_at(old: ChangeStatus, done: int, now: float) -> str:
    same = old.ended_at and done == sum(each.done for each in old.clusters)
    return old.ended_at if same else timestamp(now)


def ended_at(record: NodeChange) -> float:
    try:
        return datetime.fromisoformat(record.status.ended_at).timestamp()
    except ValueError:
        created = record.metadata.creation_timestamp
        return created.timestamp() if created else 0


def expired(records: Iterable[NodeChange], now: float) -> list[NodeChange]:
    ended = sorted((each for each in records if not each.is_open), key=ended_at, reverse=True)
    return [e for n, e in enumerate(ended) if n >= MOST_ENDED or now - ended_at(e) > KEPT_FOR]
