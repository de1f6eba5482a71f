"""What every Kubernetes object shares: metadata, and the resource that serves it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import AliasChoices, AliasGenerator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

_ACRONYMS = frozenset(
    "ami api arn ca cidr cpu dns fqdn gid gpu http https iam id io ip ipc iqn mac os pid ssh tcp "  # noqa: SIM905
    "tls ttl udp uid uri url uuid vm vpc wwn".split()
)


def _as_in_go(word: str) -> str:
    if word in _ACRONYMS:
        return word.upper()
    plural = word.endswith("s") and word[:-1] in _ACRONYMS
    return f"{word[:-1].upper()}s" if plural else word.capitalize()


def _json_spellings(name: str) -> str | AliasChoices:
    """Kubernetes writes `podIP`, and a CRD that was made from a model has `podIp`."""
    first, *rest = name.split("_")
    ours, theirs = to_camel(name), first + "".join(map(_as_in_go, rest))
    return ours if ours == theirs else AliasChoices(ours, theirs)


class Model(BaseModel):
    """A frozen, narrow view of JSON. Fields that nothing reads are dropped while parsing."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(alias=to_camel, validation_alias=_json_spellings),
        extra="ignore",
        frozen=True,
        validate_by_name=True,
        defer_build=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Raise for a misspelt name in `update`, where no type checker can find it."""
        fields = self.__pydantic_fields__
        if update and not update.keys() <= fields.keys():
            for name in update.keys() - fields.keys():
                if close := get_close_matches(name, fields.keys() - update.keys(), cutoff=0.85):
                    model = type(self).__name__
                    raise TypeError(f"{model} has no field {name!r}. Write {close[0]!r}")
        return super().model_copy(update=update, deep=deep)


class SharedTexts(dict[str, str]):
    """A map that many objects have in common, so that its memory counts once. Never change one."""

    __slots__ = ()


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
    _memory_share: ClassVar[float] = 1
    """Objects of this kind are refused once so much of a cluster's memory limit is used."""

    metadata: Identity

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.metadata.namespace, self.metadata.name)

    def reads_same(self, other: "Object") -> bool:
        """Whether two versions differ only in fields that the model does not read."""
        return _content(self) == _content(other)


class OwnedObject(Object):
    metadata: OwnedMeta


if TYPE_CHECKING:
    # A model of the `kubernetes` package is a kind too, though it is no subclass of ours. With
    # `Any` in the bound such a model is accepted, and generic code is still checked as `Object`.
    ObjectT = TypeVar("ObjectT", bound=Object | Any)
else:
    ObjectT = TypeVar("ObjectT", bound=Object)


def refers_to(reference: OwnerReference, resource: Resource) -> bool:
    group = reference.api_version.rpartition("/")[0]
    return (group, reference.kind) == (resource.group, resource.kind)


def _content(obj: Object) -> dict[str, Any]:
    return obj.__dict__ | {"metadata": obj.metadata.__dict__ | obj._bookkeeping}
