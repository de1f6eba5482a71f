"""Run `capi-sync --help` and `python -c pass` by turns. A run takes the median of ten of each."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.process import isolated_environ
from benchmarks.results import Run, Target

REPEATS = 10
TARGETS = [Target("time / bare Python", "at most", 5)]


def _seconds(*command: str | Path) -> float:
    with tempfile.TemporaryDirectory() as home:
        started = time.monotonic()
        # With no pipe to wait on, a timeout makes `run` poll, which rounds the time up.
        subprocess.run(
            command, env=isolated_environ(home), capture_output=True, check=True, timeout=60
        )
        return time.monotonic() - started


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    script = Path(sys.executable).with_name("capi-sync")
    for _ in bench.runs:
        pairs = [
            (_seconds(sys.executable, "-c", "pass"), _seconds(script, "--help"))
            for _ in range(REPEATS)
        ]
        bare, ours = map(statistics.median, zip(*pairs, strict=True))
        yield {
            "bare Python: ms": 1000 * bare,
            "capi-sync --help: ms": 1000 * ours,
            "time / bare Python": ours / bare,
        }
