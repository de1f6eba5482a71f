"""Keys that look as if they were meant to reach a Node, and will not."""

from difflib import SequenceMatcher
from functools import lru_cache

from capi_sync.decision.keys import KeyType

_DOMAINS: dict[str, tuple[str, ...]] = {
    "label": ("node-role.kubernetes.io", "node-restriction.kubernetes.io", "node.cluster.x-k8s.io"),
    "annotation": ("node.cluster.x-k8s.io",),
}
# Real domains that are as close to a managed one as a typo is.
_GENUINE = ("cluster.x-k8s.io", "node.kubernetes.io", "kubernetes.io")
_SIMILARITY = 0.9


@lru_cache(maxsize=4096)
def meant_domain(key_type: KeyType, key: str) -> str | None:
    """Return the managed domain that an unmanaged key's domain just misses."""
    domain = key.partition("/")[0].lower()
    if domain in _GENUINE or len(domain) > 253:
        return None
    # Cluster API's providers have domains such as `aws.cluster.x-k8s.io`.
    provider, _, parent = domain.partition(".")
    if parent == "cluster.x-k8s.io" and _similarity(provider, "node") < 0.7:
        return None
    spellings = {domain, domain.replace("x-k8s.io", "k8s.io").replace("k8s.io", "kubernetes.io")}
    spellings.add(domain.replace("kubernetes.io", "x-k8s.io"))
    for managed in _DOMAINS[key_type]:
        if (
            domain.endswith(f".{managed}")
            or domain.startswith(f"{managed}.")
            or any(_similarity(each, managed) >= _SIMILARITY for each in spellings)
        ):
            return managed
    return None


def _similarity(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
