"""The half of an informer that holds the objects, and tells subscribers what changed in them.

Versions of an object come from two sides: from the watch, and sooner in the replies to our own
requests. A reply is stored at once, so that no decision rests on what a write replaced. The replica
notes that it is ahead there, and ignores what the watch still delivers from before.

An object that does not parse is quarantined, and its last good version stays. A view is a second
replica that follows the first in place of a server, and holds only the objects that it wants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self

import structlog

from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.api.store import Store, Unparsable
from capi_sync.kube.allowance import Allowance
from capi_sync.runtime.failures import traceback_of
from capi_sync.runtime.queue import FRESH


@dataclass(frozen=True, slots=True)
class Change(Generic[ObjectT]):
    """`old` is None for an addition and `new` for a deletion. A resync passes one object twice."""

    old: ObjectT | None
    new: ObjectT | None
    priority: int = FRESH

    @property
    def versions(self) -> list[ObjectT]:
        return [obj for obj in (self.old, self.new) if obj is not None]

    @property
    def key(self) -> ObjectKey:
        return self.versions[0].key


class Replica(Generic[ObjectT]):
    """Subscribers hear only of changes to fields that the model reads."""

    def __init__(self, **log_context: str) -> None:
        self.store: Store[ObjectT] = Store()
        self.store.on_index_error = partial(self._skipped, "an index")
        self._allowance = Allowance(None)
        """What the store's objects are charged to."""
        self._log = structlog.get_logger().bind(**log_context)
        self._subscribers: list[Callable[[Change[ObjectT]], None]] = []
        self._unparsable_subscribers: list[Callable[[Unparsable], None]] = []
        self._health_listeners: list[Callable[[], None]] = []
        self._health_changed = False
        """The listeners are told with the next announcement, when the store is whole."""
        self._ahead: dict[ObjectKey, int] = {}
        """The versions from replies that the watch has not delivered yet."""
        self._deleted: dict[ObjectKey, str] = {}
        """The UIDs of objects that our own write ended, until the watch says so too."""
        self._source: Self | None = None
        """Set in a view."""
        self._views: list[Self] = []

    def subscribe(self, handler: Callable[[Change[ObjectT]], None]) -> None:
        self._subscribers.append(handler)

    def on_change(self, handler: Callable[[ObjectKey, ObjectT, int], None]) -> None:
        def forward(change: Change[ObjectT]) -> None:
            for obj in change.versions:
                handler(obj.key, obj, change.priority)

        self.subscribe(forward)

    def on_unparsable(self, handler: Callable[[Unparsable], None]) -> None:
        self._unparsable_subscribers.append(handler)

    def on_health(self, listener: Callable[[], None]) -> None:
        """Call `listener` after each list, failure, recovery and change to the quarantine."""
        self._health_listeners.append(listener)

    def remember(self, obj: ObjectT) -> None:
        """Take the reply to a write, so that no decision rests on what the write replaced."""
        cached = self._latest(obj.key)
        if self._source is not None:
            self._source.remember(obj)
        elif cached and same_uid(cached, obj) and version_of(obj) > version_of(cached):
            self._put_ahead(obj)

    def _forget(self, gone: ObjectT) -> None:
        """Drop an object that is known to be deleted, ahead of the watch."""
        if self._source is not None:
            self._source._forget(gone)
        elif same_uid(self.store.get(gone.key), gone):
            self._deleted[gone.key] = gone.metadata.uid
            self._announce(self._remove(gone.key))

    def _latest(self, key: ObjectKey) -> ObjectT | Unparsable | None:
        return self.store.quarantined.get(key) or self.store.get(key)

    def _put_ahead(self, item: ObjectT | Unparsable) -> None:
        self._ahead[item.key] = version_of(item)
        self._announce(self._put(item))

    def _take_echo(self, key: ObjectKey, version: str) -> bool:
        """Whether a reply has brought this very version. If so, the watch has caught up here."""
        if is_echo := self._ahead.get(key) == as_number(version):
            del self._ahead[key]
        return is_echo

    def _take_event(self, item: ObjectT | Unparsable, *, deleted: bool) -> None:
        if not self._behind(item):
            self._announce(self._remove(item.key) if deleted else self._put(item))
        if deleted and self._deleted.get(item.key) == item.metadata.uid:
            del self._deleted[item.key]

    def _take_list(
        self, listed: dict[ObjectKey, ObjectT | Unparsable], version_at: Callable[[ObjectKey], int]
    ) -> list[Change[ObjectT]]:
        """Replace everything but what replies have brought since the list was made."""
        newer = {key for key, ahead in self._ahead.items() if ahead > version_at(key)}
        gone = self.store.keys() - listed.keys() - newer
        changes = [change for key in gone for change in self._remove(key)]
        for item in listed.values():
            if not self._behind(item):
                changes += self._put(item)
        return changes

    def _behind(self, item: ObjectT | Unparsable) -> bool:
        """Whether a reply has overtaken this version. If not, the watch has caught up here."""
        if version_of(item) < self._ahead.get(item.key, 0):
            return True
        if self._deleted and self._deleted.get(item.key) == item.metadata.uid:
            return True
        self._ahead.pop(item.key, None)
        return False

    def _put(self, item: ObjectT | Unparsable) -> list[Change[ObjectT]]:
        key = item.key
        old, flaw = self.store.get(key), self.store.quarantined.get(key)
        changes = []
        if old is not None and not same_uid(old, item):
            changes, old = self._remove(key), None
        if isinstance(item, Unparsable):
            self._store(item)
            if flaw is None or flaw.reason != item.reason:
                self._quarantined(item)
                changes += [Change(old, old)] if old else []
        elif old is None or flaw or not old.reads_same(item):
            self._store(item)
            self._health_changed |= flaw is not None
            changes.append(Change(old, item))
        # With the same version, the watch delivers what a reply has brought already.
        elif old.metadata.resource_version != item.metadata.resource_version:
            self._store(item)
            if self._may_have_drifted(item):
                changes.append(Change(old, item))
            else:
                self._renew_views(item)
        return changes

    def _store(self, item: ObjectT | Unparsable) -> None:
        self._allowance.hold(item)
        self._allowance.release(self.store.quarantined.get(item.key))
        if not isinstance(item, Unparsable):
            self._allowance.release(self.store.get(item.key))
        self.store.put(item)

    def _charge_to(self, allowance: Allowance) -> None:
        for item in (*self.store, *self.store.quarantined.values()):
            allowance.hold(item)
            self._allowance.release(item)
        self._allowance = allowance

    def _quarantined(self, item: Unparsable) -> None:
        self._health_changed = True
        self._log.error("cannot parse an object", object=str(item.key), error=item.reason)
        for handler in self._unparsable_subscribers:
            handler(item)

    def _may_have_drifted(self, obj: ObjectT) -> bool:
        """Whether to announce a version in which nothing that the model reads has changed."""
        return False

    def _remove(self, key: ObjectKey) -> list[Change[ObjectT]]:
        old, flaw = self.store.get(key), self.store.quarantined.get(key)
        self._health_changed |= flaw is not None
        self._allowance.release(old)
        self._allowance.release(flaw)
        self.store.remove(key)
        self._ahead.pop(key, None)
        return [] if old is None else [Change(old, None)]

    def _announce(self, changes: list[Change[ObjectT]]) -> None:
        for change in changes:
            for handler in self._subscribers:
                handler(change)
        # Last, so that whoever hears that the store is whole has heard of all that is in it.
        if self._health_changed:
            self._health_changed = False
            for listener in self._health_listeners:
                listener()

    def _mirror(self, source: Self, wanted: Callable[[ObjectT], bool]) -> None:
        """Become a view of `source`."""
        self._source = source
        source._views.append(self)

        def forward(change: Change[ObjectT]) -> None:
            old, new = self.store.get(change.key), change.new
            try:
                new = new if new and wanted(new) else None
            except Exception as error:
                # To leave it out would tell the view's readers that it is deleted.
                self._skipped("a view", change.versions[-1], error)
                return
            self.store.remove(change.key)
            for item in filter(None, (new, new and source.store.quarantined.get(change.key))):
                self.store.put(item)
            if old or new:
                self._announce([Change(old, new, change.priority)])

        source.subscribe(forward)

    def _renew_views(self, item: ObjectT) -> None:
        """Views hear of no such version, but their readers need it to write without a conflict."""
        for view in self._views:
            if view.store.get(item.key) is not None:
                view.store.put(item)
                view._renew_views(item)

    def _skipped(self, what: str, obj: Object, error: Exception) -> None:
        message = f"the function of {what} raised, so this object is skipped"
        self._log.error(message, object=str(obj.key), exception=traceback_of(error))


def same_uid(one: Object | Unparsable | None, other: Object | Unparsable) -> bool:
    return one is not None and one.metadata.uid == other.metadata.uid


def version_of(item: Object | Unparsable | None) -> int:
    return as_number(item.metadata.resource_version) if item else 0


def as_number(version: str) -> int:
    """Versions of one resource on one server are ordered as integers."""
    return int(version) if version.isdecimal() and len(version) < 64 else 0
