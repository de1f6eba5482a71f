"""What every Kubernetes object shares: metadata, and the resource that serves it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from capi_sync.api.field_names import JSON_NAMES, refuse_unknown, unpacks


class Model(BaseModel):
    """A frozen, narrow view of JSON. Fields that nothing reads are dropped while parsing."""

    model_config = ConfigDict(
        alias_generator=JSON_NAMES,
        extra="ignore",
        frozen=True,
        validate_by_name=True,
        defer_build=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
    )

    if not TYPE_CHECKING:

        def __init__(self, /, **fields):
            if not fields.keys() <= self.__pydantic_fields__.keys():
                _check_keywords(type(self), fields, unpacked=unpacks(sys._getframe(1)))
            super().__init__(**fields)

        # Without this mark, Pydantic would also call it for every object that it parses.
        __init__.__pydantic_base_init__ = True

        def model_copy(self, *, update=None, deep=False):
            if update and not update.keys() <= self.__pydantic_fields__.keys():
                _check_keywords(type(self), update, unpacked=True)
            return super().model_copy(update=update, deep=deep)


def _check_keywords(model: type[Model], given: Mapping[str, object], *, unpacked: bool) -> None:
    if model.model_config.get("extra") != "ignore":
        return
    known = set(model.model_fields)
    for field in model.model_fields.values():
        read = field.validation_alias
        for alias in read.choices if isinstance(read, AliasChoices) else [read]:
            known.add(str(getattr(alias, "path", [alias])[0]))
    if not given.keys() <= known:
        refuse_unknown(model.__name__, known, given, unpacked=unpacked)


def share_field_sets(model: Model) -> None:
    """Each model has a set of the fields that it was given. Those are a third of a cached Node."""
    shared = _field_set(frozenset(model.__pydantic_fields_set__))
    if shared is model.__pydantic_fields_set__:
        return
    object.__setattr__(model, "__pydantic_fields_set__", shared)
    for value in model.__dict__.values():
        if Model in type(value).__mro__:  # isinstance is slow for Pydantic's classes.
            share_field_sets(value)


@lru_cache(maxsize=256)
def _field_set(names: frozenset[str]) -> set[str]:
    return set(names)


@dataclass(frozen=True, slots=True)
class Resource:
    """Where the API server serves a kind."""

    group: str
    versions: tuple[str, ...]
    """The versions that the model can read. With several, discovery chooses."""
    kind: str
    plural: str
    namespaced: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.versions, str) or not self.versions:
            raise TypeError(f'the versions of {self.kind} must be a tuple, such as ("v1",)')

    def api_version(self, version: str | None = None) -> str:
        version = version or self.versions[0]
        return f"{self.group}/{version}" if self.group else version

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


class ObjectKey(NamedTuple):
    """Names an object within its resource. The namespace is empty if it has none."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class OwnerReference(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Identity(Model):
    """The least metadata that tells one version of an object from another."""

    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class ObjectMeta(Identity):
    labels: Mapping[str, str] = Field(default_factory=dict)
    annotations: Mapping[str, str] = Field(default_factory=dict)
    deletion_timestamp: datetime | None = None


class OwnedMeta(ObjectMeta):
    generation: int = 0
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Model):
    """A Kubernetes object. Subclasses name their `resource` and add what they read."""

    resource: ClassVar[Resource]
    _bookkeeping: ClassVar[dict[str, None]] = {"resource_version": None}
    """The metadata whose change is no news by itself."""

    metadata: Identity

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.metadata.namespace, self.metadata.name)

    def reads_same(self, other: "Object") -> bool:
        """Whether two versions differ only in fields that the model does not read."""
        return _content(self) == _content(other)


class OwnedObject(Object):
    metadata: OwnedMeta


ObjectT = TypeVar("ObjectT", bound=Object)


def refers_to(reference: OwnerReference, resource: Resource) -> bool:
    group = reference.api_version.rpartition("/")[0]
    return (group, reference.kind) == (resource.group, resource.kind)


def _content(obj: Object) -> dict[str, Any]:
    return obj.__dict__ | {"metadata": obj.metadata.__dict__ | obj._bookkeeping}
