"""A Node with the objects that belong to it: its Cluster API objects, and its cluster's own."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from capi_sync.api.cluster_api import Cluster, Machine, MachineGroup
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.api.store import Store
from capi_sync.decision.keys import GATE, PAUSED_ANNOTATION, value_on

_T = TypeVar("_T")


class NodeKey(NamedTuple):
    cluster: ObjectKey
    name: str

    def __str__(self) -> str:
        return f"{self.cluster}/{self.name}"


@dataclass(eq=False)
class Workload:
    """The objects that are read from one workload cluster."""

    nodes: Store[Node] = field(default_factory=Store)
    stores: dict[type[Object], Store[Any]] = field(default_factory=dict)
    """The other kinds that sources read there."""
    unread: dict[type[Object], str] = field(default_factory=dict)
    """Why a kind has no complete list."""
    _notes: dict[type[Any], Any] = field(default_factory=dict)

    def keep(self, note: _T) -> _T:
        """Keep what a source has worked out about the cluster, which `kept` finds by its type."""
        self._notes[type(note)] = note
        return note

    def kept(self, kind: type[_T]) -> _T | None:
        return self._notes.get(kind)

    def of(self, model: type[ObjectT]) -> Store[ObjectT]:
        return self.stores[model] if model in self.stores else Store()


class NearMatch(NamedTuple):
    """The Machine or MachinePool that seems to be meant for a Node that matches none."""

    owner: Machine | MachineGroup
    message: str


@dataclass(frozen=True, slots=True)
class NodeContext:
    cluster: Cluster
    workload: Workload
    node: Node
    machine: Machine | None = None
    group: MachineGroup | None = None
    """Its MachineDeployment or MachinePool."""
    names_group: bool = False
    """The Machine names a MachineDeployment or MachinePool, found or not."""
    local: bool = False
    """The cluster is the manager's own, and has no Machines."""
    near_match: NearMatch | None = None

    @property
    def owner(self) -> Machine | MachineGroup | None:
        """The Machine, or else the MachinePool that has no Machines."""
        return self.machine or self.group

    @property
    def placed(self) -> bool:
        """Whether it waits for no Machine: it has its owner, or its cluster has no Machines."""
        return self.owner is not None or self.local or self.cluster.from_secret

    @property
    def gated(self) -> bool:
        return value_on(self.node, GATE) is not None

    def paused_by(self) -> Cluster | Machine | MachineGroup | Node | None:
        if self.cluster.paused:
            return self.cluster
        if self.owner is not None and self.owner.paused:
            return self.owner
        return self.node if PAUSED_ANNOTATION in self.node.metadata.annotations else None
