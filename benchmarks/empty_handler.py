"""The floor for a webhook: aiohttp and TLS, with a handler that does nothing. Prints its port."""

import asyncio
import ssl
import sys
from pathlib import Path

from aiohttp import web


async def _empty(_: web.Request) -> web.Response:
    return web.Response()


async def _serve(certificates: Path) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
    application = web.Application()
    application.add_routes([web.post("/", _empty)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    print(runner.addresses[0][1], flush=True)
    # Until the parent closes the pipe, or dies.
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1])))
