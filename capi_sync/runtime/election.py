"""Leader election on a Lease. No clock but our own is trusted, so skew does no harm.

Replicas call `acquire` and then `keep`. A process that runs alone calls `claim` and then `hold`, so
that a second one, started by mistake, finds it and stops.
"""

import asyncio
import math
import socket
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

import structlog
from prometheus_client import Gauge

from capi_sync.api.lease import Lease
from capi_sync.api.meta import ObjectKey
from capi_sync.kube.client import Client, Selection
from capi_sync.kube.errors import Conflict, Forbidden, KubeError, NotFound
from capi_sync.kube.write_permit import WritePermit
from capi_sync.runtime.backoff import wait_at_most
from capi_sync.runtime.failures import LeadershipLost, StartupError
from capi_sync.runtime.informer import Informer, Watch
from capi_sync.runtime.options import LeaderElection

REQUEST_TIMEOUT = 5.0


class Elector:
    """`client` must be its own, so that renewals never queue behind other requests."""

    def __init__(
        self, client: Client, options: LeaderElection, permit: WritePermit, leading: Gauge
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client, self._options, self._permit, self._leading = client, options, permit, leading
        self._key = ObjectKey(options.namespace, options.name)
        self._lease: Lease | None = None
        self._changed_at = _now()
        self._blocked, self._tick_due = 0.0, math.inf
        """The seconds for which the event loop has not turned since the last renewal."""
        self._wake = asyncio.Event()
        self._failure: Exception | None = None
        self._log = structlog.get_logger().bind(lease=str(self._key), identity=self.identity)

    async def acquire(self) -> None:
        self._log.info("waiting to lead")
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch())
            while not await self._attempt(taking=True, fatal=(Forbidden, NotFound)):
                left = self._seconds_left()
                period = self._options.retry_period
                await wait_at_most(self._wake, left if 0 < left < period else period)
                self._wake.clear()
            watching.cancel()
        self._leading.set(1)
        self._log.info("leading")

    async def keep(self) -> NoReturn:
        """Renew until that fails for the whole deadline, or another has the Lease."""
        renewed, ticks = True, asyncio.create_task(self._notice_blocks())
        try:
            while True:
                async with asyncio.timeout_at(self._permit.until):
                    await asyncio.sleep(self._options.retry_period / (1 if renewed else 4))
                    renewed = await self._attempt()
        except TimeoutError:
            why = f"it was not renewed in {self._options.renew_deadline:g}s"
            raise self._lost(f"{why}: {_why(self._failure)}" if self._failure else why) from None
        finally:
            ticks.cancel()

    async def _notice_blocks(self) -> NoReturn:
        while True:
            self._tick_due = _now() + self._options.retry_period / 4
            await asyncio.sleep(self._tick_due - _now())
            self._blocked += _now() - self._tick_due

    async def claim(self) -> None:
        """Take the Lease for a process that runs alone, or refuse if its holder is alive."""
        first_seen = None
        while not await self._attempt(taking=True, fatal=(Forbidden,)):
            if isinstance(self._failure, NotFound):
                break  # Without the namespace there is no holder, and `hold` goes on trying.
            if self._held_by_another and first_seen is None:
                first_seen = self._changed_at
                self._log.info("waiting to see whether the Lease is renewed", holder=self._holder)
            elif self._held_by_another and first_seen != self._changed_at:
                raise StartupError(self._taken())
            await asyncio.sleep(self._options.retry_period / 4)
        self._leading.set(1)

    async def hold(self) -> NoReturn:
        """Renew a claimed Lease. No standby waits for it, so a failure to renew stops nothing."""
        while not self._held_by_another:
            await asyncio.sleep(self._options.retry_period)
            await self._attempt(taking=True)
        raise LeadershipLost(self._taken())

    def _taken(self) -> str:
        return (
            f"another manager is running: {self._holder} holds Lease {self._key}. Stop it, or "
            "pass --leader-elect to stand by, or --dry-run to look on. A second installation "
            "needs its own --system-namespace"
        )

    async def release(self) -> None:
        """Call this only once nothing writes any more."""
        held, self._permit.until = self._permit.remaining > 0, -math.inf
        self._leading.set(0)
        if held:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    await self._read()
                    if self._holder == self.identity:
                        await self._write("")
                        self._log.info("lease released")

    async def _attempt(
        self, *, taking: bool = False, fatal: tuple[type[KubeError], ...] = ()
    ) -> bool:
        """Write the Lease as ours, if we hold it. With `taking`, also if nobody does."""
        started = _now()
        try:
            async with asyncio.timeout(min(REQUEST_TIMEOUT, self._options.renew_deadline / 2)):
                if taking or self._failure:
                    await self._read()
                if not taking and self._holder != self.identity:
                    raise self._lost(f"it is now held by {self._holder or 'nobody'}")
                if self._held_by_another:
                    return False
                if not taking and self._permit.remaining <= 0:
                    return False
                await self._write(self.identity)
        except (KubeError, TimeoutError) as error:
            if isinstance(error, fatal):
                raise StartupError(f"cannot elect a leader: {error}") from None
            known = self._failure is not None and _why(self._failure) == _why(error)
            if not known and not isinstance(error, Conflict):
                self._log.warning("cannot update the lease", error=_why(error))
            self._failure = error
            return False
        # From when it was sent: the others count from when they saw it, which is later.
        self._permit.until, self._failure = started + self._options.renew_deadline, None
        self._blocked = 0
        return True

    @property
    def _holder(self) -> str:
        return self._lease.spec.holder_identity if self._lease else ""

    @property
    def _held_by_another(self) -> bool:
        return self._holder != self.identity and self._seconds_left() > 0

    def _seconds_left(self) -> float:
        if self._lease is None or not self._holder:
            return 0
        return self._changed_at + self._lease.spec.lease_duration_seconds - _now()

    async def _read(self) -> None:
        try:
            self._observe(await self._client.get(Lease, self._key))
        except NotFound:
            # The holder of a deleted Lease may write until its deadline, so it must still expire.
            if self._holder == self.identity or self._seconds_left() <= 0:
                self._lease = None

    def _observe(self, lease: Lease) -> None:
        if self._lease is None or self._lease.spec != lease.spec:
            self._changed_at = _now()
        self._lease = lease

    async def _write(self, holder: str) -> None:
        old, now = self._lease, datetime.now(UTC)
        same = old is not None and holder in (self._holder, "")
        acquired = old.spec.acquire_time if old and same else None
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": math.ceil(self._options.lease_duration),
            "acquireTime": _micro_time(acquired or now),
            "renewTime": _micro_time(now),
            "leaseTransitions": old.spec.lease_transitions + (not same) if old else 0,
        }
        if old is None:
            body = {"metadata": self._key._asdict(), "spec": spec}
            self._observe(await self._client.create(Lease, body))
        else:
            metadata = old.metadata.model_dump(mode="json", by_alias=True, exclude_none=True)
            self._observe(await self._client.update(Lease, {"metadata": metadata, "spec": spec}))

    async def _watch(self) -> None:
        """Polling is enough. A watch makes a handover immediate, where RBAC allows one."""
        watch = Watch(Lease, Selection(self._key.namespace), keep=self._key.__eq__)
        informer = Informer(self._client, watch)
        informer.subscribe(lambda _: self._wake.set())
        with suppress(ExceptionGroup):
            await informer.run()

    def _lost(self, why: str) -> LeadershipLost:
        self._permit.until = -math.inf
        self._leading.set(0)
        blocked = self._blocked + max(_now() - self._tick_due, 0)
        if blocked > self._options.renew_deadline / 4:
            why += (
                f". The event loop was blocked for {blocked:.1f}s. Unless the process was frozen "
                "or starved, move the blocking call into `await asyncio.to_thread(...)`"
            )
        return LeadershipLost(f"lost Lease {self._key}, because {why}")


def _why(error: Exception) -> str:
    return str(error) or "timed out"


def _now() -> float:
    return asyncio.get_running_loop().time()


def _micro_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
