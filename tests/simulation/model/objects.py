"""Clusters, Nodes, policies, budgets and approvals, reduced to what the promises speak of."""

import json
import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

WINDOW = 600
VERDICT_AGE = 60
"""For so long the manager may be unaware of a Pod, or of a Node that has left."""
READING_AGE = 10
SHORTEST_SOAK = 3
POOL = "node.cluster.x-k8s.io/pool"
NO_BALANCER = "node.kubernetes.io/exclude-from-external-load-balancers"
LABELS, TAINTS = (POOL, "a", NO_BALANCER), ("t:NoExecute", "s:NoSchedule")
KEYS = LABELS + TAINTS
GATE = "capi-sync.io/uninitialized:NoSchedule"
EVICTING = "capi-sync.io/evicting:NoSchedule"
DRIFT = "drift"
BUILT_IN = "NodeChangeBudget/capi-sync-system/workloads"


class Spec(NamedTuple):
    """What a policy asks for."""

    keys: tuple = ()
    role: str | None = None
    env: str | None = None
    deleted: bool = False

    def on(self, host):
        selects = self.role in (None, host.role) and self.env in (None, host.site.env)
        return dict(self.keys) if selects and not self.deleted else {}

    def giving(self, key, value):
        keys = dict(self.keys) | {key: value}
        return self._replace(keys=tuple(sorted(each for each in keys.items() if each[1])))


NO_SPEC = Spec(deleted=True)


@dataclass(eq=False)
class Approval:
    nodes: int
    spec: object
    changes: set | None
    """Each with its new value, its policy and spec, and whether it is an edit."""
    pools: set
    """Where what is no edit was shown to happen."""
    now: bool
    words: str = ""
    """Its annotation's text."""
    used: set = field(default_factory=set)


@dataclass(eq=False)
class Guard:
    """A policy, or a budget if it has no `spec`."""

    name: str
    limit: int | str | None
    batch: int | str | None
    interval: int
    spec: Spec | None = None
    priority: int = 0
    env: str | None = None
    """Of the Clusters that a budget selects."""
    stages: tuple = ()
    """Each is the name of its one Cluster, and its soak."""
    timeout: int | None = None
    paused: bool = False
    deleted_at: float | None = None
    """Of a budget."""
    since: dict = field(default_factory=dict)
    """When each of a policy's specs was first in force."""
    edited_at: float = 0
    approvals: dict = field(default_factory=dict)
    """By annotation."""
    holds: dict = field(default_factory=dict)
    """By cluster, the changes that status has said are held. None stands for all."""
    halts: dict = field(default_factory=dict)
    """The policies, each with its spec, and the keys whose change is held as unhealthy."""

    @property
    def built_in(self):
        return self.name == BUILT_IN

    @property
    def terms(self):
        """What an approval is for."""
        return self.spec and self.spec._replace(deleted=False)

    @property
    def hurries(self):
        return any(each.now for each in self.approvals.values())

    def stage_of(self, site):
        names = [name for name, _ in self.stages]
        return names.index(site.name) if site.name in names else len(names)

    def counts(self, change, harms):
        by_kind = not self.built_in and not change.startswith("LabelAdded")
        return (self.limit is not None or self.batch is not None) and (harms or by_kind)


@dataclass(eq=False)
class Site:
    """A Cluster."""

    name: str
    shard: str = ""
    env: str = "prod"
    down: bool = False
    blind: bool = False
    """Its Pods and workloads cannot be read."""
    blind_changed_at: float = -math.inf
    relabelled_at: float = -math.inf
    shaken_at: float = -math.inf
    """When its Nodes last changed in a way that needs no verdict."""
    mended_at: float = -math.inf
    """When a write last took from a Node the value on which a workload's Pods fail."""
    failed_at: float = -math.inf
    """When a write to one of its Nodes last met a fault."""
    poison: tuple | None = None
    """A key with the value that keeps a Node from being Ready."""
    workloads: list = field(default_factory=list)
    strayed_at: dict = field(default_factory=dict)
    """By budget, when a new label took the Cluster out of its selector."""


@dataclass(eq=False)
class Host:
    """A Node with its Machine. It stays the same Host when the Node is restored."""

    site: Site
    name: str
    born: float
    role: str
    pool: str | None
    group: str
    """Its MachineDeployment."""
    keys: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    has_machine: bool = True
    leaving: bool = False
    gone: bool = False
    pods: dict = field(default_factory=dict)
    """By workload, since when its Pod has been here and has fitted."""
    fitted_at: dict = field(default_factory=dict)
    """By workload, when a write last made the Node fit it."""
    written: dict = field(default_factory=dict)
    """The value that the manager last gave each key."""
    arriving: bool = True
    first: set = field(default_factory=set)
    """The keys, with their values, that it was to get only because it had joined."""
    undone: set = field(default_factory=set)
    """What admission took out of a disruptive write, although the Node's evidence names it."""
    unproven: set = field(default_factory=set)
    """Those of them that only a process that has since ended knew about."""

    @property
    def gated(self):
        return GATE in self.keys

    @property
    def ready(self):
        return self.site.poison not in self.keys.items()

    @property
    def in_service(self):
        return not (self.gated or self.leaving)

    def ledger(self):
        return ledger_in(self.annotations)


def ledger_in(annotations):
    return _ledger(annotations.get("capi-sync.io/applied"), annotations.get("capi-sync.io/taints"))


@cache
def _ledger(*texts):
    return {
        key: source
        for text in filter(None, texts)
        for source, fields in json.loads(text)["sources"].items()
        for keys in fields.values()
        for key in keys
    }


def change_of(key, old, new):
    if key in LABELS:
        return f"Label{'Removed' if new is None else 'Changed' if old else 'Added'} {key}"
    return f"{'TaintRemoved' if new is None else key.partition(':')[2] + 'Added'} {key}"


def of_nodes(amount, nodes):
    if isinstance(amount, str):
        return math.ceil(int(amount[:-1]) * nodes / 100)
    return math.inf if amount is None else amount
