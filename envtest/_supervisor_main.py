"""A script that owns a control plane's processes and directory, and ends both with its parent.

Arguments: the parent's pid, the directory to work under, and "attach" to copy logs to stderr.
It prints its working directory, then answers each JSON line on stdin with one on stdout.
It runs without site-packages, so only the standard library may be imported.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def _die_with_supervisor() -> None:
    # Covers a SIGKILL of the supervisor itself. It has one thread, so the signal is never early.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class _Children:
    def __init__(self, directory: Path, attach: bool) -> None:
        self._directory = directory
        self._attach = attach
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._copied: dict[str, int] = {}

    def spawn(self, name: str, argv: list[str], env: dict[str, str]) -> dict[str, Any]:
        try:
            with (self._directory / f"{name}.log").open("ab") as log:
                self._processes[name] = subprocess.Popen(
                    argv,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    preexec_fn=_die_with_supervisor,
                )
        except OSError as error:
            return {"error": str(error)}
        return {"pid": self._processes[name].pid}

    def remove(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def exited(self) -> dict[str, int]:
        return {name: p.returncode for name, p in self._processes.items() if p.poll() is not None}

    def terminate(self, timeout: float, parent: int) -> None:
        # Newest first: kube-apiserver cannot shut down without etcd.
        for process in reversed(self._processes.values()):
            deadline = time.monotonic() + timeout
            while process.poll() is None and time.monotonic() < deadline and os.getppid() == parent:
                # Repeated, because a second SIGTERM stops kube-apiserver waiting for open watches.
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.02)
            process.kill()

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()

    def copy_logs(self) -> None:
        if not self._attach:
            return
        for name in self._processes:
            with contextlib.suppress(OSError), (self._directory / f"{name}.log").open("rb") as log:
                log.seek(self._copied.get(name, 0))
                sys.stderr.buffer.write(log.read())
                sys.stderr.buffer.flush()
                self._copied[name] = log.tell()


def _answer(value: object) -> None:
    os.write(sys.stdout.fileno(), json.dumps(value).encode() + b"\n")


def _serve(children: _Children, parent: int, signals: list[int]) -> None:
    # End of input is not enough: a fork of the parent holds the pipe open too.
    while os.getppid() == parent and not signals:
        children.copy_logs()
        if not select.select([sys.stdin], [], [], 0.1)[0]:
            continue
        line = sys.stdin.readline()
        if not line.endswith("\n"):
            return
        match json.loads(line):
            case ["spawn", name, argv, env]:
                _answer(children.spawn(name, argv, env))
            case ["kill", name]:
                children.remove(name)
                _answer(None)
            case ["exited"]:
                _answer(children.exited())
            case ["stop", timeout]:
                children.terminate(timeout, parent)
                return


def _main() -> None:
    # Only noted, so that no signal can interrupt the cleanup.
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))

    # Made here, so that there is no moment when it exists and nobody would remove it.
    directory = Path(tempfile.mkdtemp(prefix="envtest-", dir=sys.argv[2]))
    children = _Children(directory, attach="attach" in sys.argv[3:])
    try:
        with contextlib.suppress(BrokenPipeError):
            _answer(str(directory))
            _serve(children, int(sys.argv[1]), signals)
    finally:
        children.kill()
        children.copy_logs()
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _main()
