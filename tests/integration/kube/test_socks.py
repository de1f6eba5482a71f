"""Reaching a server through a SOCKS5 proxy."""

import asyncio
import base64
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from capi_sync.kube.config.kubeconfig import Kubeconfig, Server, User
from capi_sync.kube.errors import TimedOut, Unreachable, Untrusted
from capi_sync.kube.transport import ClientOptions, Request, Transport
from tests.support.mirror import mirror
from tests.support.pki import authority, issue

CA = authority("kubeadm")
SERVING = issue(CA, "kube-apiserver", ["127.0.0.1", "localhost", "kubernetes"])
ASK = Request("ask", "GET", "/")


async def copy(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


class Socks:
    """Notes each host that it is asked for, and leads all of them to loopback."""

    def __init__(self, login=None, reply=b"\5\0\0\1" + bytes(6)):
        self.login, self.reply, self.hosts = login, reply, []

    async def __call__(self, reader, writer):
        read = reader.readexactly

        async def counted():
            return await read((await read(1))[0])

        try:
            await read(1)
            method = 2 if self.login else 0
            writer.write(bytes([5, method if method in await counted() else 255]))
            if self.login:
                await read(1)
                writer.write(bytes([1, (await counted(), await counted()) != self.login]))
            named = (await read(4))[3] == 3
            host = (await counted()).decode() if named else socket.inet_ntoa(await read(4))
            self.hosts.append(host)
            upstream = await asyncio.open_connection("127.0.0.1", int.from_bytes(await read(2)))
            writer.write(self.reply)
            await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))
        except asyncio.IncompleteReadError:
            writer.close()


@pytest.fixture
def through(tmp_path):
    @asynccontextmanager
    async def through(socks, login="", host="127.0.0.1", *, tls=True, timeout=10, **fields):
        async with (
            mirror(tmp_path, SERVING if tls else None, CA) as port,
            await asyncio.start_server(socks, "127.0.0.1", 0) as proxy,
        ):
            server = Server(
                server=f"http{'s' * tls}://{host}:{port}",
                certificate_authority_data=base64.b64encode(CA.pem).decode(),
                proxy_url=f"socks5://{login}127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
                **fields,
            )
            if socks is None:
                proxy.close()
            options = ClientOptions(attempts=1, timeout=timeout)
            transport = Transport(Kubeconfig("test", server, User(token="t")), options)
            try:
                yield transport
            finally:
                await transport.close()

    return through


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_requests_share_a_tunnel_and_the_proxy_looks_up_the_name(through, host):
    async with through(socks := Socks(), host=host) as transport:
        assert [await transport.send(ASK) for _ in range(3)] == [b"Bearer t"] * 3
    assert socks.hosts == [host]


async def test_a_login_is_unquoted(through):
    async with through(Socks(login=(b"ann", b"p@ss:")), "ann:p%40ss%3A@") as transport:
        assert await transport.send(ASK) == b"Bearer t"


async def test_plain_http_goes_through_too_without_credentials(through):
    async with through(socks := Socks(), tls=False) as transport:
        assert await transport.send(ASK) == b""
    assert socks.hosts == ["127.0.0.1"]


async def test_the_server_is_verified_by_tls_server_name(through):
    async with through(Socks(), tls_server_name="kubernetes") as transport:
        assert await transport.send(ASK) == b"Bearer t"
    async with through(Socks(), tls_server_name="other") as transport:
        with pytest.raises(Untrusted, match="mismatch"):
            await transport.send(ASK)


async def test_a_quiet_tunnel_is_probed(through):
    async with (
        through(Socks()) as transport,
        transport.open(ASK, aiohttp.ClientTimeout(10)) as response,
    ):
        tunnel = response._protocol.transport.get_extra_info("socket")
        assert tunnel.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize(
    ("socks", "cause"),
    [
        (None, "connection refused"),
        (Socks(login=(b"ann", b"other")), "authentication failure"),
        (Socks(reply=b"\5\2\0\1" + bytes(6)), "not allowed"),
        (Socks(reply=b"HTTP/1.1 400"), "version"),
        (Socks(reply=b"\5\0\0\3\1\xff\0\0"), ""),
        (lambda _, writer: writer.close(), ""),
    ],
    ids=["down", "login", "rule", "not-socks", "bad-name", "hangs-up"],
)
async def test_a_failure_names_the_proxy_but_not_its_password(through, socks, cause):
    async with through(socks, "ann:hunter2@") as transport:
        with pytest.raises(Unreachable, match=f"SOCKS proxy: .*{cause}") as raised:
            await transport.send(ASK)
    assert "hunter2" not in str(raised.value)


async def test_a_silent_proxy_times_out_and_its_socket_is_closed(through):
    closed = asyncio.Event()

    async def silent(reader, writer):
        await reader.read()
        writer.close()
        closed.set()

    async with through(silent, timeout=0.2) as transport:
        with pytest.raises(TimedOut):
            await transport.send(ASK)
        await asyncio.wait_for(closed.wait(), 10)


def test_the_library_is_loaded_only_for_a_tunnel():
    script = "import sys, capi_sync.kube.client; sys.exit('python_socks' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
