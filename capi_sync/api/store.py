"""An in-memory copy of one resource, with reverse indexes that change with it.

An index is built when it is first asked, and every later put and removal keeps it current. An
object that does not parse is quarantined beside its last good version, so that it never looks
deleted.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from capi_sync.api.meta import Identity, ObjectKey, ObjectT, share_field_sets

_T = TypeVar("_T")


@dataclass(frozen=True)
class Unparsable:
    """An object that exists but does not fit its model."""

    metadata: Identity
    reason: str

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.metadata.namespace, self.metadata.name)


@dataclass(frozen=True, eq=False)
class Index(Generic[ObjectT]):
    """Gives the values under which an object is found. A store builds it on first use."""

    values: Callable[[ObjectT], Iterable[Hashable]]


def as_list(found: Iterable[_T]) -> Iterable[_T]:
    """A text or a key can be iterated too, and would be taken apart in silence."""
    if found is None or isinstance(found, str) or hasattr(found, "_fields"):
        raise TypeError(f"it returned a {type(found).__name__}: return a list, even of one or none")
    return found


def _raise(_: object, error: Exception) -> None:
    raise error


class Store(Generic[ObjectT]):
    def __init__(self, items: Iterable[ObjectT | Unparsable] = ()) -> None:
        self._objects: dict[ObjectKey, ObjectT] = {}
        self._indexes: dict[Index[ObjectT], dict[Hashable, dict[ObjectKey, ObjectT]]] = {}
        self.quarantined: dict[ObjectKey, Unparsable] = {}
        """Objects whose current version does not parse. Their last good version stays."""
        self.on_index_error: Callable[[ObjectT, Exception], None] = _raise
        for item in items:
            self.put(item)

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[ObjectT]:
        return iter(self._objects.values())

    def copy(self) -> "Store[ObjectT]":
        return Store([*self, *self.quarantined.values()])

    def get(self, key: ObjectKey) -> ObjectT | None:
        return self._objects.get(key)

    def keys(self) -> set[ObjectKey]:
        return self._objects.keys() | self.quarantined.keys()

    def find(self, index: Index[ObjectT], value: Hashable) -> list[ObjectT]:
        entries = self._entries(index)
        return list(entries[value].values()) if value in entries else []

    def has(self, index: Index[ObjectT], value: Hashable) -> bool:
        return value in self._entries(index)

    def _entries(self, index: Index[ObjectT]) -> dict[Hashable, dict[ObjectKey, ObjectT]]:
        entries = self._indexes.get(index)
        if entries is None:
            entries = {}
            for key, obj in self._objects.items():
                for found_by in self._values(index, obj):
                    entries.setdefault(found_by, {})[key] = obj
            self._indexes[index] = entries
        return entries

    def _values(self, index: Index[ObjectT], obj: ObjectT) -> Iterable[Hashable]:
        try:
            return set(as_list(index.values(obj)))
        except Exception as error:
            self.on_index_error(obj, error)
            return ()

    def put(self, item: ObjectT | Unparsable) -> None:
        key = item.key
        if isinstance(item, Unparsable):
            self.quarantined[key] = item
            return
        self.remove(key)
        share_field_sets(item)
        self._objects[key] = item
        for index, entries in self._indexes.items():
            for value in self._values(index, item):
                entries.setdefault(value, {})[key] = item

    def remove(self, key: ObjectKey) -> None:
        self.quarantined.pop(key, None)
        if (old := self._objects.pop(key, None)) is None:
            return
        for index, entries in self._indexes.items():
            for value in self._values(index, old):
                del entries[value][key]
                if not entries[value]:
                    del entries[value]
