"""A measured process, and what Linux reports about it."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from benchmarks.session import TIMEOUT

_ROOT = Path(__file__).parent.parent
_POLL = 0.1
_T = TypeVar("_T")


class Process:
    """Its home is an empty directory, and it inherits no kubeconfig, proxy or setting."""

    def __init__(self, *command: str | Path, kubeconfig: Path | None = None) -> None:
        self._command = " ".join(map(str, command))
        self._home = tempfile.TemporaryDirectory()
        self._log = Path(self._home.name, "log")
        self._peak = 0.0
        environ = isolated_environ(self._home.name, kubeconfig)
        with self._log.open("wb") as log:
            self.started = time.monotonic()
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environ, cwd=_ROOT
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._home, self._process:
            self._process.terminate()
            try:
                self._process.wait(40)
            finally:
                self._process.kill()

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def megabytes(self, field: str = "VmRSS") -> float:
        """Return the resident memory, or 0 once the process has ended."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0)

    def peak_megabytes(self) -> float:
        """For a process that has ended, this is the last reading that `until` took."""
        # Not ru_maxrss, which a child inherits from its larger parent.
        self._peak = max(self._peak, self.megabytes("VmHWM"))
        return self._peak

    async def until(self, awaitable: Awaitable[_T]) -> _T:
        """Wait for a result, but fail with the process's log if it fails or takes too long."""
        future, deadline = asyncio.ensure_future(awaitable), time.monotonic() + TIMEOUT
        try:
            while not future.done():
                self.peak_megabytes()
                self._check_status()
                if time.monotonic() > deadline:
                    raise self._failure(f"did not get there in {TIMEOUT} s")
                await asyncio.wait([future], timeout=_POLL)
            return future.result()
        finally:
            future.cancel()

    async def poll(self, condition: Callable[[], Awaitable[_T]]) -> _T:
        """Return the first truthy result of `condition`."""

        async def repeat() -> _T:
            while not (result := await condition()):  # noqa: ASYNC110
                await asyncio.sleep(_POLL)
            return result

        return await self.until(repeat())

    async def logged(self, event: str) -> dict[str, Any]:
        """Return the first JSON log line of this event."""

        async def first() -> dict[str, Any]:
            with self._log.open() as lines:
                found = (line for line in lines if f'"{event}"' in line and line.endswith("\n"))
                return dict(json.loads(next(found, "{}")))

        return await self.poll(first)

    def _check_status(self) -> None:
        # Left unreaped, an ended process keeps its CPU time in /proc.
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended and ended.si_status:
            raise self._failure(f"ended with status {ended.si_status}")

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(
            f"{self._command} {what}. Its log ends:\n{self._log.read_text()[-3000:]}"
        )


def program(name: str, *arguments: str | Path) -> Process:
    return Process(sys.executable, "-m", f"benchmarks.programs.{name}", *arguments)


def isolated_environ(home: str, kubeconfig: Path | None = None) -> dict[str, str]:
    return {"HOME": home, "TMPDIR": home, "KUBECONFIG": str(kubeconfig or os.devnull)}


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
