"""Writes what a reader sees. Only the narrow models are written, so nothing else can leak."""

import hashlib
from collections.abc import Collection
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple

from capi_sync import Store
from capi_sync.api.authors import LAST_APPLIED
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.change import NodeChange
from capi_sync.api.core import ListedNode
from capi_sync.api.meta import Model, Object, ObjectMeta
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.fleet.published import PUBLISHED
from capi_sync.impact.pods import ClusterPods
from capi_sync.operations.edits.apply import EDITABLE
from capi_sync.operations.reader import FleetReader, Unreached, Visit
from capi_sync.operations.snapshot.format import (
    FORMAT,
    MAX_BYTES,
    MAX_LINE_BYTES,
    VERSION,
    ClusterFacts,
    End,
    FeatureFacts,
    Header,
    Holds,
    ListedKind,
    Section,
    SnapshotError,
    UnparsableObject,
    template_kind,
)
from capi_sync.operations.templates import read_templates
from capi_sync.sources.nfd.cluster import ClusterFeatures
from capi_sync.sources.policy.values.providers import Providers

_COPIES = frozenset(
    {
        LAST_APPLIED,
        "cluster.x-k8s.io/conversion-data",
        "objectset.rio.cattle.io/applied",
        "kapp.k14s.io/original",
    }
)
"""Tools keep a copy of the whole object in these, with fields that may hold a password."""


class Taken(NamedTuple):
    clusters: int
    nodes: int
    pods: int
    unreachable: list[Unreached]
    warnings: list[str]


async def write_snapshot(reader: FleetReader, default_namespace: str, file: IO[bytes]) -> Taken:
    fleet, out = reader.fleet, _Output(file)
    settings = fleet.settings.model_dump(mode="json", include={*PUBLISHED, "system_namespace"})
    templates = {template_kind(m): each for m, each in (await read_templates(reader)).items()}
    out.line(
        Header(
            format=FORMAT,
            version=VERSION,
            taken_at=datetime.fromtimestamp(reader.now(), UTC),
            settings=settings,
            default_namespace=default_namespace,
            budgets_unlisted=reader.budgets_unlisted,
            changes_unlisted=reader.history.unlisted,
            left_out=tuple(reader.left_out),
            uninstalling=tuple(fleet.policy_source.uninstalling),
            template_kinds={kind: each.unlisted for kind, each in templates.items()},
            running_shards=dict(await reader.running_shards()),
        )
    )
    for model in fleet.management_kinds:
        out.objects(str(model.resource), fleet.inventory.of(model))
    out.objects(str(NodeChange.resource), Store(reader.history))
    in_files: list[type[Object]] = [*EDITABLE, NodeLabelPolicy, NodeChangeBudget]
    for model in in_files:
        known = fleet.inventory.of(model)
        authors = [each for key, each in (await reader.authors(model)).items() if known.get(key)]
        out.section("authors", authors, kind=str(model.resource))
    for kind, listed in templates.items():
        out.objects(kind, listed.store)
        out.section("authors", listed.authors.values(), kind=kind)

    await reader.read_values(everything=True)
    out.values(fleet.providers)

    sizes = list[tuple[int, int]]()
    warnings = [each.why for each in fleet.providers.failures.values() if each.unreadable]
    warnings += [
        f"a plan will not be able to judge edits of {kind}: {each.unlisted}"
        for kind, each in templates.items()
        if each.unlisted
    ]

    async def add(visit: Visit) -> None:
        pods = await visit.read_pods()
        # Nothing is awaited from here on, so the lines of two clusters never mix.
        out.cluster(visit, pods)
        sizes.append((len(visit.workload.nodes), sum(len(each.nodes) for each in pods.groups)))
        for why in pods.unread:
            warnings.append(f"the impact on Pods in {visit.cluster.key} will be unknown: {why}")

    unreachable = await reader.visit(add)
    for key, reason in unreachable:
        out.section("cluster", [ClusterFacts(unreachable=reason)], str(key))
    for key, why in reader.pending.items():
        out.section("cluster", [ClusterFacts(pending=why)], str(key))
    twins = tuple(sorted(fleet.twins))
    out.section("end", [End(sections=out.sections, sha256=out.digest.hexdigest(), twins=twins)])
    nodes, pods = (sum(size[column] for size in sizes) for column in (0, 1))
    return Taken(len(sizes), nodes, pods, unreachable, sorted(warnings) + reader.left_out_warnings)


class _Output:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self.sections = file, 0, 0
        self.digest = hashlib.sha256()

    def cluster(self, visit: Visit, pods: ClusterPods) -> None:
        workload, name = visit.workload, str(visit.cluster.key)
        features = None
        if found := workload.kept(ClusterFeatures):
            obstacle = found.obstacle and (found.obstacle.reason, found.obstacle.message)
            features = FeatureFacts(
                served=found.served, crd_problem=found.crd_problem, obstacle=obstacle
            )
        facts = ClusterFacts(
            unread={str(model.resource): why for model, why in workload.unread.items()},
            pods_unread=tuple(pods.unread),
            fit_unread=pods.fit_unread,
            volume_labels=pods.volume_labels,
            runtime_classes=pods.runtime_classes,
            evictions_unread=pods.evictions_unread,
            features=features,
        )
        self.section("cluster", [facts], name)
        self.objects(str(ListedNode.resource), workload.nodes, name)
        for model, store in workload.stores.items():
            self.objects(str(model.resource), store, name)
        self.section("constraints", pods.constraints, name)
        self.section("pods", pods.groups, name)
        self.section("templates", pods.templates, name)

    def values(self, providers: Providers) -> None:
        listed = [ListedKind(kind=kind, failure=why) for kind, why in providers.failures.items()]
        for kind, each in providers.listings.items():
            if kind not in providers.failures:
                listed.append(ListedKind(kind=kind, fields=each.fields, namespaced=each.namespaced))
                self.objects(f"{kind.role} {kind}", each.store)
        self.section("listing", listed)

    def objects(self, kind: str, store: Store[Any], cluster: str = "") -> None:
        self.section("objects", [*map(_without_copies, store)], cluster, kind)
        if flawed := store.quarantined.values():
            lines = [UnparsableObject(metadata=e.metadata, reason=e.reason) for e in flawed]
            self.section("unparsable", lines, cluster, kind)

    def section(
        self, holds: Holds, lines: Collection[Model], cluster: str = "", kind: str = ""
    ) -> None:
        self.sections += 1
        self.line(Section(holds=holds, cluster=cluster, kind=kind, lines=len(lines)))
        for line in lines:
            self.line(line)

    def line(self, model: Model) -> None:
        text = model.model_dump_json(exclude_defaults=True).encode() + b"\n"
        self._size += len(text)
        if self._size > MAX_BYTES or len(text) > MAX_LINE_BYTES:
            raise SnapshotError(
                f"the snapshot would pass its limit of {MAX_BYTES >> 20} MiB, or of "
                f"{MAX_LINE_BYTES >> 20} MiB for one object. Take one for each --namespace"
            )
        self.digest.update(text[:-1])
        self._file.write(text)


def _without_copies(obj: Object) -> Object:
    metadata = obj.metadata
    if not isinstance(metadata, ObjectMeta) or _COPIES.isdisjoint(metadata.annotations):
        return obj
    kept = {name: text for name, text in metadata.annotations.items() if name not in _COPIES}
    return obj.model_copy(update={"metadata": metadata.model_copy(update={"annotations": kept})})
