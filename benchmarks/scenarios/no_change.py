"""Restart over 2,000 labelled Nodes, take a heartbeat from each, and resync.

The API server counts the writes, and capi-sync's metrics count the reconciles. After the heartbeats
one Node gets a foreign label: its reconcile, which is not counted, proves that all were read.
"""

import time
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from functools import partial

from benchmarks.bench import Bench
from benchmarks.fleet import Fleet
from benchmarks.labelling import new_wave, settle
from benchmarks.objects import policy
from benchmarks.results import Run, Target
from benchmarks.session import each, patch

TARGETS = [
    Target("restart: writes", "always", 0),
    Target("resync: writes", "always", 0),
    Target("heartbeats: writes", "always", 0),
    Target("heartbeats: reconciles", "always", 0),
]


async def _heartbeat(fleet: Fleet, name: str) -> None:
    ready = {"type": "Ready", "lastHeartbeatTime": datetime.now(UTC).strftime("%FT%TZ")}
    path = f"/api/v1/nodes/{name}/status?fieldManager=kubelet"
    body = {"status": {"conditions": [ready]}}
    await patch(fleet.workload.session, path, body, "strategic-merge-patch+json")


async def _touch(fleet: Fleet) -> None:
    body = {"metadata": {"labels": {"example.com/touched": str(time.time_ns())}}}
    await patch(fleet.workload.session, f"/api/v1/nodes/{fleet.names[0]}", body, "merge-patch+json")


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    fleet = await bench.fleet()
    count, writes = len(fleet.names), fleet.workload.node_writes
    await fleet.apply_policy(policy("wave", new_wave()))
    with bench.manager(fleet.kubeconfig) as manager:
        await settle(fleet, manager)

    for _ in bench.runs:
        run: Run = {}
        before = await writes()
        with bench.manager(fleet.kubeconfig) as manager:
            await settle(fleet, manager)
            run["restart: wall s"] = time.monotonic() - manager.started
            run["restart: CPU s"] = cpu = manager.cpu_seconds()
            run["restart: writes"] = await writes() - before

            before, reconciles = await writes(), await manager.settled()
            await each(fleet.names, partial(_heartbeat, fleet))
            await _touch(fleet)
            run["heartbeats: reconciles"] = await manager.settled(reconciles + 1) - reconciles - 1
            run["heartbeats: CPU ms each"] = 1000 * (manager.cpu_seconds() - cpu) / count
            run["heartbeats: writes"] = await writes() - before - count - 1

        before = await writes()
        with bench.manager(fleet.kubeconfig, "--sync-period=4s") as manager:
            await manager.settled(await manager.settled(count) + count)
        run["resync: writes"] = await writes() - before
        yield run
