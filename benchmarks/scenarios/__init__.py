"""One module a scenario. Its docstring is its method, and is printed with its figures."""

from collections.abc import AsyncGenerator
from typing import Protocol

from benchmarks.bench import Bench
from benchmarks.results import Run, Target
from benchmarks.scenarios import (
    clusters,
    cold_start,
    features,
    help_text,
    large,
    latency,
    no_change,
    paced,
    policies,
    policy_edit,
    webhook,
    workers,
)


class Scenario(Protocol):
    TARGETS: list[Target]

    def measure(self, bench: Bench) -> AsyncGenerator[Run, None]: ...


SCENARIOS: dict[str, Scenario] = {
    "help": help_text,
    "cold-start": cold_start,
    "policies": policies,
    "policy-edit": policy_edit,
    "paced": paced,
    "latency": latency,
    "no-change": no_change,
    "workers": workers,
    "clusters": clusters,
    "webhook": webhook,
    "features": features,
    "large": large,
}
