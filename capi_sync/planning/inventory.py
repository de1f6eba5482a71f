"""A fleet's objects, with indexes from a Node to its Cluster API objects and back."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from capi_sync.api.cluster_api import (
    DEPLOYMENT_NAME_LABEL,
    POOL_NAME_LABEL,
    Cluster,
    Machine,
    MachineDeployment,
    MachineGroup,
    MachinePool,
    name_as_label_value,
)
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.planning.context import NodeContext, NodeKey, Workload
from capi_sync.planning.intent import split_source_name
from capi_sync.store import Index, Store


def matches(machine: Machine, node: Node) -> bool:
    if machine.spec.provider_id and node.spec.provider_id:
        return machine.spec.provider_id == node.spec.provider_id
    return machine.status.node_ref.name == node.metadata.name


def _node_links(machine: Machine) -> Iterator[tuple[ObjectKey, str]]:
    # A providerID and a Node's name share the index: `matches` sorts out any collision.
    cluster = machine.cluster
    for link in (machine.spec.provider_id, machine.status.node_ref.name):
        if link:
            yield cluster, link


def _group_links(machine: Machine) -> Iterator[tuple[ObjectKey, str, str]]:
    labels = machine.metadata.labels
    if name := labels.get(DEPLOYMENT_NAME_LABEL):
        yield machine.cluster, "MachineDeployment", name_as_label_value(name)
    elif name := labels.get(POOL_NAME_LABEL):
        yield machine.cluster, "MachinePool", name
    else:
        for owner in machine.metadata.owner_references:
            if owner.kind == "MachinePool":
                yield machine.cluster, owner.kind, name_as_label_value(owner.name)


def _group_link(group: MachineGroup) -> tuple[ObjectKey, str, str]:
    return group.cluster, group.resource.kind, name_as_label_value(group.metadata.name)


_MACHINES_BY_NODE = Index(_node_links)
_MACHINES_BY_GROUP = Index(_group_links)
_JOINED_MACHINES = Index[Machine](lambda each: [each.cluster] if each.status.node_ref.name else [])
_DEPLOYMENTS = Index[MachineDeployment](lambda group: [_group_link(group)])
_POOLS = Index[MachinePool](lambda group: [_group_link(group)])
_POOLS_BY_PROVIDER_ID = Index[MachinePool](
    lambda pool: [(pool.cluster, item) for item in pool.spec.provider_id_list if item]
)
_NODES_BY_PROVIDER_ID = Index[Node](lambda node: filter(None, [node.spec.provider_id]))


@dataclass(frozen=True)
class Undecidable:
    """Why a Node must be left as it is."""

    reason: str
    message: str
    involved: tuple[Object, ...] = ()


class Inventory:
    def __init__(self, local: Cluster | None = None) -> None:
        self.local = local
        """The Cluster that stands for the one that capi-sync is pointed at, if it is served."""
        self.stores = defaultdict[type[Object], Store[Any]](Store)
        """The management cluster's objects."""
        self.workloads: dict[ObjectKey, Workload] = {}
        """Those of each connected cluster."""

    def of(self, model: type[ObjectT]) -> Store[ObjectT]:
        return self.stores[model]

    def cluster(self, key: ObjectKey) -> Cluster | None:
        local = self.local if self.local and self.local.key == key else None
        return self.of(Cluster).get(key) or local

    def nodes(self, cluster: ObjectKey) -> Store[Node]:
        return self.workloads[cluster].nodes if cluster in self.workloads else Store()

    def node_keys(self, cluster: ObjectKey | None = None) -> list[NodeKey]:
        """Return every Node of one connected cluster, or of all."""
        clusters = self.workloads if cluster is None else [cluster]
        return [NodeKey(key, node.metadata.name) for key in clusters for node in self.nodes(key)]

    def context(
        self, cluster: Cluster, workload: Workload, node: Node
    ) -> NodeContext | Undecidable:
        nodes = workload.nodes
        if cluster is self.local and node.key not in nodes.quarantined:
            return NodeContext(cluster, workload, node, local=True)
        machines = self.machines_of(cluster.key, node)
        owners: list[Machine] | list[MachinePool] = machines or self.of(MachinePool).find(
            _POOLS_BY_PROVIDER_ID, (cluster.key, node.spec.provider_id)
        )
        if len(owners) > 1:
            names = " and ".join(sorted(owner.metadata.name for owner in owners))
            message = f"it matches {owners[0].resource.kind}s {names}. Remove the wrong one"
            return Undecidable("AmbiguousMatch", message, tuple(owners))

        machine = machines[0] if machines else None
        group: MachineGroup | None = None
        twins: list[Node] = []
        if machine is not None:
            group, twins = self._group_of(machine), self.nodes_of(machine, nodes)
        elif owners and isinstance(pool := owners[0], MachinePool):
            group, twins = pool, nodes.find(_NODES_BY_PROVIDER_ID, node.spec.provider_id)
        if len(twins) > 1:
            names = " and ".join(sorted(twin.metadata.name for twin in twins))
            owner = f"{owners[0].resource.kind} {owners[0].metadata.name}"
            message = f"{owner} matches Nodes {names}. Delete the Node that is obsolete"
            return Undecidable("AmbiguousMatch", message, tuple(owners))

        for obj in filter(None, (cluster, machine, group, node)):
            flaws = (nodes if obj is node else self.stores[type(obj)]).quarantined
            if flaws and obj.key in flaws:
                message = f"{obj.resource.kind} {obj.key} cannot be parsed: {flaws[obj.key].reason}"
                return Undecidable("Unparsable", message)
        names_group = machine is not None and any(_group_links(machine))
        return NodeContext(cluster, workload, node, machine, group, names_group)

    def has_had_nodes(self, cluster: ObjectKey) -> bool:
        return bool(self.of(Machine).find(_JOINED_MACHINES, cluster))

    def machines_of(self, cluster: ObjectKey, node: Node) -> list[Machine]:
        candidates = {
            machine.metadata.name: machine
            for link in (node.spec.provider_id, node.metadata.name)
            for machine in self.of(Machine).find(_MACHINES_BY_NODE, (cluster, link))
        }
        return [machine for machine in candidates.values() if matches(machine, node)]

    def nodes_of(self, machine: Machine, nodes: Store[Node]) -> list[Node]:
        found = nodes.find(_NODES_BY_PROVIDER_ID, machine.spec.provider_id)
        named = nodes.get(ObjectKey("", machine.status.node_ref.name))
        if named is not None and not any(named is node for node in found):
            found.append(named)
        return [node for node in found if matches(machine, node)]

    def machines_in(self, group: MachineGroup) -> list[Machine]:
        return self.of(Machine).find(_MACHINES_BY_GROUP, _group_link(group))

    def nodes_of_group(self, group: MachineGroup, nodes: Store[Node]) -> Iterator[Node]:
        for machine in self.machines_in(group):
            yield from self.nodes_of(machine, nodes)
        if isinstance(group, MachinePool):
            for provider_id in group.spec.provider_id_list:
                yield from nodes.find(_NODES_BY_PROVIDER_ID, provider_id)

    def rivals_of(self, cluster: ObjectKey, node: Node, nodes: Store[Node]) -> Iterator[Node]:
        """Yield the Nodes whose match this one can make ambiguous."""
        yield from nodes.find(_NODES_BY_PROVIDER_ID, node.spec.provider_id)
        for machine in self.machines_of(cluster, node):
            yield from self.nodes_of(machine, nodes)

    def group(self, name: str) -> MachineGroup | None:
        """Return the MachineDeployment or MachinePool that has this name in a ledger."""
        kind, key = split_source_name(name)
        models = MachineDeployment, MachinePool
        return next((self.stores[m].get(key) for m in models if m.resource.kind == kind), None)

    def _group_of(self, machine: Machine) -> MachineGroup | None:
        for link in _group_links(machine):
            deployments = self.of(MachineDeployment).find(_DEPLOYMENTS, link)
            if groups := deployments or self.of(MachinePool).find(_POOLS, link):
                return groups[0]
        return None
