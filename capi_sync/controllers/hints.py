"""Keeps the autoscaler's hints right on the MachineDeployments and MachinePools that ask for them.

Each kind of hint is one annotation, which other tools write too. One that declares the whole value,
as ClusterClass and GitOps tools do, would undo our entries for ever. So it keeps the annotation,
and an Event says what to add to it. Such a tool shows by owning the annotation through server-side
apply, or else by putting the same text back again and again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import structlog

from capi_sync import Client, Conflict, NotFound, Objects, Requeue
from capi_sync.api.cluster_api import MachineGroup
from capi_sync.api.header import owners_of
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.state import now
from capi_sync.fleet.fleet import Fleet
from capi_sync.planning.hints import ANNOTATIONS, Hints, advice, hint_changes, predicted

MOST_OVERWRITES = 2
LOOK_AGAIN = 3600.0
"""Seconds until an annotation that was left to its owner is looked at again."""

_Group = TypeVar("_Group", bound=MachineGroup)


def hint_patch(group: MachineGroup, changes: Mapping[str, str | None]) -> dict[str, Any]:
    # Others write to the same annotations, so the edit must be of the version that was read.
    version = group.metadata.resource_version
    return {"metadata": {"resourceVersion": version, "annotations": dict(changes)}}


@dataclass
class _Contest:
    """What is remembered of one annotation of one object."""

    text: str | None = None
    """What it held before our last write."""
    overwrites: int = 0
    """How often in a row we have written over that same text."""
    at: float = -math.inf
    reported: str = ""

    def is_lost(self, text: str | None) -> bool:
        recent = now() - self.at < LOOK_AGAIN
        return recent and text == self.text and self.overwrites >= MOST_OVERWRITES

    def overwrote(self, text: str | None) -> None:
        self.overwrites = self.overwrites + 1 if text == self.text else 1
        self.text, self.at = text, now()


@dataclass(frozen=True)
class HintReconciler(Generic[_Group]):
    client: Client
    groups: Objects[_Group]
    fleet: Fleet
    _contests: dict[ObjectKey, dict[str, _Contest]] = field(default_factory=dict)

    async def reconcile(self, key: ObjectKey) -> Requeue | None:
        if (group := self.groups.store.get(key)) is None:
            self._contests.pop(key, None)
            return None
        cluster = self.fleet.cluster(group.cluster)
        if cluster is None or key in self.groups.store.quarantined:
            return None
        if cluster.paused or group.holds_template:
            return None
        hints = predicted(self.fleet.sources, self.fleet.policy_source, cluster, group)
        try:
            return await self._write(group, hints)
        except (Conflict, NotFound):
            await self.groups.refresh(key)
            return Requeue()

    async def _write(self, group: _Group, hints: Hints) -> Requeue | None:
        annotations = group.metadata.annotations
        contests = self._contests.setdefault(
            group.key, {name: _Contest() for name in ANNOTATIONS.values()}
        )
        differs = hint_changes(annotations, hints) or any(
            advice(annotations, hints, name) for name in contests
        )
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
            what = advice(annotations, hints, name) if name in owners else ""
            if what and what != contest.reported:
                # The entries come last, since an Event cuts a long note short.
                note = f"{owners[name]} sets {name}, so capi-sync leaves it alone. {what}"
                reason = "HintsNotWritten"
                structlog.get_logger().warning(note, reason=reason, object=str(group.key))
                self.groups.event(group, reason, note, warning=True)
            contest.reported = what
        return Requeue(LOOK_AGAIN) if owners else None

    async def _owners(self, group: _Group, contests: Mapping[str, _Contest]) -> dict[str, str]:
        """Return the annotations that another tool declares, each with that tool's name."""
        live = await self.client.get(owners_of(group.resource), group.key, metadata_only=True)
        declared = {}
        for name, contest in contests.items():
            writers = [each for each in live.metadata.managed_fields if name in each.annotations]
            lost = contest.is_lost(group.metadata.annotations.get(name))
            if lost or any(each.applied for each in writers):
                declared[name] = " and ".join(each.manager for each in writers) or "another writer"
        return declared
