"""Realistic Deployments, with their ReplicaSets and Pods."""

from collections.abc import Mapping

from benchmarks.objects import TIME, Json

NAMESPACE = "default"


def _template(name: str, selector: Mapping[str, str]) -> Json:
    container = {
        "name": "server",
        "image": f"registry.example.com/team/{name}:v1.2.3",
        "env": [{"name": f"SETTING_{number}", "value": f"value-{number}"} for number in range(8)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }
    spec = {"containers": [container], "nodeSelector": dict(selector)}
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _metadata(name: str, kind: str = "", owner: str = "") -> Json:
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner}
    owners = [reference | {"controller": True}] if kind else []
    return {"name": name, "namespace": NAMESPACE, "ownerReferences": owners}


def deployment(name: str, selector: Mapping[str, str], replicas: int) -> Json:
    template = _template(name, selector)
    own = {"matchLabels": template["metadata"]["labels"]}
    spec = {"replicas": replicas, "selector": own, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(name),
        "spec": spec,
    }


def replica_set(name: str, selector: Mapping[str, str], replicas: int) -> Json:
    own = {"kind": "ReplicaSet", "metadata": _metadata(name, "Deployment", name)}
    return deployment(name, selector, replicas) | own


def pod(name: str, selector: Mapping[str, str], node: str) -> Json:
    template = _template(name, selector)
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": TIME}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | _metadata(f"{name}-{node}", "ReplicaSet", name),
        "spec": template["spec"] | {"nodeName": node},
        "status": {"phase": "Running", "conditions": [ready]},
    }
