"""The memory that one server's objects may take in this process.

A workload cluster is not trusted to send a sensible amount. So each object is charged when it is
decoded, at an estimate of its size, and is credited when Python frees it. That covers every cache,
list and reply without their knowing.
"""

import weakref
from collections.abc import Mapping

from capi_sync.api.managed_fields import FieldOwner
from capi_sync.api.meta import Model, Object
from capi_sync.api.nfd import Elements, NodeFeature, NodeFeatureRule
from capi_sync.kube.errors import TooLarge

MAX_OBJECT_BYTES = 16 * 2**20

_PER_PART = 1200
"""It also stands for what a controller keeps beside an object."""
_PER_ELEMENTS = 600
"""It also stands for the weak references by which they are shared and charged."""
_PER_MODEL, _PER_ITEM, _PER_TEXT = 400, 40, 56


class Allowance:
    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._charged: dict[int, _Charge] = {}

    def charge(self, obj: Object, operation: str) -> bool:
        """Return false for an object that is too large by itself. Raise if there is no room."""
        before, rest = self.used, 0
        # Each part by itself, since a cached Node may be put together from several answers.
        for part in obj.__dict__.values():
            if Model not in type(part).__mro__:
                rest += self._size(part)
            elif id(part) not in self._charged:
                self._hold(part, _PER_PART + self._size(part))
        if rest:
            self._hold(obj, rest)
        if self.used - before > MAX_OBJECT_BYTES:
            return False
        # Features that fill the memory must leave room for the Nodes to go on.
        limit = self.limit * 3 // 4 if type(obj) in (NodeFeature, NodeFeatureRule) else self.limit
        if self.used > limit:
            raise TooLarge(
                f"cannot {operation}: the cluster's objects take more than {limit >> 20} MiB "
                "of memory. If it really is that large, raise --cluster-memory-limit"
            )
        return True

    def _hold(self, value: object, size: int) -> None:
        charge = self._charged[id(value)] = _Charge(value, self._release)
        charge.key, charge.size = id(value), size
        self.used += size

    def _release(self, charge: "_Charge") -> None:
        self.used -= self._charged.pop(charge.key).size

    def _size(self, value: object) -> int:
        if type(value) is str:
            return value.__sizeof__()
        # Nodes share these two, so each is charged once.
        if type(value) is Elements:
            if id(value) not in self._charged:
                self._hold(value, _PER_ELEMENTS + _texts(value))
            return 0
        if type(value) is FieldOwner:
            if id(value.labels) not in self._charged:
                names = [value.manager, *value.labels, *value.annotations]
                size = "".join(names).__sizeof__() + len(names) * 2 * _PER_TEXT
                self._hold(value.labels, 2 * _PER_MODEL + size)
            return 0
        if type(value) is dict:
            try:
                return _texts(value)
            except TypeError:
                value = [*value, *value.values()]
        if type(value) is tuple or type(value) is list:
            return _PER_ITEM * len(value) + sum(map(self._size, value))
        if Model in type(value).__mro__:  # isinstance is slow for Pydantic's classes.
            return _PER_MODEL + sum(map(self._size, value.__dict__.values()))
        return _PER_ITEM


class _Charge(weakref.ref[object]):
    __slots__ = ("key", "size")
    key: int
    size: int


def _texts(values: Mapping[str, str]) -> int:
    joined = "".join(values).__sizeof__() + "".join(values.values()).__sizeof__()
    return joined + len(values) * (_PER_ITEM + 2 * _PER_TEXT)
