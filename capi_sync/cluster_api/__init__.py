"""Cluster API's kinds, the parts of its provider contract, and helpers for controllers.

The names in `__all__` are public, as far as docs/framework.md lists their members.
"""

from capi_sync.api.cluster_api import Cluster, Endpoint, Machine, MachineDeployment, MachinePool
from capi_sync.cluster_api.helpers import (
    cluster_of,
    infrastructure_of,
    is_externally_managed,
    is_paused,
    may_provision,
    paused_condition,
)
from capi_sync.cluster_api.instance import Instance
from capi_sync.cluster_api.machines import reconcile_machines
from capi_sync.cluster_api.parts import (
    FailureDomain,
    Initialization,
    MachineAddress,
    MachineStatus,
    ProviderID,
    ProviderIDList,
    TemplateOf,
)

__all__ = [
    "Cluster",
    "Endpoint",
    "FailureDomain",
    "Initialization",
    "Instance",
    "Machine",
    "MachineAddress",
    "MachineDeployment",
    "MachinePool",
    "MachineStatus",
    "ProviderID",
    "ProviderIDList",
    "TemplateOf",
    "cluster_of",
    "infrastructure_of",
    "is_externally_managed",
    "is_paused",
    "may_provision",
    "paused_condition",
    "reconcile_machines",
]
