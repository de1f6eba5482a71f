"""Run `capi-sync --help` and `python -c pass` by turns. A run takes the median of ten of each."""

import statistics
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.process import run_to_end
from benchmarks.results import Run, Target

REPEATS = 10
TARGETS = [Target("time / bare Python", "at most", 5)]


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    script = Path(sys.executable).with_name("capi-sync")
    for _ in bench.runs:
        pairs = [
            (run_to_end(sys.executable, "-c", "pass")[0], run_to_end(script, "--help")[0])
            for _ in range(REPEATS)
        ]
        bare, ours = map(statistics.median, zip(*pairs, strict=True))
        yield {
            "bare Python: ms": 1000 * bare,
            "capi-sync --help: ms": 1000 * ours,
            "time / bare Python": ours / bare,
        }
