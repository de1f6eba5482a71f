"""Whether a set-once taint may already have been lifted, so that setting it would be for good."""

from collections.abc import Set

from capi_sync.api.core import Node
from capi_sync.planning.keys import OUR_MANAGERS, Key

# These edit the taints of every new Node, and lift none but their own. `manager` is Cluster API.
_BYSTANDERS = OUR_MANAGERS | {"kube-controller-manager", "cloud-controller-manager", "manager"}


def maybe_lifted(key: Key, node: Node, registered: Set[str] | None) -> bool:
    """`registered` holds the taints with which the Node was seen to join, if it was seen."""
    if key.type != "taint" or any(taint.id == key.name for taint in node.spec.taints):
        return False
    if registered is not None:
        return key.name in registered
    # A Node joins with `not-ready`. Once that is gone too, whatever lifts ours has had its turn.
    return not node.spec.taints or any(
        owner.taints_only and owner.manager not in _BYSTANDERS
        for owner in node.metadata.managed_fields
    )
