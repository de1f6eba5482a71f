"""The keys that something other than the scheduler acts on, and what follows if they change."""

import re
from collections.abc import Callable
from typing import NamedTuple

from capi_sync.decision.keys import Key, KeyType

_Test = Callable[[str | None, str | None], bool]
"""Takes a key's old and new value, which differ."""


def _is_added(old: str | None, new: str | None) -> bool:
    # Some releases of the cloud controller ignore the value, and others let "false" back in.
    return old in (None, "0", "f", "F", "false", "False", "FALSE") and new is not None


def _was_set(old: str | None, _: str | None) -> bool:
    return old is not None


def _was_true(old: str | None, _: str | None) -> bool:
    return old == "true"


def _is_or_was_true(old: str | None, new: str | None) -> bool:
    return "true" in (old, new)


class _Known(NamedTuple):
    type: KeyType
    pattern: str
    acts: _Test | None
    """None if any change counts."""
    follows: str
    by: str
    """What acts on it."""


_KNOWN = (
    _Known(
        "label",
        r"node\.kubernetes\.io/exclude-from-external-load-balancers",
        _is_added,
        "the cloud controller takes the Node out of every load balancer",
        "the cloud controller",
    ),
    _Known(
        "label",
        r"topology\.kubernetes\.io/(zone|region)",
        _was_set,
        "volumes, topology-aware routing and the spread of Pods go by it",
        "Kubernetes",
    ),
    _Known(
        "annotation",
        r"cluster-autoscaler\.kubernetes\.io/scale-down-disabled",
        _was_true,
        "the cluster autoscaler may then remove the Node",
        "the cluster autoscaler",
    ),
    _Known(
        "annotation",
        r"karpenter\.sh/do-not-disrupt",
        _was_true,
        "Karpenter may then remove the Node",
        "Karpenter",
    ),
    _Known(
        "label",
        r"feature\.node\.kubernetes\.io/pci-(030[02]_)?10de\.present|nvidia\.com/gpu\.present",
        _is_or_was_true,
        "NVIDIA's GPU operator starts or stops its drivers",
        "NVIDIA's GPU operator",
    ),
    _Known(
        "label",
        r"nvidia\.com/gpu\.(deploy\..+|workload\.config)",
        None,
        "NVIDIA's GPU operator starts or stops its components",
        "NVIDIA's GPU operator",
    ),
    _Known(
        "label",
        r"nvidia\.com/(mig|device-plugin)\.config",
        None,
        "NVIDIA's GPU operator divides the GPUs anew, which can stop the Pods that use them",
        "NVIDIA's GPU operator",
    ),
)
_ANY = re.compile("|".join(each.pattern for each in _KNOWN))


def what_follows(key: Key, old: str | None, new: str | None) -> str:
    """Return nothing unless the change has a known effect."""
    for each in _KNOWN if old != new and _ANY.fullmatch(key.name) else ():
        if each.type == key.type and re.fullmatch(each.pattern, key.name):
            return each.follows if each.acts is None or each.acts(old, new) else ""
    return ""


def what_acts_on(key: Key) -> str:
    """Return nothing unless the key is known."""
    found = (e.by for e in _KNOWN if e.type == key.type and re.fullmatch(e.pattern, key.name))
    return next(found, "")
