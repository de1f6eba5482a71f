"""Run `capi-sync validate -f` on a file of one small policy, by turns with a bare Python start.

The bare start imports Pydantic and defines a model of two fields. Each is measured until its
process has ended, and a run takes the median of ten of each.
"""

import statistics
import sys
import tempfile
from collections.abc import AsyncGenerator

import yaml

from benchmarks.bench import Bench
from benchmarks.objects import policy
from benchmarks.process import run_to_end
from benchmarks.results import Run, Target

REPEATS = 10
TARGETS = [
    Target("time / bare Pydantic", "at most", 4),
    Target("CPU / bare Pydantic", "at most", 4),
]
_BARE = """
from pydantic import BaseModel

class Policy(BaseModel):
    name: str
    labels: dict[str, str]
"""


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(policy("team", {"example.com/team": "db"}), file)
        file.flush()
        commands = ("-c", _BARE), ("-m", "capi_sync", "validate", "-f", file.name)
        for _ in bench.runs:
            pairs = [
                [run_to_end(sys.executable, *command) for command in commands]
                for _ in range(REPEATS)
            ]
            (bare_wall, bare_cpu), (wall, cpu) = (
                map(statistics.median, zip(*usages, strict=True))
                for usages in zip(*pairs, strict=True)
            )
            yield {
                "bare Pydantic: wall ms": 1000 * bare_wall,
                "bare Pydantic: CPU ms": 1000 * bare_cpu,
                "capi-sync validate: wall ms": 1000 * wall,
                "capi-sync validate: CPU ms": 1000 * cpu,
                "time / bare Pydantic": wall / bare_wall,
                "CPU / bare Pydantic": cpu / bare_cpu,
            }
