"""HTTP to one API server: authentication, rate limits, bounded retries and typed errors.

A request waits for its slot under the rate limit, takes the current credential, and borrows the
connection pool that fits it. Each open response is noted with its pool, which is given back when
the response is finished.
"""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
from multidict import CIMultiDict
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)
from yarl import URL

from capi_sync.kube.config.credentials import Credentials
from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.decoding import (
    MAX_ANSWER_BYTES,
    MAX_WORKLOAD_ANSWER_BYTES,
    check_values,
    too_large,
)
from capi_sync.kube.errors import (
    ApiError,
    KubeconfigError,
    KubeError,
    TimedOut,
    Unreachable,
    Untrusted,
    response_error,
    retry_after,
)
from capi_sync.kube.sessions import Sessions
from capi_sync.kube.write_permit import WritePermit

USER_AGENT = f"capi-sync/{version('capi-sync')}"
MAX_RETRY_AFTER = 30.0
"""A longer Retry-After is raised, for the caller to honour without holding a worker."""

_NO_ANSWER = TimeoutError, aiohttp.ClientError, OSError
_backoff = wait_exponential(multiplier=0.1, max=2) + wait_random(0, 0.1)


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    qps: float = 0
    """Requests a second. At 0 the server's 429s set the pace."""
    burst: int = 0
    timeout: float = 10.0
    """Seconds for one attempt at a request."""
    attempts: int = 4
    watch_timeout: float = 290.0
    """Seconds after which a watch is renewed, and so the longest that a dead one goes unnoticed."""
    read_only: bool = False
    """Refuse every write before it is sent, and record no Events."""
    permit: WritePermit | None = None
    """Send writes only while this lasts."""
    observe: Callable[[str, str, str], None] | None = None
    """Called after each attempt with its status code, method and host."""
    warn: Callable[[str, str], None] | None = None
    """Called with each `Warning` header, and the host that sent it."""
    memory_limit: int | None = None
    """The bytes that the server's objects may take. Its answers then have lower limits too."""
    patience: float | None = None
    """Seconds for a read with all its attempts, and for which a list may make no headway."""


class Request(NamedTuple):
    operation: str
    """What the request does, to follow "cannot" in an error."""
    method: str
    path: str
    body: Any = None
    content_type: str = "application/json"
    accept: str = "application/json"

    @property
    def repeatable(self) -> bool:
        """Whether it does no harm to send this again after it may have taken effect."""
        return self.method != "POST" and self.content_type != "application/json-patch+json"


class Transport:
    def __init__(self, config: Kubeconfig, options: ClientOptions) -> None:
        self.config = config
        self.options = options
        self._host = urlsplit(config.cluster.server).netloc
        self._server = str(URL(config.cluster.server)).rstrip("/")
        self._credentials = Credentials(config)
        self._sessions = Sessions(config, (options.permit.middleware,) if options.permit else ())
        self._responses: dict[aiohttp.ClientResponse, aiohttp.ClientSession] = {}
        self._next_slot = 0.0
        self.timed_out_at = -math.inf
        """When a request last got no answer in time."""
        self.answer_limit = MAX_WORKLOAD_ANSWER_BYTES if options.memory_limit else MAX_ANSWER_BYTES

    async def send(
        self, request: Request, *, timeout: float | None = None, attempts: int | None = None
    ) -> bytes:
        """Return the body of a successful answer, retrying what a moment may cure."""
        limit = _limit(timeout or self.options.timeout, self.options.timeout)
        if request.method != "GET" or (patience := self.options.patience) is None:
            return await self._send(request, limit, attempts)
        try:
            async with asyncio.timeout(patience):
                return await self._send(request, limit, attempts)
        except TimeoutError as error:
            raise self._unreachable(request, error) from None

    async def _send(
        self, request: Request, limit: aiohttp.ClientTimeout, attempts: int | None
    ) -> bytes:
        # tenacity costs a fifth of a request, so it takes over only from a first failure.
        try:
            return await self._attempt(request, limit)
        except KubeError as error:
            failed = [error]

        async def attempt() -> bytes:
            if failed:
                raise failed.pop()
            return await self._attempt(request, limit)

        retrying = AsyncRetrying(
            retry=retry_if_exception(
                lambda error: not self._sessions.closed and _transient(error, request)
            ),
            stop=stop_after_attempt(attempts or self.options.attempts),
            wait=_wait,
            reraise=True,
        )
        return await retrying(attempt)

    async def _attempt(self, request: Request, limit: aiohttp.ClientTimeout) -> bytes:
        # This is `open` and a read, without the context manager that every write would pay for.
        try:
            response = await self._successful(request, limit)
            try:
                return await self._read(request, response)
            finally:
                await self._finish(response)
        except _NO_ANSWER as error:
            if isinstance(error, TimeoutError):
                self.timed_out_at = time.monotonic()
            raise self._unreachable(request, error) from None

    @asynccontextmanager
    async def open(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make one attempt, and yield a successful response with its body unread."""
        try:
            response = await self._successful(request, timeout)
            try:
                yield response
            finally:
                await self._finish(response)
        except _NO_ANSWER as error:
            raise self._unreachable(request, error) from None

    def authenticate(self, config: Kubeconfig) -> None:
        """Use another user's credentials for the same server."""
        self.config, self._credentials = config, Credentials(config)

    async def close(self) -> None:
        """Close every connection. The requests in flight fail at once."""
        # Closing a pool does not wake those that are reading a body.
        for response in self._responses:
            response.close()
        await self._sessions.close()

    async def _successful(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """The caller must `_finish` the response."""
        sent_with = self._credentials
        response = await self._start(request, timeout)
        if response.status == 401 and (sent_with.renewable or sent_with is not self._credentials):
            await self._finish(response)
            response = await self._start(request, timeout)
        if (status := response.status) < 300:
            return response
        try:
            if status < 400:
                message = (
                    f"{self.config.cluster.server} answers with a redirect, which is not followed. "
                    f"Put the API server's own address in {self.config.origin}"
                )
                raise ApiError(request.operation, status, {"message": message})
            body, asked = await self._read(request, response), response.headers.get("Retry-After")
            raise response_error(request.operation, status, body, asked)
        finally:
            await self._finish(response)

    async def _start(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        options, server, body = self.options, self.config.cluster, request.body
        if options.read_only and request.method != "GET":
            raise KubeError(f"cannot {request.operation}: this client is read-only")
        if options.qps:
            await self._throttle(options.qps)
        if options.permit and request.method != "GET":
            options.permit.check(request.operation)
        credentials = self._credentials
        credential = await credentials.get()
        try:
            session = await self._sessions.acquire(self.config, credential.key_pair)
        except KubeconfigError:
            # The files may have been read between the rotation of the certificate and of its key.
            credentials.reject(credential)
            raise
        code = "<error>"
        try:
            headers = CIMultiDict(credential.headers)
            headers["Accept"], headers["Content-Type"] = request.accept, request.content_type
            headers["User-Agent"] = USER_AGENT
            response = await session.request(
                request.method,
                URL(self._server + request.path, encoded=True),
                headers=headers,
                data=body if isinstance(body, bytes | None) else json.dumps(body).encode(),
                timeout=timeout,
                server_hostname=server.tls_server_name or None,
                # Following one would let a workload cluster aim our requests at any address.
                allow_redirects=False,
            )
            code = str(response.status)
        except BaseException:
            await self._sessions.release(session)
            raise
        finally:
            if options.observe:
                options.observe(code, request.method, self._host)
        if options.warn and "Warning" in response.headers:
            for header in response.headers.getall("Warning"):
                options.warn(header, self._host)
        if response.status == 401:
            credentials.reject(credential)
        self._responses[response] = session
        return response

    async def _finish(self, response: aiohttp.ClientResponse) -> None:
        response.release()
        await self._sessions.release(self._responses.pop(response))

    async def _read(self, request: Request, response: aiohttp.ClientResponse) -> bytes:
        chunks, size = [], 0
        while chunk := await response.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self.answer_limit:
                raise too_large(request.operation, self.answer_limit)
        body = b"".join(chunks)
        if self.options.memory_limit:
            check_values(body, request.operation)
        return body

    async def _throttle(self, qps: float) -> None:
        now, burst = time.monotonic(), max(self.options.burst, 1)
        self._next_slot = max(self._next_slot + 1 / qps, now - (burst - 1) / qps)
        await asyncio.sleep(self._next_slot - now)

    def _unreachable(self, request: Request, error: BaseException) -> Unreachable:
        failed = f"cannot {request.operation}: {self.config.cluster.server}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = getattr(error.certificate_error, "verify_message", "verification failed")
            return Untrusted(
                f"{failed} has an untrusted certificate ({reason}). "
                f"Check the server and certificate-authority in {self.config.origin}"
            )
        return (TimedOut if isinstance(error, TimeoutError) else Unreachable)(
            f"{failed} is unreachable ({_cause(error)}). "
            f"Check that it is up, and its address in {self.config.origin}"
        )


@lru_cache(maxsize=16)
def _limit(total: float, connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, sock_connect=connect)


def _cause(error: BaseException) -> str:
    # Never str(error): aiohttp quotes URLs, and a proxy's may hold a password.
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"bad answer, HTTP {error.status}"
    return getattr(error, "strerror", None) or "connection lost"


def _transient(error: BaseException, request: Request) -> bool:
    if not isinstance(error, ApiError):
        return type(error) in (Unreachable, TimedOut) and request.repeatable
    if error.retry_after is not None:
        return error.retry_after <= MAX_RETRY_AFTER
    # A gateway that fails may have passed the request on.
    return error.code == 429 or (error.code in (502, 503, 504) and request.repeatable)


def _wait(state: RetryCallState) -> float:
    return retry_after(state.outcome.exception() if state.outcome else None) + _backoff(state)
