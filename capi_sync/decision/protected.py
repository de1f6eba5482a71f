"""The keys that a policy may not write, because something else depends on owning them."""

from collections.abc import Sequence
from functools import lru_cache

from capi_sync.api.syntax import compile_pattern
from capi_sync.decision.keys import DOMAIN, EVICTING, GATE, Key
from capi_sync.decision.ledger import BOOKKEEPING

# By key type, each owner's keys. One that ends in "/" is a whole domain.
_EVERYWHERE = {
    "Cluster API": ("cluster.x-k8s.io/",),
    "capi-sync": (f"{DOMAIN}/",),
    "the control plane": (
        "node-role.kubernetes.io/control-plane",
        "node-role.kubernetes.io/master",
    ),
}
_PROTECTED: dict[str, dict[str, tuple[str, ...]]] = {
    "label": {
        "the kubelet": (
            "kubernetes.io/hostname",
            "kubernetes.io/os",
            "kubernetes.io/arch",
            "beta.kubernetes.io/",
            "kubelet.kubernetes.io/",
            "node.kubernetes.io/instance-type",
            "node.kubernetes.io/windows-build",
        ),
    },
    "annotation": {
        "the kubelet": (
            "alpha.kubernetes.io/provided-node-ip",
            "csi.volume.kubernetes.io/",
            "volumes.kubernetes.io/",
        ),
        "the control plane": ("kubeadm.alpha.kubernetes.io/", "node.alpha.kubernetes.io/"),
    },
    "taint": {
        "the control plane": ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"),
        "Cluster API": (
            "node.cluster.x-k8s.io/uninitialized",
            "node.cluster.x-k8s.io/outdated-revision",
        ),
        "the cluster autoscaler": (
            "ToBeDeletedByClusterAutoscaler",
            "DeletionCandidateOfClusterAutoscaler",
        ),
    },
}


class ProtectedKeys:
    def __init__(self, allowed: Sequence[str] = ()) -> None:
        self._allowed = [compile_pattern(pattern) for pattern in allowed]
        self.refusal = lru_cache(maxsize=4096)(self._refusal)

    def _refusal(self, key: Key) -> str | None:
        if key in BOOKKEEPING or key in (GATE, EVICTING):
            return "capi-sync's own bookkeeping cannot be written by a policy"
        name = key.name.rpartition(":")[0] if key.type == "taint" else key.name
        domain = f"{name.partition('/')[0]}/"
        for owner, names in (*_EVERYWHERE.items(), *_PROTECTED[key.type].items()):
            if name in names or domain in names:
                if any(pattern.search(name) for pattern in self._allowed):
                    return None
                return f"{owner} owns this key. Use another, or admit it with --allow-keys"
        return None
