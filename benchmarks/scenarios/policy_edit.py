"""Change a label's value in a policy over 2,000 Nodes, while capi-sync runs and is idle.

The time is from sending the edit until a separate watch has seen every Node. capi-sync is then
stopped, and the bare loop sends the same applies with another value.
"""

from collections.abc import AsyncGenerator

from benchmarks.bench import Bench
from benchmarks.labelling import new_wave, settle, time_bare, time_policy_edit
from benchmarks.objects import LABELS, policy
from benchmarks.observer import observe
from benchmarks.results import Run, Target

TARGETS = [Target("time / bare applies", "at most", 1.3)]


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    fleet, wave = await bench.fleet(), new_wave()
    for _ in bench.runs:
        await fleet.apply_policy(policy("wave", wave))  # After a run, the Nodes have it already.
        with bench.manager(fleet.kubeconfig) as manager:
            await settle(fleet, manager)
            before = manager.cpu_seconds()
            async with observe(fleet.workload.session) as observer:
                seconds = await time_policy_edit(fleet, manager, observer)
            await settle(fleet, manager)
            cpu = manager.cpu_seconds() - before
        wave = new_wave()
        applies = (await time_bare(fleet, LABELS | wave))[1]
        yield {
            "bare applies: s": applies,
            "capi-sync: wall s": seconds,
            "capi-sync: CPU s": cpu,
            "time / bare applies": seconds / applies,
        }
