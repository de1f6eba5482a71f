"""Which workloads name which keys, and which of their needs no Node of their cluster meets."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from capi_sync.api.pods import NodeRequirement, NodeTerms
from capi_sync.decision.keys import Key
from capi_sync.impact.pods import ClusterPods, Constraints, PodGroup, Template

_EFFECTS = "NoSchedule", "PreferNoSchedule", "NoExecute"

Labels = Mapping[str, Collection[str]]
"""The values that each label has on some Node of a cluster."""
Need = tuple[str, str | None]
"""A label, and the value that is needed. None is any, and `>9` any that is greater."""


class User(NamedTuple):
    cluster: str
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


def users_by_constraints(cluster: str, pods: ClusterPods) -> list[tuple[Constraints, set[User]]]:
    users = defaultdict[int, set[User]](set)
    workloads: list[PodGroup | Template] = [*pods.groups, *pods.templates]
    for each in workloads:
        users[each.constraints].add(User(cluster, each.namespace, each.kind, each.name))
    return [(pods.constraints[place], found) for place, found in users.items()]


def named_by(constraints: Constraints) -> set[Key]:
    """A toleration without a key tolerates every taint, and names none."""
    labels = {
        *constraints.topology_keys,
        *constraints.other_labels,
        *dict(constraints.node_selector),
    }
    for terms in (constraints.node_affinity or (), *constraints.volumes):
        labels.update(each.key for term in terms for each in term.match_expressions)
    return {Key("label", name) for name in labels} | {
        Key("taint", f"{each.key}:{effect}")
        for each in constraints.tolerations
        for effect in _EFFECTS
        if each.key and each.effect in ("", effect)
    }


def unmet(constraints: Constraints, labels: Labels) -> Iterator[Need]:
    yield from (
        each for each in constraints.node_selector if each[1] not in labels.get(each[0], ())
    )
    yield from ((key, None) for key in constraints.topology_keys if key not in labels)
    for terms in (constraints.node_affinity or (), *constraints.volumes):
        yield from _unmet_terms(terms, labels)


def _unmet_terms(terms: NodeTerms, labels: Labels) -> list[Need]:
    """One term is enough, so nothing is missing unless each lacks something."""
    lacks = [[need for e in term.match_expressions for need in _lacks(e, labels)] for term in terms]
    return [need for each in lacks for need in each] if all(lacks) else []


def _lacks(needed: NodeRequirement, labels: Labels) -> list[Need]:
    if needed.operator == "In":
        present = any(each in labels.get(needed.key, ()) for each in needed.values)
        return [] if present else [(needed.key, each) for each in needed.values]
    if needed.operator in ("Gt", "Lt"):
        greater, bounds = needed.operator == "Gt", _numbers(needed.values)
        found = _numbers(labels.get(needed.key, ()))
        met = any(e > bound if greater else e < bound for bound in bounds for e in found)
        return [] if met else [(needed.key, "<>"[greater] + "".join(needed.values))]
    return [(needed.key, None)] if needed.operator == "Exists" and needed.key not in labels else []


def _numbers(values: Collection[str]) -> list[int]:
    """To the scheduler, a value that is no whole number is neither greater nor less than any."""
    return [int(each) for each in values if re.fullmatch("[+-]?[0-9]{1,63}", each)]
