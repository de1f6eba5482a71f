"""The timed jobs that several scenarios share."""

import json
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks import objects
from benchmarks.fleet import POLICIES, Fleet
from benchmarks.manager import Manager
from benchmarks.observer import Observer, observe
from benchmarks.process import Process, cpu_seconds, program
from benchmarks.results import Run


class Cost(NamedTuple):
    ended: float
    seconds: float
    cpu: float
    megabytes: float
    server_cpu: float
    writes: int

    def figures(self, name: str) -> Run:
        return {
            f"{name}: wall s": self.seconds,
            f"{name}: CPU s": self.cpu,
            f"{name}: peak MB": self.megabytes,
            f"{name}: API server CPU s": self.server_cpu,
        }


def new_wave() -> dict[str, str]:
    """Return a label for a policy to set, with a value that no Node has."""
    return {"example.com/wave": secrets.token_hex(4)}


async def settle(fleet: Fleet, manager: Manager) -> None:
    """Wait until every Node is reconciled, and every policy's status says so."""

    def synced(policy: objects.Json) -> bool:
        status = policy.get("status", {})
        current = status.get("observedGeneration") == policy["metadata"]["generation"]
        return bool(current and status["conditions"][0]["reason"] == "Synced")

    async def all_synced() -> bool:
        whole = {"Accept": "application/json"}
        async with fleet.management.session.get(POLICIES, headers=whole) as response:
            return all(map(synced, (await response.json())["items"]))

    await manager.poll(all_synced)
    await manager.settled(len(fleet.names))


async def time_process(
    fleet: Fleet, start: Callable[[], Process], labels: Mapping[str, str | None] = objects.LABELS
) -> Cost:
    """Time a process from its start until the watch has seen the labels on every Node."""
    workload = fleet.workload
    server, before = workload.environment.pids["kube-apiserver"], await workload.node_writes()
    async with observe(workload.session) as observer:
        labelled, server_before = observer.expect(labels, fleet.names), cpu_seconds(server)
        with start() as process:
            ended = await process.until(labelled)
            server_cpu = cpu_seconds(server) - server_before
            if isinstance(process, Manager):
                await settle(fleet, process)  # What it does after the last write counts too.
            cpu, megabytes = process.cpu_seconds(), process.peak_megabytes()
    writes = await workload.node_writes() - before
    return Cost(ended, ended - process.started, cpu, megabytes, server_cpu, writes)


async def time_bare(
    fleet: Fleet,
    labels: Mapping[str, str | None],
    *flags: str,
    ledgers: Mapping[str, str] | None = None,
) -> tuple[Cost, float]:
    """Return the cost of the bare loop, and its seconds from the first apply on."""
    with tempfile.NamedTemporaryFile("w+") as bodies, tempfile.NamedTemporaryFile("r") as clock:
        json.dump(await fleet.workload.applies(labels, ledgers), bodies)
        bodies.flush()
        arguments = fleet.workload.environment.kubeconfig, bodies.name, clock.name
        cost = await time_process(fleet, lambda: program("bare", *arguments, *flags), labels)
        return cost, cost.ended - float(clock.read())


async def time_policy_edit(fleet: Fleet, manager: Manager, observer: Observer) -> float:
    """Give the policy `wave` a new value, and return the seconds until every Node shows it."""
    wave = new_wave()
    labelled, started = observer.expect(wave, fleet.names), time.monotonic()
    await fleet.apply_policy(objects.policy("wave", wave))
    return await manager.until(labelled) - started
