"""HTTP to one API server: authentication, rate limits, bounded retries and typed errors."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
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

from capi_sync.kube.config.credentials import Credentials
from capi_sync.kube.config.kubeconfig import Kubeconfig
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


@dataclass(frozen=True, slots=True)
class Request:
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
        self._credentials = Credentials(config)
        self._sessions = Sessions(config, (options.permit.middleware,) if options.permit else ())
        self._responses: set[aiohttp.ClientResponse] = set()
        self._next_slot = 0.0

    async def send(
        self, request: Request, *, timeout: float | None = None, attempts: int | None = None
    ) -> bytes:
        """Return the body of a successful answer, retrying what a moment may cure."""
        limit = aiohttp.ClientTimeout(
            total=timeout or self.options.timeout, sock_connect=self.options.timeout
        )

        failed: list[KubeError] = []

        async def attempt() -> bytes:
            if failed:
                raise failed.pop()
            async with self.open(request, limit) as response:
                return await response.read()

        # tenacity costs a fifth of a request, so it takes over only from a first failure.
        try:
            return await attempt()
        except KubeError as error:
            failed.append(error)
        retrying = AsyncRetrying(
            retry=retry_if_exception(
                lambda error: not self._sessions.closed and _transient(error, request)
            ),
            stop=stop_after_attempt(attempts or self.options.attempts),
            wait=_wait,
            reraise=True,
        )
        return await retrying(attempt)

    @asynccontextmanager
    async def open(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make one attempt, and yield a successful response with its body unread."""
        with self._typed_errors(request):
            async with AsyncExitStack() as stack:
                sent_with = self._credentials
                response = await self._start(request, timeout, stack)
                renewed = sent_with.renewable or sent_with is not self._credentials
                if response.status == 401 and renewed:
                    await stack.aclose()
                    response = await self._start(request, timeout, stack)
                if response.status >= 300:
                    body = await response.read()
                    asked = response.headers.get("Retry-After")
                    raise response_error(request.operation, response.status, body, asked)
                yield response

    def authenticate(self, config: Kubeconfig) -> None:
        """Use another user's credentials for the same server."""
        self.config, self._credentials = config, Credentials(config)

    async def close(self) -> None:
        """Close every connection. The requests in flight fail at once."""
        # Closing a pool does not wake those that are reading a body.
        for response in self._responses:
            response.close()
        await self._sessions.close()

    async def _start(
        self, request: Request, timeout: aiohttp.ClientTimeout, stack: AsyncExitStack
    ) -> aiohttp.ClientResponse:
        if self.options.read_only and request.method != "GET":
            raise KubeError(f"cannot {request.operation}: this client is read-only")
        await self._throttle()
        if self.options.permit and request.method != "GET":
            self.options.permit.check(request.operation)
        credentials = self._credentials
        credential = await credentials.get()
        try:
            session = await stack.enter_async_context(
                self._sessions.use(self.config, credential.certificate_and_key)
            )
        except KubeconfigError:
            # The files may have been read between the rotation of the certificate and of its key.
            credentials.reject(credential)
            raise
        headers = CIMultiDict(credential.headers)
        headers.update(
            {
                "Accept": request.accept,
                "Content-Type": request.content_type,
                "User-Agent": USER_AGENT,
            }
        )
        server, body = self.config.cluster, request.body
        code = "<error>"
        try:
            response = await stack.enter_async_context(
                session.request(
                    request.method,
                    server.server + request.path,
                    headers=headers,
                    data=body if isinstance(body, bytes | None) else json.dumps(body).encode(),
                    timeout=timeout,
                    server_hostname=server.tls_server_name or None,
                    # Following one would let a workload cluster aim our requests at any address.
                    allow_redirects=False,
                )
            )
            code = str(response.status)
        finally:
            if self.options.observe:
                self.options.observe(code, request.method, self._host)
        if 300 <= response.status < 400:
            message = (
                f"{server.server} answers with a redirect, which is not followed. "
                f"Put the API server's own address in {self.config.origin}"
            )
            raise ApiError(request.operation, response.status, {"message": message})
        if response.status == 401:
            credentials.reject(credential)
        self._responses.add(response)
        stack.callback(self._responses.discard, response)
        return response

    async def _throttle(self) -> None:
        if qps := self.options.qps:
            now = time.monotonic()
            burst = max(self.options.burst, 1)
            self._next_slot = max(self._next_slot + 1 / qps, now - (burst - 1) / qps)
            await asyncio.sleep(self._next_slot - now)

    @contextmanager
    def _typed_errors(self, request: Request) -> Iterator[None]:
        failed = f"cannot {request.operation}: {self.config.cluster.server}"
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "verification failed")
            raise Untrusted(
                f"{failed} has an untrusted certificate ({reason}). "
                f"Check the server and certificate-authority in {self.config.origin}"
            ) from None
        except (TimeoutError, aiohttp.ClientError, OSError) as error:
            raise (TimedOut if isinstance(error, TimeoutError) else Unreachable)(
                f"{failed} is unreachable ({_cause(error)}). "
                f"Check that it is up, and its address in {self.config.origin}"
            ) from None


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
