"""The life of the connection to one workload cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

from capi_sync.kube.client import Client
from capi_sync.kube.errors import KubeError, Unauthorized
from capi_sync.kube.kubeconfig import Kubeconfig
from capi_sync.runtime.backoff import Backoff, wait_at_most
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.failures import root_cause


@dataclass(frozen=True)
class ConnectionOptions:
    probe_interval: float = 10.0
    probe_timeout: float = 5.0
    probe_failures: int = 5
    sync_timeout: float = 300.0
    retry: float = 30.0
    """The longest wait between attempts to connect."""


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
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                # Whatever one cluster does must not reach the task group that holds the others.
                cause = root_cause(error)
                self.failure = None if isinstance(cause, _Moved) else cause
            self._notify()
            if self.failure is not None:
                await wait_at_most(self.kubeconfig_changed, backoff.next())

    async def _session(self) -> None:
        self.kubeconfig_changed.clear()
        cache = self._open_cache(await self._read_kubeconfig())
        async with cache.client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_kubeconfig(cache.client))
            await cache.client.probe(self._options.probe_timeout)
            tasks.create_task(self._probe(cache.client))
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
            self.kubeconfig_changed.clear()
            config = await self._read_kubeconfig()
            if config.cluster != client.config.cluster or self.cache is None:
                raise _Moved
            if config.user != client.config.user:
                # Some providers rotate a token every few minutes: too often to list again.
                client.authenticate(config)
                await client.probe(self._options.probe_timeout)

    async def _probe(self, client: Client) -> NoReturn:
        failures = 0
        while True:
            await asyncio.sleep(self._options.probe_interval)
            try:
                await client.probe(self._options.probe_timeout)
                failures = 0
            except KubeError as error:
                failures += 1
                if failures >= self._options.probe_failures or isinstance(error, Unauthorized):
                    raise
