"""Sources 1 and 2: the Node's Machine, then its MachineDeployment's or MachinePool's template."""

from collections.abc import Mapping

from capi_sync.api.cluster_api import Machine
from capi_sync.api.core import Node
from capi_sync.planning.context import NodeContext
from capi_sync.planning.intent import Intent, Keep, State, checked, source_name
from capi_sync.planning.keys import Key, KeyType
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.stock import ManagedKeys, reserved_taint, synced_by_stock


def machine_sources(context: NodeContext, ledger: Ledger, managed: ManagedKeys) -> list[Intent]:
    sources = []
    if machine := context.machine:
        sources.append(_machine(machine, context.node, ledger, managed))
    if group := context.group:
        template = group.spec.template.metadata
        wants = _managed("label", template.labels, managed)
        wants |= _managed("annotation", template.annotations, managed)
        sources.append(Intent(source_name(group), wants, overwrites=True))
    if machine:
        # A group that the Machine has left no longer wants its keys on this Node.
        left = set(ledger.claims.values()).difference(source.name for source in sources)
        sources += [Intent(name) for name in sorted(left) if context.group_exists(name)]
    return sources


def _machine(machine: Machine, node: Node, ledger: Ledger, managed: ManagedKeys) -> Intent:
    name, metadata = source_name(machine), machine.metadata
    wants = _managed("label", metadata.labels, managed)
    wants |= _managed("annotation", metadata.annotations, managed)
    releases = set()
    for taint in machine.spec.taints:
        key = Key("taint", taint.id)
        if taint.propagation != "Always":
            # Stock Cluster API sets these. One that was `Always` stays, untracked.
            releases.add(key)
        elif reserved_taint(taint.key):
            wants[key] = Keep(
                State.REJECTED, "Kubernetes, Cluster API or capi-sync owns this taint"
            )
        else:
            wants[key] = checked(key, taint.value)
    for key in ledger.keys_of(name):
        # A pattern has moved from our flag to stock Cluster API's: the key is now theirs.
        on_machine = metadata.labels if key.type == "label" else metadata.annotations
        if key not in wants and key.name in on_machine and synced_by_stock(node, key):
            releases.add(key)
    return Intent(name, wants, frozenset(releases), overwrites=True)


def _managed(
    key_type: KeyType, values: Mapping[str, str], managed: ManagedKeys
) -> dict[Key, str | Keep]:
    keys = [Key(key_type, name) for name in values if managed.manages(key_type, name)]
    return {key: checked(key, values[key.name]) for key in keys}
