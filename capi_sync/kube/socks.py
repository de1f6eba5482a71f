"""A tunnel through a SOCKS5 proxy. Only a connection that needs one imports this module."""

import os
import socket
from urllib.parse import unquote, urlsplit

from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy


async def open_tunnel(proxy: str, host: str, port: int) -> socket.socket:
    """Return a socket that leads to the server. An OSError's `strerror` names the cause."""
    url = urlsplit(proxy)
    tunnel = Proxy(
        ProxyType.SOCKS5,
        url.hostname or "",
        url.port or 1080,
        unquote(url.username or ""),
        unquote(url.password or ""),
        # The proxy looks up the name, which often means something only on its side.
        rdns=True,
    )
    try:
        return await tunnel.connect(host, port)
    except TimeoutError:
        raise
    except OSError as error:
        # The library's own text is long, and a failed look-up's number is no system error.
        cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "not found"
        raise OSError(None, f"SOCKS proxy: {cause}") from None
    except (ProxyError, ValueError) as error:
        raise OSError(None, f"SOCKS proxy: {error}") from None
