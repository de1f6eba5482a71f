"""Figures, the targets that judge them, and the file that keeps them."""

import json
import math
import operator
import os
import platform
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

Run = dict[str, float]
"""The figures of one run, by name. Ratios are among them, so that none mixes two runs."""

_RELATIONS = {
    "at most": operator.le,
    "under": operator.lt,
    "at least": operator.ge,
    "always": operator.eq,
}


class Result(TypedDict):
    scale: float
    machine: str
    runs: list[Run]


class Target(NamedTuple):
    figure: str
    relation: Literal["at most", "under", "at least", "always"]
    limit: float

    def met(self, runs: Sequence[Run]) -> bool:
        """Judge the median, or for "always" every run."""
        values = [run[self.figure] for run in runs]
        judged = values if self.relation == "always" else [statistics.median(values)]
        return all(_RELATIONS[self.relation](value, self.limit) for value in judged)


def percentile(values: Sequence[float], percent: int) -> float:
    """Return the nearest rank, which is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{gigabytes:.0f} GB, Python {platform.python_version()}"
    )


def load(path: Path) -> dict[str, Result]:
    return dict(json.loads(path.read_text()))


def save(path: Path, scenario: str, result: Result) -> None:
    """Replace one scenario's result, and keep the others."""
    results = (load(path) if path.exists() else {}) | {scenario: result}
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(json.dumps(results, indent=1) + "\n")
    draft.replace(path)
