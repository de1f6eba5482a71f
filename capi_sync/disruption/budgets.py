"""All of a fleet's budgets, and which of them a change counts against.

Every policy is a budget too, even one with no `rollout`. While some budgets cannot be read, their
namespace is *closed*: a stand-in named `CLOSED` guards its clusters, and lets nothing through.
The manager and the commands both keep one `Budgets`, and only the manager has queues beside it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.lease import MAIN, shard_of
from capi_sync.api.meta import ObjectKey
from capi_sync.api.store import Store
from capi_sync.decision.evidence import Mark
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.node_plan import NodePlan
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import Disruption, disruptions, holding
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.marks import ANY_BUDGET
from capi_sync.disruption.rule import Guard, rule_of

CLOSED = "budgets that cannot be read"
YOUTH = 600.0
"""For so many seconds a Node may be new to a source, whose first keys then do not count."""

Counted = Mapping[Disruption, Sequence[str]]
"""A Node's changes that count, each with the names of its budgets."""


class Sighting(NamedTuple):
    """How this process first saw a Node."""

    at: float
    joining: bool = False


class Budgets:
    def __init__(self, system_namespace: str, clusters: Store[Cluster], shard: str | None) -> None:
        """`clusters` has those of every shard. Without a `shard`, this process stands for all."""
        self.clusters, self.shard = clusters, shard
        self._system_namespace = system_namespace
        self._all: dict[str, Budget] = {}
        self._closed: Mapping[str, str] = {}
        self._guarding: dict[ObjectKey, tuple[Cluster, list[Budget]]] = {}

    def __iter__(self) -> Iterator[Budget]:
        return iter(self._all.values())

    def __getitem__(self, name: str) -> Budget:
        return self._all[name]

    def get(self, name: str) -> Budget | None:
        return self._all.get(name)

    def owns(self, cluster: str) -> bool:
        """Whether this process writes the cluster's entries. The main one has the absent ones."""
        found = self.clusters.get(cluster_key(cluster))
        return self.shard in (None, shard_of(found) if found else MAIN)

    def update(self, obj: Guard, now: float) -> Budget:
        budget = self._all.get(source_name(obj))
        names = (str(each.key) for each in self.clusters)
        if budget and budget.object.metadata.uid != obj.metadata.uid:
            budget = None
        if budget and budget.object.spec == obj.spec:
            rule = budget.rule
        else:
            rule = rule_of(obj, self._system_namespace)
            self._guarding.clear()
        if budget is None:
            served = (str(each.key) for each in self.clusters if self.owns(str(each.key)))
            local = f"{self._system_namespace}/local"
            budget = self._all[rule.name] = Budget(obj, rule, [*served, local], now)
        budget.update(obj, rule, self.owns, names, now)
        return budget

    def remove(self, name: str) -> Budget | None:
        self._guarding.clear()
        return self._all.pop(name, None)

    def close(self, reasons: Mapping[str, str]) -> bool:
        """Say, by namespace, why its budgets are not known. Return whether that is news."""
        known, self._closed = self._closed, reasons
        return known != reasons

    def closed(self, cluster: ObjectKey) -> str:
        return self._closed.get(self._system_namespace) or self._closed.get(cluster.namespace, "")

    def guarding(self, cluster: Cluster) -> list[Budget]:
        """Return the budgets that guard every key of a cluster."""
        known = self._guarding.get(cluster.key)
        if known is None or known[0] is not cluster:
            found = sorted((each for each in self if each.guards(cluster)), key=lambda b: b.name)
            known = self._guarding[cluster.key] = cluster, found
        return known[1]

    def reconsider(self, cluster: ObjectKey) -> None:
        """Call this when a budget may have begun or ceased to guard a Cluster."""
        self._guarding.pop(cluster, None)

    def touched(self, cluster: Cluster, change: Disruption) -> list[str]:
        """A key is guarded by its holder, by whoever takes it, and by the cluster's budgets."""
        sources = map(self._all.get, dict.fromkeys((change.holder, change.source)))
        guards = [*filter(None, sources), *self.guarding(cluster)]
        names = [each.name for each in guards if change.kind in each.rule.counts]
        return [*names, CLOSED] if self.closed(cluster.key) else names

    def counted(
        self, plan: NodePlan, now: float, seen: Sighting | None = None, undone: Collection[Key] = ()
    ) -> Counted:
        """`seen` and `undone` are what only a running manager knows of the Node."""
        if not (self._all or self._closed):
            return {}
        cluster, born = plan.context.cluster, plan.context.node.metadata.creation_timestamp
        seen_at, joining = seen or Sighting(now)

        def is_held(change: Disruption) -> bool:
            guards = filter(None, map(self._all.get, self.touched(cluster, change)))
            return any(each.holds(change.change) for each in guards)

        def is_new(source: str) -> bool:
            if born is None or now - born.timestamp() >= YOUTH:
                return False
            if (budget := self._all.get(source)) is None:
                return True
            # The timestamp has whole seconds and another clock, so what we saw counts too.
            return min(seen_at, born.timestamp() + joining) > budget.spec_seen

        found = disruptions(plan.decision, is_new, is_held, undone)
        return {each: names for each in found if (names := self.touched(cluster, each))}

    def without(self, plan: NodePlan, counted: Counted, going: Collection[Disruption]) -> NodePlan:
        """Return the plan less the counted changes that are not going."""
        if not (blocked := [each for each in counted if each not in going]):
            return plan
        names = sorted({name for each in blocked for name in counted[each]})
        sources = {each.rule.source for each in map(self._all.get, names) if each} - {""}
        reason = f"waits for {' and '.join(names)}"
        return holding(plan, [d.key for d in blocked], sources, {d.key for d in going}, reason)

    def still_counts(self, name: str, mark: Mark, now: float) -> bool:
        """Whether a Node's mark still matters to the budget that it names."""
        age = now - mark.at
        if age < WINDOW:
            return True
        if name == ANY_BUDGET:
            return any(age < each.rule.interval for each in self)
        if (budget := self._all.get(name)) is None:
            return bool(self._closed)
        approved = budget.stored.approved
        return age < budget.rule.interval or (approved is not None and approved.id == mark.approval)

    def waits_for(
        self, source: str, stopped_by: Mapping[ObjectKey, Mapping[str, Collection[str]]]
    ) -> list[str]:
        """Say for which other budgets a source's changes wait, from each cluster's last review."""
        found = set()
        for cluster, by_source in stopped_by.items():
            for name in by_source.get(source, ()):
                if name == CLOSED:
                    found.add(f"the budgets to be known ({self.closed(cluster)})")
                elif name != source and (budget := self._all.get(name)):
                    found.add(f"approval of {name}" if budget.held else f"a batch of {name}")
        return sorted(found)


def cluster_key(cluster: str) -> ObjectKey:
    namespace, _, name = cluster.partition("/")
    return ObjectKey(namespace, name)
