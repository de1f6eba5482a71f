"""The parent's handle on a supervisor process."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from envtest._errors import EnvtestError
from envtest._settings import Settings


class Supervisor:
    """Runs servers that cannot outlive this process, in a directory that cannot either."""

    def __init__(self, settings: Settings) -> None:
        self._stop_timeout = settings.stop_timeout
        self._owner = os.getpid()
        self.pids: dict[str, int] = {}
        script = Path(__file__).with_name("_supervisor_main.py")
        arguments = [str(self._owner), tempfile.gettempdir()]
        if settings.attach_output:
            arguments.append("attach")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Out of reach of Ctrl-C and of a SIGKILL to our group, so it lives to clean up.
            start_new_session=True,
        )
        self.directory = Path(self._receive())

    def spawn(self, name: str, argv: list[str], env: dict[str, str]) -> None:
        self._send("spawn", name, argv, env)
        answer = self._receive()
        if "error" in answer:
            raise EnvtestError(
                f"Cannot run {argv[0]}: {answer['error']}. Supply a build for this platform."
            )
        self.pids[name] = answer["pid"]

    def kill(self, name: str) -> None:
        self._send("kill", name)
        self._receive()
        del self.pids[name]

    def exited(self) -> dict[str, int]:
        """Return the exit status of each server that has ended."""
        self._send("exited")
        return dict(self._receive())

    def log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def stop(self) -> None:
        # A forked child runs our exit handlers too, but the servers are not its own.
        if os.getpid() != self._owner:
            return
        self._send("stop", self._stop_timeout)
        self._process.communicate()
        if self._process.returncode != 0:
            # The supervisor was killed before it could clean up.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            shutil.rmtree(self.directory, ignore_errors=True)

    def _send(self, *request: object) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            # Unbuffered, so that a failed write is not tried again when the pipe is closed.
            data = json.dumps(request).encode() + b"\n"
            while data:
                data = data[os.write(self._process.stdin.fileno(), data) :]

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise EnvtestError("envtest's supervisor process ended early. Its error is on stderr.")
        return json.loads(line)
