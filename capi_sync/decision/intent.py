"""What one object, such as a Machine or a policy, asks of one Node."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from capi_sync.api.meta import Object, ObjectKey
from capi_sync.decision.keys import Key, invalid


class State(StrEnum):
    SYNCED = "synced"
    """Ours, and to have the value that its source wants."""
    ONCE = "once"
    """Set once, then left alone."""
    SHARED = "shared"
    """Another writer's, with the value that the source wants."""
    CONFLICT = "conflict"
    """Another writer's, with another value."""
    CONTESTED = "contested"
    """Ours, but another writer keeps changing it, so repairs are backing off."""
    REJECTED = "rejected"
    """The source's value is invalid or missing, so the last good one stays."""
    REFUSED = "refused"
    """Admission in the Node's cluster refuses the change, so the key stays as it is."""
    STALE = "stale"
    """Ours, but its source is gone."""
    PAUSED = "paused"
    HELD = "held"
    """A change to it waits for approval or for its batch."""
    REMOVED = "removed"
    RELEASED = "released"
    """No longer ours, and left in place."""


NOT_ADMITTED = (State.REFUSED, State.CONTESTED)


class Keep(NamedTuple):
    """Leave a key as it is, even if a later source wants it."""

    state: State
    reason: str


@dataclass(frozen=True, slots=True)
class Intent:
    """The wishes of an object that is there. It gives up its keys that it does not name here."""

    name: str
    """What the ledger calls it, such as `Machine/fleet/gpu-1`."""
    wants: Mapping[Key, str | Keep] = field(default_factory=dict)
    releases: frozenset[Key] = frozenset()
    """Keys to leave in place rather than remove."""
    overwrites: bool = False
    """Takes a key that another writer holds."""
    adopts: bool = False
    """Takes such a key only if it has the wanted value already."""
    removes_shared: bool = False
    """Removes its key even if another writer holds it too."""
    once: bool = False
    """Sets its keys now and never again."""
    forgets: bool = False
    """Is going for good, so the record that it initialised the Node goes too."""
    yields: bool = False
    """Comes after every other intent, whatever its source's place in the order."""
    waits: bool = False
    """It may want more once a list is complete, so a new Node keeps its gate taint."""
    unsure: frozenset[Key] = frozenset()
    """Keys whose change rests on something being absent, which a lagging cache could explain."""


class Problem(NamedTuple):
    reason: str
    message: str
    source: str = ""
    """The source whose wish is not met, if it is one source's problem."""


def source_name(obj: Object) -> str:
    return f"{obj.resource.kind}/{obj.key}"


def split_source_name(name: str) -> tuple[str, ObjectKey]:
    kind, _, rest = name.partition("/")
    namespace, _, name = rest.rpartition("/")
    return kind, ObjectKey(namespace, name)


def checked(key: Key, value: str) -> str | Keep:
    error = invalid(key, value)
    return value if error is None else Keep(State.REJECTED, error)
