"""Small CRDs that stand in for Cluster API's, for the demo and for tests on any machine."""

from typing import Any, ClassVar

from capi_sync.api.cluster_api import (
    GROUP,
    VERSIONS,
    Cluster,
    Machine,
    MachineDeployment,
    MachineGroup,
    MachinePool,
)
from capi_sync.api.crd import custom_resource_definition
from capi_sync.api.meta import Resource


class _MachineSet(MachineGroup):
    """Never read, but manifests of a fleet hold them."""

    resource: ClassVar = Resource(GROUP, VERSIONS, "MachineSet", "machinesets")


def cluster_api_crds(version: str = VERSIONS[0]) -> list[dict[str, Any]]:
    models = (Cluster, Machine, MachineDeployment, MachinePool, _MachineSet)
    return [custom_resource_definition(model, version=version, partial=True) for model in models]
