"""The one reader and the one writer of what the limits keep on a policy or a budget.

These are stored formats, which the docs describe. `clusterctl move` and backup tools drop status,
and `kubectl replace` drops annotations. So holds and used approvals are in both, and `read` takes
them from either.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from capi_sync.api.budget import APPROVED_CHANGE
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import Condition, condition, find_condition
from capi_sync.api.policy import APPROVED_ANNOTATION, PolicySpec
from capi_sync.api.policy_status import UsedApprovals
from capi_sync.decision.evidence import digest
from capi_sync.decision.keys import DOMAIN
from capi_sync.disruption.approval import Approved, parse_approved, parse_change
from capi_sync.disruption.entries import Entry, parse_entries, render_entries
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.disruption.rule import Guard, Rule, version_of

USED_CONDITION = "ApprovalUsed"
CARRIED = "-"
"""Stands for the clusters in which the first release used part of an approval."""

NO_SPEC = "none"
"""The version of a new policy, of which nothing has been let through yet."""
RELABELLED = "-"
"""Stands for labels of a Cluster that are not known any more."""

ENTRIES = f"{DOMAIN}/limits"
LET_THROUGH = f"{DOMAIN}/let-through"
_OLD_ENTRY = f"limits.{DOMAIN}/"
_LONGEST_SPECS = 64 * 1024
_ENDED = f"{DOMAIN}/approvals-ended"
_SPEC_SEEN = f"{DOMAIN}/spec-seen"
_BEGUN = "begun:"
_REMEMBERED_APPROVALS = 16


class Notice(NamedTuple):
    """One log line and one Event."""

    reason: str
    message: str
    warning: bool = True


class _Json(BaseModel):
    model_config = ConfigDict(frozen=True)

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True, by_alias=True)


_JsonT = TypeVar("_JsonT", bound=_Json)


class _OldEntry(_Json):
    """Release 507a6e2 had one annotation for each cluster."""

    cluster: str
    held: tuple[str, ...] = ()
    nodes: int = 0
    why: str = ""
    approval: str = ""
    claimed: int = Field(default=0, ge=0)
    finished: bool = False
    guarded: str = ""

    def entry(self) -> Entry:
        return Entry(**dict(self))._replace(why=re.sub(r" \d+ Nodes?$", "", self.why))


class LetThrough(_Json):
    """What a policy's Nodes follow while an edit of it is held."""

    version: str = ""
    """The last one that was let through in every cluster. It is empty if that is not known."""
    previous: str = ""
    """The one before that, which bears out a record's word for the way back."""
    specs: Mapping[str, PolicySpec] = {}
    """By version, those that were last let through in some cluster."""


class Ended(_Json):
    """The approvals that are over."""

    count: int = 0
    """Of those by hand. It tells a new one from an earlier one in the same words."""
    changes: tuple[str, ...] = ()
    """The latest of those from Git, which stay on the object and must not work again."""

    def adding(self, *ids: str) -> "Ended":
        changes = tuple(dict.fromkeys((*self.changes, *ids)))
        return Ended(count=self.count, changes=changes[-_REMEMBERED_APPROVALS:])


class _SpecSeen(_Json):
    spec: str
    at: AwareDatetime


@dataclass(frozen=True, slots=True)
class Stored:
    entries: Mapping[str, Entry]
    """By cluster."""
    approved: Approved | None
    """The approval that is on the object and has not ended. It may no longer be valid."""
    ended: Ended
    spec_seen: float | None
    """When a manager first saw the current spec."""
    let_through: LetThrough
    carried: Entry | None
    damaged: tuple[str, ...]
    """The annotations that were meant to be entries."""
    flaws: tuple[Notice, ...]
    malformed: str
    """What is wrong with the approval by hand, which is then removed."""


def read(
    obj: Guard, rule: Rule, clusters: Iterable[str], ended: Ended | None = None, begun: str = ""
) -> Stored:
    """`ended` and `begun` are what the caller remembers of approvals, which may not be stored yet.

    `clusters` is used only to find out whose a damaged entry is.
    """
    annotations = obj.metadata.annotations
    entries, damaged = _entries(obj, rule, clusters)
    flaws = [_damage(name, "and counts as a hold") for name in damaged]
    seen = _parsed(_SpecSeen, annotations.get(_SPEC_SEEN, ""))
    if seen is None and _SPEC_SEEN in annotations:
        flaws.append(_damage(_SPEC_SEEN, "so the spec counts as new"))

    from_git = None
    try:
        if APPROVED_CHANGE in annotations:
            from_git = parse_change(annotations[APPROVED_CHANGE])
    except ValueError as error:
        flaws.append(Notice("ApprovalMalformed", str(error)))

    used, remembered = _used_in_status(obj), ended or Ended()
    if (ended := _parsed(Ended, annotations.get(_ENDED, "{}"))) is None:
        flaws.append(_damage(_ENDED, "so an approval from Git is void"))
        ended = Ended(count=remembered.count, changes=(from_git.id,) if from_git else ())
    over = [*remembered.changes, *(e for e in used.ended if e not in ended.changes), *ended.changes]
    if under_way := begun or used.begun:
        # An approval from Git that has begun goes on only while it is the one in force, and its
        # claims still say how much of it is left.
        counted = begun or any(each.approval == under_way for each in entries.values())
        in_force = from_git and from_git.id == under_way and APPROVED_ANNOTATION not in annotations
        over += [] if counted and in_force else [under_way]

    approved, malformed = from_git if from_git and from_git.id not in over else None, ""
    try:
        if APPROVED_ANNOTATION in annotations:
            approved = parse_approved(annotations[APPROVED_ANNOTATION], ended.count)
    except ValueError as error:
        approved, malformed = None, str(error)
    # A move starts the generations anew, so the one that an approval names can come round again.
    edited = seen and seen.spec != rule.spec and approved and approved.digests is None
    if edited and approved and approved.generation == obj.metadata.generation == 1:
        approved, malformed = None, "the approval is from before an edit and a move"
    return Stored(
        entries=entries,
        approved=approved,
        ended=Ended(count=ended.count).adding(*over),
        spec_seen=seen.at.timestamp() if seen and seen.spec == rule.spec else None,
        let_through=_let_through(obj),
        carried=_carried(obj, approved, entries),
        damaged=tuple(damaged),
        flaws=tuple(flaws),
        malformed=malformed,
    )


def is_untouched(obj: Guard) -> bool:
    """Whether no manager has ever stored anything on the object."""
    ours = ENTRIES, LET_THROUGH, _OLD_ENTRY, _SPEC_SEEN
    return obj.status is None and not any(n.startswith(ours) for n in obj.metadata.annotations)


def mentions(obj: Guard, cluster: str) -> bool:
    """Whether the object holds or approves anything in the cluster."""
    annotations = obj.metadata.annotations
    if cluster in _held_in_status(obj):
        return True
    old = _parsed(_OldEntry, annotations.get(_old_name(cluster), ""))
    entry = (_entries_in(annotations.get(ENTRIES, "")) or {}).get(cluster) or old
    return entry is not None and bool(entry.held or entry.approval or getattr(entry, "steps", ()))


@lru_cache(maxsize=16)  # A large fleet's entries take a megabyte, and old texts never return.
def _entries_in(text: str) -> Mapping[str, Entry] | None:
    with suppress(ValueError):
        return parse_entries(text)
    return None


def _entries(obj: Guard, rule: Rule, clusters: Iterable[str]) -> tuple[dict[str, Entry], list[str]]:
    entries, damaged = dict[str, Entry](), []
    for name, text in sorted(obj.metadata.annotations.items(), key=lambda e: e[0] == ENTRIES):
        if name == ENTRIES and (found := _entries_in(text)) is not None:
            entries |= found
        elif name == ENTRIES or name.startswith(_OLD_ENTRY):
            if (old := _parsed(_OldEntry, text)) and _old_name(old.cluster) == name:
                entries[old.cluster] = old.entry()
            else:
                damaged.append(name)
    # What is damaged may have been a hold.
    for cluster in clusters if damaged else ():
        if (ENTRIES in damaged and rule.reaches(cluster_key(cluster))) or _old_name(
            cluster
        ) in damaged:
            entries[cluster] = Entry(cluster, held=(EVERYTHING,))
    if obj.status and (hold := obj.status.hold):
        held = getattr(hold, "changes", ()) or (EVERYTHING,)
        share = -(-hold.nodes // max(len(hold.clusters), 1))
        guarded = RELABELLED if rule.scope else ""
        for cluster in set(hold.clusters) - entries.keys():
            entries[cluster] = Entry(cluster, held=held, nodes=share, guarded=guarded)
    return entries, damaged


def _let_through(obj: Guard) -> LetThrough:
    texts = obj.metadata.annotations.get(LET_THROUGH), getattr(obj.status, "let_through", None)
    for found in filter(None, (_parsed(LetThrough, text or "") for text in texts)):
        specs = {version: e for version, e in found.specs.items() if version_of(e) == version}
        return found.model_copy(update={"specs": specs})
    return LetThrough(version=NO_SPEC if is_untouched(obj) else "")


def _used_in_status(obj: Guard) -> UsedApprovals:
    if obj.status and obj.status.used_approvals:
        return obj.status.used_approvals
    # Release 507a6e2 had no such field, and kept the same words in the condition alone.
    words = used.message.split() if (used := find_condition(obj, USED_CONDITION)) else []
    begun = [each.removeprefix(_BEGUN) for each in words if each.startswith(_BEGUN)]
    ended = tuple(each for each in words if not each.startswith(_BEGUN))
    return UsedApprovals(ended=ended, begun=begun[0] if begun else None)


def _carried(obj: Guard, approved: Approved | None, entries: Mapping[str, Entry]) -> Entry | None:
    """Release b908a7d had no entries, and counted what it had used of an approval in status."""
    known = getattr(obj.status, "approval", None)
    if not (known and approved and known.disrupted_nodes and approved.digests is None):
        return None
    same = (known.generation, known.nodes) == (approved.generation, approved.nodes)
    counted = any(each.approval == approved.id for each in entries.values())
    if not same or counted or _ENDED in obj.metadata.annotations:
        return None
    claimed = known.disrupted_nodes
    return Entry(cluster=CARRIED, approval=approved.id, claimed=claimed, finished=True)


def entry_changes(
    obj: Guard, stored: Stored, own: Mapping[str, Entry], *, main: bool
) -> dict[str, str | None]:
    """Return the annotations that store a process's entries among the others. None removes one."""
    in_status = set(_held_in_status(obj))
    # The main process keeps another shard's hold in status until an entry says otherwise.
    says_ended = in_status - own.keys() if main else in_status
    entries = {c: e for c, e in {**stored.entries, **own}.items() if not e.empty or c in says_ended}
    text: str | None = obj.metadata.annotations.get(ENTRIES, "")
    if not entries or entries != _entries_in(text):  # Most reviews change nothing.
        text = render_entries(entries.values())
    old = dict.fromkeys(name for name in obj.metadata.annotations if name.startswith(_OLD_ENTRY))
    return _differing(obj, old | {ENTRIES: text})


def let_through_changes(obj: Guard, let_through: LetThrough) -> dict[str, str | None]:
    """A spec too large to keep is lost at a restart, so a joining Node then waits for a hold."""
    if len(text := let_through.text()) > _LONGEST_SPECS:
        text = let_through.model_copy(update={"specs": {}}).text()
    return _differing(obj, {LET_THROUGH: None if text == "{}" else text})


def approval_changes(obj: Guard, stored: Stored, *, ending: bool) -> dict[str, str | None]:
    """Return the annotations that store the ended approvals. `ending` adds the current one."""
    ended, wanted = stored.ended, dict[str, str | None]()
    if ending and APPROVED_ANNOTATION in obj.metadata.annotations:
        wanted[APPROVED_ANNOTATION] = None
        ended = Ended(count=ended.count + 1, changes=ended.changes)
    elif ending and stored.approved:
        ended = ended.adding(stored.approved.id)
    return _differing(obj, wanted | {_ENDED: None if ended == Ended() else ended.text()})


def spec_seen_changes(obj: Guard, stored: Stored, rule: Rule, at: float) -> dict[str, str | None]:
    if stored.spec_seen is not None:
        return {}
    seen = _SpecSeen(spec=rule.spec, at=datetime.fromtimestamp(at, UTC))
    return _differing(obj, {_SPEC_SEEN: seen.text()})


def used_status(
    obj: Guard, stored: Stored, begun: str
) -> tuple[UsedApprovals | None, tuple[Condition, ...]]:
    """Return `status.usedApprovals`, and the condition that shows it to people."""
    if not (stored.ended.changes or begun):
        return None, ()
    words = " ".join([*stored.ended.changes, *([_BEGUN + begun] if begun else ())])
    used = UsedApprovals(ended=stored.ended.changes, begun=begun or None)
    return used, (condition(obj, USED_CONDITION, True, "Used", words),)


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


def cluster_key(cluster: str) -> ObjectKey:
    namespace, _, name = cluster.partition("/")
    return ObjectKey(namespace, name)


def _old_name(cluster: str) -> str:
    return _OLD_ENTRY + digest(cluster) + digest(cluster, "")


def _held_in_status(obj: Guard) -> tuple[str, ...]:
    return obj.status.hold.clusters if obj.status and obj.status.hold else ()


def _parsed(model: type[_JsonT], text: str) -> _JsonT | None:
    with suppress(ValidationError):
        return model.model_validate_json(text)
    return None


def _damage(annotation: str, effect: str) -> Notice:
    return Notice("RecordDamaged", f"the annotation {annotation} is malformed, {effect}")


def _differing(obj: Guard, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    annotations = obj.metadata.annotations
    return {name: text for name, text in wanted.items() if annotations.get(name) != text}
