"""A Node with its keys and its pool, which is all that taking stock keeps of it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from capi_sync.api.cluster_api import (
    CONTROL_PLANE_LABEL,
    DEPLOYMENT_NAME_LABEL,
    POOL_NAME_LABEL,
    Machine,
    MachineGroup,
)
from capi_sync.api.core import Node
from capi_sync.decision.context import NodeContext
from capi_sync.decision.keys import Key
from capi_sync.operations.reader import Visit

HOSTNAME = "kubernetes.io/hostname"
_OF_MACHINES = DEPLOYMENT_NAME_LABEL, POOL_NAME_LABEL, CONTROL_PLANE_LABEL
POOL_LABELS = (
    *("eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name", "karpenter.sh/nodepool"),
    *("cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool", POOL_NAME_LABEL),
)
"""Those by which a Node itself names its pool."""


class Pool(NamedTuple):
    """Nodes that are replaced from one template, and the label by which a policy selects them."""

    selector: str
    """`machineSelector` or `nodeSelector`. It is empty for a MachinePool without Machines."""
    label: str
    value: str

    def __str__(self) -> str:
        return "control plane" if self.label == CONTROL_PLANE_LABEL else self.value


def owners_in(visit: Visit, node: Node) -> tuple[Machine | None, MachineGroup | None]:
    context = visit.fleet.inventory.context(visit.cluster, visit.workload, node)
    return (context.machine, context.group) if isinstance(context, NodeContext) else (None, None)


def selectable_by(machine: Machine | None, node: Node) -> Iterator[Pool]:
    """Yield each label that tells the Node from others, the most telling of its pool first."""
    for selector, labels, names in (
        ("machineSelector", machine.metadata.labels if machine else {}, _OF_MACHINES),
        ("nodeSelector", node.metadata.labels, (*POOL_LABELS, HOSTNAME)),
    ):
        yield from (Pool(selector, name, labels[name]) for name in names if name in labels)


def pool_of(node: Node, machine: Machine | None, group: MachineGroup | None) -> Pool | None:
    found = (each for each in selectable_by(machine, node) if each.label != HOSTNAME)
    return next(found, Pool("", "", group.metadata.name) if group else None)


def keys_on(node: Node) -> Iterator[tuple[Key, str]]:
    yield from ((Key("label", name), value) for name, value in node.metadata.labels.items())
    yield from ((Key("taint", name), value) for name, value in node.spec.taint_values.items())


def bare_name(key: Key) -> str:
    """Return a taint's key without its effect."""
    return key.name.rpartition(":")[0] if key.type == "taint" else key.name


class NodeRow(NamedTuple):
    cluster: str
    node: str
    labels: Mapping[str, str]
    taints: list[dict[str, str]]

    @classmethod
    def of(cls, cluster: str, node: Node) -> "NodeRow":
        taints = [each.model_dump(include={"key", "value", "effect"}) for each in node.spec.taints]
        return cls(cluster, node.metadata.name, node.metadata.labels, taints)
