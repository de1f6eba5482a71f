"""Counts every label and taint of a fleet: where it is, who writes it, and who needs it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from capi_sync.api.core import Node
from capi_sync.api.managed_fields import UNKNOWN_MANAGERS
from capi_sync.api.text import count
from capi_sync.decision.keys import DOMAIN, OUR_MANAGERS, Key, owners_of
from capi_sync.decision.ledger import Ledger, read_ledger
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.decision.stock import synced_by_stock
from capi_sync.impact.known_keys import what_acts_on
from capi_sync.operations.reader import Unreached, Visit
from capi_sync.operations.stock.needs import User, named_by, unmet, users_by_constraints
from capi_sync.operations.stock.nodes import POOL_LABELS, Pool, keys_on, owners_in, pool_of

STOCK = "Cluster API"
_COMPONENTS = "kubelet", "kubeadm", "controller-manager", "cloud-node-manager"
"""The ends of their field managers' names, as in `aws-cloud-controller-manager`."""
_OLD_TOPOLOGY = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"


class PoolValue(NamedTuple):
    value: str
    cluster: str
    pool: str
    nodes: int


class UnevenPool(NamedTuple):
    cluster: str
    pool: str
    nodes: int
    """Those that have the key."""
    of: int


@dataclass
class KeyFacts:
    key: Key
    values: Counter[str] = field(default_factory=Counter)
    """With how many Nodes have each."""
    clusters: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    managers: set[str] = field(default_factory=set)
    used_by: set[User] = field(default_factory=set)
    may_be_used: bool = False
    """It is in a cluster whose workloads could not all be read."""
    unmanaged: bool = False
    """On some Node, neither we nor Cluster API nor a component of Kubernetes writes it."""
    uneven: list[UnevenPool] = field(default_factory=list)
    pools: list[PoolValue] = field(default_factory=list)

    @property
    def nodes(self) -> int:
        return self.values.total()

    @property
    def needed_by(self) -> str:
        """What needs it even if no workload names it."""
        if refusal := ProtectedKeys().refusal(self.key):
            owner, owns, _ = refusal.partition(" owns ")
            return owner if owns else "capi-sync"
        if self.key.type == "label" and self.key.name in POOL_LABELS:
            return "the pool's provider"
        if self.key.type == "label" and self.key.name in _OLD_TOPOLOGY:
            return "Kubernetes"
        return what_acts_on(self.key)

    @property
    def unused(self) -> bool:
        return not (self.used_by or self.may_be_used or self.needed_by)


class _Facts(dict[Key, KeyFacts]):
    def __missing__(self, key: Key) -> KeyFacts:
        return self.setdefault(key, KeyFacts(key))


class Census:
    def __init__(self, in_detail: Callable[[Key], bool]) -> None:
        """For the keys that are wanted `in_detail`, it also keeps each value's pools."""
        self.keys, self.missing = _Facts(), _Facts()
        self.incomplete: list[Unreached] = []
        """The clusters of which some Nodes or workloads could not be read."""
        self.clusters = self.nodes = 0
        self._in_detail, self._protected = in_detail, ProtectedKeys()

    async def add(self, visit: Visit) -> None:
        name, pods = str(visit.cluster.key), await visit.read_pods()
        present = self._add_nodes(visit)
        labels = {key.name: values for key, values in present.items() if key.type == "label"}
        for constraints, users in users_by_constraints(name, pods):
            for key in named_by(constraints):
                self.keys[key].used_by |= users
            for label, value in unmet(constraints, labels):
                facts = self.missing[Key("label", label)]
                facts.values.update({} if value is None else {value: 0})
                facts.clusters.add(name)
                facts.used_by |= users
        for label, volume in (pods.volume_labels or {}).items():
            self.keys[Key("label", label)].used_by.add(User(name, "", "PersistentVolume", volume))
        for runtime_class, constraints in (pods.runtime_classes or {}).items():
            for key in named_by(constraints):
                self.keys[key].used_by.add(User(name, "", "RuntimeClass", runtime_class))
        for policy in visit.fleet.policies.selecting(visit.cluster):
            user = User(
                name, policy.object.metadata.namespace, "NodeLabelPolicy", policy.object.key.name
            )
            for each in policy.spec.node_selector.requirements if policy.spec.node_selector else ():
                self.keys[Key("label", each.key)].used_by.add(user)

        unread = list(pods.unread) if pods.fit_unread or not pods.of_every_node else []
        if pods.volume_labels is None and not unread:
            unread.append("its PersistentVolumes could not be listed")
        if pods.runtime_classes is None and not unread:
            unread.append("its RuntimeClasses could not be listed")
        for key in present if unread else ():
            self.keys[key].may_be_used = True
        if flawed := len(visit.workload.nodes.quarantined):
            unread.append(f"{count(flawed, 'Node')} cannot be parsed")
        self.incomplete += [Unreached(visit.cluster.key, "; ".join(unread))] if unread else []
        self.clusters += 1

    def _add_nodes(self, visit: Visit) -> dict[Key, set[str]]:
        """Return the cluster's keys, with their values."""
        name, sizes = str(visit.cluster.key), Counter[Pool | None]()
        found = Counter[tuple[Key, Pool | None, str]]()
        for node in visit.workload.nodes:
            pool, ledger = pool_of(node, *owners_in(visit, node)), read_ledger(node)
            sizes[pool] += 1
            for key, value in keys_on(node):
                found[key, pool, value] += 1
                self._add_writers(self.keys[key], node, ledger)
        self.nodes += sizes.total()

        present, in_pool = defaultdict[Key, set[str]](set), Counter[tuple[Key, Pool | None]]()
        for (key, pool, value), nodes in found.items():
            present[key].add(value)
            in_pool[key, pool] += nodes
            self.keys[key].values[value] += nodes
            self.keys[key].clusters.add(name)
            if self._in_detail(key):
                self.keys[key].pools.append(PoolValue(value, name, str(pool or ""), nodes))
        for (key, pool), nodes in in_pool.items():
            # Kubernetes' own taints come and go.
            if pool and nodes < sizes[pool] and not self._protected.refusal(key):
                self.keys[key].uneven.append(UnevenPool(name, str(pool), nodes, sizes[pool]))
        return present

    def _add_writers(self, facts: KeyFacts, node: Node, ledger: Ledger) -> None:
        key = facts.key
        sources = list(sources_of(node, ledger, key))
        reserved = bool(self._protected.refusal(key)) or key.name.startswith(f"{DOMAIN}/")
        managers = {each.manager for each in owners_of(node, key)} - UNKNOWN_MANAGERS
        if key.type == "taint":
            # A Node's taints have one owner between them, which says little about any one.
            managers = set() if sources or reserved else managers - OUR_MANAGERS
            managers = {e for e in managers if e == "kubelet" or not e.endswith(_COMPONENTS)}
        facts.sources.update(sources)
        facts.managers |= managers
        facts.unmanaged |= not (
            sources or reserved or any(e.endswith(_COMPONENTS) for e in managers)
        )


def shared_name(source: str) -> str:
    """Each Node has its own Machine, and thousands of names would say nothing."""
    return "Machine" if source.startswith("Machine/") else source


def sources_of(node: Node, ledger: Ledger, key: Key) -> Iterator[str]:
    """Yield what keeps the key on the Node."""
    once = (name for name, keys in ledger.once.items() if key in keys)
    yield from map(shared_name, filter(None, (ledger.claims.get(key), *once)))
    if synced_by_stock(node, key):
        yield STOCK
