"""Judge a change to 2,000 Nodes that run 30 Pods each, beside `kubectl get pods --all-namespaces`.

The Pods belong to 600 Deployments, and half of those need a policy's label. The time is from an
edit of that label until the built-in budget holds it on every Node, so it includes deciding the
Nodes. The memory is the peak by then, less what the idle manager had. After that, 100 Machines get
a new label one after the other, and then another value for it, as in the scenario `latency`.
"""

import time
from collections.abc import AsyncGenerator
from functools import partial
from itertools import starmap

from benchmarks import workloads
from benchmarks.bench import NODES, Bench
from benchmarks.fleet import BUILT_IN, Fleet, start_fleet
from benchmarks.labelling import settle
from benchmarks.manager import Manager
from benchmarks.objects import policy
from benchmarks.observer import observe
from benchmarks.process import run_to_end
from benchmarks.results import Run, Target, percentile
from benchmarks.scenarios.latency import PROBE, bare_applies, machine_edits
from benchmarks.session import each
from envtest._binaries import find_binary

PODS_A_NODE, REPLICAS, EDITS = 30, 100, 100
TARGETS = [
    Target("judging / kubectl: time", "at most", 1),
    Target("judging: added peak MB", "at most", 60),
    Target("a Machine's new label / a bare apply: median", "at most", 5),
    Target("a Machine's new value / a bare apply: median", "at most", 5),
]
_WAVE = "example.com/wave"


async def _add_pods(fleet: Fleet) -> None:
    apps, pods = [], []
    for start in range(0, len(fleet.names), REPLICAS):
        nodes = fleet.names[start : start + REPLICAS]
        for number in range(PODS_A_NODE):
            app = f"app-{start}-{number}", {_WAVE: "first"} if number % 2 else {}
            apps.append((*app, len(nodes)))
            pods += [(*app, node) for node in nodes]
    where = f"namespaces/{workloads.NAMESPACE}"
    create = fleet.workload.create
    await create(f"/apis/apps/v1/{where}/deployments", starmap(workloads.deployment, apps))
    await create(f"/apis/apps/v1/{where}/replicasets", starmap(workloads.replica_set, apps))
    await create(f"/api/v1/{where}/pods", starmap(workloads.pod, pods))


async def _judge(fleet: Fleet, manager: Manager) -> Run:
    async def is_held() -> bool:
        hold = (await fleet.management.get(BUILT_IN)).get("status", {}).get("hold") or {}
        return hold.get("nodes") == len(fleet.names)

    idle, cpu, started = manager.megabytes(), manager.cpu_seconds(), time.monotonic()
    await fleet.apply_policy(policy("wave", {_WAVE: "second"}))
    await manager.poll(is_held)
    run = {
        "judging: wall s": time.monotonic() - started,
        "judging: CPU s": manager.cpu_seconds() - cpu,
        "judging: added peak MB": manager.peak_megabytes() - idle,
    }
    await fleet.apply_policy(policy("wave", {_WAVE: "first"}))
    await settle(fleet, manager)
    return run


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    async with start_fleet(bench.scaled(NODES)) as fleet:
        await _add_pods(fleet)
        await fleet.apply_policy(policy("wave", {_WAVE: "first"}))
        few, kubeconfig = fleet.names[: bench.scaled(EDITS)], fleet.workload.environment.kubeconfig
        kubectl = find_binary("kubectl", None, None), f"--kubeconfig={kubeconfig}"
        for _ in bench.runs:
            with bench.manager(fleet.kubeconfig) as manager:
                await settle(fleet, manager)
                run = await _judge(fleet, manager)
                async with observe(fleet.workload.session) as observer:
                    added = await manager.until(machine_edits(fleet, observer, few))
                    changed = await manager.until(machine_edits(fleet, observer, few))
                await each(few, partial(fleet.label_machine, key=PROBE, value=None))
                await manager.idle()
            listing, _ = run_to_end(*kubectl, "get", "pods", "--all-namespaces")
            async with observe(fleet.workload.session) as observer:
                bare = percentile(await bare_applies(fleet, observer, few), 50)
            yield run | {
                "kubectl: wall s": listing,
                "judging / kubectl: time": run["judging: wall s"] / listing,
                "a bare apply: median ms": 1000 * bare,
                "the first Machine's new label: ms": 1000 * added[0],
                "a Machine's new label / a bare apply: median": percentile(added, 50) / bare,
                "a Machine's new value / a bare apply: median": percentile(changed, 50) / bare,
            }
