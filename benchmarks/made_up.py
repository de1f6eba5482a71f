"""A snapshot of a made-up fleet, since 200,000 Pods would take a real server an hour to create.

The objects are generated. They then go through the product's own models, grouping and writer.
"""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path

from benchmarks import objects
from benchmarks.objects import Json
from capi_sync.api.authors import Authors
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster, ClusterApiObject, Machine, MachineDeployment
from capi_sync.api.core import ListedNode
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.pods import (
    DaemonSet,
    Deployment,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    ReplicaSet,
)
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.store import Store
from capi_sync.decision.context import Workload
from capi_sync.decision.keys import MANAGER, Key
from capi_sync.decision.ledger import APPLIED, render
from capi_sync.fleet.fleet import Fleet
from capi_sync.impact.grouping import Grouping
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.edits.layers import Listed
from capi_sync.operations.history import History
from capi_sync.operations.reader import FleetReader, Unreached, Visit, Wanted, every_cluster
from capi_sync.operations.snapshot.writer import write_snapshot
from capi_sync.settings import Settings

TEAM = "example.com/team"
PODS_A_NODE = 10
_CONTAINERS = [{"resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}}]
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def synced_metadata(index: int) -> Json:
    """The Node is in sync with its Machine and with the policy `team`."""
    metadata, name = objects.node_metadata(index), objects.node_name(index)
    sources = {
        f"Machine/{objects.NAMESPACE}/{name}": objects.LABELS,
        f"NodeLabelPolicy/{objects.NAMESPACE}/team": {TEAM: "db"},
    }
    entries = {source: frozenset(Key("label", k) for k in keys) for source, keys in sources.items()}
    ours = {"labels": objects.LABELS | {TEAM: "db"}}
    ours["annotations"] = {APPLIED.name: render(entries, "Machine", ()) or ""}
    owners = []
    for manager, operation, keys in (("kubelet", "Update", metadata), (MANAGER, "Apply", ours)):
        fields = {
            f"f:{each}": {f"f:{key}": dict[str, object]() for key in keys[each]} for each in ours
        }
        owners.append(
            {"manager": manager, "operation": operation, "fieldsV1": {"f:metadata": fields}}
        )
    metadata |= {each: metadata[each] | ours[each] for each in ours}
    return metadata | {"managedFields": owners, "creationTimestamp": objects.TIME}


def _node(index: int) -> Json:
    return objects.node(index) | {"metadata": synced_metadata(index)}


def _named(name: str, kind: str = "", owner: str = "") -> Json:
    references = [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": True}]
    return {"name": name, "namespace": "apps", "ownerReferences": references if kind else []}


def _pods_on(index: int) -> Iterator[Json]:
    node = objects.node_name(index)

    def pod(number: int, kind: str, owner: str, **spec: object) -> Json:
        spec |= {"nodeName": node, "tolerations": _TOLERATIONS, "containers": _CONTAINERS}
        return {"metadata": _named(f"{node}-{number}", kind, owner), "spec": spec}

    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}
    yield pod(0, "DaemonSet", "logs", affinity={"nodeAffinity": required})
    claim = {"persistentVolumeClaim": {"claimName": node}}
    yield pod(1, "StatefulSet", f"db-{index // 5}", volumes=[claim], nodeSelector={TEAM: "db"})
    yield pod(2, "", "")
    for number in range(3, PODS_A_NODE):
        selector = objects.rack(index) | ({TEAM: "db"} if number % 2 else {})
        owner = f"web-{number}-{index % objects.RACKS}-{index // (10 * objects.RACKS)}"
        yield pod(number, "ReplicaSet", owner, nodeSelector=selector)


def _pods(nodes: int) -> ClusterPods:
    grouping, replica_sets = Grouping(), set()
    for index in range(nodes):
        for pod in map(Pod.model_validate, _pods_on(index)):
            grouping.add_pod(pod)
            if (owner := pod.metadata.owner) and owner.kind == "ReplicaSet":
                replica_sets.add(owner.name)
    logs = {"metadata": _named("logs"), "spec": {"template": {"spec": {}}}}
    grouping.add_workload(DaemonSet.model_validate(logs))
    for name in map(objects.node_name, range(nodes)):
        claim = {"metadata": _named(name), "spec": {"volumeName": name}}
        grouping.add_claim(PersistentVolumeClaim.model_validate(claim))
        local = {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [local]}]}}
        volume = {"metadata": {"name": name}, "spec": {"nodeAffinity": affinity}}
        grouping.add_volume(PersistentVolume.model_validate(volume))
    for name in replica_sets:
        owned = {"metadata": _named(name, "Deployment", name)}
        grouping.add_workload(ReplicaSet.model_validate(owned))
        template = {"spec": {"template": {"spec": {"containers": _CONTAINERS}}}}
        grouping.add_workload(Deployment.model_validate({"metadata": _named(name)} | template))
    return grouping.result()


class _MadeUp(FleetReader):
    def __init__(self, nodes: int) -> None:
        self._nodes, fleet = nodes, Fleet(Settings.model_construct())
        cluster, group = objects.cluster()
        listed: dict[type[Object], list[Json]] = {
            Cluster: [cluster],
            MachineDeployment: [group],
            Machine: list(map(objects.machine, range(nodes))),
            NodeLabelPolicy: [objects.policy("team", {TEAM: "db"})],
            NodeChangeBudget: [objects.budget("guard", maxDisruptedNodes="10%")],
        }
        for model, items in listed.items():
            fleet.inventory.stores[model] = Store(map(model.model_validate, items))
        super().__init__(fleet, lambda *_: None, "", History())

    def now(self) -> float:
        return time.time()

    async def authors(self, model: type[Object]) -> Mapping[ObjectKey, Authors]:
        return {}

    async def templates(self, model: type[ClusterApiObject]) -> Listed:
        return Listed()

    async def read_values(self, *, everything: bool = False) -> None:
        """It has no provider and no table."""

    async def running_shards(self) -> Mapping[str, bool | None]:
        return {}

    async def visit(
        self, action: Callable[[Visit], Awaitable[None]], wanted: Wanted = every_cluster
    ) -> list[Unreached]:
        async def pods() -> ClusterPods:
            return _pods(self._nodes)

        workload = Workload(Store(ListedNode.model_validate(_node(n)) for n in range(self._nodes)))
        [cluster] = self.fleet.clusters()
        await action(Visit(self.fleet, self.budgets, cluster, workload, self.now(), pods))
        return []


async def write_made_up_snapshot(path: Path, nodes: int) -> None:
    with path.open("wb") as file:
        await write_snapshot(_MadeUp(nodes), objects.NAMESPACE, file)
