"""Keeps a replica equal to the server's objects: it lists them, and then watches from there.

    LISTING -> OPENING -> WATCHING -> RESUMING -> OPENING -> ...

A watch resumes from the last resourceVersion that it saw. That is safe only while the server has
the same history: after etcd is restored from a backup, versions start again from an earlier
number, and the server accepts a watch from the future and stays silent. So the informer goes back
to LISTING if the server has gone back, and also if it has been away, since it may by now have
passed our version. After any other failure it waits, and resumes.

The store keeps its last complete list through every failure. Readers judge it by `synced`, `served`
and `failure`, and `on_health` tells them when to look again. A failure ends only when a watch is
open, and not with the list before it, because a user may be allowed to list and not to watch.
"""

import asyncio
import random
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, NoReturn, TypeVar

from capi_sync.api.built_in import as_kind
from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.api.objects import generation_of, header_of
from capi_sync.api.selector import parse_selector
from capi_sync.api.store import Store, Unparsable
from capi_sync.kube.allowance import Allowance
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
from capi_sync.runtime.queue import BACKGROUND
from capi_sync.runtime.relisting import Relisting
from capi_sync.runtime.replica import Change, Replica, as_number, same_uid, version_of

RECONNECT_DELAY = 0.1
TOO_LARGE_RETRY = 30.0
WATCH_PATIENCE = 5.0
"""Seconds for the watch to deliver a deletion that a live read has shown."""

_T = TypeVar("_T", bound=Object)
_NEEDS_A_PERSON = (Forbidden, KubeconfigError, NotServed, Unauthorized, Untrusted)


@dataclass(frozen=True)
class Watch(Generic[ObjectT]):
    """What an informer follows."""

    model: type[ObjectT]
    selection: Selection = EVERYTHING
    optional: bool = False
    """A resource that is not served counts as synced, and is picked up if it appears."""
    keep: Callable[[ObjectKey], bool] | None = None
    """Drops, by name, objects that no selector can exclude."""
    wants: Callable[[ObjectT], bool] | None = None
    """The same by content. One that it no longer wants counts as deleted."""
    resync: float = 0
    """Seconds between replays of the store. 0 is never."""
    timeout: float | None = None
    page_size: int = PAGE_SIZE

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", as_kind(self.model))

    def keeps(self, key: ObjectKey) -> bool:
        return self.keep is None or self.keep(key)

    def takes(self, item: ObjectT | Unparsable) -> bool:
        wanted = self.wants is None or isinstance(item, Unparsable) or self.wants(item)
        return wanted and self.keeps(item.key)


class Phase(Enum):
    LISTING = auto()
    """There is no version to watch from, so everything must be listed."""
    OPENING = auto()
    """The version is good, and a watch from it is being asked for."""
    WATCHING = auto()
    """The server has accepted the watch."""
    RESUMING = auto()
    """The watch has ended. The next may go on from its version, if the server has not gone back."""


class Informer(Replica[ObjectT]):
    def __init__(self, client: Client, watch: Watch[ObjectT], **log_context: str) -> None:
        super().__init__(resource=str(watch.model.resource), **log_context)
        self.watch, self._client = watch, client
        self.synced = asyncio.Event()
        """Until this is set, an empty store says nothing about the server."""
        self.served = True
        self.failure: KubeError | None = None
        """Why the store is not following the server now."""
        self.heard_at = time.monotonic()
        """Of the last list, event, bookmark or orderly end of a watch."""
        self.lists_begun = self.lists_done = 0
        """The numbers of the last list that was begun, and of the last that was taken."""
        self._phase = Phase.LISTING
        self._versions: dict[str, str] = {}
        """By namespace, where its watch goes on from. Each of several has a watch of its own."""
        self._deadline: asyncio.Timeout | None = None
        """Of the running watch. `list_again` ends the watch by moving it to now."""
        self._gone_since: dict[ObjectKey, float] = {}
        """When a live read first showed that a cached object no longer exists."""
        self._gives_up = False
        """It raises if the server passes a limit, or stalls before the first list is whole."""
        self._relisting, self._retry_now = Relisting(), asyncio.Event()

    @property
    def watching(self) -> bool:
        return self._phase is Phase.WATCHING

    async def run(self, *, retry: bool = True) -> NoReturn:
        """Follow the server until cancelled.

        Without `retry` any failure is raised, and with it only one that needs a person and comes
        before the first sync.
        """
        self._charge_to(self._client.allowance)
        try:
            if not self.watch.resync:
                await self._follow(retry)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._resync())
                await self._follow(retry)
        finally:
            # Nobody says when a stopped informer is dropped, and it can grow no further.
            self._charge_to(Allowance(None))
            self._watch_ended()
            self._relisting.stopped(self._retry_now)

    def list_again(self) -> None:
        if self._source is not None:
            self._source.list_again()
        self._phase, self._versions = Phase.LISTING, {}
        if self._deadline is not None and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def _follow(self, retry: bool) -> NoReturn:
        failures, short_watches = Backoff(), Backoff()
        now = asyncio.get_running_loop().time
        while True:
            started = now()
            self._retry_now.clear()
            try:
                if self._phase is Phase.RESUMING:
                    await self._check_version()
                if self._phase is Phase.LISTING:
                    await self.sync()
                if self._phase is Phase.OPENING:
                    await self._watch()
            except KubeError as error:
                self._failed(error)
                if not retry:
                    raise
                self._raise_or_log(error)
                delay = TOO_LARGE_RETRY if isinstance(error, TooLarge) else failures.next(error)
            else:
                # A server that ends every watch at once must not be hammered.
                delay = RECONNECT_DELAY if now() - started > 1 else short_watches.next()
            await wait_at_most(self._retry_now, delay)

    async def _check_version(self) -> None:
        watch = self.watch
        current = await self._client.current_version(watch.model, watch.selection.namespaces[0])
        if as_number(current) < max(map(as_number, self._versions.values()), default=0):
            self._log.warning("the server's version went back, as after a restore. Listing again")
            self.list_again()
            self._relisting.went_back(self._retry_now)
        elif self._phase is Phase.RESUMING:
            self._phase = Phase.OPENING

    async def sync(self) -> None:
        """List once. `run` goes on from there."""
        self._ahead.clear()
        self._deleted.clear()
        self.lists_begun += 1
        watch, client = self.watch, self._client
        with client.allowance.loan() as loan:
            listed, versions = dict[ObjectKey, ObjectT | Unparsable](), {}
            for namespace in watch.selection.namespaces:
                items, versions[namespace] = await client.list_on_loan(
                    watch.model,
                    watch.selection.within(namespace),
                    watch.page_size,
                    loan,
                    watch.takes,
                )
                listed |= {item.key: item for item in items}
            # No await from here on: nothing may see a store that is half old and half new.
            self._versions, self.lists_done = versions, self.lists_begun
            changes = self._take_list(listed, self._version_at)
        if not self.synced.is_set():
            changes = [Change(change.old, change.new, BACKGROUND) for change in changes]
        self._phase, self.heard_at = Phase.OPENING, time.monotonic()
        self.synced.set()
        self._retry_now.clear()
        self._relisting.listed(self._retry_now)
        self._set_health(self.failure, served=True)
        self._announce(changes)

    def _version_at(self, key: ObjectKey) -> int:
        """Return how far the list or the watch that would have an object has come."""
        return as_number(self._versions.get(key.namespace) or self._versions.get("", ""))

    async def _watch(self) -> None:
        unopened = set(self._versions)
        try:
            async with asyncio.timeout(None) as self._deadline:
                await _first_to_end(
                    [self._watch_in(*each, unopened) for each in self._versions.items()]
                )
            self.heard_at = time.monotonic()
        except TimeoutError:
            self._versions = {}
        finally:
            self._deadline = None
        self._watch_ended()

    async def _watch_in(self, namespace: str, version: str, unopened: set[str]) -> None:
        def opened() -> None:
            unopened.discard(namespace)
            if not unopened:
                self._opened()

        watch, selection = self.watch, self.watch.selection.within(namespace)
        events = self._client.watch(
            watch.model,
            version,
            selection,
            timeout=watch.timeout,
            on_open=opened,
            is_echo=self._take_echo,
        )
        async with aclosing(events):
            async for event in events:
                if self._phase is Phase.LISTING:
                    break
                self._versions[namespace] = event.resource_version
                self._receive(event)

    def _receive(self, event: WatchEvent[ObjectT]) -> None:
        self.heard_at = time.monotonic()
        if (item := event.object) is None or not self.watch.keeps(item.key):
            return
        if event.type == "DELETED" or not self.watch.takes(item):
            self._take_event(item, deleted=True)
            return
        with self._allowance.loan() as loan:
            self._take_event(loan.admit(item, self.watch.model, "watch"), deleted=False)

    def _opened(self) -> None:
        if self._phase is Phase.OPENING:
            self._phase = Phase.WATCHING
            self._set_health(None, served=True)
            self._announce([])

    def _watch_ended(self) -> None:
        self._phase = Phase.RESUMING if self._versions else Phase.LISTING

    def _failed(self, error: KubeError) -> None:
        """Choose the phase to go on from, and tell the listeners."""
        # An open watch is cut for many harmless reasons. Only its silence speaks of the server.
        away = isinstance(error, TimedOut if self.watching else Unreachable | ServerError)
        self._relisting.failed(self._retry_now, away=away)
        if away or _needs_a_list(error):
            self._versions = {}
        self._watch_ended()
        if isinstance(error, NotServed) and self.watch.optional:
            if self.served:
                self._log.info("the resource is not served, and is picked up if it appears")
            self.synced.set()
            self._set_health(None, served=False)
        else:
            # The frames of a list that was too large hold all that it had read.
            failure = error.with_traceback(None) if isinstance(error, TooLarge) else error
            self._set_health(failure, served=self.served)
        self._announce([])

    def _raise_or_log(self, error: KubeError) -> None:
        if self.failure is None:
            return  # An optional resource is not served.
        first = not self.synced.is_set()
        stalled = first and isinstance(error, TimedOut)
        if self._gives_up and (stalled or isinstance(error, TooLarge)):
            raise error
        if first and isinstance(error, _NEEDS_A_PERSON):
            raise NotServed(f"{error}. Install its CRD") if isinstance(error, NotServed) else error
        report = self._log.info if isinstance(error, Gone) else self._log.warning
        report("list and watch failed, and will be retried", error=str(error))

    def _set_health(self, failure: KubeError | None, *, served: bool) -> None:
        self.failure, self.served, self._health_changed = failure, served, True

    async def _resync(self) -> None:
        while True:
            await asyncio.sleep(self.watch.resync * random.uniform(0.9, 1.1))
            self._announce([Change(obj, obj, BACKGROUND) for obj in self.store])

    # The rest is for callers who cannot wait for the watch, and ask the server themselves.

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
        if live is None or not same_uid(live, cached):
            self._expect_deletion(cached)
            return False
        if version_of(live) < version_of(cached):
            # Versions go back when etcd is restored, and a watch may never notice.
            self.list_again()
        else:
            self.remember(live)
        return True

    def _expect_deletion(self, gone: ObjectT) -> None:
        if same_uid(self.store.get(gone.key), gone):
            now = asyncio.get_running_loop().time()
            if now - self._gone_since.setdefault(gone.key, now) >= WATCH_PATIENCE:
                self.list_again()

    def _remove(self, key: ObjectKey) -> list[Change[ObjectT]]:
        self._gone_since.pop(key, None)
        return super()._remove(key)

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
            return await self.refresh(ObjectKey(namespace, name)) and bool(self._versions)

        def cached(key: ObjectKey) -> int:
            return version_of(self._latest(key))

        watch, before = self.watch, {key: cached(key) for key in self.store.keys()}  # noqa: SIM118
        live = await self._list_live(header_of(watch.model.resource), namespace, metadata_only=True)
        if any(map(self._is_news, live)):
            whole = await self._list_live(watch.model, namespace, watch.selection.metadata_only)
            for item in [*whole, *whole.quarantined.values()]:
                if self._is_news(item):
                    self._put_ahead(item)
        for each in live:
            deleted_since = each.key in before and not cached(each.key)
            if not (
                deleted_since or before.get(each.key, 0) <= version_of(each) <= cached(each.key)
            ):
                self.list_again()  # Only a restored server has versions that we cannot explain.
                return False
        return True

    async def _list_live(self, model: type[_T], namespace: str, metadata_only: bool) -> Store[_T]:
        own = self.watch.selection
        selection = Selection(namespace or own.namespace, own.label_selector, metadata_only)
        size = PAGE_SIZE if metadata_only else self.watch.page_size
        with self._client.allowance.loan() as loan, suppress(NotServed):
            return Store((await self._client.list_on_loan(model, selection, size, loan))[0])
        return Store()

    def _put_ahead(self, item: ObjectT | Unparsable) -> None:
        with self._allowance.loan() as loan:
            super()._put_ahead(loan.admit(item, self.watch.model, "cache"))

    def _is_news(self, item: Object | Unparsable) -> bool:
        # A watch that is past this version may have delivered the object's deletion too.
        return version_of(item) > max(
            version_of(self._latest(item.key)), self._version_at(item.key)
        )

    def _made(self, obj: ObjectT) -> None:
        """Take the reply to a write that may have created the object."""
        if same_uid(self.store.get(obj.key), obj):
            self.remember(obj)
        elif self._versions and self._is_news(obj) and _is_watched(self.watch, obj):
            self._put_ahead(obj)


async def _first_to_end(watches: Sequence[Coroutine[Any, Any, None]]) -> None:
    """When one ends, all begin again. Its error is raised as it is, and not in a group."""
    if len(watches) == 1:
        await watches[0]
        return
    tasks = list(map(asyncio.create_task, watches))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def _is_watched(watch: Watch[ObjectT], obj: ObjectT) -> bool:
    try:
        selector = parse_selector(watch.selection.label_selector)
        unmet = selector.unmet(getattr(obj.metadata, "labels", {}))
    except ValueError:
        return False
    in_namespace = not {"", obj.metadata.namespace}.isdisjoint(watch.selection.namespaces)
    return in_namespace and watch.keeps(obj.key) and not unmet


def _needs_a_list(error: KubeError) -> bool:
    """Forbidden is here since a user who may not watch would keep the first list for ever."""
    causes = error.causes if isinstance(error, ApiError) else []
    too_new = any(cause.get("reason") == "ResourceVersionTooLarge" for cause in causes)
    return too_new or isinstance(error, Forbidden | Gone | NotFound | NotServed | Unreadable)
