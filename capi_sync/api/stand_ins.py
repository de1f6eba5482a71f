"""Small CRDs that stand in for Cluster API's and NFD's, for the demo and for tests anywhere."""

from typing import Any, ClassVar

from capi_sync.api.cluster_api import (
    GROUP,
    VERSIONS,
    Cluster,
    Machine,
    MachineDeployment,
    MachinePool,
)
from capi_sync.api.crd import custom_resource_definition
from capi_sync.api.meta import Object, Resource
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.api.templates import MachineSet


class _NodeResourceTopology(Object):
    """Only ever collected."""

    resource: ClassVar = Resource(
        "topology.node.k8s.io",
        ("v1alpha2",),
        "NodeResourceTopology",
        "noderesourcetopologies",
        namespaced=False,
    )


def cluster_api_crds(version: str = VERSIONS[0]) -> list[dict[str, Any]]:
    models = (Cluster, Machine, MachineDeployment, MachinePool, MachineSet)
    return [custom_resource_definition(model, version=version, partial=True) for model in models]


def nfd_crds() -> list[dict[str, Any]]:
    models = (NodeFeature, NodeFeatureRule, _NodeResourceTopology)
    crds = [custom_resource_definition(model, partial=True) for model in models]
    # The API server refuses a group under k8s.io without this.
    crds[-1]["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return crds


def provider_crd(
    kind: str, group: str, *versions: str, plural: str = "", contract: str = ""
) -> dict[str, Any]:
    """Return a CRD that takes any fields. `contract` is the value of its contract label."""
    plural, schema = plural or f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    served = [
        {
            "name": each,
            "served": True,
            "storage": each == versions[-1],
            "schema": {"openAPIV3Schema": schema | {"type": "object"}},
        }
        for each in versions
    ]
    labels = {f"{GROUP}/{VERSIONS[0]}": contract} if contract else {}
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "labels": labels},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": served},
    }
