"""The base for a kind that a controller keeps: its full metadata, and status conditions."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from capi_sync.api.managed_fields import FieldOwners
from capi_sync.api.meta import Identity, Model, Object, OwnedMeta, OwnedObject, Resource
from capi_sync.api.syntax import label_key_error
from capi_sync.api.text import printable

_REASON = re.compile("[A-Za-z]([A-Za-z0-9_,:]{0,1022}[A-Za-z0-9_])?")
_LONGEST_MESSAGE = 32768


class Metadata(OwnedMeta):
    creation_timestamp: datetime | None = None


class ApiObject(OwnedObject):
    """Subclass this, name the kind's `resource`, and add the fields that you read."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    metadata: Metadata


def generation_of(obj: Object) -> tuple[str, int]:
    """What changes with an object's spec, and when the object is made anew."""
    return obj.metadata.uid, getattr(obj.metadata, "generation", 0)


class Condition(Model):
    """One aspect of an object's state."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    type: str
    """The aspect's name."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """Why, in one word."""
    message: str = ""
    """Why, for a person."""
    observed_generation: int | None = None
    """The generation that this is about."""
    last_transition_time: str = Field(default="", json_schema_extra={"format": "date-time"})
    """When the status last changed."""


def list_map(key: str) -> Any:
    """Mark a list whose items different field managers may own."""
    extra: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return Field(json_schema_extra=extra)


Conditions = Annotated[tuple[Condition, ...], list_map("type")]


Status = Literal["True", "False", "Unknown"]


def find_condition(obj: BaseModel, type: str) -> Condition | None:
    """Return the condition of that type in `obj.status.conditions`, if it has one."""
    known: Iterable[Condition] = getattr(getattr(obj, "status", None), "conditions", None) or ()
    return next((each for each in known if getattr(each, "type", None) == type), None)


def condition(
    obj: BaseModel, type: str, holds: bool | Status | None, reason: str, message: str = ""
) -> Condition:
    """Return a condition about `obj`'s generation. Its time changes only with its status."""
    if not hasattr(obj, "metadata"):
        raise TypeError("condition takes the object first: condition(obj, 'Ready', True, 'Done')")
    # Cluster API copies a provider's condition to the Machine, whose schema would refuse it.
    if not _REASON.fullmatch(reason):
        raise ValueError(
            f"a condition's reason is a word such as QuotaExceeded, and not {reason[:100]!r}. "
            "Put the rest in its message"
        )
    if why := label_key_error(type) if len(type) <= 63 or "/" in type else None:
        raise ValueError(f"{type[:100]!r} is not a condition's type, such as Ready: {why}")
    status, old = _status(holds), find_condition(obj, type)
    since = old.last_transition_time if old and old.status == status else ""
    return Condition(
        type=type,
        status=status,
        reason=reason,
        message=printable(message)[:_LONGEST_MESSAGE],
        observed_generation=getattr(obj.metadata, "generation", None),
        last_transition_time=_time(since or datetime.now(UTC)),
    )


def _status(holds: bool | Status | None) -> Status:
    # The text "False" is true to Python.
    spelt = holds.capitalize() if isinstance(holds, str) else ""
    if holds is None or spelt == "Unknown":
        return "Unknown"
    return "True" if holds and spelt != "False" else "False"


def _time(time: str | datetime) -> str:
    return time if isinstance(time, str) else time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@cache
def header_of(kind: Resource) -> type[ApiObject]:
    """Return a model of the metadata alone, which parses whatever the rest of an object holds."""

    class Header(ApiObject):
        resource: ClassVar = kind

    return Header


class _OwnersMeta(Identity):
    managed_fields: FieldOwners = ()


class Owners(Object):
    """Who owns each of an object's labels and annotations."""

    metadata: _OwnersMeta


@cache
def owners_of(kind: Resource) -> type[Owners]:
    class OwnersOfKind(Owners):
        resource: ClassVar = kind

    return OwnersOfKind
