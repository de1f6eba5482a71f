"""An in-memory copy of one resource, with reverse indexes that change with it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic

from capi_sync.api.meta import Identity, ObjectKey, ObjectT, share_field_sets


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


class Store(Generic[ObjectT]):
    def __init__(self, items: Iterable[ObjectT | Unparsable] = ()) -> None:
        self._objects: dict[ObjectKey, ObjectT] = {}
        self._indexes: dict[Index[ObjectT], dict[Hashable, dict[ObjectKey, ObjectT]]] = {}
        self.quarantined: dict[ObjectKey, Unparsable] = {}
        """Objects whose current version does not parse. Their last good version stays."""
        for item in items:
            self.put(item)

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[ObjectT]:
        return iter(self._objects.values())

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
                for found_by in index.values(obj):
                    entries.setdefault(found_by, {})[key] = obj
            self._indexes[index] = entries
        return entries

    def put(self, item: ObjectT | Unparsable) -> None:
        key = item.key
        if isinstance(item, Unparsable):
            self.quarantined[key] = item
            return
        self.remove(key)
        share_field_sets(item)
        self._objects[key] = item
        for index, entries in self._indexes.items():
            for value in index.values(item):
                entries.setdefault(value, {})[key] = item

    def remove(self, key: ObjectKey) -> None:
        self.quarantined.pop(key, None)
        if (old := self._objects.pop(key, None)) is None:
            return
        for index, entries in self._indexes.items():
            for value in set(index.values(old)):
                del entries[value][key]
                if not entries[value]:
                    del entries[value]
