"""Serve 200 clusters of 10 Nodes, and none. The workload servers are a light stand-in, not real.

The stand-in speaks TLS on a port a cluster. Resident memory is read after every Node is labelled
and 31 idle seconds, in which spare connections close. A cluster's share includes its Nodes and
Machines. A restart, with nothing to write, shows how much of it the writes left behind.
"""

import asyncio
import time
from collections.abc import AsyncGenerator

from benchmarks import stand_ins
from benchmarks.bench import Bench
from benchmarks.fleet import start_management
from benchmarks.manager import Manager
from benchmarks.metrics import total
from benchmarks.process import program
from benchmarks.results import Run, Target

CLUSTERS, NODES, IDLE = 200, 10, 31
TARGETS = [Target("MB an idle cluster", "at most", 0.5)]


async def _labelled(manager: Manager, nodes: int) -> None:
    async def written() -> bool:
        return not total(await manager.metrics(), "capi_sync_nodes_out_of_sync")

    await manager.settled(nodes)
    await manager.poll(written)


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    count = bench.scaled(CLUSTERS)
    async with start_management() as plane:
        kubeconfig, certificates = plane.environment.kubeconfig, plane.environment.webhook_cert_dir
        await stand_ins.populate(plane, range(count), NODES)
        for _ in bench.runs:
            with program("stand_in", certificates, str(count), str(NODES)) as servers:
                await stand_ins.connect(plane, (await servers.logged("serving"))["ports"])
                with bench.manager(kubeconfig, "--namespace=default") as manager:
                    await manager.logged("started")
                    none = manager.megabytes()
                with bench.manager(kubeconfig) as manager:
                    await _labelled(manager, count * NODES)
                    seconds, cpu = time.monotonic() - manager.started, manager.cpu_seconds()
                    await manager.until(asyncio.sleep(IDLE))
                    many, idle = manager.megabytes(), manager.cpu_seconds() - cpu
                with bench.manager(kubeconfig) as manager:
                    await manager.settled(count * NODES)
                    restarted = manager.megabytes()
            yield {
                "no cluster: MB": none,
                "all clusters: MB": many,
                "all clusters: s until labelled": seconds,
                "all clusters: idle CPU, % of a core": 100 * idle / IDLE,
                "MB a cluster after a restart": (restarted - none) / count,
                "MB an idle cluster": (many - none) / count,
            }
