"""The connection pools to one API server: one for each client certificate in use.

Each pool's requests are counted. A new certificate starts a new pool, and the old one is closed
when its count reaches zero.
"""

import asyncio
import socket
import ssl
from collections import Counter
from typing import Any

import aiohttp
from aiohttp import ClientSession
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.config.proxies import is_socks, proxy_for
from capi_sync.kube.config.tls import KeyPair, ssl_context

_Middlewares = tuple[aiohttp.ClientMiddlewareType, ...]

# A quiet connection is probed after 15 s, and given up 15 s later. Each system has some of these.
_KEEPALIVE = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPALIVE": 15,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 30_000,
}


class Sessions:
    """A connection presents the certificate that it began with, so a new one needs a new pool.

    The old pool stays until its last request ends: closing it would break the writes in flight,
    and leave its watches waiting on sockets that nothing reads.
    """

    def __init__(self, config: Kubeconfig, middlewares: _Middlewares = ()) -> None:
        self._middlewares = middlewares
        self.closed = False
        proxy = proxy_for(config)
        # aiohttp itself speaks only to HTTP proxies.
        self._socks = proxy if proxy and is_socks(proxy) else None
        self._proxy = None if self._socks else proxy
        self._current: ClientSession | None = None
        self._key_pair: KeyPair | None = None
        self._requests: Counter[ClientSession] = Counter()

    async def acquire(self, config: Kubeconfig, key_pair: KeyPair | None) -> ClientSession:
        """The caller must `release` it."""
        if self.closed:
            raise aiohttp.ClientConnectionError
        session = previous = self._current
        if session is None or self._key_pair != key_pair:
            # Not `trust_env`: it looks up proxies in a thread on every request, doubling its cost.
            session = ClientSession(
                connector=_Connector(ssl_context(config, key_pair), self._socks),
                proxy=self._proxy,
                middlewares=self._middlewares,
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=["Accept-Encoding"]
                if config.cluster.disable_compression
                else None,
                read_bufsize=2**16,
            )
            self._current, self._key_pair = session, key_pair
        self._requests[session] += 1
        if previous is not session:
            try:
                await self._close_if_retired(previous)
                if self.closed:
                    raise aiohttp.ClientConnectionError
            except BaseException:
                await self.release(session)
                raise
        return session

    async def release(self, session: ClientSession) -> None:
        self._requests[session] -= 1
        if session is not self._current:
            await self._close_if_retired(session)

    async def close(self) -> None:
        self.closed = True
        for session in list(self._requests):
            await session.close()

    async def _close_if_retired(self, session: ClientSession | None) -> None:
        if session is not None and session is not self._current and not self._requests[session]:
            del self._requests[session]
            await session.close()


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    return _with_keepalive(socket.socket(*address[:3]))


def _with_keepalive(made: socket.socket) -> socket.socket:
    """A watch sends nothing, so only the kernel can notice that its server has vanished."""
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class _Connector(aiohttp.TCPConnector):
    """Opens one connection at a time, so that a burst of requests mostly reuses a few.

    A handshake costs more than a request. If every worker of hundreds of clusters began one, they
    would all time out together, and again on each retry. A handshake may also hang, so the other
    requests take any connection that becomes idle meanwhile.
    """

    def __init__(self, context: ssl.SSLContext, socks: str | None) -> None:
        # Workers bound the requests. A pool limit would only let watches starve them.
        super().__init__(limit=0, ssl=context, socket_factory=_socket_with_keepalive)
        self._context, self._socks = context, socks
        self._opening = False
        self._freed = asyncio.Event()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        # aiohttp keeps its idle connections in `_conns`, and has no public way to ask for one.
        while self._opening and not self._conns:
            await self._freed.wait()
        opens = not self._conns
        self._opening |= opens
        try:
            connection = await super().connect(*args, **kwargs)
        finally:
            if opens:
                self._opening = False
                self._wake_waiting()
        connection.add_callback(self._wake_waiting)
        return connection

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        if not self._socks:
            return await super()._create_connection(req, traces, timeout)
        # Not aiohttp-socks' connector: it ignores tls-server-name, and sets no keepalive.
        from capi_sync.kube.socks import open_tunnel

        host, tls = req.url.raw_host or "", req.is_ssl()
        try:
            async with asyncio.timeout(timeout.sock_connect):
                tunnel = await open_tunnel(self._socks, host, req.port or 0)
                _, protocol = await self._loop.create_connection(
                    self._factory,
                    sock=_with_keepalive(tunnel),
                    ssl=self._context if tls else None,
                    server_hostname=(req.server_hostname or host).rstrip(".") if tls else None,
                )
        except ssl.CertificateError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from error
        return protocol

    def _wake_waiting(self) -> None:
        self._freed.set()
        self._freed.clear()
