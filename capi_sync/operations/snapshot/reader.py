"""Feeds a Fleet from a snapshot, one cluster at a time."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from capi_sync import Store
from capi_sync.api.authors import Authors
from capi_sync.api.change import NodeChange
from capi_sync.api.cluster_api import ClusterApiObject
from capi_sync.api.core import ListedNode
from capi_sync.api.infrastructure import InventoryMap, ProviderObject
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.store import Unparsable
from capi_sync.decision.context import Workload
from capi_sync.decision.intent import Problem
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.providers import TOO_MANY_KINDS
from capi_sync.impact.pods import ClusterPods, Constraints, PodGroup, Template
from capi_sync.operations.edits.layers import Listed
from capi_sync.operations.history import History
from capi_sync.operations.reader import (
    FleetReader,
    Progress,
    Unreached,
    Visit,
    Wanted,
    every_cluster,
)
from capi_sync.operations.snapshot.file import SnapshotFile
from capi_sync.operations.snapshot.format import (
    ClusterFacts,
    ListedKind,
    SnapshotError,
    UnparsableObject,
    template_kind,
)
from capi_sync.settings import Settings
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.policy.values.providers import TABLES, Failure, Listing
from capi_sync.sources.settings import FleetSettings

_CHOOSE_WHAT_IS_READ = "namespace", "watch_filter", "local_cluster", "system_namespace", "features"
_NOT_IN_VERSION_1 = (
    "a snapshot of version 1 says nothing of workloads without Pods, of room on the Nodes or of "
    "PodDisruptionBudgets. Take a new one"
)


class SnapshotReader(FleetReader):
    def __init__(self, file: SnapshotFile, settings: Settings, progress: Progress) -> None:
        self._file, fleet, header = file, Fleet(settings), file.header
        given = {
            name: header.settings[name] for name in _CHOOSE_WHAT_IS_READ if name in header.settings
        }
        stored = FleetSettings.model_validate(given)
        for name in _CHOOSE_WHAT_IS_READ:
            if (taken := getattr(stored, name)) != getattr(settings, name):
                taken = ",".join(taken) if isinstance(taken, tuple) else taken
                raise SnapshotError(
                    f"snapshot {file.name} was taken with --{name.replace('_', '-')}={taken!r}, "
                    "which decides what is in it. Leave that setting out, or take another"
                )
        for model in fleet.management_kinds:
            fleet.inventory.stores[model] = self._store(model)
        fleet.policy_source.uninstalling |= dict.fromkeys(header.uninstalling, True)
        fleet.twins.update(ObjectKey(*each) for each in file.end.twins)
        history = History(unlisted="the snapshot is from a release without records. Take a new one")
        if file.has("objects", kind=str(NodeChange.resource)):
            history = History(self._store(NodeChange), header.changes_unlisted)
        super().__init__(fleet, progress, header.budgets_unlisted, history)
        self.left_out = list(header.left_out)
        kinds = file.read(ListedKind, "listing") if file.has("listing") else ()
        self._listed = {each.kind: each for each in kinds}
        self._load_values()

    async def read_values(self, *, everything: bool = False) -> None:
        self._load_values()

    def _load_values(self) -> None:
        providers, wanted = self.fleet.providers, self.fleet.wanted()
        providers.failures = dict.fromkeys(wanted.too_many, TOO_MANY_KINDS)
        for kind, fields in wanted.fields.items():
            listed = self._listed.get(kind)
            if listed and listed.failure:
                providers.failures[kind] = listed.failure
            elif listed is None or not listed.fields.covers(fields):
                why = f"the snapshot lacks {kind}, or a field of it that no live policy reads"
                providers.failures[kind] = Failure(why, unreadable=True)
            elif kind not in providers.listings:
                model = InventoryMap if kind == TABLES else ProviderObject
                store = self._store(model, kind=f"{kind.role} {kind}")
                providers.listings[kind] = Listing(store, listed.fields, listed.namespaced)

    def now(self) -> float:
        return self._file.header.taken_at.timestamp()

    async def authors(self, model: type[Object]) -> Mapping[ObjectKey, Authors]:
        found = self._file.read(Authors, "authors", kind=str(model.resource))
        return {each.key: each for each in found}

    async def templates(self, model: type[ClusterApiObject]) -> Listed:
        header, kind = self._file.header, template_kind(model)
        if header.version == 1:
            why = f"a snapshot of version 1 has no {model.resource.kind}. Take a new one"
            return Listed(unlisted=why)
        if kind not in header.template_kinds:
            return Listed()
        authors = {each.key: each for each in self._file.read(Authors, "authors", kind=kind)}
        return Listed(self._store(model, kind=kind), authors, header.template_kinds[kind])

    async def running_shards(self) -> Mapping[str, bool | None]:
        return self._file.header.running_shards

    async def visit(
        self, action: Callable[[Visit], Awaitable[None]], wanted: Wanted = every_cluster
    ) -> list[Unreached]:
        unreached = self._unparsable_clusters(wanted)
        clusters = list(filter(wanted, self.fleet.clusters()))
        for done, cluster in enumerate(clusters):
            self.progress(done, len(clusters))
            key, name, now = cluster.key, str(cluster.key), self.now()
            facts = next(self._file.read(ClusterFacts, "cluster", name), None)
            if facts is None:
                raise self._file.damaged(f"it says nothing of {name}")
            if facts.unreachable:
                unreached.append(Unreached(key, facts.unreachable))
            elif facts.pending:
                self.pending[key] = facts.pending
            else:
                workload, pods = self._workload(name, facts), partial(self._pods, name, facts)
                await action(Visit(self.fleet, self.budgets, cluster, workload, now, pods))
        return sorted(unreached)

    def _workload(self, cluster: str, facts: ClusterFacts) -> Workload:
        workload = Workload(self._store(ListedNode, cluster))
        for model, kind in self.fleet.kinds.items():
            if not kind.in_workload:
                continue
            if why := facts.unread.get(str(model.resource)):
                workload.unread[model] = why
            elif not kind.optional or self._file.has("objects", cluster, str(model.resource)):
                workload.stores[model] = self._store(model, cluster)
        if known := facts.features:
            features = workload.keep(ClusterFeatures(self.fleet.settings, workload))
            features.listed, features.served = True, known.served
            features.crd_problem = known.crd_problem
            features.obstacle = Problem(*known.obstacle) if known.obstacle else None
        return workload

    def _store(self, model: type[Object], cluster: str = "", kind: str = "") -> Store[Any]:
        kind = kind or str(model.resource)
        store = Store(self._file.read(model, "objects", cluster, kind))
        if self._file.has("unparsable", cluster, kind):
            for each in self._file.read(UnparsableObject, "unparsable", cluster, kind):
                store.put(Unparsable(each.metadata, each.reason))
        return store

    async def _pods(self, cluster: str, facts: ClusterFacts) -> ClusterPods:
        pods = ClusterPods(
            list(self._file.read(Constraints, "constraints", cluster)),
            list(self._file.read(PodGroup, "pods", cluster)),
            unread=list(facts.pods_unread),
            fit_unread=facts.fit_unread,
            volume_labels=facts.volume_labels,
            runtime_classes=facts.runtime_classes,
            evictions_unread=facts.evictions_unread,
        )
        if self._file.header.version > 1:
            pods.templates += self._file.read(Template, "templates", cluster)
        else:
            for each in self._file.read(Template, "daemonSets", cluster):
                pods.templates.append(each.model_copy(update={"daemon_set": each.name}))
            pods.evictions_unread = pods.fit_unread = bool(pods.unread)
            pods.of_every_node = False
            pods.unread.append(_NOT_IN_VERSION_1)
        users: list[PodGroup | Template] = [*pods.groups, *pods.templates]
        if not all(0 <= each.constraints < len(pods.constraints) for each in users):
            raise self._file.damaged(f"some Pods of {cluster} name constraints that it lacks")
        return pods
