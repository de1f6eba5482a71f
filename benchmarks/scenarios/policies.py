"""Cold start over 2,000 Nodes with one policy, and with 100 that set the same label in its place.

Each of the 100 selects a hundredth of the Nodes: half by Node label, half by Machine label. CPU is
counted until every policy's status says Synced.
"""

from collections.abc import AsyncGenerator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.fleet import Fleet
from benchmarks.labelling import Cost, new_wave, time_process
from benchmarks.objects import LABELS, RACKS, Json, policy, rack
from benchmarks.results import Run, Target
from benchmarks.session import each

TARGETS = [Target("CPU of 100 / CPU of one", "at most", 1.5)]


def _rack_policy(index: int, labels: dict[str, str]) -> Json:
    selector = "nodeSelector" if index % 2 else "machineSelector"
    return policy(f"rack-{index}", labels, **{selector: {"matchLabels": rack(index)}})


async def _cost(bench: Bench, fleet: Fleet, wave: dict[str, str], policies: list[Json]) -> Cost:
    await fleet.delete_policies()
    await fleet.workload.strip_nodes()
    await each(policies, fleet.apply_policy)
    return await time_process(fleet, partial(bench.manager, fleet.kubeconfig), LABELS | wave)


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    fleet, wave = await bench.fleet(), new_wave()
    racks = [_rack_policy(index, wave) for index in range(min(RACKS, len(fleet.names)))]
    for _ in bench.runs:
        one = await _cost(bench, fleet, wave, [policy("wave", wave)])
        many = await _cost(bench, fleet, wave, racks)
        yield {
            **one.figures("one policy"),
            **many.figures("100 policies"),
            "CPU of 100 / CPU of one": many.cpu / one.cpu,
        }
