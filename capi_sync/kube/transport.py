"""HTTP to one API server: authentication, rate limits, bounded retries and typed errors."""

import asyncio
import ipaddress
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, cast
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
from kubernetes.aio.client import ApiClient, Configuration
from multidict import CIMultiDict
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential_jitter,
)

from capi_sync.kube.credentials import Credential, Credentials
from capi_sync.kube.errors import (
    ApiError,
    KubeconfigError,
    Unreachable,
    Untrusted,
    response_error,
)
from capi_sync.kube.kubeconfig import Kubeconfig, Server
from capi_sync.kube.tls import ssl_context

USER_AGENT = f"capi-sync/{version('capi-sync')}"
MAX_RETRY_AFTER = 30.0

_backoff = wait_exponential_jitter(0.1, max=2, jitter=0.1)


@dataclass(frozen=True)
class ClientOptions:
    qps: float = 0
    """Requests a second. At 0 the server's 429s set the pace."""
    burst: int = 0
    timeout: float = 10.0
    """Seconds for one attempt at a request."""
    attempts: int = 4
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


class Transport:
    def __init__(self, config: Kubeconfig, options: ClientOptions) -> None:
        self.config = config
        self.options = options
        self._host = urlsplit(config.cluster.server).netloc
        self._proxy = _proxy(config)
        self._credentials = Credentials(config)
        self._api: ApiClient | None = None
        self._certificate = b""
        self._closed = False
        self._next_slot = 0.0

    async def send(
        self, request: Request, *, timeout: float | None = None, attempts: int | None = None
    ) -> bytes:
        """Return the body of a successful answer, retrying what a moment may cure."""
        limit = aiohttp.ClientTimeout(
            total=timeout or self.options.timeout, sock_connect=self.options.timeout
        )

        async def attempt() -> bytes:
            async with self.open(request, limit) as response:
                return await response.read()

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: _transient(error, request.method)),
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
            response = await self._start(request, timeout)
            if response.status == 401 and self._credentials.renewable:
                response.close()
                response = await self._start(request, timeout)
            async with response:
                if response.status >= 300:
                    body = await response.read()
                    retry_after = response.headers.get("Retry-After")
                    raise response_error(request.operation, response.status, body, retry_after)
                yield response

    def authenticate(self, config: Kubeconfig) -> None:
        """Use another user's credentials for the same server."""
        self.config, self._credentials = config, Credentials(config)

    async def close(self) -> None:
        self._closed = True
        if self._api is not None:
            await self._api.rest_client.close()

    async def _start(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        await self._throttle()
        credential = await self._credentials.get()
        api = await self._session(credential)
        headers = CIMultiDict(credential.headers)
        headers.update(
            {
                "Accept": request.accept,
                "Content-Type": request.content_type,
                "User-Agent": USER_AGENT,
            }
        )
        code = "<error>"
        try:
            url = self.config.cluster.server + request.path
            reply = await api.call_api(
                request.method, url, headers, request.body, _request_timeout=timeout
            )
            code = str(reply.status)
        finally:
            if self.options.observe:
                self.options.observe(code, request.method, self._host)
        if reply.status == 401:
            self._credentials.reject(credential)
        return cast(aiohttp.ClientResponse, reply.response)

    async def _session(self, credential: Credential) -> ApiClient:
        if self._closed:
            raise aiohttp.ClientConnectionError("the client is closed")
        if self._api is not None and self._certificate == credential.certificate_and_key:
            return self._api
        context = ssl_context(self.config, credential.certificate_and_key)
        previous, self._certificate = self._api, credential.certificate_and_key
        self._api = api = _api_client(self.config.cluster, self._proxy, context)
        if previous is not None:
            # Open connections would go on presenting the old certificate.
            await previous.rest_client.close()
        return api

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
            raise Unreachable(
                f"{failed} is unreachable ({_cause(error)}). "
                f"Check that it is up, and its address in {self.config.origin}"
            ) from None


def _api_client(server: Server, proxy: str | None, context: ssl.SSLContext) -> ApiClient:
    configuration = Configuration(host=server.server)
    # trust_env looks up netrc and proxies in a thread on every request, doubling its cost.
    configuration.client_session_kwargs = {"trust_env": False, "read_bufsize": 2**16}
    # Workers bound the requests. A pool limit would only let watches starve them.
    configuration.connection_pool_maxsize = 0
    configuration.tls_server_name = server.tls_server_name or None
    configuration.proxy = proxy
    # Any authority keeps the client from loading the system's, for a context that is replaced.
    configuration.ca_cert_data = next(iter(context.get_ca_certs(binary_form=True)), None)
    api = ApiClient(configuration)
    api.rest_client.ssl_context = context
    return api


def _proxy(config: Kubeconfig) -> str | None:
    url = urlsplit(config.cluster.server)
    proxy = config.cluster.proxy_url
    if not proxy and not _loopback(url.hostname or "") and not proxy_bypass(url.netloc):
        proxy = getproxies_environment().get(url.scheme, "")
    if proxy.startswith("socks"):
        raise KubeconfigError(f"{config.origin}: a SOCKS proxy is not supported. Use an HTTP proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def _loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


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


def _transient(error: BaseException, method: str) -> bool:
    if isinstance(error, ApiError):
        return error.retry_after is not None or error.code in (429, 502, 503, 504)
    # A create whose answer was lost may have happened.
    return type(error) is Unreachable and method != "POST"


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ApiError) else None
    return min(asked or 0, MAX_RETRY_AFTER) + _backoff(state)
