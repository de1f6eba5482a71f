"""Add a label to one of 2,000 Machines, from sending the edit until a watch sees it on the Node.

Idle, 300 edits go one at a time. Bare applies go the same way straight to the Nodes, with capi-sync
stopped, so they lack the write to the Machine. During a policy's rollout to every Node, an edit
goes every 50 ms, whether or not the last has arrived.
"""

import asyncio
import random
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from functools import partial

from benchmarks.bench import Bench
from benchmarks.fleet import Fleet
from benchmarks.labelling import new_wave, settle, time_policy_edit
from benchmarks.objects import LABELS, policy
from benchmarks.observer import Observer, observe
from benchmarks.results import Run, Target, percentile
from benchmarks.session import TIMEOUT, apply_node, each

EDITS, PAUSE, INTERVAL = 300, 0.005, 0.05
PROBE = "node.cluster.x-k8s.io/probe"
TARGETS = [
    Target("idle p99 / bare apply p99", "at most", 3),
    Target("during a rollout: p99 ms", "under", 250),
]

_Send = Callable[[str], Awaitable[None]]


async def _time(observer: Observer, value: str, send: _Send, name: str) -> float:
    async with asyncio.timeout(TIMEOUT):
        shown, started = observer.expect({PROBE: value}, [name]), time.monotonic()
        await send(name)
        return await shown - started


async def _one_by_one(edit: Callable[[str], Awaitable[float]], names: Iterable[str]) -> list[float]:
    seconds = []
    for name in names:
        await asyncio.sleep(PAUSE)
        seconds.append(await edit(name))
    return seconds


async def machine_edits(fleet: Fleet, observer: Observer, names: list[str]) -> list[float]:
    value = secrets.token_hex(4)
    send = partial(fleet.label_machine, key=PROBE, value=value)
    return await _one_by_one(partial(_time, observer, value, send), names)


async def bare_applies(fleet: Fleet, observer: Observer, names: list[str]) -> list[float]:
    value = secrets.token_hex(4)
    (wave,) = fleet.management.environment.api.list("NodeLabelPolicy")
    applies = await fleet.workload.applies(LABELS | wave["spec"]["labels"] | {PROBE: value})
    bodies = {body["metadata"]["name"]: body for body in applies}

    async def send(name: str) -> None:
        await apply_node(fleet.workload.session, bodies[name])

    return await _one_by_one(partial(_time, observer, value, send), names)


async def _run(bench: Bench, fleet: Fleet, names: list[str]) -> Run:
    def edit(name: str) -> asyncio.Task[float]:
        value = secrets.token_hex(4)
        edited.add(name)
        send = partial(fleet.label_machine, key=PROBE, value=value)
        return asyncio.create_task(_time(observer, value, send, name))

    edited: set[str] = set()
    few = names[: bench.scaled(EDITS)]
    try:
        with bench.manager(fleet.kubeconfig) as manager:
            await settle(fleet, manager)
            async with observe(fleet.workload.session) as observer:
                idle = await manager.until(_one_by_one(edit, few))
                rollout, edits = asyncio.create_task(time_policy_edit(fleet, manager, observer)), []
                for name in names:
                    edits.append(edit(name))
                    if (await asyncio.wait([rollout], timeout=INTERVAL))[0]:
                        break
                await rollout
                busy = await manager.until(asyncio.gather(*edits))
    finally:
        await each(edited, partial(fleet.label_machine, key=PROBE, value=None))
    async with observe(fleet.workload.session) as observer:
        bare = await bare_applies(fleet, observer, few)

    samples = {"bare apply": bare, "idle": idle, "during a rollout": busy}
    return {
        **{
            f"{name}: p{percent} ms": 1000 * percentile(seconds, percent)
            for name, seconds in samples.items()
            for percent in (50, 99)
        },
        "during a rollout: edits": len(busy),
        "idle p50 / bare apply p50": percentile(idle, 50) / percentile(bare, 50),
        "idle p99 / bare apply p99": percentile(idle, 99) / percentile(bare, 99),
    }


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    fleet = await bench.fleet()
    await fleet.apply_policy(policy("wave", new_wave()))
    for run in bench.runs:
        # A rollout goes by name, so the edits must not.
        yield await _run(bench, fleet, random.Random(run).sample(fleet.names, len(fleet.names)))
