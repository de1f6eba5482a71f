"""Serving an application with TLS on loopback."""

import asyncio
import json
import ssl
import sys
from pathlib import Path

from aiohttp import web


async def serve(application: web.Application, certificates: Path, ports: int = 1) -> None:
    """Log the ports, and serve until the parent closes standard input or dies."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True)
    await runner.setup()
    for _ in range(ports):
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    serving = {"event": "serving", "ports": [port for _, port in runner.addresses]}
    print(json.dumps(serving), flush=True)
    await asyncio.to_thread(sys.stdin.read)
