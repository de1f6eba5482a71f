"""The servers' command lines and environment."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

from envtest._errors import EnvtestError

# envtest finds the server, its data and its audit log by these.
_RESERVED = {"--secure-port", "--etcd-servers", "--etcd-prefix", "--audit-log-path"}


def check_apiserver_flags(flags: Sequence[str]) -> None:
    if isinstance(flags, str):
        raise EnvtestError(f"apiserver_flags is one string. Give a list: [{flags!r}].")
    if reserved := _RESERVED & _names(flags):
        raise EnvtestError(
            f"envtest sets {', '.join(sorted(reserved))} itself. Remove it from apiserver_flags."
        )


def etcd_flags(directory: Path, url: str) -> list[str]:
    peer = "http://127.0.0.1:0"
    return [
        f"--data-dir={directory / 'etcd'}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",
        # Even a lone member waits out an election, which by default takes up to a second.
        # A shorter heartbeat would make that quicker still, and double the CPU of an idle member.
        "--heartbeat-interval=100",
        "--election-timeout=500",
    ]


def apiserver_flags(
    directory: Path, port: int, etcd_url: str, prefix: str, audit: bool, extra: Sequence[str]
) -> list[str]:
    """Return the defaults, less those that `extra` sets, and then `extra`."""
    defaults = [
        f"--etcd-servers={etcd_url}",
        f"--etcd-prefix={prefix}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        # Endpoints may not hold a loopback address.
        "--endpoint-reconciler-type=none",
        # Calls to a Service, such as a webhook's, then stay on this machine.
        "--service-cluster-ip-range=127.99.0.0/24",
        "--authorization-mode=RBAC",
        # No controller makes the default ServiceAccount that this plugin demands for each Pod.
        "--disable-admission-plugins=ServiceAccount",
        "--allow-privileged=true",
        f"--cert-dir={directory}",
        f"--client-ca-file={directory / 'ca.crt'}",
        f"--tls-cert-file={directory / 'server.pem'}",
        f"--tls-private-key-file={directory / 'server.pem'}",
        f"--service-account-key-file={directory / 'service-account.key'}",
        f"--service-account-signing-key-file={directory / 'service-account.key'}",
        f"--service-account-issuer=https://127.0.0.1:{port}",
    ]
    if audit:
        defaults += [
            f"--audit-policy-file={directory / 'audit-policy.json'}",
            f"--audit-log-path={directory / 'audit.log'}",
            "--audit-log-mode=blocking",
            # In megabytes. Rotation, by default at 100, would move the file under its reader.
            "--audit-log-maxsize=1000000",
        ]
    replaced = _names(extra)
    return [flag for flag in defaults if flag.partition("=")[0] not in replaced] + list(extra)


def child_environ() -> dict[str, str]:
    """Return our environment, without what would point a child at another server or a proxy."""
    environ = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().endswith("_PROXY")
        and not name.startswith(("ETCD_", "KUBECONFIG", "KUBERNETES_", "KUBERC"))
    }
    if platform.machine() in ("aarch64", "arm64"):
        environ["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # etcd 3.4 refuses to start without it.
    return environ


def _names(flags: Sequence[str]) -> set[str]:
    return {flag.partition("=")[0] for flag in flags}
