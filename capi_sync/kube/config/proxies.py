"""Choosing the proxy for a server, by kubectl's rules."""

import ipaddress
import os
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from capi_sync.kube.config.kubeconfig import Kubeconfig, is_url
from capi_sync.kube.errors import KubeconfigError


def proxy_for(config: Kubeconfig, environ: Mapping[str, str] = os.environ) -> str | None:
    """Return `proxy-url`, else the environment's proxy unless NO_PROXY excludes the server."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    url = urlsplit(config.cluster.server)
    proxy, source = config.cluster.proxy_url, f"proxy-url in {config.origin}"
    schemes = ["http", "https", "socks5"]
    if not proxy:
        source = f"{url.scheme.upper()}_PROXY"
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        direct = ["localhost", "127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
        if not any(_covers(entry.strip(), host, port) for entry in direct):
            proxy = variable(source)
        if not proxy:
            return None
        # kubectl takes these two spellings from the environment only.
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        schemes.append("socks5h")
    # Neither message quotes the URL, which may hold a password.
    if not is_url(proxy, *schemes):
        raise KubeconfigError(
            f"{source} is not a usable URL. Write it as http://HOST:PORT or socks5://HOST:PORT"
        )
    login = [unquote(each or "") for each in (urlsplit(proxy).username, urlsplit(proxy).password)]
    if is_socks(proxy) and any(login) and not all(0 < len(e) < 256 and e.isascii() for e in login):
        raise KubeconfigError(
            f"{source} has an unusable login. Give a user and a password, "
            "each of 1 to 255 ASCII characters"
        )
    return proxy


def is_socks(proxy: str) -> bool:
    return proxy.lower().startswith("socks")


def _covers(entry: str, host: str, port: int) -> bool:
    # urllib knows no networks, and a Pod's NO_PROXY usually names the Service network.
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    if not name:
        return entry == "*"
    return host == name or host.endswith(name if name.startswith(".") else f".{name}")
