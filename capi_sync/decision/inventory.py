"""A fleet's objects, with indexes from a Node to its Cluster API objects and back."""

import re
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
    MachineSpec,
    name_as_label_value,
)
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.api.store import Index, Store
from capi_sync.decision.context import NearMatch, NodeContext, NodeKey, Workload
from capi_sync.decision.intent import split_source_name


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


def _loosely(provider_id: str) -> str:
    """Providers and cloud controllers disagree on letter case, and on the number of slashes."""
    return re.sub(r"[/\s]+", "/", provider_id.casefold()).strip("/")


def _provider_ids(owner: Machine | MachinePool) -> Iterator[str]:
    spec = owner.spec
    return filter(
        None, [spec.provider_id] if isinstance(spec, MachineSpec) else spec.provider_id_list
    )


_BY_LOOSE_ID = Index[Any](lambda each: [(each.cluster, _loosely(i)) for i in _provider_ids(each)])
_MACHINES_BY_NODE = Index(_node_links)
_MACHINES_BY_GROUP = Index(_group_links)
_JOINED_MACHINES = Index[Machine](lambda each: [each.cluster] if each.status.node_ref.name else [])
_DELETED_MACHINES = Index[Machine](lambda e: [e.cluster] if e.metadata.deletion_timestamp else [])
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
        if cluster.from_secret and node.key not in nodes.quarantined:
            return NodeContext(cluster, workload, node)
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
        near = None if owners else self._near_match(cluster.key, node, nodes)
        return NodeContext(cluster, workload, node, machine, group, names_group, near_match=near)

    def _near_match(self, cluster: ObjectKey, node: Node, nodes: Store[Node]) -> NearMatch | None:
        if not (own := node.spec.provider_id):
            return None
        loose, machines = _loosely(own), self.of(Machine)
        named = machines.find(_MACHINES_BY_NODE, (cluster, node.metadata.name))
        candidates: list[tuple[Machine | MachinePool, str]] = [
            (each, theirs)
            for store in (machines, self.of(MachinePool))
            for each in store.find(_BY_LOOSE_ID, (cluster, loose))
            for theirs in _provider_ids(each)
            if _loosely(theirs) == loose
        ]
        # A Machine that is going may still name a Node whose name its successor has taken.
        candidates += [(e, e.spec.provider_id) for e in named if not e.metadata.deletion_timestamp]
        for owner, theirs in candidates:
            if not nodes.has(_NODES_BY_PROVIDER_ID, theirs):
                return NearMatch(
                    owner,
                    f"{owner.resource.kind} {owner.key} nearly matches, but has the providerID "
                    f"{theirs!r} where the Node has {own!r}. The Node gets its keys only if they "
                    "are the same",
                )
        return None

    def has_had_nodes(self, cluster: ObjectKey) -> bool:
        return bool(self.of(Machine).find(_JOINED_MACHINES, cluster))

    def deleted_machines(self, cluster: ObjectKey) -> list[Machine]:
        return self.of(Machine).find(_DELETED_MACHINES, cluster)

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
