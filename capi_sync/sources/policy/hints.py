"""Telling the cluster autoscaler what a Node of an empty group of Machines would look like."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from capi_sync.api.cluster_api import (
    CLUSTER_NAME_LABEL,
    DEPLOYMENT_NAME_LABEL,
    POOL_NAME_LABEL,
    Cluster,
    Machine,
    MachineGroup,
    MachinePool,
    MachineSpec,
)
from capi_sync.api.core import Node, NodeMeta
from capi_sync.api.meta import Object, OwnedMeta
from capi_sync.decision.context import NodeContext, Workload
from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import DOMAIN, Key, KeyType
from capi_sync.decision.ledger import Ledger
from capi_sync.decision.node_plan import plan_node
from capi_sync.decision.source import History, Sources
from capi_sync.sources.policy.prepared import EffectiveMode, PolicySet
from capi_sync.sources.policy.source import PolicySource

OPT_IN = f"{DOMAIN}/autoscaler-hints"
LEDGER = f"{DOMAIN}/autoscaler-hints-applied"
"""Lists the entries that are ours. A stored format: see docs/stored-formats.md."""

ANNOTATIONS: dict[KeyType, str] = {
    "label": "capacity.cluster-autoscaler.kubernetes.io/labels",
    "taint": "capacity.cluster-autoscaler.kubernetes.io/taints",
}

Hints = Mapping[Key, str | None]
"""None keeps the entry that we have for a key."""


Earlier = Mapping[str, Object | None]


def has_hints(group: MachineGroup) -> bool:
    return OPT_IN in group.metadata.annotations or LEDGER in group.metadata.annotations


def wants_hints(group: MachineGroup) -> bool:
    return group.metadata.annotations.get(OPT_IN, "").lower() == "true"


def predicted(
    sources: Sources,
    policies: PolicySource,
    cluster: Cluster,
    group: MachineGroup,
    earlier: Earlier | None = None,
) -> Hints:
    """Return the labels and taints that are certain before any Node exists.

    `earlier` has the policies whose edit is held, as they were before it.
    """
    if not wants_hints(group):
        return {}
    template, is_pool = group.spec.template, isinstance(group, MachinePool)
    identity = {
        CLUSTER_NAME_LABEL: group.spec.cluster_name,
        POOL_NAME_LABEL if is_pool else DEPLOYMENT_NAME_LABEL: group.metadata.name,
    }
    machine = Machine(
        # With no name, a label that is read from it is left out.
        metadata=OwnedMeta(
            name="",
            namespace=group.metadata.namespace,
            labels={**template.metadata.labels, **identity},
            annotations=template.metadata.annotations,
        ),
        spec=MachineSpec(
            cluster_name=group.spec.cluster_name,
            version=template.spec.version,
            # Cluster API passes neither of these on to the Machines of a pool.
            failure_domain="" if is_pool else template.spec.failure_domain,
            taints=() if is_pool else template.spec.taints,
        ),
    )
    # What others have written is a statement about the future Node, which a nodeSelector can use.
    labels = {
        _key("label", entry).name: entry.partition("=")[2]
        for entry in _others(group.metadata.annotations, "label")
    }
    managed = policies.settings.managed_keys
    known = {*labels, *(key for key in template.metadata.labels if managed.manages("label", key))}
    certain = [
        policy
        for policy in policies.as_if(earlier or {}).selecting(cluster)
        if not policy.spec.node_selector
        or all(key in known for key, _, _ in policy.spec.node_selector.requirements)
    ]
    paused = {policy.name for policy in certain if policy.mode is EffectiveMode.PAUSED}
    acting = PolicySource(policies.settings, policies.inventory)
    acting.policies = PolicySet(
        replace(each, mode=EffectiveMode.ENFORCE) if each.mode in _ACTING else each
        for each in certain
    )
    node = Node(metadata=NodeMeta(name="", labels=labels))
    plan = plan_node(
        Sources(acting if each is policies else each for each in sources),
        NodeContext(cluster, Workload(), node, machine, group),
        Ledger({}, {}),
        History(joined_after=lambda _: True, registered_taints=frozenset()),
    )
    # While a table is not listed, is gone or is broken, the entries from it stay.
    tables = [
        Key("label", label.key)
        for policy in certain
        for label, lookup in policy.lookups
        if isinstance(policy.providers.columns(policy.object.metadata.namespace, lookup), Keep)
    ]
    # A set-once taint is there to be lifted. Hinted, it would keep the pool from growing for any
    # Pod that waits for just that.
    once = {each.name for each in certain if each.spec.propagation == "OnInitialization"}
    hints: dict[Key, str | None] = dict.fromkeys(tables)
    intents = {intent.name: intent for intent in plan.intents}
    for each in plan.decision.outcomes:
        if each.key.type not in ANNOTATIONS or (each.key.type == "taint" and each.source in once):
            continue
        # A conflict here is with someone else's hint, whose owner may be told the right value.
        value = intents[each.source].wants.get(each.key) if each.source in intents else None
        if isinstance(value, str) and (each.changed or each.state == State.CONFLICT):
            hints[each.key] = None if each.source in paused else value
    return hints


_ACTING = (EffectiveMode.PAUSED, EffectiveMode.STARTING)


def hint_changes(
    annotations: Mapping[str, str], hints: Hints, declared: Collection[str] = ()
) -> dict[str, str | None]:
    """Return the annotations to set, or None to remove. Others' entries stay, and win.

    `declared` names the annotations that another tool sets whole. All their entries are its own.
    """
    changes: dict[str, str | None] = {}
    ledger: dict[str, list[str]] = {}
    for key_type, annotation in ANNOTATIONS.items():
        if annotation in declared:
            continue
        others, ours = _others(annotations, key_type), _ours(annotations, hints, key_type)
        if ours:
            ledger[f"{key_type}s"] = ours
        if sorted(others + ours) != sorted(_entries(annotations, key_type)):
            changes[annotation] = ",".join(others + ours) or None
    text = json.dumps({"version": 1, **ledger}, separators=(",", ":")) if ledger else None
    if text != annotations.get(LEDGER):
        changes[LEDGER] = text
    return changes


def startup_taints(policies: PolicySource, cluster: Cluster) -> set[Key]:
    return {
        Key("taint", f"{taint.key}:{taint.effect}")
        for policy in policies.policies.selecting(cluster)
        if policy.spec.propagation == "OnInitialization"
        for taint in policy.spec.taints
    }


def advice(
    annotations: Mapping[str, str], hints: Hints, startup: Collection[Key], annotation: str
) -> str:
    """Say how the owner of an annotation is to edit it, or return "" if it is right."""
    key_type = next(each for each, name in ANNOTATIONS.items() if name == annotation)
    current = {_key(key_type, entry): entry for entry in _entries(annotations, key_type)}
    missing = {
        key: _entry(key, value)
        for key, value in sorted(hints.items())
        if key.type == key_type and value is not None
        if key not in current or _value(key, current[key]) != value
    }
    wrong = ",".join(current[key] for key in missing if key in current)
    instead = wrong and f" in place of {wrong}"
    harmful = ",".join(text for key, text in current.items() if key in startup and key not in hints)
    sentences = [
        f"Add {','.join(missing.values())}{instead}" if missing else "",
        harmful and f"Remove {harmful}, which is set only once and keeps the pool from growing",
    ]
    return ". ".join(each for each in sentences if each)


def hinted_keys(annotations: Mapping[str, str]) -> dict[Key, str]:
    """Return the keys that the autoscaler expects on a pool's next Node."""
    entries = ((kind, entry) for kind in ANNOTATIONS for entry in _entries(annotations, kind))
    return {(key := _key(kind, entry)): _value(key, entry) for kind, entry in entries}


def _value(key: Key, entry: str) -> str:
    return (entry if key.type == "label" else entry.rpartition(":")[0]).partition("=")[2]


def _ours(annotations: Mapping[str, str], hints: Hints, key_type: KeyType) -> list[str]:
    taken = {_key(key_type, entry) for entry in _others(annotations, key_type)}
    current = _entries(annotations, key_type)
    kept = [entry for entry in current if hints.get(_key(key_type, entry), "") is None]
    wanted = [_entry(k, v) for k, v in hints.items() if k.type == key_type and v is not None]
    return sorted(entry for entry in kept + wanted if _key(key_type, entry) not in taken)


def _entries(annotations: Mapping[str, str], key_type: KeyType) -> list[str]:
    entries = annotations.get(ANNOTATIONS[key_type], "").split(",")
    return [entry.strip() for entry in entries if entry.strip()]


def _others(annotations: Mapping[str, str], key_type: KeyType) -> list[str]:
    ours: list[object] = []
    # A damaged ledger lists nothing, so it removes nothing.
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        ours = list(json.loads(annotations[LEDGER])[f"{key_type}s"])
    return [entry for entry in _entries(annotations, key_type) if entry not in ours]


def _key(key_type: KeyType, entry: str) -> Key:
    if key_type == "label":
        return Key(key_type, entry.partition("=")[0])
    rest, _, effect = entry.rpartition(":")
    return Key(key_type, f"{rest.partition('=')[0]}:{effect}")


def _entry(key: Key, value: str) -> str:
    if key.type == "label":
        return f"{key.name}={value}"
    name, _, effect = key.name.rpartition(":")
    return f"{name}={value}:{effect}"


def hint_patch(group: MachineGroup, changes: Mapping[str, str | None]) -> dict[str, Any]:
    # Others write to the same annotations, so the edit must be of the version that was read.
    version = group.metadata.resource_version
    return {"metadata": {"resourceVersion": version, "annotations": dict(changes)}}
