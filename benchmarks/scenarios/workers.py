"""Edit a policy over 2,000 Nodes, with a proxy that adds 20 ms to each request to either cluster.

The time is from sending the edit to an idle capi-sync until a separate watch has seen every Node.
"""

from collections.abc import AsyncGenerator

from benchmarks.bench import NODES, Bench
from benchmarks.fleet import start_fleet
from benchmarks.labelling import new_wave, settle, time_policy_edit
from benchmarks.objects import policy
from benchmarks.observer import observe
from benchmarks.results import Run, Target
from envtest import Proxy

DELAY = 0.02
TARGETS = [Target("speed of 16 workers / speed of one", "at least", 6)]


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    async with start_fleet(bench.scaled(NODES)) as fleet:
        await fleet.apply_policy(policy("wave", new_wave()))
        with (
            Proxy(fleet.kubeconfig) as management,
            Proxy(fleet.workload.environment.kubeconfig) as workload,
            management.delay(DELAY),
            workload.delay(DELAY),
        ):
            fleet.connect(workload.kubeconfig)
            for _ in bench.runs:
                seconds = {}
                # The first manager also has to label the Nodes, so it is the fastest.
                for workers in (64, 16, 4, 1):
                    with bench.manager(management.kubeconfig, f"--workers={workers}") as manager:
                        await settle(fleet, manager)
                        async with observe(fleet.workload.session) as observer:
                            seconds[workers] = await time_policy_edit(fleet, manager, observer)
                yield {
                    **{
                        f"--workers={n}: Nodes/s": len(fleet.names) / seconds[n]
                        for n in sorted(seconds)
                    },
                    "speed of 16 workers / speed of one": seconds[1] / seconds[16],
                }
