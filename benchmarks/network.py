"""A network namespace that has only loopback.

The Go peers listen on every interface, and no flag changes that. When one is given, the benchmark
therefore executes itself again under `unshare`, and starts its control planes there too.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
from collections.abc import Sequence
from typing import NoReturn

# The second needs no privilege, where the system lets users make namespaces.
_WAYS = (("--net",), ("--user", "--map-root-user", "--net"))
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class NotIsolated(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(
            "the Go peers listen on every interface, so they run only in a network namespace "
            f"that has nothing but loopback, and {cause}"
        )


def execute_isolated(command: Sequence[str]) -> NoReturn:
    """Replace this process by the command, in a new namespace. It must call `bring_up_loopback`."""
    if not (unshare := shutil.which("unshare")):
        raise NotIsolated("`unshare` is not on PATH. Install util-linux, or give no peer")
    for flags in _WAYS:
        trial = subprocess.run(
            [unshare, *flags, command[0], "--version"], capture_output=True, text=True, timeout=60
        )
        if trial.returncode == 0:
            os.execv(unshare, [unshare, *flags, *command])
    raise NotIsolated(
        f"none could be made ({trial.stderr.strip()}). Allow user namespaces, or give no peer"
    )


def require_isolation() -> None:
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise NotIsolated(f"this one has {', '.join(others)}")


def bring_up_loopback() -> None:
    """In a new namespace it is down."""
    require_isolation()
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
