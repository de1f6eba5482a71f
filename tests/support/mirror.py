"""A server on loopback that answers each request with the credentials that came with it."""

import ssl
from contextlib import asynccontextmanager

from aiohttp import web

_SHOWN = ("Authorization", "Impersonate-User", "Impersonate-Group", "Impersonate-Uid")


async def _reflect(request):
    peer = request.transport.get_extra_info("peercert")
    words = [peer["subject"][0][0][1]] if peer else []
    words += [value for name in _SHOWN for value in request.headers.getall(name, ())]
    if "gzip" not in request.headers.get("Accept-Encoding", ""):
        words.append("uncompressed")
    return web.Response(text=" ".join(words))


@asynccontextmanager
async def mirror(folder, serving, clients_authority):
    """Yield the port. Without a `serving` certificate, it speaks plain HTTP."""
    tls = None
    if serving:
        (path := folder / "serving.pem").write_bytes(serving.pem + serving.key_pem)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(path)
        tls.load_verify_locations(cadata=clients_authority.pem.decode())
        tls.verify_mode = ssl.CERT_OPTIONAL
    runner = web.ServerRunner(web.Server(_reflect))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
