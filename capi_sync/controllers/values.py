"""Watches providers' objects and tables, each kind only for as long as a policy reads it.

A cache keeps only the fields that are read. So when policies come to read others, the kind is
listed again into a new cache, and the old one answers until that is complete.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import structlog

from capi_sync import Change, Forbidden, KubeError, Manager, NotServed, Objects
from capi_sync.api.meta import ObjectKey
from capi_sync.cluster_api import Machine
from capi_sync.controllers.policies.state import PolicyStates
from capi_sync.controllers.state import BULK, ClusterState, now
from capi_sync.controllers.watches import Watches
from capi_sync.decision.intent import Keep, State
from capi_sync.fleet.providers import PAGE_SIZE, TOO_MANY_KINDS, LocatedKind, failure_of, locate
from capi_sync.kube.errors import ServerError, TooManyRequests, Unreachable
from capi_sync.runtime.backoff import wait_at_most
from capi_sync.runtime.failures import root_cause
from capi_sync.sources.policy.values.fields import Fields
from capi_sync.sources.policy.values.providers import TABLES, Listing, ReadKind, machine_kind
from capi_sync.sources.policy.wanted import Wanted

TICK = 5.0
"""Seconds between looks at each kind's CRD, which may come, go or get another version."""
PATIENCE = 10.0
"""Seconds that a new connection's Nodes wait for the lists, to be written once, not twice."""
FAILING_FOR = 30.0
"""Seconds after which a list that keeps failing no longer counts as under way."""
_CALM = 0.2
_PASSING = Unreachable, ServerError, TooManyRequests


class ValueWatcher:
    def __init__(self, manager: Manager, watches: Watches, policies: PolicyStates) -> None:
        self._cache, self._watches, self._policies = manager.cache, watches, policies
        self._fleet, self._providers = watches.fleet, watches.fleet.providers
        self._wanted, self._wake = Wanted(), asyncio.Event()
        self._following: dict[ReadKind, tuple[Fields, asyncio.Task[NoReturn]]] = {}
        self._warned: set[tuple[str, str]] = set()
        policies.on_change.append(self._wake.set)
        watches.served.on_connect.append(self._connected)
        manager.add_task(self._run)

    async def _run(self) -> NoReturn:
        self._watches.clusters.subscribe(lambda _: self._wake.set())
        self._watches.informers[Machine].subscribe(self._machine_changed)
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                self._follow_what_is_wanted(tasks)
                self._warn_of_rivals()
                await asyncio.sleep(_CALM)
                await self._wake.wait()
        raise AssertionError("unreachable")

    def _machine_changed(self, change: Change[Machine]) -> None:
        cluster = self._fleet.cluster(change.versions[-1].cluster)
        if cluster is None or not any(e.reads for e in self._fleet.policies.selecting(cluster)):
            return
        reference = change.new and change.new.spec.infrastructure_ref
        users = self._wanted.users.get(machine_kind(reference), ()) if reference else ()
        if change.new is None or change.new.cluster not in users:
            self._wake.set()

    def _follow_what_is_wanted(self, tasks: asyncio.TaskGroup) -> None:
        before, wanted = self._wanted, self._fleet.wanted()
        self._wanted = wanted
        for kind, (fields, task) in list(self._following.items()):
            if wanted.fields.get(kind) != fields:
                task.cancel()
                del self._following[kind]
        for kind in before.fields.keys() - wanted.fields.keys() | before.too_many - wanted.too_many:
            self._providers.forget(kind)
        for kind, fields in wanted.fields.items():
            if kind not in self._following:
                self._following[kind] = fields, tasks.create_task(self._follow(kind, fields))
        self._providers.failures |= dict.fromkeys(wanted.too_many, TOO_MANY_KINDS)
        self._decide_again(self._watches.served.states if wanted.too_many - before.too_many else ())

    async def _follow(self, kind: ReadKind, fields: Fields) -> NoReturn:
        client, since = self._cache.client, now()
        while True:
            try:
                located = await locate(client, self._providers, kind, fields)
                async with asyncio.TaskGroup() as tasks:
                    informer = self._cache.detached(
                        located.model,
                        namespace=located.namespace,
                        selector=located.selector,
                        page_size=PAGE_SIZE,
                    )
                    running = tasks.create_task(informer.run())
                    await self._while_served(kind, fields, located, informer, since)
                    running.cancel()
                since = now()
            except* KubeError as errors:
                cause = root_cause(errors)
                assert isinstance(cause, KubeError)
                passing = isinstance(cause, _PASSING) and now() - since < FAILING_FOR
                if not passing:
                    self._failed(kind, cause)
                await asyncio.sleep(1 if passing else TICK)

    async def _while_served(
        self,
        kind: ReadKind,
        fields: Fields,
        located: LocatedKind,
        informer: Objects[Any],
        since: float,
    ) -> None:
        """Return if the kind is to be read in another version, and raise if it cannot be read."""
        model, news = located.model, asyncio.Event()
        informer.on_health(news.set)
        await wait_at_most(informer.synced, since + FAILING_FOR - now())
        # A user who may list, but not watch, is refused only after the list.
        doubted = kind in self._providers.failures
        while not informer.synced.is_set() or (doubted and not informer.watching):
            if informer.failure:
                raise informer.failure
            news.clear()
            await news.wait()
        informer.subscribe(partial(self._changed, kind))
        namespaced = model.resource.namespaced
        self._providers.listings[kind] = Listing(informer.store, fields, namespaced, model)
        self._providers.failures.pop(kind, None)
        self._watches.informers[model] = informer  # For live reads.
        try:
            self._listed(kind)
            async with asyncio.TaskGroup() as tasks:
                refusal = tasks.create_task(_raise_when_refused(informer, news))
                await self._until_moved(kind, fields, located)
                refusal.cancel()
        finally:
            if self._watches.informers.get(model) is informer:
                del self._watches.informers[model]

    async def _until_moved(self, kind: ReadKind, fields: Fields, located: LocatedKind) -> None:
        current = located
        while current.model.resource == located.model.resource:
            await asyncio.sleep(TICK)
            with suppress(*_PASSING):
                current = await locate(self._cache.client, self._providers, kind, fields)

    def _failed(self, kind: ReadKind, error: KubeError) -> None:
        failure = failure_of(kind, error)
        if self._providers.failures.get(kind) != failure:
            self._providers.failures[kind] = failure
            structlog.get_logger().warning(failure.why, reason="ValuesUnreadable", error=str(error))
            self._listed(kind)

    def _listed(self, kind: ReadKind) -> None:
        self._wake.set()
        if kind.role != "InfrastructureCluster":
            self._decide_again(self._wanted.users.get(kind, ()))
        if kind == TABLES:
            self._policies.notify()

    def _decide_again(self, clusters: Iterable[ObjectKey]) -> None:
        self._fleet.listing_for = listing = {
            cluster
            for kind, fields in self._wanted.fields.items()
            if kind.role != "InfrastructureCluster"
            if isinstance(found := self._providers.listing(kind, fields), Keep)
            and found.state == State.HELD
            for cluster in self._wanted.users[kind]
        }
        again = set(clusters)
        for key, state in self._watches.served.states.items():
            if key not in listing if state.awaits_values else key in again:
                _release(state)

    def _connected(self, state: ClusterState) -> None:
        async def lose_patience() -> None:
            await asyncio.sleep(PATIENCE)
            if state.awaits_values:
                _release(state)

        if state.key in self._fleet.listing_for:
            state.awaits_values = True
            state.start(("values",), lose_patience)

    def _changed(self, kind: ReadKind, change: Change[Any]) -> None:
        readers = self._fleet.policy_source.readers
        if kind == TABLES:
            keys = list(readers.affected_by_table(change.old, change.new))
            self._policies.notify()
        else:
            keys = list(dict.fromkeys(readers.affected_by(kind, change.versions)))
        if kind.role == "InfrastructureCluster":
            self._wake.set()
        for key in keys:
            if state := self._watches.served.states.get(key.cluster):
                state.enqueue(
                    key.name, min(change.priority, BULK) if len(keys) > 1 else change.priority
                )

    def _warn_of_rivals(self) -> None:
        known, self._warned = self._warned, set()
        for policy, cluster, message in self._fleet.rival_syncs():
            self._warned.add((policy.name, message))
            if (policy.name, message) not in known:
                self._cache.event(policy.object, "Metal3LabelSync", message, warning=True)
                structlog.get_logger().warning(
                    f"policy {policy.object.key} {message}",
                    reason="Metal3LabelSync",
                    cluster=str(cluster.key),
                )


async def _raise_when_refused(informer: Objects[Any], news: asyncio.Event) -> NoReturn:
    """A watch that is refused never catches up. Any other keeps its last list."""
    while not isinstance(informer.failure, Forbidden | NotServed):
        news.clear()
        await news.wait()
    raise informer.failure


def _release(state: ClusterState) -> None:
    state.awaits_values = False
    state.enqueue_all()
    state.policies.wait_for_queued()
