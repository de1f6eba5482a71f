"""Let examples/provider bring 1,000 of its machines to provisioned, and then restart it.

The benchmark plays the kubelet, and gives each Pod an address as it appears. The API server counts
the provider's writes to its machines and Pods, and a watch counts the versions that they made. The
last figure compares `python -c "import capi_sync"` with `python -c pass`, over ten of each.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

import yaml

from benchmarks import objects
from benchmarks.bench import Bench
from benchmarks.fleet import MACHINES
from benchmarks.metrics import total
from benchmarks.objects import CLUSTER, NAMESPACE, Json
from benchmarks.plane import Plane, start_plane
from benchmarks.process import Process, run_to_end
from benchmarks.results import Run, Target
from benchmarks.session import patch
from capi_sync.api.stand_ins import cluster_api_crds

TARGETS = [
    Target("writes that change nothing", "always", 0),
    Target("restart: writes", "always", 0),
]
_PROVIDER = sys.executable, str(Path(__file__).parents[2] / "examples/provider/provider.py")
_VERSION = "infrastructure.example.com/v1"
_OURS = f"/apis/{_VERSION}/namespaces/{NAMESPACE}/podmachines"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def _machine(index: int) -> Json:
    machine = objects.machine(index)
    name, group = machine["metadata"]["name"], _VERSION.partition("/")[0]
    machine["spec"]["infrastructureRef"] = {"apiGroup": group, "kind": "PodMachine", "name": name}
    machine["spec"]["bootstrap"] = {"dataSecretName": "bootstrap"}
    return machine


def _infrastructure(machine: Json) -> Json:
    owner = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "controller": True}
    owner |= {"name": machine["name"], "uid": machine["uid"]}
    metadata = {"name": machine["name"], "ownerReferences": [owner]}
    return {
        "apiVersion": _VERSION,
        "kind": "PodMachine",
        "metadata": metadata,
        "spec": {"image": "a"},
    }


async def _fill(plane: Plane, count: int) -> None:
    api = plane.environment.api
    api.create(objects.namespace(NAMESPACE))
    api.create(objects.cluster()[0])
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"value": "#cloud-config"}}
    api.create(secret | {"metadata": {"name": "bootstrap", "namespace": NAMESPACE}})
    status = {"initialization": {"infrastructureProvisioned": True}}
    api.patch("Cluster", CLUSTER, {"status": status}, NAMESPACE, subresource="status")
    await plane.create(MACHINES, map(_machine, range(count)))
    await plane.create(_OURS, map(_infrastructure, await plane.metadata(MACHINES)))


async def _writes(plane: Plane) -> int:
    async with plane.session.get("/metrics", headers={"Accept": "text/plain"}) as response:
        metrics = await response.text()
    kinds = [{"resource": "podmachines"}, {"resource": "pods", "subresource": ""}]
    verbs = "APPLY", "PATCH", "PUT", "POST", "DELETE"
    return sum(total(metrics, "apiserver_request_total", verb=v, **k) for v in verbs for k in kinds)


async def _events(plane: Plane, collection: str) -> AsyncIterator[tuple[str, Json]]:
    whole = {"Accept": "application/json"}
    async with plane.session.get(f"{collection}?watch=true", headers=whole) as response:
        async for line in response.content:
            event = json.loads(line)
            yield event["type"], event["object"]


async def _provision(plane: Plane, count: int) -> Run:
    versions, listed, done = Counter[str](), asyncio.Event(), asyncio.Future[float]()

    async def follow_machines() -> None:
        provisioned = set()
        async for change, machine in _events(plane, _OURS):
            versions[change] += 1
            if versions["ADDED"] == count:
                listed.set()
            if machine.get("status", {}).get("initialization", {}).get("provisioned"):
                provisioned.add(machine["metadata"]["name"])
            if len(provisioned) == count and not done.done():
                done.set_result(time.monotonic())

    async def play_kubelet() -> None:
        async for change, pod in _events(plane, _PODS):
            if change == "ADDED":
                versions["Pods"] += 1
                status = {"podIP": "10.1.{}.{}".format(*divmod(versions["Pods"], 256))}
                path = f"{_PODS}/{pod['metadata']['name']}/status"
                await patch(plane.session, path, {"status": status}, "merge-patch+json")

    async with asyncio.TaskGroup() as tasks:
        watches = tasks.create_task(follow_machines()), tasks.create_task(play_kubelet())
        await listed.wait()
        before = await _writes(plane)
        with Process(*_PROVIDER, kubeconfig=plane.environment.kubeconfig) as provider:
            run = await provider.cost_until(done)
            await provider.idle()
        writes = await _writes(plane) - before
        for each in watches:
            each.cancel()
    idle = writes - versions["MODIFIED"] - versions["Pods"]
    return run | {"writes for each machine": writes / count, "writes that change nothing": idle}


async def _restart(plane: Plane) -> Run:
    before = await _writes(plane)
    with Process(*_PROVIDER, kubeconfig=plane.environment.kubeconfig) as provider:
        await provider.logged("started")
        await provider.idle()
        cpu = provider.cpu_seconds()
    return {"restart: CPU s": cpu, "restart: writes": await _writes(plane) - before}


def _import_ratio() -> float:
    codes = "pass", "import capi_sync"
    pairs = [[run_to_end(sys.executable, "-c", code)[0] for code in codes] for _ in range(10)]
    bare, ours = map(statistics.median, zip(*pairs, strict=True))
    return float(ours / bare)


def _crds() -> list[Json]:
    manifests = yaml.safe_load_all(subprocess.check_output([*_PROVIDER, "manifests"]))
    return [each for each in manifests if each["kind"] == "CustomResourceDefinition"]


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    count, crds = bench.scaled(1000), _crds()
    for _ in bench.runs:
        async with start_plane(*cluster_api_crds(), *crds) as plane:
            await _fill(plane, count)
            run = await _provision(plane, count) | await _restart(plane)
        yield run | {"import capi_sync / bare Python": _import_ratio()}
