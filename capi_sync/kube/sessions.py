"""The connection pools to one API server: one for each client certificate in use."""

import asyncio
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp import ClientSession
from aiohttp.connector import Connection

from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.config.proxies import proxy_for
from capi_sync.kube.config.tls import ssl_context

_Middlewares = tuple[aiohttp.ClientMiddlewareType, ...]


class Sessions:
    """A connection presents the certificate that it began with, so a new one needs a new pool.

    The old pool stays until its last request ends: closing it would break the writes in flight,
    and leave its watches waiting on sockets that nothing reads.
    """

    def __init__(self, config: Kubeconfig, middlewares: _Middlewares = ()) -> None:
        self._middlewares = middlewares
        self.closed = False
        self._proxy = proxy_for(config)
        self._current: ClientSession | None = None
        self._certificate = b""
        self._requests: Counter[ClientSession] = Counter()

    @asynccontextmanager
    async def use(
        self, config: Kubeconfig, certificate_and_key: bytes
    ) -> AsyncIterator[ClientSession]:
        if self.closed:
            raise aiohttp.ClientConnectionError
        session = previous = self._current
        if session is None or self._certificate != certificate_and_key:
            # Not `trust_env`: it looks up proxies in a thread on every request, doubling its cost.
            session = ClientSession(
                connector=_Connector(ssl_context(config, certificate_and_key)),
                proxy=self._proxy,
                middlewares=self._middlewares,
                read_bufsize=2**16,
            )
            self._current, self._certificate = session, certificate_and_key
        self._requests[session] += 1
        try:
            await self._close_if_retired(previous)
            if self.closed:
                raise aiohttp.ClientConnectionError
            yield session
        finally:
            self._requests[session] -= 1
            await self._close_if_retired(session)

    async def close(self) -> None:
        self.closed = True
        for session in list(self._requests):
            await session.close()

    async def _close_if_retired(self, session: ClientSession | None) -> None:
        if session is not None and session is not self._current and not self._requests[session]:
            del self._requests[session]
            await session.close()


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
