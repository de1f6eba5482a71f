"""One module a scenario. Its docstring is its method, and is printed with its figures."""

from collections.abc import AsyncGenerator
from typing import Protocol

from benchmarks.bench import Bench
from benchmarks.results import Run, Target
from benchmarks.scenarios import (
    cluster_api,
    clusters,
    cold_start,
    features,
    judging,
    large,
    latency,
    nfd_master,
    no_change,
    paced,
    policies,
    policy_edit,
    provider,
    snapshot_plan,
    validate,
    values,
    webhook,
    whole_fleet,
)


class Scenario(Protocol):
    TARGETS: list[Target]

    def measure(self, bench: Bench) -> AsyncGenerator[Run, None]: ...


SCENARIOS: dict[str, Scenario] = {
    "validate": validate,
    "snapshot-plan": snapshot_plan,
    "cold-start": cold_start,
    "cluster-api": cluster_api,
    "policies": policies,
    "values": values,
    "policy-edit": policy_edit,
    "paced": paced,
    "latency": latency,
    "judging": judging,
    "no-change": no_change,
    "provider": provider,
    "clusters": clusters,
    "webhook": webhook,
    "features": features,
    "nfd-master": nfd_master,
    "large": large,
    "whole-fleet": whole_fleet,
}
