"""What a budget allows, whether it was written as a NodeChangeBudget or as a policy's `rollout`.

`rule_of` is the only place that decides by the kind. Everything else reads the rule's fields.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from capi_sync.api.budget import BUILT_IN, DEFAULT_COUNTS, NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.duration import parse_duration
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy, PolicySpec, Rollout
from capi_sync.api.selector import LabelSelector
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import PAUSED_ANNOTATION
from capi_sync.disruption.changes import DELETED

DEFAULT_INTERVAL = "1m"
LAST_STAGE = "the rest"

Guard = NodeLabelPolicy | NodeChangeBudget
"""An object that carries a budget."""


class Amount(NamedTuple):
    """A number of Nodes, or a percentage such as `10%`."""

    value: int | str
    rounds_up: bool = True

    def of(self, nodes: int) -> int:
        if isinstance(self.value, int):
            return self.value
        hundredths = int(self.value.removesuffix("%")) * nodes
        return -(-hundredths // 100) if self.rounds_up else hundredths // 100


class Scope(NamedTuple):
    """The Clusters that a policy or a budget selects."""

    selector: LabelSelector
    namespace: str
    """Empty for every namespace."""

    def selects(self, cluster: Cluster) -> bool:
        near = self.namespace in ("", cluster.metadata.namespace)
        return near and self.selector.unmet(cluster.selectable_labels) is None


class StageRule(NamedTuple):
    name: str
    selector: LabelSelector
    soak: float


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    """What the Nodes' records call it, such as `NodeChangeBudget/fleet/prod`."""
    key: ObjectKey
    spec: str
    """A digest of the object's spec. An approval is for one spec."""
    version: str
    """A digest of what a policy asks of the Nodes. When that changes, it has been edited."""
    acts: bool
    """A policy that is paused or a dry run changes nothing, so none of its specs is let through."""
    reaches_all: bool
    """It is in the system namespace, and so may concern the Clusters of any other."""
    limit: Amount | None
    max_stranded: int | None
    batch: Amount | None
    interval: float
    counts: frozenset[str]
    """The kinds of change that count against it. None do if it has no limit and no batches."""
    source: str
    """The source whose keys it guards in every cluster. Its percentages are of that one's Nodes."""
    scope: Scope | None
    """The Clusters in which it guards every key."""
    built_in: bool
    paused: bool
    deleted: bool
    stages: tuple[StageRule, ...] = ()
    health_timeout: float | None = None

    @property
    def can_hold(self) -> bool:
        return self.limit is not None or self.max_stranded is not None

    @property
    def has_a_say(self) -> bool:
        return bool(self.counts or self.stages) or self.can_hold or self.paused

    @property
    def judges_pods(self) -> bool:
        return "PodsHarmed" in self.counts or self.max_stranded is not None

    def stage_name(self, place: int) -> str:
        return self.stages[place].name if place < len(self.stages) else LAST_STAGE

    def reaches(self, cluster: ObjectKey) -> bool:
        return self.reaches_all or cluster.namespace == self.key.namespace


def rule_of(obj: Guard, system_namespace: str) -> Rule:
    name, reaches_all = source_name(obj), obj.metadata.namespace == system_namespace
    deleted = obj.metadata.deletion_timestamp is not None
    if isinstance(obj, NodeChangeBudget):
        limit, batch = obj.spec.max_disrupted_nodes, obj.spec.batch_size
        interval, counts = obj.spec.interval, obj.spec.counts
        stranded, source, version = obj.spec.max_stranded_workloads, "", ""
        scope: Scope | None = scope_of(obj, reaches_all)
        stages, timeout = obj.spec.stages, obj.spec.health_timeout
        # Release 507a6e2 filled in these five, and its approvals are for a digest without them.
        spec = _digest(obj.spec, {"counts"} if counts == DEFAULT_COUNTS[:5] else set())
    else:
        rollout = obj.spec.rollout or Rollout()
        limit, batch = rollout.max_disrupted_nodes, rollout.batch_size
        interval, counts = rollout.interval, DEFAULT_COUNTS
        stranded, source, version = None, name, DELETED if deleted else version_of(obj.spec)
        stages, timeout = (), None
        scope, spec = None, _digest(obj.spec, set())
    return Rule(
        name=name,
        key=obj.key,
        spec=spec,
        version=version,
        acts=isinstance(obj, NodeLabelPolicy) and obj.spec.mode == "Enforce",
        reaches_all=reaches_all,
        limit=None if limit is None else Amount(limit, rounds_up=not source),
        max_stranded=stranded,
        batch=None if batch is None else Amount(batch),
        interval=parse_duration(interval or DEFAULT_INTERVAL) if batch else 0,
        counts=frozenset(() if limit is None and batch is None else counts),
        source=source,
        scope=scope,
        built_in=not source and obj.key == (system_namespace, BUILT_IN),
        paused=PAUSED_ANNOTATION in obj.metadata.annotations,
        deleted=deleted,
        stages=tuple(
            StageRule(each.name, each.cluster_selector, parse_duration(each.soak or "0"))
            for each in stages
        ),
        health_timeout=parse_duration(timeout) if timeout else None,
    )


def version_of(spec: PolicySpec) -> str:
    return _digest(spec, {"rollout"})


def scope_of(obj: Guard, reaches_all: bool) -> Scope:
    namespace = "" if obj.spec.all_namespaces and reaches_all else obj.metadata.namespace
    return Scope(obj.spec.cluster_selector, namespace)


def _digest(spec: BaseModel, without: set[str]) -> str:
    # Without defaults, so that a file and the stored object agree, in later releases too.
    fields = spec.model_dump(mode="json", exclude_defaults=True, exclude=without)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
