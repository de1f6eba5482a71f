"""Realistic objects of a fleet."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

NAMESPACE = "fleet"
CLUSTER = "bench"
RACKS = 100
LABELS = {
    "node-role.kubernetes.io/worker": "",
    "node.cluster.x-k8s.io/pool": "general",
    "node-restriction.kubernetes.io/tier": "gold",
}
"""The managed labels of every Machine."""
_CAPI = "cluster.x-k8s.io/v1beta2"
TIME = "2026-01-01T00:00:00Z"

Json = dict[str, Any]


def node_name(index: int) -> str:
    return f"{CLUSTER}-general-{index:05}"


def rack(index: int) -> dict[str, str]:
    """Return a label for policies to select by. A Node and its Machine both start with it."""
    return {"example.com/rack": str(index % RACKS)}


def namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def cluster(name: str = CLUSTER) -> list[Json]:
    """Return a Cluster and its MachineDeployment."""
    return [
        _object(_CAPI, "Cluster", name, spec={"paused": False}),
        _object(_CAPI, "MachineDeployment", name, spec={"clusterName": name}),
    ]


def secret(kubeconfig: str, cluster: str = CLUSTER) -> Json:
    data = {"value": base64.b64encode(kubeconfig.encode()).decode()}
    obj = _object("v1", "Secret", f"{cluster}-kubeconfig", data=data)
    # Cluster API's manager sees only the Secrets that have this label.
    obj["metadata"]["labels"] = {"cluster.x-k8s.io/cluster-name": cluster}
    return obj


def policy(name: str, labels: Mapping[str, str], **selectors: Json) -> Json:
    spec = {"clusterSelector": {}, "labels": labels, **selectors}
    return _object("capi-sync.io/v1alpha1", "NodeLabelPolicy", name, spec=spec)


def budget(name: str, **terms: str) -> Json:
    spec = {"clusterSelector": {}, **terms}
    return _object("capi-sync.io/v1alpha1", "NodeChangeBudget", name, spec=spec)


def machine(index: int, cluster: str = CLUSTER) -> Json:
    name = node_name(index)
    identity = {"cluster-name": cluster, "deployment-name": cluster, "set-name": f"{cluster}-x"}
    labels = LABELS | rack(index) | {f"cluster.x-k8s.io/{k}": v for k, v in identity.items()}
    spec = {
        "clusterName": cluster,
        "providerID": f"bench://{name}",
        "version": "v1.34.3",
        "failureDomain": f"zone-{index % 3}",
        "bootstrap": {"dataSecretName": name},
        "infrastructureRef": {"apiGroup": "example.com", "kind": "Server", "name": name},
    }
    obj = _object(_CAPI, "Machine", name, spec=spec, status={"nodeRef": {"name": name}})
    obj["metadata"]["labels"] = labels
    return obj


def _object(api_version: str, kind: str, name: str, **fields: Json) -> Json:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node_metadata(index: int) -> Json:
    name = node_name(index)
    return {
        "name": name,
        "labels": {
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            "kubernetes.io/hostname": name,
            "node.kubernetes.io/instance-type": "large",
            "topology.kubernetes.io/region": "region-1",
            "topology.kubernetes.io/zone": f"zone-{index % 3}",
            **rack(index),
        },
        "annotations": {
            "node.alpha.kubernetes.io/ttl": "0",
            "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        },
    }


def node(index: int) -> Json:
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
            "lastHeartbeatTime": TIME,
            "lastTransitionTime": TIME,
        }

    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": node_metadata(index),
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
