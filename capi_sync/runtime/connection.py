"""The life of the connection to one workload cluster.

A session reads the kubeconfig, opens a cache and waits for it to sync. Only then is `cache` set.
Failed probes, a cache that gives up or a kubeconfig for another server end the session and drop the
cache. The next session starts from nothing.
"""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import structlog

from capi_sync.kube.client import Client
from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.errors import (
    KubeconfigError,
    KubeError,
    ServerError,
    TimedOut,
    TooLarge,
    TooManyRequests,
    Unauthorized,
    Unreachable,
)
from capi_sync.runtime.backoff import Backoff, wait_at_most
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.failures import being_cancelled, root_cause

_DOUBT_INTERVAL = 120.0
"""Writes also time out on a hanging webhook, and that must not keep the cluster being listed."""


@dataclass(frozen=True)
class ConnectionOptions:
    probe_interval: float = 10.0
    probe_timeout: float = 5.0
    probe_failures: int = 5
    sync_timeout: float = 300.0
    retry: float = 30.0
    """The longest wait between attempts to connect."""
    memory_limit: int | None = None
    patience: float | None = None
    """These two are for each cluster's client: see `ClientOptions`."""
    allow_exec_in: tuple[str, ...] = ()
    """The namespaces whose Secrets may run a plugin or name a file."""
    prefer_own_secret: bool = False
    """Use NAME-capi-sync-kubeconfig if it exists. Its role is too narrow for other programs."""


class _Moved(Exception):
    """The kubeconfig now names another server, so nothing that is cached holds."""


class Connection:
    """Connects, probes and reconnects until cancelled. It calls `notify` when its state changes."""

    def __init__(
        self,
        read_kubeconfig: Callable[[], Awaitable[Kubeconfig]],
        open_cache: Callable[[Kubeconfig], ClusterCache],
        notify: Callable[[], None],
        options: ConnectionOptions,
    ) -> None:
        self.cache: ClusterCache | None = None
        """Set while the cluster is reachable and every informer has synced."""
        self.failure: BaseException | None = None
        self.kubeconfig_changed = asyncio.Event()
        self._read_kubeconfig = read_kubeconfig
        self._open_cache = open_cache
        self._notify = notify
        self._options = options

    async def run(self) -> NoReturn:
        backoff = Backoff(limit=self._options.retry)
        while True:
            try:
                await self._session()
            except Exception as error:
                # A task group that fails while it is being cancelled drops the cancellation.
                if being_cancelled():
                    raise asyncio.CancelledError from None
                # Whatever one cluster does must not reach the task group that holds the others.
                cause = root_cause(error)
                self.failure = None if isinstance(cause, _Moved) else cause
                del cause
            self._notify()
            if isinstance(self.failure, TooLarge):
                # The dropped caches must be freed before the next attempt fills new ones.
                self.failure = TooLarge(*self.failure.args)
                gc.collect()
                await wait_at_most(self.kubeconfig_changed, self._options.retry)
            elif self.failure is not None:
                delay = backoff.next(self.failure)
                await wait_at_most(self.kubeconfig_changed, delay)

    async def _session(self) -> None:
        self.kubeconfig_changed.clear()
        cache = self._open_cache(await self._read_kubeconfig())
        async with cache.client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_kubeconfig(cache.client))
            await cache.client.probe(self._options.probe_timeout)
            tasks.create_task(self._probe(cache))
            tasks.create_task(cache.run())
            await cache.wait_for_sync(self._options.sync_timeout)
            self.cache, self.failure = cache, None
            try:
                self._notify()
                await asyncio.Future()
            finally:
                self.cache = None

    async def _follow_kubeconfig(self, client: Client) -> NoReturn:
        while True:
            await self.kubeconfig_changed.wait()
            config = await self._reread_kubeconfig()
            if config == client.config:
                continue
            if config.cluster != client.config.cluster or self.cache is None:
                raise _Moved
            # Some providers rotate a token every few minutes: too often to list again.
            client.authenticate(config)
            # This asks only about the credentials. Whether the server is up takes several probes.
            with suppress(Unreachable, ServerError, TooManyRequests):
                await client.probe(self._options.probe_timeout)

    async def _reread_kubeconfig(self) -> Kubeconfig:
        """Outlast trouble in the management cluster, which says nothing about this one."""
        backoff = Backoff(limit=self._options.retry)
        while True:
            self.kubeconfig_changed.clear()
            try:
                return await self._read_kubeconfig()
            except KubeconfigError:
                raise
            except KubeError as error:
                structlog.get_logger().warning(
                    "cannot read a changed kubeconfig, and will retry", error=str(error)
                )
                await asyncio.sleep(backoff.next(error))

    async def _probe(self, cache: ClusterCache) -> NoReturn:
        failures, silent_since, next_doubt = 0, None, time.monotonic()
        while True:
            await asyncio.sleep(self._options.probe_interval)
            started = time.monotonic()
            try:
                await cache.client.probe(self._options.probe_timeout)
                cache.check_access()
                # A write may have used up the dead connection that the probe would have met.
                timed_out_at = cache.client._transport.timed_out_at
                if silent_since is None and timed_out_at > next_doubt:
                    silent_since = timed_out_at - cache.client.options.timeout
                    next_doubt = timed_out_at + _DOUBT_INTERVAL
                if silent_since is not None:
                    # An old connection got no answer and a new one does, as after a failover.
                    # A load balancer may keep the dead ones open, and answer their keepalives.
                    cache.list_again_if_silent(silent_since)
                    next_doubt = max(next_doubt, time.monotonic())
                failures, silent_since = 0, None
            except KubeError as error:
                failures += 1
                silent_since = started if isinstance(error, TimedOut) else silent_since
                if failures >= self._options.probe_failures or isinstance(error, Unauthorized):
                    raise
