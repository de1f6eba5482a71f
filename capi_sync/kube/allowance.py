"""The memory that one server's objects may take in this process.

A workload cluster is not trusted to send a sensible amount. So whatever keeps its objects holds
them here, and releases them when it lets go: a store one by one, and a list through a `Loan`. An
object is charged at an estimate of its size for as long as anything holds it. Parts that objects
share are held in the same way by those objects, and so are charged once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from capi_sync.api.managed_fields import FieldOwner
from capi_sync.api.meta import Identity, Model, ObjectT, SharedTexts
from capi_sync.api.store import Unparsable
from capi_sync.kube.errors import TooLarge

MAX_OBJECT_BYTES = 16 * 2**20

_PER_OBJECT = 2300
"""It also stands for what a controller keeps beside an object."""
_PER_SHARED = 600
"""It also stands for the entries by which a part is shared and charged."""
_PER_MODEL, _PER_ITEM, _PER_TEXT = 400, 40, 56


@dataclass(slots=True)
class _Charge:
    value: object
    """It is kept so that nothing else can come to have its `id`."""
    size: int
    shared: tuple[object, ...]
    holders: int = 0


class Allowance:
    """Without a limit, it counts nothing."""

    def __init__(self, limit: int | None) -> None:
        self.limit, self.used = limit, 0
        self._charges: dict[int, _Charge] = {}

    def hold(self, value: object) -> None:
        if not self.limit or value is None:
            return
        if (charge := self._charges.get(id(value))) is None:
            charge = self._charges[id(value)] = _estimate(value)
            self.used += charge.size
            for part in charge.shared:
                self.hold(part)
        charge.holders += 1

    def release(self, value: object) -> None:
        if not self.limit or value is None:
            return
        charge = self._charges[id(value)]
        charge.holders -= 1
        if not charge.holders:
            self.used -= self._charges.pop(id(value)).size
            for part in charge.shared:
                self.release(part)

    def loan(self) -> "Loan":
        return Loan(self)


class Loan:
    """Holds objects that are released together, at the latest when its `with` block ends."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._held: list[object] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self, value: object) -> None:
        if self._allowance.limit:
            self._allowance.hold(value)
            self._held.append(value)

    def release(self) -> None:
        while self._held:
            self._allowance.release(self._held.pop())

    def admit(
        self, item: ObjectT | Unparsable, model: type[ObjectT], verb: str
    ) -> ObjectT | Unparsable:
        """Hold what a server has sent, or raise if there is no room.

        An object that is too large by itself is returned as unparsable.
        """
        allowance, before = self._allowance, self._allowance.used
        if not allowance.limit:
            return item
        self.hold(item)
        if allowance.used - before > MAX_OBJECT_BYTES:
            allowance.release(self._held.pop())
            why = f"it takes more than {MAX_OBJECT_BYTES >> 20} MiB of memory"
            self.hold(item := Unparsable(Identity.model_validate(item.metadata.__dict__), why))
        if allowance.used > (limit := int(allowance.limit * model._memory_share)):
            raise TooLarge(
                f"cannot {verb} {model.resource}: the cluster's objects take more than "
                f"{limit >> 20} MiB of memory. If it really is that large, raise "
                "--cluster-memory-limit"
            )
        return item


def _estimate(value: object) -> _Charge:
    if isinstance(value, SharedTexts):
        return _Charge(value, _PER_SHARED + _texts(value), ())
    if isinstance(value, FieldOwner):
        names = [value.manager, *value.labels, *value.annotations]
        size = _PER_MODEL + "".join(names).__sizeof__() + len(names) * 2 * _PER_TEXT
        return _Charge(value, _PER_SHARED + size, ())
    shared: list[object] = []
    size = _PER_OBJECT + _size(list(value.__dict__.values()), shared)
    return _Charge(value, size, tuple(shared))


def _size(value: object, shared: list[object]) -> int:
    """Return the size without the shared parts, which are added to `shared`."""
    if type(value) is str:
        return value.__sizeof__()
    if type(value) is dict:
        try:
            return _texts(value)
        except TypeError:
            value = [*value, *value.values()]
    if type(value) is tuple or type(value) is list:
        return _PER_ITEM * len(value) + sum([_size(each, shared) for each in value])
    if Model in type(value).__mro__:  # isinstance is slow for Pydantic's classes.
        return _PER_MODEL + sum([_size(each, shared) for each in value.__dict__.values()])
    if isinstance(value, (SharedTexts, FieldOwner)):
        shared.append(value)
    return _PER_ITEM


def _texts(values: Mapping[str, str]) -> int:
    joined = "".join(values).__sizeof__() + "".join(values.values()).__sizeof__()
    return joined + len(values) * (_PER_ITEM + 2 * _PER_TEXT)
