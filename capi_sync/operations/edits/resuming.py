"""A fleet as it would be once its paused objects are resumed. A pause only puts a change off."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from capi_sync.api.authors import Authors
from capi_sync.api.cluster_api import (
    DELETE_FOR_MOVE_ANNOTATION,
    PAUSED_ANNOTATION,
    Cluster,
    ClusterApiObject,
    Machine,
    MachineDeployment,
    MachineGroup,
    MachinePool,
)
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.store import Store
from capi_sync.decision import keys
from capi_sync.decision.intent import source_name
from capi_sync.decision.inventory import Inventory
from capi_sync.operations.edits.passing_on import Passed, machine_after, received

_T = TypeVar("_T", ClusterApiObject, Node)


def paused_objects(inventory: Inventory) -> list[ClusterApiObject]:
    models: tuple[type[ClusterApiObject], ...] = Cluster, Machine, MachineDeployment, MachinePool
    stores = map(inventory.of, models)
    return [e for store in stores for e in store if e.paused and e.key not in store.quarantined]


def resume(
    inventory: Inventory, names: Collection[str], machine_authors: Mapping[ObjectKey, Authors]
) -> None:
    """`names` are those of the objects to resume, as a ledger would have them."""
    for obj in (each for each in paused_objects(inventory) if source_name(each) in names):
        new = _without(obj, PAUSED_ANNOTATION, DELETE_FOR_MOVE_ANNOTATION)
        if isinstance(new, Cluster):
            new = new.model_copy(update={"spec": new.spec.model_copy(update={"paused": False})})
        inventory.of(type(new)).put(new)
        if isinstance(new, MachineGroup):
            _catch_up(inventory, new, machine_authors)


def resume_nodes(nodes: Store[Node]) -> set[str]:
    """Return the names of those that were paused."""
    paused = [each for each in nodes if keys.PAUSED_ANNOTATION in each.metadata.annotations]
    for node in paused:
        nodes.put(_without(node, keys.PAUSED_ANNOTATION))
    return {each.metadata.name for each in paused}


def _catch_up(
    inventory: Inventory, group: MachineGroup, authors: Mapping[ObjectKey, Authors]
) -> None:
    """Give the Machines the edits that their template has had during its pause."""
    store = inventory.of(Machine)
    for machine in inventory.machines_in(group):
        if machine.key not in store.quarantined:
            by = authors.get(machine.key)
            store.put(machine_after(machine, received(machine, by), Passed.by_group(group), by))


def _without(obj: _T, *names: str) -> _T:
    kept = {name: text for name, text in obj.metadata.annotations.items() if name not in names}
    metadata = obj.metadata.model_copy(update={"annotations": kept})
    return obj.model_copy(update={"metadata": metadata})
