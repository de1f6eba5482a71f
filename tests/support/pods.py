"""Pods and their owners, as plain objects."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_GROUPS = {
    "PodDisruptionBudget": "policy/v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "Rollout": "argoproj.io/v1alpha1",
}


def need(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def term(*requirements, name=None, operator="In"):
    fields = {"matchFields": [need("metadata.name", operator, name)]} if name else {}
    return ({"matchExpressions": list(requirements)} if requirements else {}) | fields


def affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def claiming(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def owned(kind, name, owner=None, namespace="default"):
    """`owner` is `Kind/name`."""
    metadata = {"name": name, "namespace": namespace}
    if owner:
        owner_kind, _, owner_name = owner.partition("/")
        reference = {"kind": owner_kind, "name": owner_name, "uid": owner_name, "controller": True}
        version = _GROUPS.get(owner_kind, "apps/v1")
        metadata["ownerReferences"] = [reference | {"apiVersion": version}]
    return {"apiVersion": _GROUPS.get(kind, "apps/v1"), "kind": kind, "metadata": metadata}


def pod_spec(**spec):
    return {"containers": [{"name": "main", "image": "main"}], **spec}


def a_pod(name, node=None, owner=None, namespace="default", **spec):
    spec = pod_spec(**spec, **({"nodeName": node} if node else {}))
    return owned("Pod", name, owner, namespace) | {"apiVersion": "v1", "spec": spec}


def a_workload(kind, name, owner=None, namespace="default", replicas=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(**spec)}
    own = {"selector": {"matchLabels": labels}, "template": template}
    own |= {} if replicas is None else {"replicas": replicas}
    return owned(kind, name, owner, namespace) | {"spec": own}


def requesting(**amounts):
    """Return a Pod's containers. The API server wants a limit for an extended resource."""
    resources = {"requests": amounts, "limits": {k: v for k, v in amounts.items() if "/" in k}}
    return [{"name": "main", "image": "main", "resources": resources}]


def a_cron_job(name, namespace="default", *, suspend=False, **spec):
    template = {"spec": pod_spec(**spec, restartPolicy="Never")}
    own = {
        "schedule": "0 0 29 2 *",
        "suspend": suspend,
        "jobTemplate": {"spec": {"template": template}},
    }
    return owned("CronJob", name, None, namespace) | {"spec": own}


def a_disruption_budget(name, selector, namespace="default", **spec):
    spec |= {} if selector is None else {"selector": selector}
    return owned("PodDisruptionBudget", name, None, namespace) | {"spec": spec}


def a_volume(name, *terms, namespace="default"):
    """Return a PersistentVolume and a claim of the same name that is bound to it."""
    access, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Gi"}
    volume = access | {
        "capacity": size,
        "hostPath": {"path": "/data"},
        "claimRef": {"namespace": namespace, "name": name},
        **({"nodeAffinity": {"required": {"nodeSelectorTerms": list(terms)}}} if terms else {}),
    }
    claim = access | {"resources": {"requests": size}, "volumeName": name, "storageClassName": ""}
    named = {"apiVersion": "v1", "metadata": {"name": name}}
    return [
        named | {"kind": "PersistentVolume", "spec": volume},
        named
        | {"kind": "PersistentVolumeClaim", "spec": claim}
        | {"metadata": {"name": name, "namespace": namespace}},
    ]
