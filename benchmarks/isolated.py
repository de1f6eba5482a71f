"""Run a command that starts a Go peer, in a network namespace that has only loopback."""

import os
import sys

from benchmarks.network import NotIsolated, bring_up_loopback, execute_isolated
from benchmarks.plane import fetch_binaries
from envtest._binaries import find_binary

_INSIDE = "--inside"


def main(command: list[str]) -> None:
    try:
        if command[0] != _INSIDE:
            fetch_binaries()  # Nothing can be fetched from inside.
            find_binary("kube-controller-manager", None, None)
            execute_isolated([sys.executable, "-m", "benchmarks.isolated", _INSIDE, *command])
        bring_up_loopback()
    except NotIsolated as error:
        raise SystemExit(f"error: {error}") from None
    os.execvp(command[1], command[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
