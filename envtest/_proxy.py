"""A loopback proxy in front of a real API server, which records requests and injects faults."""

import asyncio
import base64
import json
import os
import secrets
import ssl
import tempfile
import threading
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import aiohttp
import yaml
from aiohttp import web

from envtest._certificates import Authority
from envtest._errors import EnvtestError
from envtest._faults import Action, Fault, Request, Test, describe, failure

_HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


class _Match(TypedDict, total=False):
    name: str
    when: Test
    times: int


class Proxy:
    """Whoever uses its `kubeconfig` acts as the user of `upstream`, which envtest wrote.

    It runs in a thread of its own, so it suits synchronous and asynchronous tests. A fault applies
    to the requests that match its `verb`, `resource`, `name` and `when`, for at most `times`.
    """

    def __init__(self, upstream: str | os.PathLike[str]) -> None:
        self.url = ""
        self._upstream = yaml.safe_load(Path(upstream).read_text())
        if "client-key-data" not in self._upstream["users"][0]["user"]:
            raise EnvtestError("Proxy needs a kubeconfig that an Environment wrote.")
        self._token = secrets.token_hex(16)
        self._requests: list[Request] = []
        self._faults: list[Fault] = []
        self._stalls: list[Fault] = []
        self._watches: list[tuple[Request, web.Request, web.StreamResponse]] = []
        self._stack = AsyncExitStack()
        self._port = 0

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self._call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def requests(self, verb: str = "", resource: str = "") -> list[Request]:
        return [
            request
            for request in list(self._requests)
            if verb in ("", request.verb) and resource in ("", request.resource)
        ]

    def open_watches(self, resource: str = "") -> list[Request]:
        return [each for each, _, _ in list(self._watches) if resource in ("", each.resource)]

    def hold(self, verb: str = "", resource: str = "", **match: Unpack[_Match]) -> Fault:
        """Keep requests from the server until the fault is lifted."""
        return self._add(lambda fault, _: fault._wait(), verb, resource, match)

    def delay(
        self, seconds: float, verb: str = "", resource: str = "", **match: Unpack[_Match]
    ) -> Fault:
        return self._add(lambda fault, _: fault._wait(seconds), verb, resource, match)

    def answer(
        self,
        code: int,
        verb: str = "",
        resource: str = "",
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        **match: Unpack[_Match],
    ) -> Fault:
        """Answer in the server's place: with `body` as it is, or else with a Status."""

        async def respond(*_: object) -> web.Response:
            if body is None:
                return web.json_response(failure(code), status=code, headers=headers)
            return web.Response(status=code, body=body, headers=headers)

        return self._add(respond, verb, resource, match)

    def drop(self, verb: str = "", resource: str = "", **match: Unpack[_Match]) -> Fault:
        """Break the connection of each request, without passing it on."""

        async def abort(_: Fault, incoming: web.Request) -> web.Response:
            return _abort(incoming)

        return self._add(abort, verb, resource, match)

    def lose_reply(
        self, code: int, verb: str = "", resource: str = "", **match: Unpack[_Match]
    ) -> Fault:
        """Pass each request on, and then answer as a gateway does that has given up on it."""

        async def respond(fault: Fault, incoming: web.Request) -> web.Response:
            await self._forward(incoming, fault.requests[-1])
            return web.json_response(failure(code), status=code)

        return self._add(respond, verb, resource, match)

    def stall_watches(self, resource: str = "", *, when: Test | None = None) -> Fault:
        """Keep watches open but silent. What they missed is delivered when this is lifted."""
        fault = Fault(self._loop, lambda stall, _: stall._wait(), "watch", resource, "", when)
        self._stalls = [*(each for each in self._stalls if each._active), fault]
        return fault

    def cut_watches(self, resource: str = "", *, last_line: bytes = b"") -> None:
        """Break the connection of each open watch, optionally after one more line."""

        async def cut() -> None:
            for request, incoming, response in list(self._watches):
                if resource in ("", request.resource) and (transport := incoming.transport):
                    if last_line:
                        with suppress(ConnectionError):
                            await response.write(last_line + b"\n")
                    transport.close()

        self._call(cut())

    def expire_watches(self, resource: str = "") -> None:
        """End each open watch with the event by which a server says "list again"."""
        event = {"type": "ERROR", "object": failure(410)}
        self.cut_watches(resource, last_line=json.dumps(event).encode())

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Go away for the block: every connection breaks, and new ones are refused."""

        async def go_away() -> None:
            await self._site.stop()
            for connection in self._runner.server.connections if self._runner.server else ():
                if connection.transport:
                    connection.transport.abort()

        self._call(go_away())
        try:
            yield
        finally:
            self._call(self._listen())

    def _add(self, action: Action, verb: str, resource: str, match: _Match) -> Fault:
        options = match.get("name", ""), match.get("when"), match.get("times")
        fault = Fault(self._loop, action, verb, resource, *options)
        self._faults = [*(each for each in self._faults if each._active), fault]
        return fault

    def _call(self, coroutine: Coroutine[Any, Any, object]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self) -> None:
        directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        cluster, user = self._upstream["clusters"][0], self._upstream["users"][0]
        self._server = cluster["cluster"]["server"]
        trusted = base64.b64decode(cluster["cluster"]["certificate-authority-data"]).decode()
        self._anonymous = ssl.create_default_context(cadata=trusted)
        self._as_user = ssl.create_default_context(cadata=trusted)
        pair = [base64.b64decode(user["user"][f"client-{p}-data"]) for p in ("certificate", "key")]
        self._as_user.load_cert_chain(_write(directory / "client.pem", *pair))
        self._session = await self._stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(),
                headers={"Accept-Encoding": "identity"},
            )
        )

        authority = Authority()
        own = authority.server()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(_write(directory / "server.pem", own.certificate, own.key))
        application = web.Application(client_max_size=2**26)
        application.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        self._stack.push_async_callback(self._runner.cleanup)
        await self._listen()
        self.url = f"https://127.0.0.1:{self._port}"

        encoded = base64.b64encode(authority.certificate).decode()
        server = {"server": self.url, "certificate-authority-data": encoded}
        config = self._upstream | {
            "clusters": [cluster | {"cluster": server}],
            "users": [user | {"user": {"token": self._token}}],
        }
        self.kubeconfig = _write(directory / "kubeconfig", yaml.safe_dump(config).encode())

    async def _listen(self) -> None:
        self._site = web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls)
        await self._site.start()
        self._port = self._runner.addresses[0][1]

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        request = describe(incoming, await incoming.read())
        self._requests.append(request)
        try:
            for fault in self._faults:
                if fault._matches(request):
                    fault.requests.append(request)
                    if (response := await fault._action(fault, incoming)) is not None:
                        request.status = response.status
                        return response
            return await self._forward(incoming, request)
        except aiohttp.ClientError:
            return _abort(incoming)  # The server is down, so we look down too.
        finally:
            request.done = True

    async def _forward(self, incoming: web.Request, request: Request) -> web.StreamResponse:
        """Any bearer token but ours is passed on for the server to judge."""
        ours = ("Authorization", f"Bearer {self._token}")
        headers = [item for item in incoming.headers.items() if item[0].lower() not in _HOP_BY_HOP]
        async with self._session.request(
            incoming.method,
            self._server + incoming.raw_path,
            headers=[item for item in headers if item != ours],
            data=request.body or None,
            ssl=self._as_user if ours in headers else self._anonymous,
            allow_redirects=False,
        ) as reply:
            kept = [item for item in reply.headers.items() if item[0].lower() not in _HOP_BY_HOP]
            request.status = reply.status
            if request.verb != "watch" or reply.status != 200:
                return web.Response(status=reply.status, body=await reply.read(), headers=kept)
            response = web.StreamResponse(headers=kept)
            try:
                with suppress(ConnectionError, aiohttp.ClientError):
                    await response.prepare(incoming)
                    self._watches.append((request, incoming, response))
                    async for chunk in reply.content.iter_any():
                        await self._stalled(request)
                        await response.write(chunk)
                    await self._stalled(request)
            finally:
                self._watches = [each for each in self._watches if each[0] is not request]
            return response

    async def _stalled(self, request: Request) -> None:
        for stall in self._stalls:
            if stall._matches(request):
                await stall._wait()


def _abort(incoming: web.Request) -> web.Response:
    if incoming.transport:
        incoming.transport.abort()
    return web.Response()


def _write(path: Path, *parts: bytes) -> Path:
    path.write_bytes(b"\n".join(parts))
    return path
