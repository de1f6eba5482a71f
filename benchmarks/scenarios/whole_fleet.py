"""Take one process through a held, approved and staged change, in 100 and in 1,000 clusters.

Each cluster has 100 Nodes and is a light stand-in. The management cluster is real. A policy's edit
changes a label that a Deployment in each cluster needs, so the built-in budget holds it. That
budget has a first stage of one cluster, and batches of half a cluster a second. The time is from
the edit until it is held on every Node, plus that from the approval until the policy says Synced.
Then a shard gets a tenth of the clusters. Memory is the peak, and "idle" is with no cluster.
"""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator
from functools import partial
from itertools import pairwise

from benchmarks import objects, stand_ins
from benchmarks.bench import Bench
from benchmarks.fleet import BUILT_IN, CAPI, POLICIES, start_management
from benchmarks.made_up import TEAM
from benchmarks.manager import Manager
from benchmarks.metrics import total
from benchmarks.plane import Plane
from benchmarks.process import Process, program
from benchmarks.results import Run, Target
from benchmarks.session import each, patch
from capi_sync.api.budget import built_in_manifest
from capi_sync.api.lease import SHARD_LABEL

CLUSTERS, NODES, FACTOR, PATIENCE = 100, 100, 10, 1800
TARGETS = [
    Target("large: longest s between renewals of the Lease", "under", 10),
    Target("large: peak MB", "under", 1536),
    Target("time a Node, large / small", "at most", 1.3),
    Target("memory above idle, a shard / the whole", "at most", 0.2),
    Target("large: writes a Node", "always", 1),
]
_SYSTEM, _POLICY = "capi-sync-system", f"{POLICIES}/team"
_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{_SYSTEM}/leases/capi-sync"


async def _apply(plane: Plane, path: str, obj: objects.Json) -> None:
    await patch(plane.session, f"{path}?fieldManager=bench&force=true", obj, "apply-patch+yaml")


async def _begin_anew(plane: Plane) -> None:
    """The stand-ins start with their Nodes as they were, so no record of a change may be left."""
    for path in (_POLICY, BUILT_IN):
        async with plane.session.get(path, raise_for_status=False) as response:
            exists = response.ok
        if exists:
            await patch(plane.session, path, {"metadata": {"finalizers": None}}, "merge-patch+json")
            (await plane.session.delete(path, headers={"Accept": "application/json"})).release()
    budget = built_in_manifest(_SYSTEM)
    first = {"matchLabels": {"capi-sync.io/cluster-name": stand_ins.name_of(0)}}
    stages = [{"name": "first", "clusterSelector": first}]
    budget["spec"] |= {"batchSize": "50%", "interval": "1s", "stages": stages}
    await _apply(plane, BUILT_IN, budget)
    await _apply(plane, _POLICY, objects.policy("team", {TEAM: "db"}))


async def _is_synced(plane: Plane, nodes: int) -> bool:
    await asyncio.sleep(0.5)
    policy = await plane.get(_POLICY)
    status = policy.get("status", {})
    current = status.get("observedGeneration") == policy["metadata"]["generation"]
    return current and (status["conditions"][0]["reason"], status.get("matchedNodes")) == (
        "Synced",
        nodes,
    )


async def _is_held(plane: Plane, nodes: int) -> bool:
    await asyncio.sleep(0.5)
    hold = (await plane.get(BUILT_IN)).get("status", {}).get("hold") or {}
    return hold.get("nodes") == nodes


async def _follow_lease(plane: Plane, renewals: dict[str, float]) -> None:
    while True:
        renewals.setdefault((await plane.get(_LEASE))["spec"]["renewTime"], time.monotonic())
        await asyncio.sleep(0.5)


async def _change(plane: Plane, manager: Manager, nodes: int) -> Run:
    await manager.poll(partial(_is_synced, plane, nodes), PATIENCE)
    run = {"s until synced": time.monotonic() - manager.started}
    run["MB once synced"] = manager.peak_megabytes()
    started, cpu = time.monotonic(), manager.cpu_seconds()
    await _apply(plane, _POLICY, objects.policy("team", {TEAM: "web"}))
    await manager.poll(partial(_is_held, plane, nodes), PATIENCE)
    run["s until held"], started = time.monotonic() - started, time.monotonic()

    approve = sys.executable, "-m", "capi_sync", "approve", "--yes"
    with Process(*approve, kubeconfig=plane.environment.kubeconfig) as command:
        await command.ended(PATIENCE)
    run["s to approve"], started = time.monotonic() - started, time.monotonic()
    await manager.poll(partial(_is_synced, plane, nodes), PATIENCE)
    run["s from the approval"] = time.monotonic() - started
    patches = partial(total, await manager.metrics(), "rest_client_requests_total", method="PATCH")
    writes = patches() - patches(host=plane.host)
    return run | {
        "ms a Node": 1000 * (run["s until held"] + run["s from the approval"]) / nodes,
        "CPU ms a Node": 1000 * (manager.cpu_seconds() - cpu) / nodes,
        "writes a Node": writes / nodes,
        "peak MB": manager.peak_megabytes(),
    }


async def _whole(bench: Bench, plane: Plane, nodes: int) -> Run:
    renewals: dict[str, float] = {}
    with bench.manager(plane.environment.kubeconfig, "--leader-elect") as manager:
        await manager.logged("started")
        async with asyncio.TaskGroup() as tasks:
            follower = tasks.create_task(_follow_lease(plane, renewals))
            run = await _change(plane, manager, nodes)
            follower.cancel()
    gaps = (later - one for one, later in pairwise(renewals.values()))
    return run | {"longest s between renewals of the Lease": max(gaps)}


async def _shard(bench: Bench, plane: Plane, clusters: int) -> Run:
    async def label(number: int) -> None:
        path, labels = f"{CAPI}/clusters/{stand_ins.name_of(number)}", {SHARD_LABEL: "tenth"}
        await patch(plane.session, path, {"metadata": {"labels": labels}}, "merge-patch+json")

    await each(range(clusters), label)
    with bench.manager(plane.environment.kubeconfig, "--shard=tenth") as manager:
        await manager.settled(clusters * NODES)
        shard = manager.peak_megabytes()
    with bench.manager(plane.environment.kubeconfig, "--namespace=default") as manager:
        await manager.logged("started")
        return {"a shard: MB": shard, "idle: MB": manager.peak_megabytes()}


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    few = bench.scaled(CLUSTERS)
    for _ in bench.runs:
        run: Run = {}
        async with start_management() as plane:
            certificates = plane.environment.webhook_cert_dir
            for name, new in (("small", range(few)), ("large", range(few, FACTOR * few))):
                await stand_ins.populate(plane, new, NODES)
                await _begin_anew(plane)
                with program("stand_in", certificates, str(new.stop), str(NODES), "synced") as own:
                    await stand_ins.connect(plane, (await own.logged("serving"))["ports"])
                    figures = await _whole(bench, plane, new.stop * NODES)
                    run |= {f"{name}: {key}": value for key, value in figures.items()}
                    run |= await _shard(bench, plane, few) if name == "large" else {}
        shard, whole = (
            run[key] - run["idle: MB"] for key in ("a shard: MB", "large: MB once synced")
        )
        yield run | {
            "time a Node, large / small": run["large: ms a Node"] / run["small: ms a Node"],
            "memory above idle, a shard / the whole": shard / whole,
        }
