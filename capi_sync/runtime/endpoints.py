"""The HTTP endpoints: metrics and health probes."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from capi_sync.api.text import printable
from capi_sync.runtime.failures import StartupError
from capi_sync.runtime.options import Address

Check = Callable[[], str | None]
"""Returns what is wrong, or None."""

_REFUSALS = {
    HTTPStatus.UNAUTHORIZED: "Unauthorized: send a bearer token that the API server accepts\n",
    HTTPStatus.FORBIDDEN: "Forbidden: this user may not get the non-resource URL /metrics\n",
    HTTPStatus.INTERNAL_SERVER_ERROR: "The token could not be reviewed. The log says why\n",
}


def metrics_routes(
    registry: CollectorRegistry, access: Callable[[str], Awaitable[HTTPStatus]] | None = None
) -> list[web.RouteDef]:
    """`access` judges each request by its `Authorization` header."""

    async def metrics(request: web.Request) -> web.Response:
        if access is not None:
            status = await access(request.headers.get("Authorization", ""))
            if status is not HTTPStatus.OK:
                return web.Response(status=status, text=_REFUSALS[status])
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(registry), headers=headers)

    return [web.get("/metrics", metrics)]


def probe_routes(name: str, checks: Mapping[str, Check]) -> list[web.RouteDef]:
    async def probe(request: web.Request) -> web.Response:
        excluded = request.query.getall("exclude", [])
        results = {check: run() for check, run in checks.items() if check not in excluded}
        failed = any(results.values())
        if not failed and "verbose" not in request.query:
            return web.Response(text="ok")
        lines = [
            f"[-]{check} failed: {printable(problem)}" if problem else f"[+]{check} ok"
            for check, problem in results.items()
        ]
        lines.append(f"{name} check {'failed' if failed else 'passed'}\n")
        return web.Response(status=500 if failed else 200, text="\n".join(lines))

    return [web.get(f"/{name}", probe)]


@asynccontextmanager
async def serving(
    what: str, address: Address, routes: list[web.RouteDef], tls: ssl.SSLContext | None = None
) -> AsyncIterator[Address]:
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except OSError as error:
            raise StartupError(
                f"cannot serve {what} on {address.host}:{address.port}: {error.strerror}. "
                "Choose another bind address for it, or 0 to turn it off"
            ) from None
        host, port = runner.addresses[0][:2]
        structlog.get_logger().info(f"serving {what}", address=f"{host}:{port}")
        yield Address(host, port)
    finally:
        await runner.cleanup()
