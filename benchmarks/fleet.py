"""A cluster of realistic Nodes, with a Machine for each."""

import base64
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from envtest import Environment

NAMESPACE = "fleet"
CLUSTER = "bench"
LABELS = {
    "node-role.kubernetes.io/worker": "",
    "node.cluster.x-k8s.io/pool": "general",
    "node-restriction.kubernetes.io/tier": "gold",
}
_TIME = "2026-01-01T00:00:00Z"

Json = dict[str, Any]


def node_name(index: int) -> str:
    return f"{CLUSTER}-general-{index:05}"


def create_nodes(workload: Environment, count: int) -> list[Json]:
    return _each(count, lambda index: workload.api.create(_node(index), manager="kubelet"))


def create_machines(management: Environment, workload: Environment, count: int) -> None:
    def create(api_version: str, kind: str, name: str, labels: Json, **fields: Any) -> Json:
        metadata = {"name": name, "namespace": NAMESPACE, "labels": labels}
        return management.api.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        )

    def machine(index: int) -> Json:
        name = node_name(index)
        identity = {"cluster-name": CLUSTER, "deployment-name": "general", "set-name": "general-x"}
        labels = LABELS | {f"cluster.x-k8s.io/{key}": value for key, value in identity.items()}
        spec = {
            "clusterName": CLUSTER,
            "providerID": f"bench://{name}",
            "version": "v1.34.3",
            "failureDomain": f"zone-{index % 3}",
            "bootstrap": {"dataSecretName": name},
            "infrastructureRef": {"apiGroup": "example.com", "kind": "Server", "name": name},
        }
        return create(capi, "Machine", name, labels, spec=spec)

    capi = "cluster.x-k8s.io/v1beta2"
    management.api.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    )
    create(capi, "Cluster", CLUSTER, {}, spec={"paused": False})
    kubeconfig = base64.b64encode(workload.kubeconfig.read_bytes()).decode()
    create("v1", "Secret", f"{CLUSTER}-kubeconfig", {}, data={"value": kubeconfig})
    create(capi, "MachineDeployment", "general", {}, spec={"clusterName": CLUSTER})
    _each(count, machine)


def _each(count: int, create: Callable[[int], Json]) -> list[Json]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(create, range(count)))


def _node(index: int) -> Json:
    name = node_name(index)
    resources = {"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "200Gi"}

    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()

    def image(number: int) -> Json:
        path = f"registry.example.com/team-{number % 7}/service-{number}"
        names = [f"{path}@sha256:{digest(path)}", f"{path}:v1.{number}.0"]
        return {"names": names, "sizeBytes": 10_000_000 + 7919 * number}

    def condition(kind: str) -> Json:
        return {
            "type": kind,
            "status": str(kind == "Ready"),
            "reason": f"Kubelet{kind}",
            "message": f"the kubelet has reported on {kind}",
            "lastHeartbeatTime": _TIME,
            "lastTransitionTime": _TIME,
        }

    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "kubernetes.io/hostname": name,
                "node.kubernetes.io/instance-type": "large",
                "topology.kubernetes.io/region": "region-1",
                "topology.kubernetes.io/zone": f"zone-{index % 3}",
            },
            "annotations": {
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": f"bench://{name}"},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [
                {"type": "InternalIP", "address": f"127.1.{index // 250}.{index % 250 + 1}"},
                {"type": "Hostname", "address": name},
            ],
            "conditions": [
                condition(kind)
                for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
            ],
            "nodeInfo": {
                "machineID": digest(name)[:32],
                "systemUUID": digest(name)[32:],
                "bootID": digest(name)[16:48],
                "kernelVersion": "6.8.0",
                "osImage": "Example Linux 24.04",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kubeletVersion": "v1.34.3",
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
            "images": [image(number) for number in range(32)],
        },
    }
