"""Put three new labels of 2,000 settled Machines on their Nodes, beside Cluster API's manager.

Each is timed from process start until a separate watch has seen every Node. Its CPU and peak memory
are read at that moment; "until idle" adds what it does afterwards. The manager has its four request
limits raised to 5,000, and does much else for each Machine, so this compares what a user waits for.
It first settles the Machines, which belong to one paused MachineSet, and that is not timed. Before
each program the Nodes go back to how it left them, less the three labels and its record of them.
The order turns with each run.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from benchmarks import objects
from benchmarks.bench import NODES, Bench
from benchmarks.fleet import MACHINES, Fleet
from benchmarks.objects import CLUSTER, LABELS, NAMESPACE, Json
from benchmarks.observer import observe
from benchmarks.peers import CLUSTER_API, Peer
from benchmarks.plane import differing, start_plane
from benchmarks.process import Process
from benchmarks.results import Run, Target
from benchmarks.session import each, patch
from capi_sync.api.policy_crd import budget_crd, change_crd, policy_crd

OURS, THEIRS = "capi-sync", "Cluster API"
REQUEST_LIMIT = 5000
TARGETS = [
    Target("time / Cluster API", "at most", 0.9),
    Target("CPU / Cluster API", "at most", 0.6),
    Target("peak memory / Cluster API", "at most", 0.32),
    Target("Nodes whose labels differ", "always", 0),
]
_SETTLE_TIMEOUT = 1200  # Settling takes several writes for each Machine.
_RECORD = "cluster.x-k8s.io/labels-from-machine"
_SET_NAME = "cluster.x-k8s.io/set-name"
_SERVERS = f"/apis/example.com/v1/namespaces/{NAMESPACE}/servers"
_CLUSTER_STATUS = f"/apis/cluster.x-k8s.io/v1beta2/namespaces/{NAMESPACE}/clusters/{CLUSTER}/status"


def _server_crd() -> Json:
    """The infrastructure kind. With no status subresource, a Server is created provisioned."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servers.example.com", "labels": {"cluster.x-k8s.io/v1beta2": "v1"}},
        "spec": {
            "group": "example.com",
            "names": {"kind": "Server", "plural": "servers"},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def _server(index: int) -> Json:
    name = objects.node_name(index)
    return {
        "apiVersion": "example.com/v1",
        "kind": "Server",
        "metadata": {"name": name},
        "spec": {"providerID": f"bench://{name}"},
        "status": {"initialization": {"provisioned": True}},
    }


def _machine_set() -> Json:
    """It is paused, or the manager would make and delete Machines to match it."""
    machine = objects.machine(0)
    name = machine["metadata"]["labels"][_SET_NAME]
    labels, paused = {_SET_NAME: name}, {"cluster.x-k8s.io/paused": ""}
    return {
        "apiVersion": machine["apiVersion"],
        "kind": "MachineSet",
        "metadata": {"name": name, "namespace": NAMESPACE, "annotations": paused},
        "spec": {
            "clusterName": CLUSTER,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": machine["spec"]},
        },
    }


def _machine(owner: Json, index: int) -> Json:
    machine = objects.machine(index)
    # For a Machine with no owner, the manager patches the Node in every reconcile, changed or not.
    reference = {field: owner[field] for field in ("apiVersion", "kind")}
    reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
    machine["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    # The manager would otherwise spend a write and a reconcile of the set-up on adding it.
    machine["metadata"]["finalizers"] = ["machine.cluster.x-k8s.io"]
    return machine


def _running_cluster() -> Json:
    """The manager watches a cluster's Nodes only once its control plane is initialized."""
    condition = {
        "type": "ControlPlaneInitialized",
        "status": "True",
        "reason": "Initialized",
        "message": "",
        "lastTransitionTime": objects.TIME,
    }
    initialization = {"infrastructureProvisioned": True, "controlPlaneInitialized": True}
    return {"status": {"initialization": initialization, "conditions": [condition]}}


@asynccontextmanager
async def _start_fleet(peer: Peer, count: int) -> AsyncIterator[Fleet]:
    crds = *peer.crds, _server_crd(), policy_crd(), budget_crd(), change_crd()
    async with start_plane(*crds) as management, start_plane() as workload:
        fleet = Fleet(management, workload, [objects.node_name(index) for index in range(count)])
        for name in (NAMESPACE, "capi-sync-system"):
            management.environment.api.create(objects.namespace(name))
        management.environment.api.create(objects.cluster()[0])
        await patch(management.session, _CLUSTER_STATUS, _running_cluster(), "merge-patch+json")
        fleet.connect(workload.environment.kubeconfig)
        await management.create(_SERVERS, map(_server, range(count)))
        owner = management.environment.api.create(_machine_set())
        await management.create(MACHINES, map(partial(_machine, owner), range(count)))
        await workload.create_nodes(count)
        yield fleet


def _start_manager(peer: Peer, fleet: Fleet) -> Process:
    clients, limits = ("kube-api", "clustercache-client"), ("qps", "burst")
    return peer.start(
        *(f"--{client}-{limit}={REQUEST_LIMIT}" for client in clients for limit in limits),
        f"--kubeconfig={fleet.kubeconfig}",
        f"--webhook-cert-dir={fleet.management.environment.webhook_cert_dir}",
        "--diagnostics-address=127.0.0.1:0",
        "--insecure-diagnostics",
        "--health-addr=0",
    )


async def _settle(peer: Peer, fleet: Fleet) -> dict[str, Json]:
    """Let the manager bring every Machine to Running. Return each Node's metadata by name."""

    async def running() -> bool:
        await manager.idle(_SETTLE_TIMEOUT)
        whole = {"Accept": "application/json"}
        async with fleet.management.session.get(MACHINES, headers=whole) as response:
            machines = (await response.json())["items"]
        return all(machine.get("status", {}).get("phase") == "Running" for machine in machines)

    with _start_manager(peer, fleet) as manager:
        await manager.poll(running, _SETTLE_TIMEOUT)
    return {node["name"]: node for node in await fleet.workload.metadata()}


async def _reset(fleet: Fleet, settled: dict[str, Json]) -> None:
    """Leave the Nodes as if the Machines had gained the labels while no controller ran."""

    async def reset(node: Json) -> None:
        added = node["annotations"].keys() - settled[node["name"]]["annotations"].keys()
        annotations = dict.fromkeys(added) | {_RECORD: ""}
        body = {"metadata": {"labels": dict.fromkeys(LABELS), "annotations": annotations}}
        path = f"/api/v1/nodes/{node['name']}"
        await patch(fleet.workload.session, path, body, "merge-patch+json")

    await each(await fleet.workload.metadata(), reset)


async def _time(fleet: Fleet, start: Callable[[], Process]) -> Run:
    before = await fleet.workload.node_writes()
    machines = await fleet.management.metadata(MACHINES)
    async with observe(fleet.workload.session) as observer:
        labelled = observer.expect(LABELS, fleet.names)
        with start() as process:
            cost = await process.cost_until(labelled)
            await process.idle()
            cost["CPU s until idle"] = process.cpu_seconds()
    writes = await fleet.workload.node_writes() - before
    # A program that changes Machines in a run was not settled, or does more than the job.
    versions = {machine["resourceVersion"] for machine in machines}
    machines = await fleet.management.metadata(MACHINES)
    changed = sum(machine["resourceVersion"] not in versions for machine in machines)
    return cost | {"writes a Node": writes / len(fleet.names), "Machines changed": changed}


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    peer = bench.peer(CLUSTER_API)
    async with _start_fleet(peer, bench.scaled(NODES)) as fleet:
        settled = await _settle(peer, fleet)
        starts: dict[str, Callable[[], Process]] = {
            OURS: partial(bench.manager, fleet.kubeconfig),
            THEIRS: partial(_start_manager, peer, fleet),
        }
        for run in bench.runs:
            costs, labels = {}, {}
            for name in (THEIRS, OURS) if run % 2 else (OURS, THEIRS):
                await _reset(fleet, settled)
                costs[name] = await _time(fleet, starts[name])
                labels[name] = await fleet.workload.node_labels()
            ours, theirs = costs[OURS], costs[THEIRS]
            yield {
                **{f"{name}: {key}": costs[name][key] for name in starts for key in costs[name]},
                "CPU until idle / Cluster API": ours["CPU s until idle"]
                / theirs["CPU s until idle"],
                "time / Cluster API": ours["wall s"] / theirs["wall s"],
                "CPU / Cluster API": ours["CPU s"] / theirs["CPU s"],
                "peak memory / Cluster API": ours["peak MB"] / theirs["peak MB"],
                "Nodes whose labels differ": differing(labels[OURS], labels[THEIRS]),
            }
