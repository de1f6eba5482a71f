"""Telling the cluster autoscaler what a Node of an empty MachineDeployment would look like."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from capi_sync.api.cluster_api import (
    CLUSTER_NAME_LABEL,
    DEPLOYMENT_NAME_LABEL,
    Cluster,
    Machine,
    MachineDeployment,
    MachineSpec,
)
from capi_sync.api.core import Node, NodeMeta
from capi_sync.api.meta import OwnedMeta
from capi_sync.planning.context import NodeContext, Workload
from capi_sync.planning.intent import Keep
from capi_sync.planning.keys import DOMAIN, Key, KeyType
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.node_plan import plan_node
from capi_sync.planning.sources.policy.prepared import EffectiveMode, PolicySet, is_policy
from capi_sync.planning.sources.policy.source import PolicySource
from capi_sync.planning.sources.source import History, Sources

OPT_IN = f"{DOMAIN}/autoscaler-hints"
LEDGER = f"{DOMAIN}/autoscaler-hints-applied"
"""Lists the entries that are ours. A stored format: see docs/ownership.md."""

_ANNOTATIONS: dict[KeyType, str] = {
    "label": "capacity.cluster-autoscaler.kubernetes.io/labels",
    "taint": "capacity.cluster-autoscaler.kubernetes.io/taints",
}

Hints = Mapping[Key, str | None]
"""None keeps the entry that we have for a key."""


def predicted(
    sources: Sources, policies: PolicySource, cluster: Cluster, deployment: MachineDeployment
) -> Hints:
    """Return the policy labels and taints that are certain before any Node exists."""
    if deployment.metadata.annotations.get(OPT_IN) != "true":
        return {}
    template = deployment.spec.template
    identity = {
        CLUSTER_NAME_LABEL: deployment.spec.cluster_name,
        DEPLOYMENT_NAME_LABEL: deployment.metadata.name,
    }
    machine = Machine(
        # With no name, a label that is read from it is left out.
        metadata=OwnedMeta(
            name="",
            namespace=deployment.metadata.namespace,
            labels={**template.metadata.labels, **identity},
            annotations=template.metadata.annotations,
        ),
        spec=MachineSpec(
            cluster_name=deployment.spec.cluster_name,
            failure_domain=template.spec.failure_domain,
            version=template.spec.version,
            taints=template.spec.taints,
        ),
    )
    # What others have written is a statement about the future Node, which a nodeSelector can use.
    labels = {
        _key("label", entry).name: entry.partition("=")[2]
        for entry in _others(deployment.metadata.annotations, "label")
    }
    managed = policies.settings.managed_keys
    known = {*labels, *(key for key in template.metadata.labels if managed.manages("label", key))}
    certain = [
        policy
        for policy in policies.policies.selecting(cluster)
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
        NodeContext(cluster, Workload(), node, machine, deployment),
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
    return dict.fromkeys(tables) | {
        outcome.key: None if outcome.source in paused else outcome.new
        for outcome in plan.decision.changes
        if is_policy(outcome.source) and outcome.key.type in _ANNOTATIONS
        if not (outcome.key.type == "taint" and outcome.source in once)
    }


_ACTING = (EffectiveMode.PAUSED, EffectiveMode.STARTING)


def hint_changes(annotations: Mapping[str, str], hints: Hints) -> dict[str, str | None]:
    """Return the annotations to set, or None to remove. Others' entries stay, and win."""
    changes: dict[str, str | None] = {}
    ledger: dict[str, list[str]] = {}
    for key_type, annotation in _ANNOTATIONS.items():
        others = _others(annotations, key_type)
        taken = {_key(key_type, entry) for entry in others}
        current = _entries(annotations, key_type)
        ours = sorted(
            [entry for entry in current if hints.get(_key(key_type, entry), "") is None]
            + [
                _entry(key, value)
                for key, value in hints.items()
                if key.type == key_type and value is not None
            ]
        )
        ours = [entry for entry in ours if _key(key_type, entry) not in taken]
        if ours:
            ledger[f"{key_type}s"] = ours
        if sorted(others + ours) != sorted(current):
            changes[annotation] = ",".join(others + ours) or None
    text = json.dumps({"version": 1, **ledger}, separators=(",", ":")) if ledger else None
    if text != annotations.get(LEDGER):
        changes[LEDGER] = text
    return changes


def _entries(annotations: Mapping[str, str], key_type: KeyType) -> list[str]:
    entries = annotations.get(_ANNOTATIONS[key_type], "").split(",")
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
