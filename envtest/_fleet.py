"""A Cluster API management cluster with real workload clusters behind its Clusters."""

import base64
from collections.abc import Callable, Mapping

from envtest._cluster_api import GROUP, add_namespace, serve_cluster_api
from envtest._environment import Environment
from envtest._transport import Object


class Fleet:
    """`new_workload` gives a running Environment for each Cluster that is added.

    Unless `management` serves Cluster API's kinds, it gets CRDs for them that accept any content.
    """

    def __init__(self, management: Environment, new_workload: Callable[[], Environment]) -> None:
        self.management = management
        self.clusters: dict[str, Environment] = {}
        """By `namespace/name`."""
        self._new_workload = new_workload
        self._version = serve_cluster_api(management)

    def add_cluster(
        self,
        name: str,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        spec: Object | None = None,
    ) -> Environment:
        """Create a Cluster and its kubeconfig Secret, and return its own control plane."""
        api, workload = self.management.api, self._new_workload()
        add_namespace(self.management, namespace)
        value = base64.b64encode(workload.kubeconfig.read_bytes()).decode()
        # Cluster API's manager does not see a Secret without this label.
        marked = {"labels": {f"{GROUP}/cluster-name": name}}
        secret = {"name": f"{name}-kubeconfig", "namespace": namespace, **marked}
        content = {"type": f"{GROUP}/secret", "data": {"value": value}}
        api.create({"apiVersion": "v1", "kind": "Secret", "metadata": secret, **content})
        metadata = {"name": name, "namespace": namespace, "labels": dict(labels or {})}
        api.create(
            {
                "apiVersion": self._version,
                "kind": "Cluster",
                "metadata": metadata,
                "spec": {"paused": False, **(spec or {})},
            }
        )
        self.clusters[f"{namespace}/{name}"] = workload
        return workload
