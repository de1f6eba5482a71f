"""A measured process, and what Linux reports about it."""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from benchmarks.results import Run
from benchmarks.session import TIMEOUT

_ROOT = Path(__file__).parent.parent
_POLL = 0.1
# Both Go peers put off work by up to a second, so a shorter silence would not show that it is done.
_IDLE_SECONDS, _IDLE_CPU = 2, 0.05
_T = TypeVar("_T")


class Process:
    """Its home is an empty directory, and it inherits no kubeconfig, proxy or setting."""

    def __init__(
        self,
        *command: str | Path,
        kubeconfig: Path | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self._command = " ".join(map(str, command))
        self._home = tempfile.TemporaryDirectory()
        self._log = Path(self._home.name, "log")
        self._peak = 0.0
        environ = isolated_environ(self._home.name, kubeconfig) | dict(environ or {})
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

    async def until(self, awaitable: Awaitable[_T], timeout: float = TIMEOUT) -> _T:
        """Wait for a result, but fail with the process's log if it fails or takes too long."""
        future, deadline = asyncio.ensure_future(awaitable), time.monotonic() + timeout
        try:
            while not future.done():
                self.peak_megabytes()
                self._check_status()
                if time.monotonic() > deadline:
                    raise self._failure(f"did not get there in {timeout} s")
                await asyncio.wait([future], timeout=_POLL)
            return future.result()
        finally:
            future.cancel()

    async def cost_until(self, seen: Awaitable[float]) -> Run:
        """Return what the process has cost from its start to the time that an Observer gives."""
        seconds = await self.until(seen) - self.started
        return {"wall s": seconds, "CPU s": self.cpu_seconds(), "peak MB": self.peak_megabytes()}

    async def idle(self, timeout: float = TIMEOUT) -> None:
        """Wait until it all but stops using CPU, which can be asked of any program alike."""

        async def quiet() -> bool:
            before = self.cpu_seconds()
            await asyncio.sleep(_IDLE_SECONDS)
            return self.cpu_seconds() - before < _IDLE_CPU

        await self.poll(quiet, timeout)

    async def poll(self, condition: Callable[[], Awaitable[_T]], timeout: float = TIMEOUT) -> _T:
        """Return the first truthy result of `condition`."""

        async def repeat() -> _T:
            while not (result := await condition()):  # noqa: ASYNC110
                await asyncio.sleep(_POLL)
            return result

        return await self.until(repeat(), timeout)

    async def ended(self, timeout: float = TIMEOUT) -> None:
        async def has_ended() -> bool:
            self._check_status()
            return not self.megabytes()

        await self.poll(has_ended, timeout)
        self._check_status()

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


def run_to_end(*command: str | Path) -> tuple[float, float]:
    """Return the wall and CPU seconds of a short command, which must succeed."""

    def cpu_of_ended_children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as home:
        environ, cpu, started = isolated_environ(home), cpu_of_ended_children(), time.monotonic()
        # With no pipe to wait on, a timeout makes `run` poll, which rounds the time up.
        subprocess.run(command, env=environ, cwd=_ROOT, capture_output=True, check=True, timeout=60)
        return time.monotonic() - started, cpu_of_ended_children() - cpu


def isolated_environ(home: str, kubeconfig: Path | None = None) -> dict[str, str]:
    return {"HOME": home, "TMPDIR": home, "KUBECONFIG": str(kubeconfig or os.devnull)}


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
