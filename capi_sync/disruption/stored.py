"""What the limits keep on a policy or a budget. These are stored formats: see docs/limits.md.

`clusterctl move` and backup tools drop status, and `kubectl replace` drops annotations. So holds
and used approvals are in both, and either restores the other.
"""

import json
from collections.abc import Iterable
from contextlib import suppress

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from capi_sync.api.budget import APPROVED_CHANGE, NodeChangeBudget
from capi_sync.api.objects import find_condition
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.decision.evidence import digest
from capi_sync.decision.keys import DOMAIN
from capi_sync.disruption.gate import EVERYTHING

ENTRY_PREFIX = f"limits.{DOMAIN}/"
ENDED = f"{DOMAIN}/approvals-ended"
SPEC_SEEN = f"{DOMAIN}/spec-seen"
USED_CONDITION = "ApprovalUsed"
BEGUN = "begun:"
"""In that condition, it marks the approval from Git that is being used now."""

Guard = NodeLabelPolicy | NodeChangeBudget


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Entry(_Stored):
    """One cluster's part. One with nothing in it says that a hold in status has ended."""

    cluster: str
    held: tuple[str, ...] = ()
    """The changes that passed the limit there."""
    nodes: int = 0
    why: str = ""
    approval: str = ""
    claimed: int = Field(default=0, ge=0)
    """How many of the approval's Nodes the cluster has taken. It is stored before they go."""
    finished: bool = False
    guarded: str = ""
    """The digest of a NodeChangeBudget's selector, if that has selected the cluster."""

    @property
    def empty(self) -> bool:
        return not (self.held or self.approval or self.guarded)


class Ended(_Stored):
    count: int = 0
    changes: tuple[str, ...] = ()
    """The latest approvals from Git that are used up."""


class SpecSeen(_Stored):
    spec: str
    at: AwareDatetime


def entry_name(cluster: str) -> str:
    return ENTRY_PREFIX + digest(cluster) + digest(cluster, "")


def selector_digest(obj: Guard) -> str:
    fields = {"cluster_selector", "all_namespaces"}
    terms = obj.spec.model_dump(mode="json", include=fields, exclude_defaults=True)
    return digest(json.dumps(terms, sort_keys=True))


def held_in_status(obj: Guard) -> tuple[str, ...]:
    return obj.status.hold.clusters if obj.status and obj.status.hold else ()


def read_entries(obj: Guard, clusters: Iterable[str]) -> tuple[dict[str, Entry], list[str]]:
    """Return the entries by cluster, and the annotations that are damaged."""
    entries, damaged = {}, []
    for name, text in obj.metadata.annotations.items():
        if name.startswith(ENTRY_PREFIX):
            with suppress(ValidationError):
                if entry_name((entry := Entry.model_validate_json(text)).cluster) == name:
                    entries[entry.cluster] = entry
                    continue
            damaged.append(name)
    # A damaged entry may have been a hold.
    known = {entry_name(cluster): cluster for cluster in clusters} if damaged else {}
    for cluster in filter(None, map(known.get, damaged)):
        entries[cluster] = Entry(cluster=cluster, held=(EVERYTHING,))
    if obj.status and (hold := obj.status.hold):
        held = getattr(hold, "changes", ()) or (EVERYTHING,)
        share = -(-hold.nodes // max(len(hold.clusters), 1))
        current = obj.status.observed_generation == obj.metadata.generation
        guarded = selector_digest(obj) if current and isinstance(obj, NodeChangeBudget) else ""
        for cluster in hold.clusters:
            entries.setdefault(
                cluster, Entry(cluster=cluster, held=held, nodes=share, guarded=guarded)
            )
    return entries, damaged


def read_ended(obj: Guard) -> Ended | None:
    """Return None if the annotation is damaged."""
    try:
        ended = Ended.model_validate_json(obj.metadata.annotations.get(ENDED, "{}"))
    except ValidationError:
        return None
    used = [each for each in _used_in_status(obj) if not each.startswith(BEGUN)]
    lost = [each for each in used if each not in ended.changes]
    return Ended(count=ended.count, changes=(*lost, *ended.changes)) if lost else ended


def begun_in_status(obj: Guard) -> str:
    words = _used_in_status(obj)
    return next((each.removeprefix(BEGUN) for each in words if each.startswith(BEGUN)), "")


def _used_in_status(obj: Guard) -> list[str]:
    return used.message.split() if (used := find_condition(obj, USED_CONDITION)) else []


def read_spec_seen(obj: Guard, spec: str) -> float | None:
    with suppress(ValidationError):
        seen = SpecSeen.model_validate_json(obj.metadata.annotations.get(SPEC_SEEN, ""))
        return seen.at.timestamp() if seen.spec == spec else None
    return None


def spec_seen_is_damaged(obj: Guard) -> bool:
    try:
        if (text := obj.metadata.annotations.get(SPEC_SEEN)) is not None:
            SpecSeen.model_validate_json(text)
    except ValidationError:
        return True
    return False


def as_applied(obj: Guard, live: Guard) -> Guard:
    """Return an object from a file as `kubectl apply` would leave it.

    Its age decides which Nodes get set-once keys, and a hold outlasts an edit.
    """
    kept = {
        name: text for name, text in live.metadata.annotations.items() if name != APPROVED_CHANGE
    }
    metadata = {
        "creation_timestamp": live.metadata.creation_timestamp,
        "generation": live.metadata.generation + (obj.spec != live.spec),
        "annotations": {**kept, **obj.metadata.annotations},
    }
    return obj.model_copy(
        update={"metadata": obj.metadata.model_copy(update=metadata), "status": live.status}
    )
