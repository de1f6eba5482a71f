"""Caches the Machines, less those of other shards' running clusters, which nothing here reads.

No selector can say that, so each is dropped as it arrives. When such a cluster comes to this shard,
the Machines are listed again, and its Nodes wait for that list.
"""

import asyncio

from capi_sync import Manager, Objects
from capi_sync.api.lease import shard_of
from capi_sync.api.meta import ObjectKey
from capi_sync.cluster_api import Cluster, Machine
from capi_sync.kube.client import Selection
from capi_sync.runtime.informer import Watch
from capi_sync.settings import Settings


class ShardMachines:
    def __init__(self, manager: Manager, clusters: Objects[Cluster], settings: Settings) -> None:
        self._clusters, self._shard = clusters, settings.shard
        self._dropped: dict[ObjectKey, int] = {}
        """By cluster, the number of the last list in or after which it has lost a Machine."""
        self._awaited: dict[ObjectKey, asyncio.Event] = {}
        watch = Watch(Machine, Selection(settings.namespace), optional=True, wants=self._wants)
        self.informer = manager.cache.informer(watch)
        self.informer.on_health(self._listed)
        clusters.subscribe(lambda change: self._check(change.key))

    def awaited(self, cluster: ObjectKey) -> asyncio.Event | None:
        """If the cluster's Machines are not all here, return an event that is set once they are."""
        return self._awaited.get(cluster)

    def _is_needed(self, key: ObjectKey) -> bool:
        # Only its Machines can tell whether a cluster without that status has ever had Nodes.
        cluster = self._clusters.get(key)
        return not (
            cluster and cluster.control_plane_initialized and shard_of(cluster) != self._shard
        )

    def _wants(self, machine: Machine) -> bool:
        if not (needed := self._is_needed(machine.cluster)):
            self._dropped[machine.cluster] = self.informer.lists_begun
        return needed

    def _check(self, key: ObjectKey) -> None:
        if key not in self._dropped:
            return
        if self._dropped[key] < self.informer.lists_done:
            del self._dropped[key]
            self._awaited.pop(key, asyncio.Event()).set()
        elif self._is_needed(key):
            self._awaited.setdefault(key, asyncio.Event())
            self.informer.list_again()

    def _listed(self) -> None:
        for key in list(self._dropped):
            self._check(key)
