"""One name for a Node's labels, annotations, taints and extended resources: keys."""

from typing import Literal, NamedTuple

from capi_sync.api.core import Node
from capi_sync.api.managed_fields import UNKNOWN_MANAGERS, FieldOwner
from capi_sync.api.quantity import extended_resource_error, parse_quantity
from capi_sync.api.syntax import (
    annotation_key_error,
    label_key_error,
    label_value_error,
    taint_error,
)

DOMAIN = "capi-sync.io"
MANAGER = "capi-sync"
ONCE_MANAGER = "capi-sync-once"
"""Owns set-once and orphaned keys, which no apply of ours may remove."""
OUR_MANAGERS = frozenset({MANAGER, ONCE_MANAGER})
PAUSED_ANNOTATION = f"{DOMAIN}/paused"

KeyType = Literal["label", "annotation", "taint", "resource"]


class Key(NamedTuple):
    type: KeyType
    name: str
    """For a taint, `key:Effect`."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


KeyValue = tuple[Key, str | None]
"""A key with the value that it is to get. None removes it."""

GATE = Key("taint", f"{DOMAIN}/uninitialized:NoSchedule")
EVICTING = Key("taint", f"{DOMAIN}/evicting:NoSchedule")
"""Keeps new Pods off a Node while its Pods are evicted. It is ours by its name, with no ledger."""
OUT_OF_SERVICE = Key("taint", "node.kubernetes.io/out-of-service:NoExecute")


def repels(key: Key) -> bool:
    """Whether it is a taint that keeps new Pods off a Node."""
    return key.type == "taint" and not key.name.endswith(":PreferNoSchedule")


def value_on(node: Node, key: Key) -> str | None:
    if key.type == "label":
        return node.metadata.labels.get(key.name)
    if key.type == "annotation":
        return node.metadata.annotations.get(key.name)
    if key.type == "resource":
        return node.capacity.get(key.name)
    return node.spec.taint_values.get(key.name) if node.spec.taints else None


def has_value(node: Node, key: Key, value: str | None) -> bool:
    found = value_on(node, key)
    if key.type == "resource" and found and value:
        # The server stores 1000 as 1k, which is no difference.
        return parse_quantity(found) == parse_quantity(value)
    return found == value


def owners_of(node: Node, key: Key) -> list[FieldOwner]:
    """Return a key's owners. Taints have one between them: whoever last changed the list."""
    owners = node.metadata.managed_fields
    if key.type == "label":
        return [owner for owner in owners if key.name in owner.labels]
    if key.type == "annotation":
        return [owner for owner in owners if key.name in owner.annotations]
    return [owner for owner in owners if owner.taints and key.type == "taint"]


def other_writers(node: Node, key: Key) -> list[str]:
    """Return the named managers, not ours, that own a key."""
    managers = {owner.manager for owner in owners_of(node, key)}
    return sorted(managers - OUR_MANAGERS - UNKNOWN_MANAGERS)


def owned_by_us(node: Node, key: Key) -> bool:
    return any(owner.manager in OUR_MANAGERS for owner in owners_of(node, key))


def release_mark(key: Key, value: str = "") -> Key:
    """Return the field by which `capi-sync-once` holds a taint or a resource that we left behind.

    A label that we leave passes to that manager, which shows later that it was ours. Taints have
    no owner each, so the manager owns an annotation of this name instead. No such annotation
    exists. This is a stored format: see docs/stored-formats.md.
    """
    return Key("annotation", f"{DOMAIN}/released {key}={value}")


def initialized_mark(source: str) -> Key:
    """Return the field that stands for a set-once policy's ledger entry once `prune` has taken it.

    It is held as a release mark is, and is a stored format too.
    """
    return Key("annotation", f"{DOMAIN}/initialized {source}")


def applied_keys(node: Node) -> set[Key]:
    """Return the keys that our next apply deletes if it leaves them out."""
    keys: set[Key] = set()
    for owner in node.metadata.managed_fields:
        if owner.applied and owner.manager == MANAGER:
            keys.update(Key("label", name) for name in owner.labels)
            keys.update(Key("annotation", name) for name in owner.annotations)
    return keys


def invalid(key: Key, value: str) -> str | None:
    """Return why the API server would refuse this key, and with it the whole request."""
    if key.type == "label":
        return label_key_error(key.name) or label_value_error(value)
    if key.type == "annotation":
        return annotation_key_error(key.name)
    if key.type == "resource":
        return label_key_error(key.name) or extended_resource_error(value)
    name, _, effect = key.name.rpartition(":")
    return taint_error(name, value, effect)
