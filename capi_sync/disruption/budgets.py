"""All of a fleet's budgets, and which of them a change counts against.

Every policy is a budget too, even one with no `rollout`. The built-in budget is always here: until
it is stored and read, a stand-in has its default spec. While some budgets cannot be read, their
namespace is *closed*: a stand-in named `CLOSED` guards its clusters, and holds all that it counts.
The manager and the commands both keep one `Budgets`, and only the manager has queues beside it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from capi_sync.api.budget import DEFAULT_COUNTS, NodeChangeBudget, built_in_manifest
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.lease import MAIN, shard_of
from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.store import Store
from capi_sync.decision.context import Workload
from capi_sync.decision.evidence import Baseline, Before, Mark, digest
from capi_sync.decision.intent import source_name
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import Change, Disruption, Harm
from capi_sync.disruption.gate import WINDOW, Charge
from capi_sync.disruption.marks import ANY_BUDGET
from capi_sync.disruption.rule import Guard, rule_of
from capi_sync.disruption.stored import cluster_key

CLOSED = "budgets that cannot be read"
HEALTH_TIMEOUT = 600.0


class Budgets:
    def __init__(self, system_namespace: str, clusters: Store[Cluster], shard: str | None) -> None:
        """`clusters` has those of every shard. Without a `shard`, this process stands for all."""
        self.clusters, self.shard = clusters, shard
        self._system_namespace = system_namespace
        self._all: dict[str, Budget] = {}
        self._closed: Mapping[str, str] = {}
        self.listed = True
        self._guarding: dict[ObjectKey, tuple[Cluster, list[Budget]]] = {}
        self._staged: dict[tuple[str, int], list[str]] = {}
        self._sharded: bool | None = None
        self.name_of: Callable[[Change], str] = Change.name
        """Gives the name of a change's record."""
        self.stand_in = NodeChangeBudget.model_validate(built_in_manifest(system_namespace))
        self.update(self.stand_in, 0)

    @property
    def built_in(self) -> Budget:
        return self._all[source_name(self.stand_in)]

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

    @property
    def sharded(self) -> bool:
        if self._sharded is None:
            self._sharded = any(shard_of(each) != MAIN for each in self.clusters)
        return self._sharded

    def update(self, obj: Guard, now: float) -> Budget:
        budget = self._all.get(source_name(obj))
        names = (str(each.key) for each in self.clusters)
        if budget and budget.object.metadata.uid != obj.metadata.uid:
            budget = None
        rule = rule_of(obj, self._system_namespace)
        if rule.scope:  # Its entries also say which Clusters it guards.
            self._guarding.clear()
        if budget is None:
            served = (str(each.key) for each in self.clusters if self.owns(str(each.key)))
            local = f"{self._system_namespace}/local"
            budget = self._all[rule.name] = Budget(obj, rule, [*served, local], now, self._all)
        budget.update(obj, rule, self.owns, names, now)
        self._staged.clear()
        return budget

    def remove(self, name: str) -> Budget | None:
        self._guarding.clear()
        return self._all.pop(name, None)

    def close(self, reasons: Mapping[str, str], *, listed: bool = True) -> bool:
        """Say, by namespace, why its budgets are not known. Return whether that is news."""
        known, self._closed, self.listed = (self._closed, self.listed), reasons, listed
        return known != (reasons, listed)

    def pauses(self, cluster: Cluster) -> bool:
        return not self.listed or self.pause_on(cluster) is not None

    def pause_on(self, cluster: Cluster, sources: Iterable[str] = ()) -> Budget | None:
        """Return an object whose pause covers the cluster, or the keys of one of these sources."""
        guards = (*self.over(cluster), *filter(None, map(self._all.get, sources)))
        return next((each for each in guards if each.rule.paused), None)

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
        """Call this when a Cluster has changed, or a budget may have ceased to guard it."""
        self._guarding.pop(cluster, None)
        self._sharded = None
        self._staged.clear()

    def staged_before(self, budget: Budget, stage: int) -> list[str]:
        """Return the Clusters in a budget's earlier stages. Each review of a later one asks."""
        if (budget.name, stage) not in self._staged:
            places = ((each, budget.stage_of(each)) for each in self.clusters)
            names = [str(each.key) for each, at in places if at is not None and at < stage]
            self._staged[budget.name, stage] = names
        return self._staged[budget.name, stage]

    def edited_in(self, cluster: Cluster) -> list[Budget]:
        """Return the policies with an edit that is not done in a cluster."""
        return [each for each in self if each.rule.source and each.is_edited_in(cluster)]

    def guards_of(self, cluster: Cluster, change: Disruption) -> list[Budget]:
        """A key is guarded by its holder, by whoever takes it, and by the cluster's budgets."""
        sources = map(self._all.get, dict.fromkeys((change.holder, change.source)))
        guards = [*filter(None, sources), *self.over(cluster)]
        return [each for each in guards if each.rule.has_a_say]

    def over(self, cluster: Cluster) -> list[Budget]:
        """Return the budgets that guard a cluster, and the built-in one while it pauses all."""
        found = self.guarding(cluster)
        paused = self.built_in.rule.paused and self.built_in not in found
        return [*found, self.built_in] if paused else found

    def charge(self, cluster: Cluster, change: Disruption, harm: Harm) -> Charge:
        guards = self.guards_of(cluster, change)
        kinds = {change.kind, *(["PodsHarmed"] * harm.hurts)}
        names = [each.name for each in guards]
        counts = [each.name for each in guards if not kinds.isdisjoint(each.rule.counts)]
        if self.closed(cluster.key):
            names, counts = [*names, CLOSED], counts + [CLOSED] * bool(kinds & {*DEFAULT_COUNTS})
        watchers = [
            each.name
            for each in guards
            if (each.rule.batch and each.name in counts)
            or (change.cause != "repair" and each.stage_of(cluster) is not None)
        ]
        strands = harm.strands if change.cause != "hardware" else frozenset()
        return Charge(names, counts, strands, watchers=watchers)

    def health_timeout(self, cluster: Cluster) -> float:
        timeouts = (each.rule.health_timeout for each in self.guarding(cluster))
        return min(filter(None, timeouts), default=HEALTH_TIMEOUT)

    def current(self, change: Change) -> Change | None:
        """Return the change as its policy now has it, or None if that is gone."""
        if policy := self._all.get(change.subject):
            return Change(policy.name, policy.rule.version)
        return None if change.subject.startswith(f"{NodeLabelPolicy.resource.kind}/") else change

    def is_current(self, change: Change) -> bool:
        return self.current(change) == change

    def needs_verdict(self, cluster: Cluster, change: Disruption) -> bool:
        return any(each.rule.judges_pods for each in self.guards_of(cluster, change))

    def open_since(self, origin: str) -> float:
        return self.built_in.entries.open_since(origin)

    def leads_back(self, before: Before) -> bool:
        """Whether a value is from before a change that is open, and not an earlier one like it."""
        return before.at >= self.open_since(before.origin) - WINDOW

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

    def still_watches(self, baseline: Baseline, now: float) -> bool:
        if (policy := self._all.get(baseline.subject)) and policy.is_unfinished:
            return True
        soaks = (stage.soak for each in self for stage in each.rule.stages)
        has_step = any(baseline.subject in each.entries.steps for each in self)
        return has_step or now - baseline.at < max([WINDOW, *soaks])

    def hold_on(self, policy: Budget) -> tuple[str, str] | None:
        """Return the reason and the message of a hold on a policy's change, by whatever budget."""
        if policy.held:
            return policy.reason(), policy.held_message(self.name_of)
        change = Change(policy.name, policy.rule.version)
        for each in self:
            if (each.entries.held[change] and each.rule.can_hold) or change in each.halted:
                return each.reason(change), each.held_message(self.name_of, change)
        return None

    def waits_for(
        self, source: str, waits: Mapping[ObjectKey, Mapping[Change, Collection[str]]]
    ) -> list[str]:
        """Say for which other budgets a policy's changes wait, from each cluster's last review."""
        found = set()
        for cluster, by_change in waits.items():
            for change, names in by_change.items():
                for name in names if change.subject == source else ():
                    found.add(self._wait(name, change, cluster))
        return sorted(found - {""})

    def _wait(self, name: str, change: Change, cluster: ObjectKey) -> str:
        if name == CLOSED:
            return f"the budgets to be known ({self.closed(cluster)})"
        if (budget := self._all.get(name)) is None:
            return ""
        if budget.rule.paused:
            return "capi-sync resume" if budget.rule.built_in else f"the pause of {name} to end"
        if name == change.subject:
            return ""
        if budget.held:
            return f"approval of {name}. To decide, run: capi-sync approve {self.name_of(change)}"
        return f"a batch of {name}"


def rule_object(source: str) -> ObjectKey | None:
    """Return the NodeFeatureRule behind a source's name, if it is a feature rule's."""
    kind, _, rest = source.partition("/")
    return ObjectKey("", rest.partition("/")[0]) if kind == NodeFeatureRule.resource.kind else None


def rules_version(workload: Workload) -> str:
    rules = sorted(each.metadata.name + each.spec.digest for each in workload.of(NodeFeatureRule))
    return digest(*rules) if rules else ""
