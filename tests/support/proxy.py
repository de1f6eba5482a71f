"""A loopback proxy in front of a real API server, which records requests and injects faults.

It runs in a thread of its own, so synchronous and asynchronous tests can both use it:

    with Proxy(workload.kubeconfig) as proxy:
        fleet.set_kubeconfig(proxy.kubeconfig.read_text())
        held = proxy.hold("patch", "nodes")
        wait_for(lambda: held.waiting == 4)
        held.lift()
"""

import asyncio
import base64
import secrets
import ssl
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web

from envtest._certificates import Authority

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


@dataclass
class Request:
    verb: str
    """As in RBAC: get, list, watch, create, update, patch or delete."""
    resource: str
    """The plural, or the whole path (such as /version) if it names no resource."""
    name: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    time: float
    """Of receipt, on the monotonic clock."""
    status: int | None = None
    """Set once the answer has begun."""
    done: bool = False


class Fault:
    """Applies to matching requests until it is lifted, or has been used `times` times.

    An empty `verb`, `resource` or `name` matches any. `when` is a further test of the Request.
    """

    def __init__(self, loop, action, verb="", resource="", *, name="", when=None, times=None):
        self.requests: list[Request] = []
        """Those that it has applied to."""
        self.waiting = 0
        """How many requests it is holding up now."""
        self.most_waiting = 0
        self._loop, self._action = loop, action
        self._wanted = {"verb": verb, "resource": resource, "name": name}
        self._when, self._times = when, times
        self._active = True
        self._lifted = asyncio.Event()

    def lift(self):
        """End the fault, and let go of whatever it holds."""
        self._active = False
        self._loop.call_soon_threadsafe(self._lifted.set)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lift()

    def _matches(self, request):
        return (
            self._active
            and (self._times is None or len(self.requests) < self._times)
            and all(value in ("", getattr(request, key)) for key, value in self._wanted.items())
            and (self._when is None or self._when(request))
        )

    async def _wait(self, seconds=None):
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._lifted.wait(), seconds)
        finally:
            self.waiting -= 1


_Action = Callable[[Fault, web.Request], Awaitable[web.StreamResponse | None]]


class Proxy:
    """The holder of `kubeconfig` acts as the user of `upstream`, which envtest wrote.

    Any other bearer token is passed on for the server to judge.
    """

    def __init__(self, upstream: Path):
        self.url = ""
        self._upstream = yaml.safe_load(upstream.read_text())
        self._token = secrets.token_hex(16)
        self._requests: list[Request] = []
        self._faults: list[Fault] = []
        self._stalls: list[Fault] = []
        self._watches: list[tuple[Request, web.Request, web.StreamResponse]] = []
        self._stack = AsyncExitStack()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def requests(self, verb="", resource="") -> list[Request]:
        return [
            request
            for request in list(self._requests)
            if verb in ("", request.verb) and resource in ("", request.resource)
        ]

    def open_watches(self, resource="") -> list[Request]:
        return [each for each, _, _ in list(self._watches) if resource in ("", each.resource)]

    def hold(self, *match, **options) -> Fault:
        """Keep requests from the server until the fault is lifted. See Fault for the arguments."""
        return self._add(lambda fault, _: fault._wait(), match, options)

    def delay(self, seconds, *match, **options) -> Fault:
        return self._add(lambda fault, _: fault._wait(seconds), match, options)

    def answer(self, code, *match, body=None, headers=None, **options) -> Fault:
        """Answer in the server's place: with `body` as it is, or else with a Status."""

        async def respond(*_):
            if body is None:
                return web.json_response(status(code), status=code, headers=headers)
            return web.Response(status=code, body=body, headers=headers)

        return self._add(respond, match, options)

    def drop(self, *match, **options) -> Fault:
        """Break the connection of each request, without passing it on."""

        async def abort(_, incoming):
            incoming.transport.abort()
            return web.Response()

        return self._add(abort, match, options)

    def stall_watches(self, resource="") -> Fault:
        """Keep watches open but silent. What they missed is delivered when this is lifted."""
        self._stalls.append(fault := Fault(self._loop, None, "watch", resource))
        return fault

    def cut_watches(self, resource="", *, last_line: bytes = b""):
        """Break the connection of each open watch, optionally after one more line."""

        async def cut():
            for request, incoming, response in list(self._watches):
                if resource in ("", request.resource) and (transport := incoming.transport):
                    if last_line:
                        await response.write(last_line + b"\n")
                    transport.close()

        self._call(cut())

    def _add(self, action: _Action, match, options):
        self._faults.append(fault := Fault(self._loop, action, *match, **options))
        return fault

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        cluster, user = self._upstream["clusters"][0]["cluster"], self._upstream["users"][0]["user"]
        self._server = cluster["server"]
        trusted = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self._anonymous = ssl.create_default_context(cadata=trusted)
        self._as_user = ssl.create_default_context(cadata=trusted)
        pair = [base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")]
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
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(_write(directory / "server.pem", own.certificate, own.key))
        application = web.Application(client_max_size=2**26)
        application.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        self.url = f"https://127.0.0.1:{runner.addresses[0][1]}"

        encoded = base64.b64encode(authority.certificate).decode()
        config = self._upstream | {
            "clusters": [
                self._upstream["clusters"][0]
                | {"cluster": {"server": self.url, "certificate-authority-data": encoded}}
            ],
            "users": [self._upstream["users"][0] | {"user": {"token": self._token}}],
        }
        self.kubeconfig = _write(directory / "kubeconfig", yaml.safe_dump(config).encode())

    async def _handle(self, incoming: web.Request):
        request = _describe(incoming, await incoming.read())
        self._requests.append(request)
        try:
            for fault in list(self._faults):
                if fault._matches(request):
                    fault.requests.append(request)
                    if (response := await fault._action(fault, incoming)) is not None:
                        request.status = response.status
                        return response
            return await self._forward(incoming, request)
        finally:
            request.done = True

    async def _forward(self, incoming: web.Request, request: Request):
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
            self._watches.append(entry := (request, incoming, response))
            try:
                with suppress(ConnectionError, aiohttp.ClientError):
                    await response.prepare(incoming)
                    async for chunk in reply.content.iter_any():
                        await self._stalled(request)
                        await response.write(chunk)
                    await self._stalled(request)
            finally:
                self._watches = [each for each in self._watches if each is not entry]
            return response

    async def _stalled(self, request):
        for stall in list(self._stalls):
            if stall._matches(request):
                await stall._wait()


def status(code, **fields):
    """The body with which an API server refuses a request."""
    failure = {"status": "Failure", "code": code, "message": f"injected {code}"}
    return {"apiVersion": "v1", "kind": "Status", **failure, **fields}


def _describe(incoming: web.Request, body: bytes) -> Request:
    parts = incoming.path.strip("/").split("/")
    parts = parts[{"api": 2, "apis": 3}.get(parts[0], len(parts)) :]
    if parts[:1] == ["namespaces"] and len(parts) > 2:
        parts = parts[2:]
    resource, name = [*parts, ""][:2] if parts else (incoming.path, "")
    reading = "watch" if "watch" in incoming.query else "get" if name or not parts else "list"
    verb = _VERBS.get(incoming.method, reading)
    return Request(
        verb, resource, name, dict(incoming.query), incoming.headers, body, time.monotonic()
    )


def _write(path: Path, *parts: bytes) -> Path:
    path.write_bytes(b"\n".join(parts))
    return path
