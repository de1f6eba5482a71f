"""A Node with the Cluster API objects that belong to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from capi_sync.api.cluster_api import Cluster, Machine, MachineGroup
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectMeta
from capi_sync.planning.intent import Keep
from capi_sync.planning.keys import PAUSED_ANNOTATION

if TYPE_CHECKING:
    from capi_sync.planning.sources.nfd.sources import FeatureView


@dataclass(frozen=True, slots=True)
class NodeContext:
    cluster: Cluster
    node: Node
    machine: Machine | None = None
    group: MachineGroup | None = None
    """Its MachineDeployment or MachinePool."""
    group_exists: Callable[[str], bool] = lambda _: False
    """Whether the MachineDeployment or MachinePool of this source name is there."""
    names_group: bool = False
    """The Machine names a MachineDeployment or MachinePool, found or not."""
    local: bool = False
    """The cluster is the manager's own, and has no Machines."""
    features: "FeatureView | Keep | None" = None
    """A Keep if the cluster's features cannot be acted on, and None if they are switched off."""

    @property
    def owner(self) -> Machine | MachineGroup | None:
        """The Machine, or else the MachinePool that has no Machines."""
        return self.machine or self.group

    def paused_by(self) -> Cluster | Machine | MachineGroup | Node | None:
        if self.cluster.paused:
            return self.cluster
        if self.owner is not None and self.owner.paused:
            return self.owner
        return self.node if PAUSED_ANNOTATION in self.node.metadata.annotations else None


def local_cluster(system_namespace: str) -> Cluster:
    """Return the Cluster that stands for the one that the manager is pointed at."""
    return Cluster(metadata=ObjectMeta(name="local", namespace=system_namespace))


def matches(machine: Machine, node: Node) -> bool:
    if machine.spec.provider_id and node.spec.provider_id:
        return machine.spec.provider_id == node.spec.provider_id
    return machine.status.node_ref.name == node.metadata.name
