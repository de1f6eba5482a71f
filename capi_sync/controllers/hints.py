"""Keeps the autoscaler's hints right on the MachineDeployments and MachinePools that ask for them.

Each kind of hint is one annotation, which other tools write too. One that declares the whole value,
as ClusterClass and GitOps tools do, would undo our entries for ever. So it keeps the annotation,
and an Event says what to add to it. Such a tool shows by owning the annotation through server-side
apply, or else by putting the same text back again and again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import structlog

from capi_sync import Client, Conflict, NotFound, Objects, Requeue
from capi_sync.api.cluster_api import MachineGroup
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import owners_of
from capi_sync.controllers.state import now
from capi_sync.decision.keys import Key
from capi_sync.disruption.limits import Limits
from capi_sync.disruption.stored import NO_SPEC
from capi_sync.fleet.fleet import Fleet
from capi_sync.sources.policy.hints import (
    ANNOTATIONS,
    LEDGER,
    Hints,
    advice,
    hint_changes,
    hint_patch,
    predicted,
    startup_taints,
    wants_hints,
)

MOST_OVERWRITES, MOST_REMOVALS = 2, 5
"""An annotation that is merely gone says less: `kubectl replace` removes it in passing."""
LEFT_FOR = 3600.0
"""Seconds for which an annotation is left to a tool that keeps undoing our entries."""
LOOK_AGAIN = 300.0
"""No watch event shows that a tool has only given up its ownership."""

_Group = TypeVar("_Group", bound=MachineGroup)


@dataclass
class _Contest:
    """What is remembered of one annotation of one object."""

    text: str | None = None
    """What it held before our last write."""
    overwrites: int = 0
    """How often in a row we have written over that same text."""
    at: float = -math.inf
    reported: str = ""

    def repeats(self, text: str | None) -> int:
        return self.overwrites if text == self.text and now() - self.at < LEFT_FOR else 0

    def is_lost(self, text: str | None) -> bool:
        return self.repeats(text) >= (MOST_REMOVALS if text is None else MOST_OVERWRITES)

    def overwrote(self, text: str | None) -> None:
        self.text, self.overwrites, self.at = text, self.repeats(text) + 1, now()


@dataclass(frozen=True)
class HintReconciler(Generic[_Group]):
    client: Client
    groups: Objects[_Group]
    fleet: Fleet
    limits: Limits
    _contests: dict[ObjectKey, tuple[str, dict[str, _Contest]]] = field(default_factory=dict)
    """With each object's UID, since one that is made anew starts afresh."""
    _told: dict[ObjectKey, str] = field(default_factory=dict)
    """The UIDs of those that have been told that hints are off."""

    async def reconcile(self, key: ObjectKey) -> Requeue | None:
        if (group := self.groups.store.get(key)) is None:
            self._contests.pop(key, None)
            self._told.pop(key, None)
            return None
        cluster = self.fleet.cluster(group.cluster)
        if cluster is None or cluster.from_secret or key in self.groups.store.quarantined:
            return None
        if not self.fleet.settings.autoscaler_hints:
            self._say_they_are_off(group)
            return None
        if cluster.paused or group.paused:
            return None
        restraint = self.limits.edits.restraint(cluster)
        if restraint.all_paused or restraint.lost:
            return None  # A review that ends this queues the group again.
        # An edit that is not decided yet may be held, so the hints wait for it as the Nodes do.
        for name, spec in restraint.undecided.items():
            if spec is None and self.limits.budgets[name].version_in(str(cluster.key)) != NO_SPEC:
                return None  # Its earlier spec is lost.
        earlier = {**restraint.earlier, **restraint.undecided}
        hints = predicted(self.fleet.sources, self.fleet.policy_source, cluster, group, earlier)
        try:
            return await self._write(
                group, hints, startup_taints(self.fleet.policy_source, cluster)
            )
        except (Conflict, NotFound):
            await self.groups.refresh(key)
            return Requeue()

    def _say_they_are_off(self, group: _Group) -> None:
        annotations, uid = group.metadata.annotations, group.metadata.uid
        concerned = wants_hints(group) or LEDGER in annotations
        if not concerned or self._told.get(group.key) == uid:
            return
        self._told[group.key] = uid
        note = "Hints are turned off, by --no-autoscaler-hints or the chart's hints.enabled=false"
        if LEDGER in annotations:
            note += ". Those that were written earlier stay, and may be out of date"
        self._warn(group, note)

    def _warn(self, group: _Group, note: str) -> None:
        reason = "HintsNotWritten"
        structlog.get_logger().warning(note, reason=reason, object=str(group.key))
        self.groups.event(group, reason, note, warning=True)

    async def _write(self, group: _Group, hints: Hints, startup: set[Key]) -> Requeue | None:
        annotations = group.metadata.annotations
        uid, contests = self._contests.get(group.key, ("", {}))
        if uid != group.metadata.uid:
            contests = {name: _Contest() for name in ANNOTATIONS.values()}
            self._contests[group.key] = group.metadata.uid, contests
        edits = {name: advice(annotations, hints, startup, name) for name in contests}
        differs = hint_changes(annotations, hints) or any(edits.values())
        owners = await self._owners(group, contests) if differs else {}
        if changes := hint_changes(annotations, hints, owners):
            await self.groups.patch(group.key, hint_patch(group, changes))
            for name in changes.keys() & contests.keys():
                contests[name].overwrote(annotations.get(name))
            about = {
                "pool" if group.resource.kind == "MachinePool" else "deployment": str(group.key)
            }
            structlog.get_logger().info("autoscaler hints changed", **about)
        for name, contest in contests.items():
            what = edits[name] if name in owners else ""
            if what and what != contest.reported:
                # The entries come last, since an Event cuts a long note short.
                self._warn(group, f"{owners[name]} {name}, so capi-sync leaves it alone. {what}")
            contest.reported = what
        return Requeue(LOOK_AGAIN) if owners else None

    async def _owners(self, group: _Group, contests: Mapping[str, _Contest]) -> dict[str, str]:
        """Return the annotations that another tool declares, each with who does what to it."""
        live = await self.client.get(owners_of(group.resource), group.key, metadata_only=True)
        declared = {}
        for name, contest in contests.items():
            writers = [each for each in live.metadata.managed_fields if name in each.annotations]
            text = group.metadata.annotations.get(name)
            if appliers := [each.manager for each in writers if each.applied]:
                declared[name] = f"{' or '.join(appliers)} sets"
            elif contest.is_lost(text):
                writer = writers[0].manager if writers else "Another writer"
                declared[name] = f"{writer} {'keeps removing' if text is None else 'sets'}"
        return declared
