"""Folds a cluster's Pods into groups as they are listed, so that no Pod has to be kept."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from capi_sync.api.meta import ObjectKey
from capi_sync.api.pods import (
    CronJob,
    DaemonSet,
    Deployment,
    Job,
    NodeTerms,
    Owned,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodSpec,
    ReplicaSet,
    StatefulSet,
)
from capi_sync.impact.pods import ClusterPods, Constraints, DaemonSetTemplate, PodGroup

OWNER_KINDS: tuple[type[Owned], ...] = ReplicaSet, Job, StatefulSet, Deployment, CronJob
"""The owners that are followed upwards, each before the kinds that usually own it."""
MAX_BYTES = 256 * 2**20
"""Of one cluster's groups, by estimate."""

_PER_POD, _PER_ENTRY, _PER_CHARACTER = 200, 600, 20
_DEEPEST_OWNER = 8


class TooManyPods(Exception):
    pass


class _Name(NamedTuple):
    namespace: str
    group: str
    kind: str
    name: str


class _Alike(NamedTuple):
    owner: _Name
    constraints: int
    claims: tuple[str, ...]


def _name_of(obj: Owned) -> _Name:
    return _Name(obj.metadata.namespace, obj.resource.group, obj.resource.kind, obj.metadata.name)


def _owner_of(obj: Owned) -> _Name | None:
    if (owner := obj.metadata.owner) is None:
        return None
    return _Name(
        obj.metadata.namespace, owner.api_version.rpartition("/")[0], owner.kind, owner.name
    )


def _is_daemon_set(owner: _Name) -> bool:
    return (owner.group, owner.kind) == (DaemonSet.resource.group, DaemonSet.resource.kind)


class Grouping:
    """Add the Pods first. Of claims, volumes and owners it keeps only those that Pods need."""

    def __init__(self) -> None:
        self._constraints: list[Constraints] = []
        self._places: dict[str, int] = {}
        self._nodes: defaultdict[_Alike, list[str]] = defaultdict(list)
        self._daemon_sets: list[DaemonSetTemplate] = []
        self._owners: dict[_Name, _Name | None] = {}
        self.claims: dict[ObjectKey, str] = {}
        """The claims that Pods use, each with its volume."""
        self.volumes: dict[str, NodeTerms | None] = {}
        self._used = 0

    def add_pod(self, pod: Pod) -> None:
        self._charge(_PER_POD + len(pod.spec.node_name))
        ended = pod.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp
        if ended or pod.mirror is not None:
            return
        owner, spec, node = _owner_of(pod) or _name_of(pod), pod.spec, pod.spec.node_name
        if _is_daemon_set(owner) and (pinned := _pinned_to(spec)):
            # Without the Node's name in them, all Pods of a DaemonSet have the same constraints.
            spec, node = spec.model_copy(update={"node_affinity": None}), node or pinned
        claims = tuple(each.claim for each in spec.volumes if each.claim)
        alike = _Alike(owner, self._place(_constraints(spec)), claims)
        if alike not in self._nodes:
            self._charge(sum(_PER_ENTRY + len(each) for each in ("".join(owner), *claims)))
            self._owners.setdefault(owner, None)
            for claim in claims:
                self.claims.setdefault(ObjectKey(owner.namespace, claim), "")
        self._nodes[alike].append(sys.intern(node))

    def add_daemon_set(self, obj: DaemonSet) -> None:
        self._charge(_PER_ENTRY + len(str(obj.key)))
        place = self._place(_constraints(obj.pod))
        self._daemon_sets.append(DaemonSetTemplate(**obj.key._asdict(), constraints=place))
        self._owners.setdefault(_name_of(obj), None)
        self.add_owner(obj)

    def add_claim(self, claim: PersistentVolumeClaim) -> None:
        self._charge(_PER_POD)
        if claim.volume and claim.key in self.claims:
            self._charge(len(claim.volume))
            self.claims[claim.key] = claim.volume
            self.volumes.setdefault(claim.volume, None)

    def add_volume(self, volume: PersistentVolume) -> None:
        self._charge(_PER_POD)
        if volume.node_affinity is not None and volume.metadata.name in self.volumes:
            # Volumes of one zone share their terms.
            place = self._place(Constraints(node_affinity=volume.node_affinity))
            self.volumes[volume.metadata.name] = self._constraints[place].node_affinity

    def owner_kinds(self) -> Iterator[type[Owned]]:
        """Yield each kind that owns something, by what has been added when its turn comes."""
        for model in OWNER_KINDS:
            kind = model.resource.group, model.resource.kind
            if any((each.group, each.kind) == kind for each in self._owners):
                yield model

    def add_owner(self, obj: Owned) -> None:
        self._charge(_PER_POD)
        if (name := _name_of(obj)) in self._owners and (owner := _owner_of(obj)):
            self._charge(len("".join(owner)))
            self._owners[name] = owner
            self._owners.setdefault(owner, None)

    def result(self, unread: list[str]) -> ClusterPods:
        nodes: defaultdict[tuple[_Name, int, str], list[str]] = defaultdict(list)
        for (owner, place, claims), names in self._nodes.items():
            bound = (self.claims[ObjectKey(owner.namespace, claim)] for claim in claims)
            terms = tuple(each for each in map(self.volumes.get, bound) if each is not None)
            if terms:
                whole = self._constraints[place].model_copy(update={"volumes": terms})
                place = self._place(whole, per_character=2)  # Its parts are charged already.
            nodes[self._top(owner), place, owner.name if _is_daemon_set(owner) else ""] += names
        groups = [
            PodGroup(
                namespace=top.namespace,
                kind=top.kind,
                name=top.name,
                constraints=place,
                nodes=tuple(names),
                daemon_set=daemon_set,
            )
            for (top, place, daemon_set), names in nodes.items()
        ]
        return ClusterPods(self._constraints, groups, self._daemon_sets, unread)

    def _top(self, name: _Name) -> _Name:
        for _ in range(_DEEPEST_OWNER):  # Nothing keeps two objects from owning each other.
            name = self._owners.get(name) or name
        return name

    def _place(self, constraints: Constraints, per_character: int = _PER_CHARACTER) -> int:
        text = constraints.model_dump_json(exclude_defaults=True)
        if text not in self._places:
            self._charge(_PER_ENTRY + per_character * len(text))
            self._places[text] = len(self._constraints)
            self._constraints.append(constraints)
        return self._places[text]

    def _charge(self, size: int) -> None:
        self._used += size
        if self._used > MAX_BYTES:
            raise TooManyPods(f"its Pods take more than {MAX_BYTES >> 20} MiB of memory")


def _constraints(spec: PodSpec) -> Constraints:
    spread = spec.topology_spread_constraints
    return Constraints(
        node_selector=tuple(sorted(spec.node_selector.items())),
        node_affinity=spec.node_affinity,
        tolerations=spec.tolerations,
        topology_keys=tuple(
            each.topology_key for each in spread if each.when_unsatisfiable == "DoNotSchedule"
        ),
    )


def _pinned_to(spec: PodSpec) -> str:
    """Return the Node for which the DaemonSet controller made this Pod."""
    terms = spec.node_affinity or ()
    if len(terms) == 1 and not terms[0].match_expressions and len(terms[0].match_fields) == 1:
        [field] = terms[0].match_fields
        if field.operator == "In" and len(field.values) == 1:
            return field.values[0]
    return ""
