"""The floor for a webhook: aiohttp and TLS, with a handler that does nothing."""

import asyncio
import sys
from pathlib import Path

from aiohttp import web

from benchmarks.programs.serving import serve


async def _empty(_: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    application = web.Application()
    application.add_routes([web.post("/", _empty)])
    asyncio.run(serve(application, Path(sys.argv[1])))
