"""Two sources: the Node's Machine, and the template of its MachineDeployment or MachinePool."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from capi_sync.api.cluster_api import Machine, MachineDeployment, MachineGroup, MachinePool
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.decision.context import NodeKey
from capi_sync.decision.intent import Intent, Keep, State, checked, source_name
from capi_sync.decision.keys import Key, KeyType
from capi_sync.decision.ledger import Ledger
from capi_sync.decision.source import Answer, Kind, LiveRead, Question
from capi_sync.decision.stock import ManagedKeys, reserved_taint, synced_by_stock
from capi_sync.sources.settings import ConfiguredSource

_NO_PATTERN = Keep(State.STALE, "no pattern of --additional-sync-machine-* copies it any more")


class MachineSource(ConfiguredSource):
    mirrors_stock = True

    def kinds(self) -> list[Kind]:
        # Machines are never filtered: one that lacked the label would look as if it had vanished.
        return [Kind(Machine, optional=True)]

    def affected(self, versions: Sequence[Object], _: ObjectKey | None) -> Iterator[NodeKey]:
        for machine in versions:
            assert isinstance(machine, Machine)
            for node in self.inventory.nodes_of(machine, self.inventory.nodes(machine.cluster)):
                yield NodeKey(machine.cluster, node.metadata.name)

    def wants(self, question: Question) -> Answer:
        machine, node = question.context.machine, question.context.node
        managed = self.settings.managed_keys
        return Answer([_machine(machine, node, question.ledger, managed)] if machine else ())

    def confirm(self, question: Question, key: Key) -> Iterator[LiveRead]:
        machine = question.context.machine
        if machine and (key.type == "taint" or _copied(key, self.settings.managed_keys)):
            yield LiveRead(Machine, *machine.key)


class TemplateSource(ConfiguredSource):
    mirrors_stock = True

    def kinds(self) -> list[Kind]:
        return [Kind(MachineDeployment, optional=True), Kind(MachinePool, optional=True)]

    def affected(self, versions: Sequence[Object], _: ObjectKey | None) -> Iterator[NodeKey]:
        for group in versions:
            assert isinstance(group, MachineGroup)
            for node in self.inventory.nodes_of_group(group, self.inventory.nodes(group.cluster)):
                yield NodeKey(group.cluster, node.metadata.name)

    def wants(self, question: Question) -> Answer:
        context, managed = question.context, self.settings.managed_keys
        intents = []
        if group := context.group:
            template = group.spec.template.metadata
            wants = _managed("label", template.labels, managed)
            wants |= _managed("annotation", template.annotations, managed)
            if group.paused:
                kept = _as_they_are(group, wants, question)
                # A new Node has no earlier keys to keep, and its gate must not lift without any.
                wants = wants | kept if context.gated else kept
            name = source_name(group)
            wants |= _unmanaged(name, question.ledger, managed)
            intents.append(Intent(name, wants, overwrites=True))
        if context.machine:
            # A group that the Machine has left no longer wants its keys on this Node.
            left = set(question.ledger.claims.values()).difference(each.name for each in intents)
            intents += [Intent(name) for name in sorted(left) if self.inventory.group(name)]
        return Answer(intents)

    def confirm(self, question: Question, key: Key) -> Iterator[LiveRead]:
        if (group := question.context.group) and _copied(key, self.settings.managed_keys):
            yield LiveRead(type(group), *group.key)


def _as_they_are(
    group: MachineGroup, wanted: Collection[Key], question: Question
) -> dict[Key, str | Keep]:
    """Keep the template's keys, and those that would pass to it from the Machine."""
    keys, machine = question.ledger.keys_of(source_name(group)), question.context.machine
    if machine:
        keys += [key for key in question.ledger.keys_of(source_name(machine)) if key in wanted]
    return dict.fromkeys(keys, Keep(State.PAUSED, f"the {group.resource.kind} is paused"))


def _copied(key: Key, managed: ManagedKeys) -> bool:
    return key.type in ("label", "annotation") and managed.manages(*key)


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
    for key, keep in _unmanaged(name, ledger, managed).items():
        # A pattern has moved from our flag to stock Cluster API's: the key is now theirs.
        on_machine = metadata.labels if key.type == "label" else metadata.annotations
        if key.name in on_machine and synced_by_stock(node, key):
            releases.add(key)
        else:
            wants[key] = keep
    return Intent(name, wants, frozenset(releases), overwrites=True)


def _unmanaged(source: str, ledger: Ledger, managed: ManagedKeys) -> dict[Key, Keep]:
    """Keep the keys of a pattern that is gone. A forgotten flag must not strip a fleet."""
    keys = (key for key in ledger.keys_of(source) if key.type != "taint")
    return {key: _NO_PATTERN for key in keys if not managed.manages(*key)}


def _managed(
    key_type: KeyType, values: Mapping[str, str], managed: ManagedKeys
) -> dict[Key, str | Keep]:
    wants: dict[Key, str | Keep] = {}
    for name, value in values.items():
        if managed.manages(key_type, name):
            key = Key(key_type, name)
            wants[key] = checked(key, value)
    return wants
