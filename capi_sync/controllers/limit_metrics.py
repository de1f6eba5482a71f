"""The metrics of holds, pauses and waiting Nodes, worked out when they are scraped."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync.controllers.served import ServedClusters
from capi_sync.disruption.limits import Limits
from capi_sync.fleet.fleet import Fleet


@dataclass(eq=False)
class LimitMetrics(Collector):
    limits: Limits
    fleet: Fleet
    served: ServedClusters

    def collect(self) -> Iterator[Metric]:
        about = "Nodes whose change waits for `capi-sync approve`"
        policies = GaugeMetricFamily("capi_sync_held_nodes", about, labels=["policy"])
        about = "Nodes whose change waits for `capi-sync approve --budget`"
        budgets = GaugeMetricFamily("capi_sync_budget_held_nodes", about, labels=["budget"])
        for each in self.limits.budgets:
            (policies if each.rule.source else budgets).add_metric(
                [str(each.object.key)], each.held_nodes
            )
        about = "Nodes that wait for a batch or for approval"
        waiting = GaugeMetricFamily("capi_sync_budget_waiting_nodes", about, labels=["cluster"])
        about = "NodeChangeBudgets that select the cluster"
        guards = GaugeMetricFamily("capi_sync_cluster_budgets", about, labels=["cluster"])
        for key in self.served.states:
            if cluster := self.fleet.cluster(key):
                waiting.add_metric([str(key)], len(self.limits.queues[key].waiting))
                guards.add_metric([str(key)], len(self.limits.budgets.guarding(cluster)))
        yield from (policies, budgets, waiting, guards, *self._of_the_fleet())

    def _of_the_fleet(self) -> Iterator[Metric]:
        """Only the main process has these, so that one held change fires one alert."""
        about = "1 for each change that waits for `capi-sync approve`"
        held = GaugeMetricFamily("capi_sync_change_held", about, labels=["change", "source"])
        about = "1 for each policy or budget that has the annotation capi-sync.io/paused"
        paused = GaugeMetricFamily("capi_sync_paused", about, labels=["object"])
        names, budgets = dict[str, str](), self.limits.budgets
        for each in budgets if self.limits.main else ():
            names |= {budgets.name_of(change): change.subject for change in each.held_changes}
            if each.held and not each.held_changes:
                names[each.as_argument] = each.name
            if each.rule.paused:
                paused.add_metric([each.name], 1)
        for name, source in names.items():
            held.add_metric([name, source], 1)
        yield from (held, paused)
