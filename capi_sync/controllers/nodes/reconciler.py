"""Reads a Node and its sources from the caches, decides, and writes the difference."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.controllers.nodes.contention import Contention
from capi_sync.controllers.nodes.inventory import Inventory, Undecidable
from capi_sync.controllers.nodes.reporting import NodeKey, Reporter
from capi_sync.controllers.nodes.writer import StaleNode, write
from capi_sync.kube.errors import ApiError
from capi_sync.planning.decision import Decision, decide
from capi_sync.planning.ledger import read_ledger
from capi_sync.planning.machine_sources import machine_sources
from capi_sync.planning.problems import Problem, problems_of
from capi_sync.planning.requests import Apply, Patch, requests_for
from capi_sync.planning.source import source_name
from capi_sync.planning.stock import ManagedKeys
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.clusters import WorkloadClusters
from capi_sync.runtime.controller import Requeue
from capi_sync.runtime.informer import Watch


@dataclass(frozen=True)
class NodeReconciler:
    clusters: WorkloadClusters
    nodes: Watch[Node]
    inventory: Inventory
    managed: ManagedKeys
    reporter: Reporter
    _contention: dict[NodeKey, Contention] = field(default_factory=dict)

    async def reconcile(self, key: NodeKey) -> Requeue | None:
        cache = self.clusters.connected(key.cluster)
        cluster = self.inventory.clusters.get(key.cluster)
        if cache is None or cluster is None:
            return None  # Reconnecting enqueues every Node again.
        nodes = cache.informer(self.nodes)
        node = nodes.store.get(ObjectKey("", key.name))
        if node is None:
            self.reporter.forget(key)
            self._contention.pop(key, None)
            return None

        def report(problems: Sequence[Problem], involved: Sequence[Object]) -> None:
            self.reporter.problems(key, node, problems, involved, cache.events)

        context = self.inventory.context(cluster, node, nodes.store)
        if isinstance(context, Undecidable):
            if not cluster.paused:
                report([Problem(context.reason, context.message)], context.involved)
            return None
        if context.paused_by():
            return None
        involved = [context.owner or cluster]
        ledger = read_ledger(node)
        if ledger.too_new:
            message = "a later release of capi-sync wrote its ledger. Upgrade this manager"
            report([Problem("LedgerTooNew", message)], involved)
            return None

        contention = self._contention.get(key)
        contested = contention.contested(asyncio.get_running_loop().time()) if contention else {}
        decision = decide(
            node,
            ledger,
            machine_sources(context, ledger, self.managed),
            lift_gate=source_name(context.owner) if context.owner else None,
            contested=contested,
        )
        problems = problems_of(decision)
        try:
            await self._write(key, cache, decision)
        except StaleNode:
            await nodes.refresh(node.key)
            return Requeue()
        except ApiError as error:
            report([*problems, Problem("WriteFailed", str(error))], involved)
            raise
        report(problems, involved)
        return Requeue(min(contested.values())) if contested else None

    async def _write(self, key: NodeKey, cache: ClusterCache, decision: Decision) -> None:
        def written(node: Node, request: Apply | Patch) -> None:
            cache.informer(self.nodes).remember(node)
            changes = [change for change in decision.changes if change.key in request.values]
            self.reporter.changed(key, changes)
            for change in changes:
                if change.repair and change.new is not None:
                    now = asyncio.get_running_loop().time()
                    contention = self._contention.setdefault(key, Contention())
                    contention.repaired(change.key, change.new, now)

        await write(cache.client, decision.node, requests_for(decision), written)

    def forget_cluster(self, cluster: ObjectKey) -> None:
        self.reporter.forget_cluster(cluster)
        for key in [key for key in self._contention if key.cluster == cluster]:
            del self._contention[key]
