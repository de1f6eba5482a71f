"""What stock Cluster API syncs to a Node, and the keys that it keeps for itself."""

from collections.abc import Sequence
from functools import lru_cache

from capi_sync.api.cluster_api import GROUP
from capi_sync.api.core import Node
from capi_sync.api.syntax import compile_pattern
from capi_sync.decision.keys import DOMAIN, Key, KeyType
from capi_sync.decision.tracking import is_tracking

_ROLE = "node-role.kubernetes.io"
_RESTRICTION = "node-restriction.kubernetes.io"
_NODE = f"node.{GROUP}"

_BOOKKEEPING = frozenset(
    [Key("label", f"{GROUP}/interruptible")]
    + [
        Key("annotation", f"{GROUP}/{name}")
        for name in (
            "cluster-name",
            "cluster-namespace",
            "machine",
            "owner-kind",
            "owner-name",
            "labels-from-machine",
            "annotations-from-machine",
            "taints-from-machine",
        )
    ]
)


class ManagedKeys:
    """Which of a Machine's labels and annotations reach its Node."""

    def __init__(self, labels: Sequence[str] = (), annotations: Sequence[str] = ()) -> None:
        self._patterns = {
            "label": [compile_pattern(pattern) for pattern in labels],
            "annotation": [compile_pattern(pattern) for pattern in annotations],
        }
        self.manages = lru_cache(maxsize=4096)(self._manages)

    def _manages(self, key_type: KeyType, name: str) -> bool:
        domain = name.partition("/")[0]
        # However wide a pattern is, it may not copy anyone's bookkeeping.
        if domain == DOMAIN or (key_type, name) in _BOOKKEEPING or is_tracking(name):
            return False
        if in_domain(domain, _NODE):
            return True
        if key_type == "label" and (domain == _ROLE or in_domain(domain, _RESTRICTION)):
            return True
        return any(pattern.search(name) for pattern in self._patterns[key_type])


def in_domain(domain: str, parent: str) -> bool:
    return domain == parent or domain.endswith(f".{parent}")


def reserved_taint(name: str) -> bool:
    """Whether a Machine may not set a taint with this key."""
    domain = name.partition("/")[0]
    return (
        name in (f"{_NODE}/uninitialized", f"{_NODE}/outdated-revision", f"{_ROLE}/master")
        or domain in (DOMAIN, "node.cloudprovider.kubernetes.io")
        or (domain == "node.kubernetes.io" and name != "node.kubernetes.io/out-of-service")
    )


def synced_by_stock(node: Node, key: Key) -> bool:
    """Whether stock Cluster API lists this key as one that it keeps on the Node."""
    listed = node.metadata.annotations.get(f"{GROUP}/{key.type}s-from-machine")
    return listed is not None and key.name in _names(listed)


@lru_cache(maxsize=4)
def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split(","))


def served_by_stock(node: Node, key: Key) -> bool:
    """Whether stock Cluster API keeps keys of this type on the Node."""
    return f"{GROUP}/{key.type}s-from-machine" in node.metadata.annotations
