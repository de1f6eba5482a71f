"""The connection pools to one API server: one for each client certificate in use."""

import asyncio
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from kubernetes.aio.client import ApiClient, Configuration

from capi_sync.kube.kubeconfig import Kubeconfig, Server
from capi_sync.kube.proxies import proxy_for
from capi_sync.kube.tls import ssl_context

_Middlewares = tuple[aiohttp.ClientMiddlewareType, ...]


class Redirected(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Sessions:
    """A connection presents the certificate that it began with, so a new one needs a new pool.

    The old pool stays until its last request ends: closing it would break the writes in flight,
    and leave its watches waiting on sockets that nothing reads.
    """

    def __init__(self, config: Kubeconfig, middlewares: _Middlewares = ()) -> None:
        self._middlewares = (_refuse_redirects, *middlewares)
        self.closed = False
        self._proxy = proxy_for(config)
        self._current: ApiClient | None = None
        self._certificate = b""
        self._requests: Counter[ApiClient] = Counter()

    @asynccontextmanager
    async def use(self, config: Kubeconfig, certificate_and_key: bytes) -> AsyncIterator[ApiClient]:
        if self.closed:
            raise aiohttp.ClientConnectionError
        api = previous = self._current
        if api is None or self._certificate != certificate_and_key:
            context = ssl_context(config, certificate_and_key)
            api = _api_client(config.cluster, self._proxy, context, self._middlewares)
            self._current, self._certificate = api, certificate_and_key
        self._requests[api] += 1
        try:
            await self._close_if_retired(previous)
            if self.closed:
                raise aiohttp.ClientConnectionError
            yield api
        finally:
            self._requests[api] -= 1
            await self._close_if_retired(api)

    async def close(self) -> None:
        self.closed = True
        for api in list(self._requests):
            await api.rest_client.close()

    async def _close_if_retired(self, api: ApiClient | None) -> None:
        if api is not None and api is not self._current and not self._requests[api]:
            del self._requests[api]
            await api.rest_client.close()


class _Connector(aiohttp.TCPConnector):
    """Opens one connection at a time, so that a burst of requests mostly reuses a few.

    A handshake costs more than a request. If every worker of hundreds of clusters began one, they
    would all time out together, and again on each retry.
    """

    def __init__(self, context: ssl.SSLContext) -> None:
        # Workers bound the requests. A pool limit would only let watches starve them.
        super().__init__(limit=0, ssl=context)
        self._turn = asyncio.Lock()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        async with self._turn:
            return await super().connect(*args, **kwargs)


def _api_client(
    server: Server, proxy: str | None, context: ssl.SSLContext, middlewares: _Middlewares
) -> ApiClient:
    configuration = Configuration(host=server.server)
    configuration.client_session_kwargs = {
        # trust_env looks up netrc and proxies in a thread on every request, doubling its cost.
        "trust_env": False,
        "read_bufsize": 2**16,
        "middlewares": middlewares,
    }
    configuration.tls_server_name = server.tls_server_name or None
    configuration.proxy = proxy
    # Any authority keeps the client from loading the system's, for a context that is replaced.
    configuration.ca_cert_data = next(iter(context.get_ca_certs(binary_form=True)), None)
    api = ApiClient(configuration)
    api.rest_client._create_connector = lambda: _Connector(context)  # type: ignore[method-assign]
    return api


async def _refuse_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Following one would let a workload cluster aim our requests at any address."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise Redirected(response.status)
    return response
