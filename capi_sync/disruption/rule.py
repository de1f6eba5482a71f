"""What a budget allows, whether it was written as a NodeChangeBudget or as a policy's `rollout`.

`rule_of` is the only place that decides by the kind. Everything else reads the rule's fields.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import NamedTuple

from capi_sync.api.budget import DEFAULT_COUNTS, NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.duration import parse_duration
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy, Rollout
from capi_sync.api.selector import LabelSelector
from capi_sync.decision.evidence import digest
from capi_sync.decision.intent import source_name

DEFAULT_INTERVAL = "1m"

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
    """The Clusters in which a budget guards every key."""

    selector: LabelSelector
    namespace: str
    """Empty for every namespace."""
    digest: str

    def selects(self, cluster: Cluster) -> bool:
        near = self.namespace in ("", cluster.metadata.namespace)
        return near and self.selector.unmet(cluster.metadata.labels) is None


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    """What the Nodes' records call it, such as `NodeChangeBudget/fleet/prod`."""
    key: ObjectKey
    spec: str
    """A digest of the object's spec. An approval is for one spec."""
    reaches_all: bool
    """It is in the system namespace, and so may concern the Clusters of any other."""
    limit: Amount | None
    batch: Amount | None
    interval: float
    counts: frozenset[str]
    """The kinds of change that count against it. None do if it limits nothing."""
    source: str
    """The source whose keys it guards in every cluster. Its percentages are of that one's Nodes."""
    scope: Scope | None
    holds_everything: bool
    """Once its limit is passed it holds every change, and not only those that passed it."""
    approve_command: str

    def reaches(self, cluster: ObjectKey) -> bool:
        return self.reaches_all or cluster.namespace == self.key.namespace


def rule_of(obj: Guard, system_namespace: str) -> Rule:
    name, reaches_all = source_name(obj), obj.metadata.namespace == system_namespace
    if isinstance(obj, NodeChangeBudget):
        limit, batch = obj.spec.max_disrupted_nodes, obj.spec.batch_size
        interval, counts = obj.spec.interval, frozenset(obj.spec.counts)
        source, scope, flag = "", _scope(obj, reaches_all), "--budget "
    else:
        rollout = obj.spec.rollout or Rollout()
        limit, batch = rollout.max_disrupted_nodes, rollout.batch_size
        interval, counts = rollout.interval, frozenset(DEFAULT_COUNTS) - {"NoScheduleAdded"}
        source, scope, flag = name, None, ""
    # Without defaults, so that a file and the stored object agree, in later releases too.
    spec = json.dumps(obj.spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    return Rule(
        name=name,
        key=obj.key,
        spec=hashlib.sha256(spec.encode()).hexdigest()[:16],
        reaches_all=reaches_all,
        limit=None if limit is None else Amount(limit, rounds_up=not source),
        batch=None if batch is None else Amount(batch),
        interval=parse_duration(interval or DEFAULT_INTERVAL) if batch else 0,
        counts=frozenset() if limit is None and batch is None else counts,
        source=source,
        scope=scope,
        holds_everything=bool(source),
        approve_command=f"capi-sync approve {flag}{obj.key}",
    )


def _scope(obj: NodeChangeBudget, reaches_all: bool) -> Scope:
    fields = {"cluster_selector", "all_namespaces"}
    terms = obj.spec.model_dump(mode="json", include=fields, exclude_defaults=True)
    namespace = "" if obj.spec.all_namespaces and reaches_all else obj.metadata.namespace
    return Scope(obj.spec.cluster_selector, namespace, digest(json.dumps(terms, sort_keys=True)))
