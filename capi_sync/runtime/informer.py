"""Keeps a store equal to the server's objects by list and watch, and announces each change.

A watch resumes from the last resourceVersion that it saw. That is safe only while the server has
the same history: after etcd is restored from a backup, versions start again from an earlier
number, and the server accepts a watch from the future and stays silent. So a watch resumes only if
the server has not gone back, and has not been away, since it may by now have passed our version.
"""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, NoReturn, TypeVar

import structlog

from capi_sync.api.built_in import as_kind
from capi_sync.api.header import header_of
from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.api.objects import generation_of
from capi_sync.api.selector import parse_selector
from capi_sync.api.store import Store, Unparsable
from capi_sync.kube.client import EVERYTHING, PAGE_SIZE, Client, Selection
from capi_sync.kube.decoding import WatchEvent
from capi_sync.kube.errors import (
    ApiError,
    Forbidden,
    Gone,
    KubeconfigError,
    KubeError,
    NotFound,
    NotServed,
    ServerError,
    TimedOut,
    TooLarge,
    Unauthorized,
    Unreachable,
    Unreadable,
    Untrusted,
)
from capi_sync.runtime.backoff import Backoff, wait_at_most
from capi_sync.runtime.failures import traceback_of
from capi_sync.runtime.queue import BACKGROUND, FRESH
from capi_sync.runtime.relisting import Relisting

RECONNECT_DELAY = 0.1
TOO_LARGE_RETRY = 30.0
WATCH_PATIENCE = 5.0
"""Seconds for the watch to deliver a deletion that a live read has shown."""

_T = TypeVar("_T", bound=Object)
_NEEDS_A_PERSON = (Forbidden, KubeconfigError, NotServed, Unauthorized, Untrusted)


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


@dataclass(frozen=True)
class Watch(Generic[ObjectT]):
    """What an informer follows."""

    model: type[ObjectT]
    selection: Selection = EVERYTHING
    optional: bool = False
    """A resource that is not served counts as synced, and is picked up if it appears."""
    keep: Callable[[ObjectKey], bool] | None = None
    """Drops, by name, objects that no selector can exclude."""
    resync: float = 0
    """Seconds between replays of the store. 0 is never."""
    timeout: float | None = None
    page_size: int = PAGE_SIZE

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", as_kind(self.model))


class Informer(Generic[ObjectT]):
    """Subscribers hear only of changes to fields that the model reads."""

    def __init__(self, client: Client, watch: Watch[ObjectT], **log_context: str) -> None:
        self.watch = watch
        self.store: Store[ObjectT] = Store()
        self.synced = asyncio.Event()
        """Until this is set, an empty store says nothing about the server."""
        self.served = True
        self.failure: KubeError | None = None
        """Why the store is not following the server now."""
        self.heard_at = time.monotonic()
        """Of the last list, event, bookmark or orderly end of a watch."""
        self._client = client
        self._log = structlog.get_logger().bind(resource=str(watch.model.resource), **log_context)
        self.store.on_index_error = partial(self._skipped, "an index")
        self._views: list[Informer[ObjectT]] = []
        self._subscribers: list[Callable[[Change[ObjectT]], None]] = []
        self._unparsable_subscribers: list[Callable[[Unparsable], None]] = []
        self._version = ""
        self._resuming = False
        """A watch has been tried since the last list."""
        self._open = False
        """The server accepted the latest watch."""
        self._ahead: dict[ObjectKey, int] = {}
        """The versions from replies that the watch has not delivered yet."""
        self._deleted: dict[ObjectKey, str] = {}
        """The UIDs of objects that our own write ended, until the watch says so too."""
        self._gone_since: dict[ObjectKey, float] = {}
        """When a live read first showed that a cached object no longer exists."""
        self._watching: asyncio.Timeout | None = None
        self._source: Informer[ObjectT] | None = None
        self._gives_up = False
        """It raises if the server passes a limit, or stalls before the first list is whole."""
        self._relisting, self._retry_now = Relisting(), asyncio.Event()

    def subscribe(self, handler: Callable[[Change[ObjectT]], None]) -> None:
        self._subscribers.append(handler)

    def on_change(self, handler: Callable[[ObjectKey, ObjectT, int], None]) -> None:
        def forward(change: Change[ObjectT]) -> None:
            for obj in change.versions:
                handler(obj.key, obj, change.priority)

        self.subscribe(forward)

    def on_unparsable(self, handler: Callable[[Unparsable], None]) -> None:
        self._unparsable_subscribers.append(handler)

    def remember(self, obj: ObjectT) -> None:
        """Take the reply to a write, so that no decision rests on what the write replaced."""
        if self._source is not None:
            self._source.remember(obj)
            return
        cached = self.store.quarantined.get(obj.key) or self.store.get(obj.key)
        if (
            cached
            and cached.metadata.uid == obj.metadata.uid
            and _version_of(obj) > _version_of(cached)
        ):
            self._put_ahead(obj)

    async def refresh(self, key: ObjectKey) -> bool:
        """Read a cached object live, when it may be stale. Return whether it is still there."""
        cached = self.store.get(key)
        try:
            live = await self._client.get(
                self.watch.model, key, metadata_only=self.watch.selection.metadata_only
            )
        except NotFound:
            live = None
        if cached is None:
            return False
        if live is None or live.metadata.uid != cached.metadata.uid:
            self._expect_deletion(cached)
            return False
        if _version_of(live) < _version_of(cached):
            # Versions go back when etcd is restored, and a watch may never notice.
            self.list_again()
        else:
            self.remember(live)
        return True

    async def live_generations(self) -> dict[ObjectKey, tuple[str, int]]:
        """List each object's UID and generation. A store that is behind them lists again."""
        live = await self._list_live(header_of(self.watch.model.resource), "", metadata_only=True)
        generations = {each.key: generation_of(each) for each in live}
        for key, (uid, generation) in generations.items():
            cached = self.store.get(key)
            known = generation_of(cached) if cached else ("", 0)
            if (known[0] != uid or known[1] < generation) and key not in self.store.quarantined:
                self.list_again()
        return generations

    async def catch_up(self, namespace: str = "", name: str = "") -> bool:
        """Read one object or a namespace's into the store, ahead of the watch.

        Return whether the store now has them at least as new as the server had.
        """
        if name:
            return await self.refresh(ObjectKey(namespace, name)) and bool(self._version)

        def cached(key: ObjectKey) -> int:
            item = self.store.quarantined.get(key) or self.store.get(key)
            return _version_of(item) if item else 0

        def is_news(item: Object | Unparsable) -> bool:
            return _version_of(item) > max(cached(item.key), _number(self._version))

        watch, before = self.watch, {key: cached(key) for key in self.store.keys()}  # noqa: SIM118
        live = await self._list_live(header_of(watch.model.resource), namespace, metadata_only=True)
        if any(map(is_news, live)):
            whole = await self._list_live(watch.model, namespace, watch.selection.metadata_only)
            for item in [*whole, *whole.quarantined.values()]:
                if is_news(item):
                    self._put_ahead(item)
        for each in live:
            deleted_since = each.key in before and not cached(each.key)
            if not (
                deleted_since or before.get(each.key, 0) <= _version_of(each) <= cached(each.key)
            ):
                self.list_again()  # Only a restored server has versions that we cannot explain.
                return False
        return True

    async def _list_live(self, model: type[_T], namespace: str, metadata_only: bool) -> Store[_T]:
        selection = self.watch.selection
        return await self._client.list(
            model,
            namespace=namespace or selection.namespace,
            selector=selection.label_selector,
            optional=True,
            metadata_only=metadata_only,
            page_size=PAGE_SIZE if metadata_only else self.watch.page_size,
        )

    async def run(self, *, retry: bool = True) -> NoReturn:
        """Follow the server until cancelled.

        Without `retry` any failure is raised, and with it only one that needs a person and comes
        before the first sync.
        """
        follow = self._follow_and_retry if retry else self._follow
        try:
            if not self.watch.resync:
                await follow()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._resync())
                await follow()
        finally:
            self._relisting.stopped(self._retry_now)

    def _made(self, obj: ObjectT) -> None:
        """Take the reply to a write that may have created the object."""
        cached, selection = self.store.get(obj.key), self.watch.selection
        if cached is not None and cached.metadata.uid == obj.metadata.uid:
            self.remember(obj)
            return
        try:
            unmet = parse_selector(selection.label_selector).unmet(
                getattr(obj.metadata, "labels", {})
            )
        except ValueError:
            return
        watched = selection.namespace in ("", obj.metadata.namespace) and self._kept(obj.key)
        # A watch that is past this version may have delivered the object's deletion too.
        newest = max(_number(self._version), _version_of(cached) if cached else 0)
        if watched and not unmet and self._version and _version_of(obj) > newest:
            self._put_ahead(obj)

    def _forget(self, gone: ObjectT) -> None:
        """Drop an object that is known to be deleted, ahead of the watch."""
        cached = self.store.get(gone.key)
        if self._source is not None:
            self._source._forget(gone)
        elif cached is not None and cached.metadata.uid == gone.metadata.uid:
            self._deleted[gone.key] = gone.metadata.uid
            self._announce(self._remove(gone.key))

    def _skipped(self, what: str, obj: Object, error: Exception) -> None:
        message = f"the function of {what} raised, so this object is skipped"
        self._log.error(message, object=str(obj.key), exception=traceback_of(error))

    def _expect_deletion(self, gone: ObjectT) -> None:
        cached = self.store.get(gone.key)
        if cached is not None and cached.metadata.uid == gone.metadata.uid:
            now = asyncio.get_running_loop().time()
            if now - self._gone_since.setdefault(gone.key, now) >= WATCH_PATIENCE:
                self.list_again()

    async def _follow(self) -> NoReturn:
        backoff = Backoff()
        loop = asyncio.get_running_loop()
        while True:
            started = loop.time()
            if self._version and self._resuming:
                await self._check_version()
            if not self._version:
                await self.sync()
            await self._watch()
            # A server that ends every watch at once must not be hammered.
            await asyncio.sleep(RECONNECT_DELAY if loop.time() - started > 1 else backoff.next())

    async def _check_version(self) -> None:
        self._open = False
        current = await self._client.current_version(
            self.watch.model, self.watch.selection.namespace
        )
        if _number(current) < _number(self._version):
            self._log.warning("the server's version went back, as after a restore. Listing again")
            self._version = ""
            self._relisting.went_back(self._retry_now)

    async def _follow_and_retry(self) -> NoReturn:
        backoff = Backoff()
        while True:
            self._retry_now.clear()
            try:
                await self._follow()
            except KubeError as error:
                self._failed(error)
                delay = TOO_LARGE_RETRY if isinstance(error, TooLarge) else backoff.next(error)
            await wait_at_most(self._retry_now, delay)

    def _failed(self, error: KubeError) -> None:
        away = isinstance(error, TimedOut if self._open else Unreachable | ServerError)
        self._relisting.failed(self._retry_now, away=away)
        if isinstance(error, NotServed) and self.watch.optional:
            if self.served:
                self._log.info("the resource is not served, and is picked up if it appears")
            self._version, self.served, self.failure = "", False, None
            self.synced.set()
            return
        # The frames of a list that was too large hold all that it had read.
        self.failure = error.with_traceback(None) if isinstance(error, TooLarge) else error
        stalled = isinstance(error, TimedOut) and not self.synced.is_set()
        if self._gives_up and (stalled or isinstance(error, TooLarge)):
            raise error
        if isinstance(error, _NEEDS_A_PERSON) and not self.synced.is_set():
            raise NotServed(f"{error}. Install its CRD") if isinstance(error, NotServed) else error
        too_new = isinstance(error, ApiError) and any(
            cause.get("reason") == "ResourceVersionTooLarge" for cause in error.causes
        )
        # A user who may list but not watch would otherwise keep the first list for ever.
        if too_new or away or isinstance(error, Forbidden | Gone | NotFound | Unreadable):
            self._version = ""
        report = self._log.info if isinstance(error, Gone) else self._log.warning
        report("list and watch failed, and will be retried", error=str(error))

    async def sync(self) -> None:
        """List once. `run` goes on from there."""
        self._ahead.clear()
        self._deleted.clear()
        listed: dict[ObjectKey, ObjectT | Unparsable] = {}
        version = ""
        watch = self.watch
        async for page in self._client.pages(watch.model, watch.selection, size=watch.page_size):
            listed.update((item.key, item) for item in page.items if self._kept(item.key))
            version = page.resource_version

        # No await from here on: nothing may see a store that is half old and half new.
        newer = {key for key, ahead in self._ahead.items() if ahead > _number(version)}
        gone = self.store.keys() - listed.keys() - newer
        changes = [change for key in gone for change in self._remove(key)]
        for item in listed.values():
            if not self._behind(item):
                changes += self._put(item)
        if not self.synced.is_set():
            changes = [Change(change.old, change.new, BACKGROUND) for change in changes]
        self._version, self.served, self.failure = version, True, None
        self._resuming = False
        self.heard_at = time.monotonic()
        self.synced.set()
        self._retry_now.clear()
        self._relisting.listed(self._retry_now)
        self._announce(changes)

    async def _watch(self) -> None:
        def opened() -> None:
            self._open, self.failure = True, None

        watch = self.watch
        self._open, self._resuming = False, True
        events = self._client.watch(
            watch.model,
            self._version,
            watch.selection,
            timeout=watch.timeout,
            on_open=opened,
        )
        try:
            async with asyncio.timeout(None) as self._watching:
                async for event in events:
                    self._receive(event)
            self.heard_at = time.monotonic()
        except TimeoutError:
            self._version = ""
        finally:
            self._watching = None
            await events.aclose()

    def list_again(self) -> None:
        if self._source is not None:
            self._source.list_again()
        self._version = ""
        if self._watching is not None and not self._watching.expired():
            self._watching.reschedule(0)

    def _receive(self, event: WatchEvent[ObjectT]) -> None:
        self._version, self.heard_at = event.resource_version, time.monotonic()
        item = event.object
        if item is None or not self._kept(item.key):
            return
        if not self._behind(item):
            self._announce(self._remove(item.key) if event.type == "DELETED" else self._put(item))
        if event.type == "DELETED" and self._deleted.get(item.key) == item.metadata.uid:
            del self._deleted[item.key]

    def _kept(self, key: ObjectKey) -> bool:
        return self.watch.keep is None or self.watch.keep(key)

    def _behind(self, item: ObjectT | Unparsable) -> bool:
        if _version_of(item) < self._ahead.get(item.key, 0):
            return True
        if self._deleted and self._deleted.get(item.key) == item.metadata.uid:
            return True
        self._ahead.pop(item.key, None)
        return False

    def _put_ahead(self, item: ObjectT | Unparsable) -> None:
        self._ahead[item.key] = _version_of(item)
        self._announce(self._put(item))

    def _put(self, item: ObjectT | Unparsable) -> list[Change[ObjectT]]:
        old = self.store.get(item.key)
        flaw = self.store.quarantined.get(item.key)
        changes = []
        same = old and not flaw and not isinstance(item, Unparsable) and old.reads_same(item)
        if old and same and old.metadata.resource_version == item.metadata.resource_version:
            return []  # The watch delivers what the reply to a write has brought already.
        if old is not None and old.metadata.uid != item.metadata.uid:
            changes, old = self._remove(item.key), None
        self.store.put(item)
        if isinstance(item, Unparsable):
            if flaw is None or flaw.reason != item.reason:
                self._log.error("cannot parse an object", object=str(item.key), error=item.reason)
                for handler in self._unparsable_subscribers:
                    handler(item)
                changes += [Change(old, old)] if old else []
        elif old is None or not same or self._may_have_drifted(item):
            changes.append(Change(old, item))
        else:
            self._renew_views(item)
        return changes

    def _renew_views(self, item: ObjectT) -> None:
        """Views hear of no such version, but their readers need it to write without a conflict."""
        for view in self._views:
            if view.store.get(item.key) is not None:
                view.store.put(item)
                view._renew_views(item)

    def _may_have_drifted(self, obj: ObjectT) -> bool:
        """Whether to announce a version in which nothing that the model reads has changed."""
        return False

    def _remove(self, key: ObjectKey) -> list[Change[ObjectT]]:
        old = self.store.get(key)
        self.store.remove(key)
        self._ahead.pop(key, None)
        self._gone_since.pop(key, None)
        return [] if old is None else [Change(old, None)]

    def _mirror(self, source: "Informer[ObjectT]", wanted: Callable[[ObjectT], bool]) -> None:
        """Hold the wanted objects of `source`, in place of following the server."""
        self.synced, self._source = source.synced, source
        source._views.append(self)

        def forward(change: Change[ObjectT]) -> None:
            old = self.store.get(change.key)
            new = change.new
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

    def _announce(self, changes: list[Change[ObjectT]]) -> None:
        for change in changes:
            for handler in self._subscribers:
                handler(change)

    async def _resync(self) -> None:
        while True:
            await asyncio.sleep(self.watch.resync * random.uniform(0.9, 1.1))
            self._announce([Change(obj, obj, BACKGROUND) for obj in self.store])


def _version_of(item: Object | Unparsable) -> int:
    return _number(item.metadata.resource_version)


def _number(resource_version: str) -> int:
    """Versions of one resource on one server are ordered as integers."""
    return (
        int(resource_version) if resource_version.isdecimal() and len(resource_version) < 64 else 0
    )
