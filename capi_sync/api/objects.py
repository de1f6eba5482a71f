"""The base for a kind that a controller keeps: its full metadata, and status conditions."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from capi_sync.api.meta import Model, Object, ObjectMeta, OwnerReference


class Owner(OwnerReference):
    api_version: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(ObjectMeta):
    generation: int = 0
    creation_timestamp: datetime | None = None
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()


class ApiObject(Object):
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


def condition(
    obj: ApiObject, type: str, holds: bool | None, reason: str, message: str = ""
) -> Condition:
    """Return a condition about `obj`'s generation. Its time changes only with its status."""
    status: Literal["True", "False", "Unknown"]
    status = "Unknown" if holds is None else "True" if holds else "False"
    known: Iterable[Condition] = getattr(getattr(obj, "status", None), "conditions", ())
    times = (old.last_transition_time for old in known if (old.type, old.status) == (type, status))
    return Condition(
        type=type,
        status=status,
        reason=reason,
        message=message,
        observed_generation=obj.metadata.generation,
        last_transition_time=next(times, "") or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )
