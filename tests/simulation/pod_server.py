"""The model's Pods and workloads, as a cluster lists them to the shipped `read_pods`."""

import json
from functools import lru_cache

from capi_sync import Forbidden
from capi_sync.api import pods
from capi_sync.kube.decoding import Page


class PodServer:
    def __init__(self, site, hosts):
        self._site, self._hosts = site, hosts

    async def pages(self, model, selection, size):
        if self._site.blind:
            raise Forbidden("list", 403, {})
        if model is pods.Pod:
            name = selection.field_selector.removeprefix("spec.nodeName=")
            hosts = [host for host in self._hosts if name in ("", host.name)]
            items = [_pod(each, host.name) for host in hosts for each in host.pods]
        else:
            items = [_workload(e) for e in self._site.workloads if e.kind == model.resource.kind]
        yield Page(items, "", "")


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


@lru_cache(maxsize=256)
def _pod(workload, node):
    owner = {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name, "uid": "1"}
    metadata = {"name": f"{workload.name}-{node}", "namespace": "apps", "ownerReferences": [owner]}
    body = {"metadata": metadata, "spec": _pod_spec(workload) | {"nodeName": node}}
    return pods.Pod.model_validate_json(json.dumps(body))


@lru_cache(maxsize=256)
def _workload(workload):
    spec = {"template": {"spec": _pod_spec(workload)}}
    if workload.kind == "CronJob":
        spec = {"jobTemplate": {"spec": spec}, "suspend": workload.suspended}
    body = {"metadata": {"name": workload.name, "namespace": "apps"}, "spec": spec}
    return getattr(pods, workload.kind).model_validate_json(json.dumps(body))
