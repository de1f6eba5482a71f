"""Choosing the HTTP proxy for a server, by kubectl's rules."""

import ipaddress
import os
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from capi_sync.kube.config.kubeconfig import Kubeconfig, is_http_url
from capi_sync.kube.errors import KubeconfigError


def proxy_for(config: Kubeconfig, environ: Mapping[str, str] = os.environ) -> str | None:
    """Return `proxy-url`, else the environment's proxy unless NO_PROXY excludes the server."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    url = urlsplit(config.cluster.server)
    proxy, source = config.cluster.proxy_url, f"proxy-url in {config.origin}"
    if not proxy:
        source = f"{url.scheme.upper()}_PROXY"
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        direct = ["localhost", "127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
        if not any(_covers(entry.strip(), host, port) for entry in direct):
            proxy = variable(source)
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    # Neither message quotes the URL, which may hold a password.
    if proxy.lower().startswith("socks"):
        raise KubeconfigError(f"{source}: a SOCKS proxy is not supported. Use an HTTP proxy")
    if not is_http_url(proxy):
        raise KubeconfigError(f"{source} is not a usable URL. Write it as http://HOST:PORT")
    return proxy


def _covers(entry: str, host: str, port: int) -> bool:
    # urllib knows no networks, and a Pod's NO_PROXY usually names the Service network.
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    if not name:
        return entry == "*"
    return host == name or host.endswith(name if name.startswith(".") else f".{name}")
