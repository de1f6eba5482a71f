"""Folds a cluster's Pods into groups as they are listed, so that no Pod has to be kept.

Objects must be added in this order: PodDisruptionBudgets, Pods, the `WORKLOAD_KINDS`, and then
RuntimeClasses, claims and volumes. Each step keeps only what the earlier ones have asked for.
"""

import sys
from collections import defaultdict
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
    PodDisruptionBudget,
    PodSpec,
    ReplicaSet,
    RuntimeClass,
    StatefulSet,
    Workload,
)
from capi_sync.impact.pods import ClusterPods, Constraints, PodGroup, Requests, Template

WORKLOAD_KINDS: tuple[type[Workload], ...] = (
    *(DaemonSet, ReplicaSet, Job),
    *(StatefulSet, Deployment, CronJob),
)
"""Each comes before the kinds that usually own it."""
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
    requests: Requests
    budgets: tuple[str, ...] = ()
    static: bool = False


class _Next(NamedTuple):
    """A workload's next Pod."""

    pod: _Alike
    runtime_class: str
    suspended: bool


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
    def __init__(self) -> None:
        self._constraints: list[Constraints] = []
        self._places: dict[str, int] = {}
        self._nodes: defaultdict[_Alike, list[str]] = defaultdict(list)
        self._next: list[_Next] = []
        self._owners: dict[_Name, _Name | None] = {}
        self._budgets = defaultdict[tuple[str, ...], list[PodDisruptionBudget]](list)
        """By namespace and one label that they ask for, so that a Pod need not try them all."""
        self.runtime_classes: dict[str, PodSpec | None] = {}
        """Those that templates name. A Pod has its class's constraints already."""
        self._scheduling: dict[str, Constraints] = {}
        self.claims: dict[ObjectKey, str] = {}
        """The claims that Pods use, each with its volume."""
        self.volumes: dict[str, NodeTerms | None] = {}
        self.volume_labels: dict[str, str] = {}
        """Those that the other volumes need, each with one of them."""
        self._last: tuple[str, int, Requests] = "", 0, ()
        self._used = 0

    def add_budget(self, budget: PodDisruptionBudget) -> None:
        self._charge(_PER_ENTRY + _PER_CHARACTER * len(budget.model_dump_json()))
        labels = budget.selector.match_labels.items() if budget.selector else ()
        self._budgets[budget.metadata.namespace, *min(labels, default=())].append(budget)

    def add_pod(self, pod: Pod) -> None:
        self._charge(_PER_POD + len(pod.spec.node_name))
        if pod.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp:
            return
        owner, spec, node = _owner_of(pod) or _name_of(pod), pod.spec, pod.spec.node_name
        if _is_daemon_set(owner) and (pinned := _pinned_to(spec)):
            # Without the Node's name in them, all Pods of a DaemonSet have the same constraints.
            spec, node = spec.model_copy(update={"node_affinity": None}), node or pinned
        claims = tuple(each.claim for each in spec.volumes if each.claim)
        alike = self._alike(owner, spec, claims)
        alike = alike._replace(budgets=self._covering(pod), static=pod.mirror is not None)
        if alike not in self._nodes:
            self._keep(alike)
        self._nodes[alike].append(sys.intern(node))

    def add_workload(self, obj: Workload) -> None:
        self._charge(_PER_POD)
        name = _name_of(obj)
        if obj.may_make_pods:
            self._keep(pod := self._alike(name, obj.pod, obj.claims))
            runtime_class = obj.pod.runtime_class_name
            self._next.append(_Next(pod, runtime_class, isinstance(obj, CronJob) and obj.suspend))
            self.runtime_classes |= {runtime_class: None} if runtime_class else {}
        if name in self._owners and (owner := _owner_of(obj)):
            self._charge(len("".join(owner)))
            self._owners[name] = owner
            self._owners.setdefault(owner, None)

    def add_runtime_class(self, obj: RuntimeClass) -> None:
        self._charge(_PER_CHARACTER * len(obj.model_dump_json()))
        self._scheduling[obj.metadata.name] = _constraints(obj.scheduling, ())
        if obj.metadata.name in self.runtime_classes:
            self.runtime_classes[obj.metadata.name] = obj.scheduling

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
        else:
            for term in volume.node_affinity or ():
                for key in {
                    each.key for each in term.match_expressions
                } - self.volume_labels.keys():
                    self._charge(_PER_POD + len(key + volume.metadata.name))
                    self.volume_labels[key] = volume.metadata.name

    def result(self) -> ClusterPods:
        nodes: defaultdict[tuple[_Alike, str], list[str]] = defaultdict(list)
        for alike, names in self._nodes.items():
            nodes[self._whole(alike)] += names
        groups = [
            PodGroup(
                namespace=each.owner.namespace,
                kind=each.owner.kind,
                name=each.owner.name,
                constraints=each.constraints,
                nodes=tuple(names),
                daemon_set=daemon_set,
                requests=each.requests,
                disruption_budgets=each.budgets,
                static=each.static,
            )
            for (each, daemon_set), names in nodes.items()
        ]
        upcoming = dict.fromkeys(
            (*self._whole(each.pod, self.runtime_classes.get(each.runtime_class)), each.suspended)
            for each in self._next
        )
        templates = [
            Template(
                namespace=each.owner.namespace,
                kind=each.owner.kind,
                name=each.owner.name,
                constraints=each.constraints,
                daemon_set=daemon_set,
                requests=each.requests,
                suspended=suspended,
            )
            for each, daemon_set, suspended in upcoming
        ]
        return ClusterPods(
            self._constraints,
            groups,
            templates,
            volume_labels=self.volume_labels,
            runtime_classes=self._scheduling,
        )

    def _alike(self, owner: _Name, spec: PodSpec, claims: tuple[str, ...]) -> _Alike:
        # Pods are listed by name, so a workload's come one after the other.
        text = spec.model_dump_json(exclude={"node_name", "volumes"})
        if text != self._last[0]:
            requests = tuple(sorted(spec.requests().items()))
            self._last = text, self._place(_constraints(spec, requests)), requests
        return _Alike(owner, self._last[1], claims, self._last[2])

    def _keep(self, alike: _Alike) -> None:
        texts = "".join(alike.owner), *alike.claims, *alike.budgets, *(n for n, _ in alike.requests)
        self._charge(_PER_ENTRY + sum(_PER_POD + len(each) for each in texts))
        self._owners.setdefault(alike.owner, None)
        for claim in alike.claims:
            self.claims.setdefault(ObjectKey(alike.owner.namespace, claim), "")

    def _covering(self, pod: Pod) -> tuple[str, ...]:
        if not self._budgets:
            return ()
        keys = ((pod.metadata.namespace, *label) for label in ((), *pod.labels.items()))
        found = (each for key in keys for each in self._budgets.get(key, ()))
        return tuple(sorted(each.metadata.name for each in found if each.covers(pod.labels)))

    def _whole(self, alike: _Alike, runtime: PodSpec | None = None) -> tuple[_Alike, str]:
        """Return it under its top owner and with all its constraints, and its DaemonSet's name."""
        owner, place = alike.owner, alike.constraints
        own, more = self._constraints[place], dict[str, object]()
        bound = (self.claims[ObjectKey(owner.namespace, claim)] for claim in alike.claims)
        if terms := tuple(each for each in map(self.volumes.get, bound) if each is not None):
            more["volumes"] = terms
        if runtime:
            more["node_selector"] = tuple(
                sorted({*own.node_selector, *runtime.node_selector.items()})
            )
            more["tolerations"] = own.tolerations + runtime.tolerations
        if more:  # Its parts are charged already.
            place = self._place(own.model_copy(update=more), per_character=2)
        whole = alike._replace(owner=self._top(owner), constraints=place, claims=())
        return whole, owner.name if _is_daemon_set(owner) else ""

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


def _constraints(spec: PodSpec, requests: Requests) -> Constraints:
    return Constraints(
        node_selector=tuple(sorted(spec.node_selector.items())),
        node_affinity=spec.node_affinity,
        tolerations=spec.tolerations,
        topology_keys=spec.topology_keys(),
        resources=tuple(name for name, _ in requests if "/" in name),
        other_labels=tuple(sorted(spec.other_labels())),
    )


def _pinned_to(spec: PodSpec) -> str:
    """Return the Node for which the DaemonSet controller made this Pod."""
    terms = spec.node_affinity or ()
    if len(terms) == 1 and not terms[0].match_expressions and len(terms[0].match_fields) == 1:
        [field] = terms[0].match_fields
        if field.operator == "In" and len(field.values) == 1:
            return field.values[0]
    return ""
