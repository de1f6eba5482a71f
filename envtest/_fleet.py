"""A Cluster API management cluster with real workload clusters behind its Clusters."""

import base64
from collections.abc import Callable, Mapping
from contextlib import suppress

from envtest._environment import Environment
from envtest._errors import ApiError
from envtest._transport import Object

_GROUP = "cluster.x-k8s.io"
_KINDS = ("Cluster", "Machine", "MachineSet", "MachineDeployment", "MachinePool")


class Fleet:
    """`new_workload` gives a running Environment for each Cluster that is added.

    Unless `management` serves Cluster API's kinds, it gets CRDs for them that accept any content.
    """

    def __init__(self, management: Environment, new_workload: Callable[[], Environment]) -> None:
        self.management = management
        self.clusters: dict[str, Environment] = {}
        """By `namespace/name`."""
        self._new_workload = new_workload
        served = {crd["spec"]["group"] for crd in management.api.list("CustomResourceDefinition")}
        if _GROUP not in served:
            management.install_crds(*map(_open_crd, _KINDS))

    def add_cluster(
        self,
        name: str,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        spec: Object | None = None,
    ) -> Environment:
        """Create a Cluster and its kubeconfig Secret, and return its own control plane."""
        api, workload = self.management.api, self._new_workload()
        with suppress(ApiError):  # It exists.
            api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        value = base64.b64encode(workload.kubeconfig.read_bytes()).decode()
        # Cluster API's manager does not see a Secret without this label.
        marked = {"labels": {f"{_GROUP}/cluster-name": name}}
        secret = {"name": f"{name}-kubeconfig", "namespace": namespace, **marked}
        content = {"type": f"{_GROUP}/secret", "data": {"value": value}}
        api.create({"apiVersion": "v1", "kind": "Secret", "metadata": secret, **content})
        version = api.request("GET", f"/apis/{_GROUP}")["preferredVersion"]["groupVersion"]
        metadata = {"name": name, "namespace": namespace, "labels": dict(labels or {})}
        api.create(
            {
                "apiVersion": version,
                "kind": "Cluster",
                "metadata": metadata,
                "spec": {"paused": False, **(spec or {})},
            }
        )
        self.clusters[f"{namespace}/{name}"] = workload
        return workload


def _open_crd(kind: str) -> Object:
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1beta2",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
    }
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{_GROUP}"},
        "spec": {"group": _GROUP, "names": names, "scope": "Namespaced", "versions": [version]},
    }
