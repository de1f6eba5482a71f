"""One cache of Cluster API's Clusters and of the clusters that are only a Secret.

It follows their watches, and has none of its own. When one object takes over from the other, its
subscribers hear of one edit and of no deletion, so the connection stays open. Only our own manager
uses it: a provider's program must see nothing but Clusters.
"""

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.cluster_secret import (
    CLUSTER_LABEL,
    ClusterName,
    ClusterSecret,
    secret_key,
    secret_selector,
)
from capi_sync.api.meta import ObjectKey
from capi_sync.api.selector import parse_selector
from capi_sync.kube.cluster_secret import cluster_exists
from capi_sync.runtime.manager import Manager
from capi_sync.runtime.objects import Objects
from capi_sync.runtime.queue import BACKGROUND
from capi_sync.runtime.replica import Change


class AllClusters(Objects[Cluster]):
    def __init__(self, manager: Manager, clusters: Objects[Cluster]) -> None:
        """It has the Secrets that the namespaces and the selector of `clusters` would let in."""
        super().__init__(manager.client, clusters.watch, manager.name, manager.cache.events)
        namespace = clusters.watch.selection.namespace
        selector = clusters.watch.selection.label_selector
        self._clusters, self._selector = clusters, parse_selector(selector)
        self._secrets = manager.watch(
            ClusterSecret,
            namespace=namespace,
            selector=secret_selector(selector),
            metadata_only=True,
        )
        # A Cluster that the selector leaves out wins too, or two managers would serve its Nodes.
        self._names: Objects[Cluster] | Objects[ClusterName] = (
            manager.watch(ClusterName, namespace=namespace, optional=True, metadata_only=True)
            if selector
            else clusters
        )
        clusters.subscribe(lambda change: self._update(change.key, change.priority, announce=True))
        self._secrets.subscribe(
            lambda change: self._update(change.versions[0].cluster_key, change.priority)
        )
        if selector:
            self._names.subscribe(lambda change: self._update(change.key, change.priority))
        # An object that has never parsed comes and goes without a change.
        clusters.on_health(self._update_all)
        manager.add_task(self._report)

    async def catch_up(self, namespace: str = "", name: str = "") -> bool:
        key = ObjectKey(namespace, name)
        if (cluster := self.store.get(key)) is None or not cluster.from_secret:
            return await self._clusters.catch_up(namespace, name)
        # A Cluster that the watch has still to bring would have other labels, and may be paused.
        taken_over = await cluster_exists(self._client, key)
        return not taken_over and await self._secrets.catch_up(*secret_key(key))

    def _update_all(self) -> None:
        for key in self.store.keys() | self._clusters.store.keys():
            self._update(key, BACKGROUND)
        for secret in self._secrets:
            self._update(secret.cluster_key, BACKGROUND)

    def _update(self, key: ObjectKey, priority: int, *, announce: bool = False) -> None:
        old, new = self.store.get(key), self._clusters.get(key)
        flaw = self._clusters.store.quarantined.get(key)
        if not (new or flaw) and (named := self._names.get(key)):
            if self._selector.unmet(named.metadata.labels) is None:
                return  # One watch of Clusters is ahead of the other, which comes here next.
        elif not (new or flaw):
            secret = self._secrets.get(secret_key(key))
            new = secret.as_cluster() if secret else None
        self.store.remove(key)
        if new:
            self.store.put(new)
        if flaw:
            self.store.put(flaw)
        changed = not old.reads_same(new) if old and new else old is not new
        if changed or (announce and new):
            self._announce([Change(old, new, priority)])

    async def _report(self) -> None:
        """Only the leader records Events."""

        def check(secret: ClusterSecret | None) -> None:
            # A live read may bring a Secret that has just lost the label.
            if secret and CLUSTER_LABEL in secret.metadata.labels and (warning := secret.warning):
                self._log.warning(warning)
                self._secrets.event(secret, "NotACluster", warning, warning=True)

        if not self._clusters.served:
            self._log.info(f"without Cluster API, only Secrets with {CLUSTER_LABEL} are clusters")
        self._secrets.subscribe(lambda change: check(change.new))
        for secret in self._secrets:
            check(secret)
