"""Whether two policies can want different values for one key of one Node."""

from itertools import chain

from capi_sync.api.selector import LabelSelector, Requirement
from capi_sync.decision.keys import Key
from capi_sync.sources.policy.prepared import Policy


def contested_keys(one: Policy, other: Policy) -> list[Key]:
    """Return the keys that one of them names and the other may set to something else."""
    apart = one.object.metadata.namespace != other.object.metadata.namespace
    if apart and not (one.fleet_wide or other.fleet_wide):
        return []
    ours, theirs = _named(one), _named(other)
    keys = {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}
    keys.update(key for key in ours.keys() - theirs.keys() if propagates(other, key))
    keys.update(key for key in theirs.keys() - ours.keys() if propagates(one, key))
    if not keys or any(
        disjoint(getattr(one.spec, name), getattr(other.spec, name))
        for name in ("cluster_selector", "machine_selector", "node_selector")
    ):
        return []
    return sorted(keys)


def disjoint(one: LabelSelector | None, other: LabelSelector | None) -> bool:
    """Whether no set of labels can match both."""
    by_key: dict[str, list[Requirement]] = {}
    for requirement in chain(*(each.requirements for each in (one, other) if each)):
        by_key.setdefault(requirement.key, []).append(requirement)
    return not all(map(_satisfiable, by_key.values()))


def _satisfiable(requirements: list[Requirement]) -> bool:
    if not any(each.wanted for each in requirements):
        return True
    if any(each.values is None and not each.wanted for each in requirements):
        return False
    allowed = [each.values for each in requirements if each.wanted and each.values]
    refused = [each.values for each in requirements if not each.wanted and each.values]
    return not allowed or bool(frozenset.intersection(*allowed).difference(*refused))


def _named(policy: Policy) -> dict[Key, object]:
    read = {Key("label", label.key): label for label in policy.spec.labels_from}
    return {**read, **policy.fixed}


def propagates(policy: Policy, key: Key) -> bool:
    if (propagate := policy.spec.propagate) is None or key.type == "taint":
        return False
    prefixes = propagate.label_prefixes if key.type == "label" else propagate.annotation_prefixes
    return key.name.startswith(prefixes)
