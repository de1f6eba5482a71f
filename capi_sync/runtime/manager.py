"""Starts the parts of a controller process in order, and stops them in reverse.

The order is: probes and metrics, preconditions, servers such as the webhooks, caches, the election,
and then tasks and controllers. A standby waits at the election with full caches. If any part fails,
all of them stop.
"""

import asyncio
import os
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import structlog
from pydantic import BaseModel

from capi_sync.api.built_in import as_kind
from capi_sync.api.meta import ObjectT, Resource
from capi_sync.api.text import printable
from capi_sync.kube.client import Client, Namespaces, Selection
from capi_sync.kube.config.kubeconfig import Kubeconfig, find_kubeconfig
from capi_sync.kube.errors import KubeError
from capi_sync.kube.transport import ClientOptions
from capi_sync.kube.warnings import WarningsOnce
from capi_sync.kube.write_permit import WritePermit
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.controller import RECONCILE_TIMEOUT, Controller, Reconciler
from capi_sync.runtime.election import Elector
from capi_sync.runtime.endpoints import Check, metrics_routes, probe_routes, serving
from capi_sync.runtime.failures import LeadershipLost, StartupError, root_cause
from capi_sync.runtime.informer import Watch
from capi_sync.runtime.metrics import Metrics
from capi_sync.runtime.objects import Objects
from capi_sync.runtime.options import Address, LeaderElection
from capi_sync.runtime.queue import KeyT

if TYPE_CHECKING:
    from capi_sync.runtime.admission.webhooks import Webhooks

Task = Callable[[], Coroutine[Any, Any, object]]
Server = Callable[[], AbstractAsyncContextManager[Task]]
"""Listens while it is entered, and gives a task to run meanwhile."""

FLUSH_TIMEOUT = 3.0
_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete")


@dataclass(frozen=True, kw_only=True)
class ManagerOptions:
    client: ClientOptions | None = None
    metrics_address: Address | None = None
    metrics_secure: bool = False
    """Serve them over TLS, to the callers that the API server authenticates and authorises."""
    probe_address: Address | None = None
    election: LeaderElection | None = None
    """With this, controllers and tasks run, and clients write, only while the process leads."""
    alone: bool = False
    """It holds that Lease only to keep a second process from starting, and is never a standby."""
    sync_timeout: float = 120.0
    shutdown_timeout: float = 30.0
    namespace: str = ""
    """For each watch that names none."""
    selectors: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By API group, a label selector that is added to each watch."""
    webhook_address: Address = Address("", 9443)  # noqa: RUF009
    webhook_cert_dir: Path | None = None
    system_namespace: str = "default"


def _cluster_of(key: object) -> Hashable:
    return getattr(key, "cluster", None)


class Manager:
    cache: ClusterCache
    metrics: Metrics

    def __init__(
        self,
        name: str,
        kubeconfig: Kubeconfig | str | os.PathLike[str] | None = None,
        options: ManagerOptions | None = None,
    ) -> None:
        """`name` is its field manager. Without `kubeconfig`, it finds a cluster as kubectl does."""
        if isinstance(kubeconfig, Kubeconfig):
            config = kubeconfig
        else:
            config = find_kubeconfig(None if kubeconfig is None else Path(kubeconfig))
        self.name = name
        self.options = options or ManagerOptions()
        self.metrics = Metrics()
        self._permit = WritePermit()
        client = self.options.client or ClientOptions()
        warn = client.warn or WarningsOnce(_log_warning)
        client = replace(client, observe=self.metrics.observe_request, warn=warn)
        elects = self.options.election and not self.options.alone
        self.client = Client(config, replace(client, permit=self._permit if elects else None))
        self.replica_client = Client(config, replace(client, qps=0, attempts=1))
        """For the Lease and certificates: it has its own connections, and needs no leadership."""
        self.cache = ClusterCache(self.client, name)
        """The cluster that the manager is pointed at."""
        self.readiness: dict[str, Check] = {"informers": self._unsynced}
        self.caches: dict[str, ClusterCache] = {"": self.cache}
        """The connected clusters, by their label in metrics."""
        self.metrics.observe_watches(self._watch_ages)
        self.allowed: list[tuple[Resource, str, tuple[str, ...]]] = []
        """What `allow` was given: a kind, a subresource and verbs."""
        self.admission: list[Webhooks] = []
        self.flags = Namespace()
        """The command line, once `main` has read it."""
        self.controllers: dict[str, Controller[Any]] = {}
        self._preconditions: list[Task] = []
        self._tasks: list[Task] = []
        self._servers: list[Server] = []
        self._started = asyncio.Event()
        self._flushes: list[Task] = [self.cache.events.flush]
        self._log = structlog.get_logger()

    @cached_property
    def webhooks(self) -> "Webhooks":
        from capi_sync.runtime.admission.webhooks import Webhooks

        options = self.options
        return Webhooks(
            self,
            options.webhook_address,
            cert_dir=options.webhook_cert_dir,
            namespace=options.system_namespace,
        )

    def watch(
        self,
        model: type[ObjectT],
        *,
        namespace: Namespaces = "",
        selector: str = "",
        optional: bool = False,
        metadata_only: bool = False,
        resync: float = 0,
    ) -> Objects[ObjectT]:
        """Keep a cache of a kind. With `optional`, its CRD may be missing, or come later."""
        resource = as_kind(model).resource
        if not isinstance(selector, str):
            raise TypeError("a selector is text, as for kubectl: selector='app=web'")
        namespace = namespace or (self.options.namespace if resource.namespaced else "")
        selector = ",".join(filter(None, [selector, self.options.selectors.get(resource.group)]))
        selection = Selection(namespace, selector, metadata_only)
        return self.cache.informer(Watch(model, selection, optional, resync=resync))

    def controller(
        self,
        name: str,
        reconcile: Reconciler[KeyT],
        *,
        workers: int = 1,
        group: Callable[[KeyT], Hashable] | None = None,
        timeout: float | None = RECONCILE_TIMEOUT,
    ) -> Controller[KeyT]:
        """Add a controller, which starts once every cache has synced and the process leads.

        Each `group` of keys has its own `workers`. By default, each workload cluster is a group.
        """
        if self._started.is_set():
            raise RuntimeError(f"add the controller {name!r} before the manager starts")
        if name in self.controllers:
            raise ValueError(f"a controller named {name!r} exists already: choose another name")
        controller = Controller(
            name,
            reconcile,
            self.metrics,
            workers=workers,
            group=group or _cluster_of,
            timeout=timeout,
        )
        self.controllers[name] = controller
        return controller

    def allow(self, model: type[BaseModel], *verbs: str, subresource: str = "") -> None:
        """Add to the RBAC that the program prints, for what its watches do not show."""
        if not verbs or not set(verbs) <= set(_VERBS):
            raise ValueError(f"allow takes one or more of RBAC's verbs: {', '.join(_VERBS)}")
        self.allowed.append((as_kind(model).resource, subresource, verbs))

    def check_leading(self, operation: str) -> None:
        """Raise if the Lease has run out, as after a freeze. It guards calls to other systems."""
        if permit := self.client.options.permit:
            permit.check(operation)

    def add_precondition(self, check: Task) -> None:
        """Run `check` before anything that could write. If it raises, nothing starts."""
        self._preconditions.append(check)

    def add_task(self, task: Task) -> None:
        """Run `task` beside the controllers until they have drained. If it fails, all stops."""
        self._tasks.append(task)

    def add_server(self, server: Server) -> None:
        """Open `server` before the caches start, and close it after all else has stopped."""
        self._servers.append(server)

    def add_flush(self, flush: Task) -> None:
        """Give `flush` a moment at shutdown, after the controllers and before the tasks stop."""
        self._flushes.append(flush)

    def main(self) -> None:
        """Run as the process's main job. What a person must mend ends it with one message."""
        try:
            asyncio.run(self.run())
        except (KubeError, LeadershipLost, StartupError) as error:
            message = f"error: {printable(str(error))}"
            if self._has_threads:  # Python would wait for them, while the next leader works too.
                print(message, file=sys.stderr, flush=True)
                os._exit(1)
            raise SystemExit(message) from None

    @property
    def _has_threads(self) -> bool:
        return any(each.threads for each in self.controllers.values())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Run for the length of a block, which begins once the controllers have started."""
        stop = asyncio.Event()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.run(stop))
                await self._started.wait()
                yield self
                stop.set()
        except ExceptionGroup as errors:
            cause = root_cause(errors)
            raise cause from cause.__cause__

    async def run(self, stop: asyncio.Event | None = None) -> None:
        """Run until `stop` is set, or else until a signal. Then finish the work in flight."""
        stop = stop or stop_on_signal()
        try:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(self.client)
                await stack.enter_async_context(self.replica_client)
                await self._serve_endpoints(stack)
                async with _background() as start:
                    await _unless_stopped(stop, start, self._check_preconditions)
                if not stop.is_set():
                    await self._serve_and_work(stop, stack)
        except ExceptionGroup as errors:
            cause = root_cause(errors)
            raise cause from cause.__cause__
        self._log.info("stopped")

    async def _check_preconditions(self) -> None:
        await self.client.probe(self.client.options.timeout)
        for check in self._preconditions:
            await check()

    async def _serve_and_work(self, stop: asyncio.Event, stack: AsyncExitStack) -> None:
        upkeep = [await stack.enter_async_context(server()) for server in self._servers]
        if elector := self._elector():
            stack.push_async_callback(self._release, elector)
        async with _background() as start:
            for task in upkeep:
                start(task)
            if await _unless_stopped(stop, start, partial(self._get_ready, start, elector)):
                await self._work_until(stop, start)

    async def _release(self, elector: Elector) -> None:
        """After a failure a thread may still run. The Lease is then left to expire."""
        if not self._has_threads:
            await elector.release()

    async def _serve_endpoints(self, stack: AsyncExitStack) -> None:
        if address := self.options.probe_address:
            # Liveness checks only the process: a restart cures nothing else.
            routes = probe_routes("healthz", {"ping": lambda: None})
            routes += probe_routes("readyz", self.readiness)
            await stack.enter_async_context(serving("health probes", address, routes))
        if address := self.options.metrics_address:
            access, tls = None, None
            if self.options.metrics_secure:
                # Only now, since cryptography costs time and memory.
                from capi_sync.runtime.secure_metrics import MetricsAccess, own_certificate

                # A review stores nothing, so a standby and a dry run may ask for one too.
                options = replace(self.replica_client.options, read_only=False)
                client = await stack.enter_async_context(Client(self.client.config, options))
                access, tls = MetricsAccess(client).check, own_certificate()
            routes = metrics_routes(self.metrics.registry, access)
            await stack.enter_async_context(serving("metrics", address, routes, tls))

    def _elector(self) -> Elector | None:
        if (election := self.options.election) is None:
            return None
        leading = self.metrics.gauge("leader_election_master_status", "1 on the leader", "name")
        return Elector(self.replica_client, election, self._permit, leading.labels(election.name))

    async def _get_ready(self, start: "_Start", elector: Elector | None) -> None:
        """Sync the caches and win the election."""
        start(self.cache.run)
        await self.cache.wait_for_sync(self.options.sync_timeout)
        if elector is not None and self.options.alone:
            await elector.claim()
            start(elector.hold)
        elif elector is not None:
            await elector.acquire()
            start(elector.keep)

    async def _work_until(self, stop: asyncio.Event, start: "_Start") -> None:
        for task in self._tasks:
            start(task)
        workers = [start(partial(each.run, stop)) for each in self.controllers.values()]
        self._log.info("started", controllers=",".join(self.controllers))
        self._started.set()
        await stop.wait()

        self._log.info("stopping")
        unfinished: set[asyncio.Task[object]] = set()
        if workers:
            budget = max(self.options.shutdown_timeout - FLUSH_TIMEOUT, 0)
            _, unfinished = await asyncio.wait(workers, timeout=budget)
            for worker in unfinished:
                worker.cancel()
            if unfinished:
                self._log.warning("reconciles were cancelled", after=f"{budget:g}s")
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT):
                if unfinished:
                    await asyncio.wait(unfinished)
                # Together, so that one that hangs does not use up the time of the others.
                await asyncio.wait([start(flush) for flush in self._flushes])
        if self._has_threads:
            self._log.warning(
                "waiting for the threads of reconciles, and keeping the Lease meanwhile"
            )
        for controller in self.controllers.values():
            await controller.threads.end()

    def _watch_ages(self) -> Iterator[tuple[str, str, float]]:
        for cluster, cache in self.caches.items():
            yield from ((cluster, *item) for item in cache.watch_ages().items())

    def _unsynced(self) -> str | None:
        waiting = [str(informer.watch.model.resource) for informer in self.cache.unsynced()]
        return f"not synced: {', '.join(waiting)}" if waiting else None


_Start = Callable[[Task], asyncio.Task[object]]


@asynccontextmanager
async def _background() -> AsyncIterator[_Start]:
    """A task group whose tasks are cancelled, not awaited, when the block ends."""
    started: list[asyncio.Task[object]] = []
    async with asyncio.TaskGroup() as tasks:

        def start(task: Task) -> asyncio.Task[object]:
            started.append(tasks.create_task(task()))
            return started[-1]

        yield start
        for task in reversed(started):
            task.cancel()


async def _unless_stopped(stop: asyncio.Event, start: _Start, step: Task) -> bool:
    """Wait for `step` or for `stop`. Return whether to go on."""
    task = start(step)
    await asyncio.wait([task, start(stop.wait)], return_when=asyncio.FIRST_COMPLETED)
    return not (stop.is_set() or task.cancelled() or task.exception())


def stop_on_signal() -> asyncio.Event:
    """Return an event that SIGTERM or SIGINT sets. A second signal exits with 1 at once."""
    stop = asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():
            os._exit(1)
        stop.set()

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal)
    return stop


def _log_warning(text: str, server: str) -> None:
    structlog.get_logger().warning(text, reason="ServerWarning", server=server)
