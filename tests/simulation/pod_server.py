"""The model's Nodes, Pods and workloads, as a cluster serves them to the shipped readers."""

import json
from functools import lru_cache

from capi_sync import ApiError, Forbidden
from capi_sync.api import health, pods
from capi_sync.kube.decoding import Page
from tests.simulation.model.pods import allows_eviction, ready_hosts, wanted_pods


class PodServer:
    def __init__(self, world, site):
        self._world, self._site, self._hosts = world, site, world.state.hosts_of(site)

    async def pages(self, model, selection, size):
        if self._site.blind:
            raise Forbidden("list", 403, {})
        yield Page(self._items(model, selection.field_selector), "", "")

    def _items(self, model, selector):
        hosts, workloads = self._hosts, self._site.workloads
        if model is pods.Pod:
            found = (e for e in hosts if selector in ("", f"spec.nodeName={e.name}"))
            return [_pod(model, each, host.name, True) for host in found for each in host.pods]
        if model is health.PodHealth:
            ready = {each: ready_hosts(each, hosts) for each in workloads}
            return [_pod(model, e, h.name, h in ready[e]) for h in hosts for e in h.pods]
        if model is health.NodeHealth:
            return [_node(each.name, each.ready) for each in hosts]
        if model is pods.PodDisruptionBudget:
            return [_budget(each) for each in workloads if each.may_lack is not None]
        found = (each for each in workloads if each.kind == model.resource.kind)
        return [_workload(model, each, wanted_pods(each, hosts)) for each in found]

    async def evict(self, model, key, uid):
        name, _, node = key.name.partition("-")
        [workload] = (each for each in self._site.workloads if each.name == name)
        host = self._world.state.hosts[node]
        if not allows_eviction(workload, host, self._hosts):
            raise ApiError("evict", 429, {})
        self._world.evict(host, workload)


def _pod_spec(workload):
    absent = [{"key": key, "operator": "DoesNotExist"} for key, v in workload.needs if v is None]
    terms = {"nodeSelectorTerms": [{"matchExpressions": absent}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    return {
        "nodeSelector": {key: value for key, value in workload.needs if value},
        "affinity": affinity if absent else {},
        "tolerations": [
            {"key": taint.partition(":")[0]} | ({"value": v} if v else {"operator": "Exists"})
            for taint, v in workload.tolerates
        ],
    }


def _status(ready):
    return {"conditions": [{"type": "Ready", "status": str(ready)}]}


@lru_cache(maxsize=256)
def _node(name, ready):
    body = {"metadata": {"name": name}, "status": _status(ready)}
    return health.NodeHealth.model_validate_json(json.dumps(body))


@lru_cache(maxsize=256)
def _pod(model, workload, node, ready):
    owner = {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name, "uid": "1"}
    metadata = {"name": f"{workload.name}-{node}", "namespace": "apps", "ownerReferences": [owner]}
    body = {
        "metadata": metadata | {"labels": {"app": workload.name}},
        "spec": _pod_spec(workload) | {"nodeName": node},
        "status": _status(ready),
    }
    return model.model_validate_json(json.dumps(body))


@lru_cache(maxsize=256)
def _workload(model, workload, wanted):
    spec = {"template": {"spec": _pod_spec(workload)}, "replicas": wanted}
    if workload.kind == "CronJob":
        spec = {"jobTemplate": {"spec": spec}, "suspend": workload.suspended}
    body = {"metadata": {"name": workload.name, "namespace": "apps"}, "spec": spec}
    body["status"] = {"desiredNumberScheduled": wanted}
    return model.model_validate_json(json.dumps(body))


@lru_cache(maxsize=256)
def _budget(workload):
    spec = {"selector": {"matchLabels": {"app": workload.name}}}
    body = {"metadata": {"name": workload.name, "namespace": "apps"}, "spec": spec}
    return pods.PodDisruptionBudget.model_validate_json(json.dumps(body))
