"""A fleet for the commands' code to read, made of plain objects."""

from capi_sync.api.cluster_api import Cluster, Machine
from capi_sync.api.core import ListedNode
from capi_sync.api.store import Store
from capi_sync.decision.context import Workload
from capi_sync.fleet.fleet import Fleet
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.edits.layers import Listed
from capi_sync.operations.history import History
from capi_sync.operations.reader import FleetReader, Visit, every_cluster
from capi_sync.settings import Settings
from capi_sync.sources.policy.values.fields import Fields
from capi_sync.sources.policy.values.providers import TABLES, Listing


class InMemory(FleetReader):
    def __init__(self, nodes, machines=(), **settings):
        """`nodes` has each cluster's, by its namespace and name."""
        self._nodes, fleet = nodes, Fleet(Settings.model_construct(**settings))
        named = ({"metadata": {"namespace": space, "name": name}} for space, name in nodes)
        fleet.inventory.stores[Cluster] = Store(map(Cluster.model_validate, named))
        fleet.inventory.stores[Machine] = Store(map(Machine.model_validate, machines))
        fleet.providers.listings[TABLES] = Listing(Store(), Fields(), True)
        super().__init__(fleet, lambda *_: None, "", History())

    def now(self):
        return 2e9

    async def authors(self, model):
        return {}

    async def templates(self, model):
        return Listed()

    async def read_values(self, *, everything=False):
        """It has no provider."""

    async def running_shards(self):
        return {}

    async def visit(self, action, wanted=every_cluster):
        async def pods():
            return ClusterPods(volume_labels={})

        for cluster in filter(wanted, self.fleet.clusters()):
            workload = Workload(Store(map(ListedNode.model_validate, self._nodes[cluster.key])))
            await action(Visit(self.fleet, self.budgets, cluster, workload, self.now(), pods))
        return []
