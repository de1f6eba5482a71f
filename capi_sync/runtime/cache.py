"""One cluster as controllers see it: a client, shared informers and an Event recorder.

Informers are asked for before the start, one for each distinct watch, and `run` runs them all. The
cluster is ready once they have synced. A detached one is run by whoever asked for it, and nothing
waits for it.
"""

import asyncio
import time
from typing import Any, NoReturn
from weakref import WeakSet

from capi_sync.api.meta import Object, ObjectT
from capi_sync.api.store import Unparsable
from capi_sync.kube.client import PAGE_SIZE, Client, Namespaces, Selection
from capi_sync.kube.errors import Forbidden, Unreachable
from capi_sync.runtime.events import EventRecorder
from capi_sync.runtime.informer import Informer, Watch
from capi_sync.runtime.objects import Objects
from capi_sync.runtime.relisting import Relisting


class ClusterCache:
    client: Client

    def __init__(self, client: Client, reporter: str, **log_context: str) -> None:
        self.client, self._name = client, reporter
        self.events = EventRecorder(client, reporter)
        self._log_context = log_context
        self._informers: dict[Watch[Any], Objects[Any]] = {}
        self._detached: WeakSet[Objects[Any]] = WeakSet()
        self._started = False
        self.relisting = Relisting()

    def informer(self, watch: Watch[ObjectT]) -> Objects[ObjectT]:
        """Return the one informer for `watch`. The first call must come before `run`."""
        if watch not in self._informers:
            if self._started:
                raise RuntimeError(f"watch {watch.model.resource} before the manager starts")
            self._informers[watch] = self._objects(watch)
            self._informers[watch]._gives_up = self.client.options.memory_limit is not None
        return self._informers[watch]

    def detached(
        self,
        model: type[ObjectT],
        *,
        namespace: Namespaces = "",
        selector: str = "",
        optional: bool = False,
        metadata_only: bool = False,
        page_size: int = PAGE_SIZE,
    ) -> Objects[ObjectT]:
        """Return a cache for the caller to run. The cluster's connection does not depend on it."""
        selection = Selection(namespace, selector, metadata_only)
        objects = self._objects(Watch(model, selection, optional, page_size=page_size))
        self._detached.add(objects)
        return objects

    def event(self, obj: Object, reason: str, note: str, *, warning: bool = False) -> None:
        """Record an Event in the background. It never blocks or fails."""
        self.events.event(obj, reason, note, warning=warning)

    def _objects(self, watch: Watch[ObjectT]) -> Objects[ObjectT]:
        def report(item: Unparsable) -> None:
            note = f"This object is ignored until it can be parsed: {item.reason}"
            self.events.record(watch.model.resource, item.metadata, "Warning", "Unparsable", note)

        objects = Objects(self.client, watch, self._name, self.events, **self._log_context)
        objects.on_unparsable(report)
        objects._relisting = self.relisting
        return objects

    def watches(self) -> list[Watch[Any]]:
        return [*self._informers, *(each.watch for each in self._detached)]

    def unsynced(self) -> list[Informer[Any]]:
        return [informer for informer in self._informers.values() if not informer.synced.is_set()]

    def watch_ages(self) -> dict[str, float]:
        """Return, by resource, the seconds since the server last showed a watch to be alive."""
        now, ages = time.monotonic(), dict[str, float]()
        for informer in self._informers.values():
            if informer.served:
                resource = str(informer.watch.model.resource)
                ages[resource] = max(ages.get(resource, 0), now - informer.heard_at)
        return ages

    def list_again_if_silent(self, since: float) -> None:
        for informer in (*self._informers.values(), *self._detached):
            if informer.heard_at < since:
                informer.list_again()

    def check_access(self) -> None:
        """Raise if the server refuses an informer, whose store then falls behind."""
        for informer in self._informers.values():
            if isinstance(informer.failure, Forbidden):
                raise informer.failure

    async def run(self) -> NoReturn:
        self._started = True
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run())
            await self.events.run()
        raise AssertionError("unreachable")

    async def wait_for_sync(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                for informer in self._informers.values():
                    await informer.synced.wait()
        except TimeoutError:
            causes = "; ".join(
                str(informer.failure or f"no answer about {informer.watch.model.resource}")
                for informer in self.unsynced()
            )
            raise Unreachable(f"the caches did not sync in {timeout:g}s: {causes}") from None
