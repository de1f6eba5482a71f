"""Cold start with 20,000 Nodes and Machines, and with 2,000, each on control planes of its own.

A policy has a new value at each start, so every Node needs a write and none needs stripping. The
memory of a Node with its Machine is the difference in peak memory, over the 18,000 more.
"""

from collections.abc import AsyncGenerator
from functools import partial

from benchmarks.bench import NODES, Bench
from benchmarks.fleet import Fleet, start_fleet
from benchmarks.labelling import Cost, new_wave, time_process
from benchmarks.objects import LABELS, policy
from benchmarks.results import Run, Target

FACTOR = 10
TARGETS = [
    Target("time a Node, large / small", "at most", 1.2),
    Target("memory a Node, large / small", "at most", 1.2),
    Target("KB a Node with its Machine", "at most", 12),
]


async def _cost(bench: Bench, fleet: Fleet) -> Cost:
    wave = new_wave()
    await fleet.apply_policy(policy("wave", wave))
    return await time_process(fleet, partial(bench.manager, fleet.kubeconfig), LABELS | wave)


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    count = bench.scaled(NODES)
    async with start_fleet(FACTOR * count) as many, start_fleet(count) as few:
        for _ in bench.runs:
            small, large = await _cost(bench, few), await _cost(bench, many)
            added = 1024 * (large.megabytes - small.megabytes)
            yield {
                **small.figures("small"),
                **large.figures("large"),
                "CPU a Node, large / small": large.cpu / small.cpu / FACTOR,
                "time a Node, large / small": large.seconds / small.seconds / FACTOR,
                "memory a Node, large / small": large.megabytes / small.megabytes / FACTOR,
                "KB a Node with its Machine": added / ((FACTOR - 1) * count),
            }
