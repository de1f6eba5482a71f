"""Reads the control planes, ClusterClasses and MachineSets that a plan or a snapshot needs."""

from collections.abc import Sequence

from capi_sync.api.cluster_api import SET_NAME_LABEL, Cluster, ClusterApiObject, Machine
from capi_sync.api.templates import (
    ClusterClass,
    ClusterVariables,
    ControlPlane,
    ControlPlaneTemplate,
    MachineSet,
    of_kind,
)
from capi_sync.operations.edits.apply import EDITABLE
from capi_sync.operations.edits.layers import Listed, Templates
from capi_sync.operations.reader import FleetReader


async def read_templates(
    reader: FleetReader, given: Sequence[ClusterApiObject] | None = None
) -> Templates:
    """Read what it takes to judge the `given` objects. Without them, read what any file could."""
    inventory, found = reader.fleet.inventory, dict[type[ClusterApiObject], Listed]()

    async def read(model: type[ClusterApiObject]) -> None:
        if model not in found and model not in EDITABLE:
            found[model] = await reader.templates(model)

    for obj in given or ():
        await read(type(obj))
    if given is None and any(SET_NAME_LABEL in e.metadata.labels for e in inventory.of(Machine)):
        await read(MachineSet)
    keys = {each.key for each in given or () if isinstance(each, Cluster)}
    clusters = [each for each in inventory.of(Cluster) if given is None or each.key in keys]
    for cluster in clusters:
        # A Cluster that is resumed passes on what its control plane has got in the meantime.
        if (ref := cluster.spec.control_plane_ref) and (given is None or cluster.paused):
            await read(of_kind(ControlPlane, ref.group, ref.kind))
    about_classes = any(isinstance(e, ClusterClass | ControlPlaneTemplate) for e in given or ())
    if about_classes or any(each.spec.topology for each in clusters):
        await read(ClusterClass)
        live = found[ClusterClass]
        classes = [e for e in (*live.store, *(given or ())) if isinstance(e, ClusterClass)]
        for each in classes:
            if ref := each.spec.control_plane.template_ref:
                await read(of_kind(ControlPlaneTemplate, ref.group, ref.kind))
        if live.unlisted or any(each.spec.patches for each in classes):
            await read(ClusterVariables)
    return found
