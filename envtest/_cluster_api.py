"""Cluster API's part in a provider's test, where its manager does not run."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from envtest._environment import Environment
from envtest._errors import ApiError
from envtest._transport import Object
from envtest._wait import wait_for

GROUP = "cluster.x-k8s.io"
_KINDS = ("Cluster", "Machine", "MachineSet", "MachineDeployment", "MachinePool")


class ClusterApi:
    """Unless `environment` serves Cluster API's kinds, it gets CRDs that accept any content."""

    def __init__(self, environment: Environment, namespace: str = "default") -> None:
        self._api, self._namespace = environment.api, namespace
        self._version = serve_cluster_api(environment)
        add_namespace(environment, namespace)

    def add_cluster(
        self, name: str = "test", infrastructure: Mapping[str, Any] | None = None
    ) -> Object:
        """Create a Cluster that owns `infrastructure`. Without one, it is provisioned at once."""
        spec = {"paused": False, **self._reference(name, infrastructure)}
        cluster = self._api.create(self._own("Cluster", name, {}) | {"spec": spec})
        if infrastructure is None:
            return self.provision_cluster(name)
        self._add_owned(cluster, infrastructure, {f"{GROUP}/cluster-name": name})
        return cluster

    def provision_cluster(self, name: str = "test") -> Object:
        """Say that the Cluster's infrastructure is there, so that its machines may be made."""
        status: Object = {"initialization": {"infrastructureProvisioned": True}}
        status = {"infrastructureReady": True} if self._is_old else status
        patch, kind = {"status": status}, f"{self._version}/Cluster"
        return self._api.patch(kind, name, patch, self._namespace, subresource="status")

    def pause(self, name: str = "test", *, paused: bool = True) -> None:
        patch = {"spec": {"paused": paused}}
        self._api.patch(f"{self._version}/Cluster", name, patch, self._namespace)

    def add_machine(
        self,
        name: str,
        infrastructure: Mapping[str, Any],
        *,
        cluster: str = "test",
        bootstrap_data: bytes = b"#cloud-config\n",
        failure_domain: str | None = None,
        control_plane: bool = False,
    ) -> Object:
        """Create a Machine, its bootstrap Secret and `infrastructure`, and return the last."""
        labels = {f"{GROUP}/cluster-name": cluster}
        labels |= {f"{GROUP}/control-plane": ""} if control_plane else {}
        data = {"value": base64.b64encode(bootstrap_data).decode()}
        secret = {"apiVersion": "v1", "type": f"{GROUP}/secret", "data": data}
        owner = self._api.get(f"{self._version}/Cluster", cluster, self._namespace)
        self._add_owned(owner, self._own("Secret", f"{name}-bootstrap", {}) | secret, labels)
        spec = {"clusterName": cluster, "bootstrap": {"dataSecretName": f"{name}-bootstrap"}}
        spec |= {"failureDomain": failure_domain} if failure_domain else {}
        own = {"spec": spec | self._reference(name, infrastructure)}
        machine = self._add_owned(owner, self._own("Machine", name, {}) | own, labels)
        return self._add_owned(machine, infrastructure, labels)

    def delete_machine(self, name: str, *, timeout: float = 30.0) -> None:
        """Delete the Machine's infrastructure, wait until that is gone, and delete the rest."""
        kind = f"{self._version}/Machine"
        reference = self._api.get(kind, name, self._namespace)["spec"]["infrastructureRef"]
        theirs, where = reference["kind"], self._namespace

        def is_gone() -> bool:
            return all(
                e["metadata"]["name"] != reference["name"] for e in self._api.list(theirs, where)
            )

        if not is_gone():
            self._api.delete(theirs, reference["name"], where)
        wait_for(is_gone, timeout=timeout, message=f"the end of {theirs} {reference['name']}")
        self._api.delete(kind, name, where)
        self._api.delete("Secret", f"{name}-bootstrap", where)

    @property
    def _is_old(self) -> bool:
        return self._version.endswith("/v1beta1")

    def _own(self, kind: str, name: str, labels: Mapping[str, str]) -> Object:
        metadata = {"name": name, "namespace": self._namespace, "labels": dict(labels)}
        return {"apiVersion": self._version, "kind": kind, "metadata": metadata}

    def _reference(self, name: str, obj: Mapping[str, Any] | None) -> Object:
        if obj is None:
            return {}
        if not isinstance(obj, Mapping) or not {"apiVersion", "kind"} <= obj.keys():
            raise TypeError("the infrastructure is a dict with an apiVersion, a kind and a spec")
        version = obj["apiVersion"]
        group = {"apiVersion": version} if self._is_old else {"apiGroup": version.partition("/")[0]}
        named = {"kind": obj["kind"], "name": obj.get("metadata", {}).get("name", name)}
        return {"infrastructureRef": group | named}

    def _add_owned(
        self, owner: Object, obj: Mapping[str, Any], labels: Mapping[str, str]
    ) -> Object:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
        metadata = {"name": owner["metadata"]["name"], **obj.get("metadata", {})}
        metadata |= {"namespace": self._namespace, "ownerReferences": [reference]}
        metadata["labels"] = {**labels, **metadata.get("labels", {})}
        return self._api.create({**obj, "metadata": metadata})


def add_namespace(environment: Environment, name: str) -> None:
    with suppress(ApiError):  # It exists.
        environment.api.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        )


def serve_cluster_api(environment: Environment) -> str:
    """Return the group and the version in which the server prefers Cluster API's kinds."""
    api = environment.api
    if GROUP not in {crd["spec"]["group"] for crd in api.list("CustomResourceDefinition")}:
        environment.install_crds(*map(_open_crd, _KINDS))
    return str(api.request("GET", f"/apis/{GROUP}")["preferredVersion"]["groupVersion"])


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
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "names": names, "scope": "Namespaced", "versions": [version]},
    }
