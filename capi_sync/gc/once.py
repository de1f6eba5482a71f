"""A single sweep, with an account of what it did."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from capi_sync import Client, KubeError, NotServed, Store
from capi_sync.api.meta import ObjectKey
from capi_sync.gc.objects import NodeIdentity, PerNode, discover_model
from capi_sync.gc.orphans import WORKERS, OrphanCheck, OrphanResult
from capi_sync.gc.settings import CollectorSettings, NodeMapping


@dataclass(frozen=True, order=True)
class Orphan:
    key: ObjectKey
    node: str
    outcome: OrphanResult
    error: str = ""


@dataclass
class Swept:
    """What became of one resource."""

    mapping: NodeMapping
    kind: str = ""
    served: bool = True
    objects: int = 0
    error: str = ""
    orphans: list[Orphan] = field(default_factory=list)

    def count(self, *outcomes: OrphanResult) -> int:
        return sum(orphan.outcome in outcomes for orphan in self.orphans)


async def sweep_once(client: Client, settings: CollectorSettings) -> list[Swept]:
    nodes = await client.list(NodeIdentity, metadata_only=True)
    check = OrphanCheck(client, nodes, settings.gc_grace, settings.dry_run)
    results = [Swept(mapping) for mapping in settings.gc_resource]
    async with asyncio.TaskGroup() as tasks:
        for swept in results:
            tasks.create_task(_sweep(check, swept))
    return results


async def _sweep(check: OrphanCheck, swept: Swept) -> None:
    mapping = swept.mapping
    try:
        model = await discover_model(check.client, mapping)
        swept.kind = model.resource.kind
        store = await check.client.list(
            model,
            namespace=mapping.namespace,
            selector=mapping.selector,
            metadata_only=mapping.metadata_only,
        )
    except NotServed:
        swept.served = False
        return
    except KubeError as error:
        swept.error = str(error)
        return
    swept.objects = len(store)
    remaining = iter(store)
    async with asyncio.TaskGroup() as workers:
        for _worker in range(WORKERS):
            workers.create_task(_work(check, remaining, store, swept))
    swept.orphans.sort()


async def _work(
    check: OrphanCheck, objects: Iterator[PerNode], store: Store[PerNode], swept: Swept
) -> None:
    orphans = swept.orphans
    for obj in objects:
        try:
            outcome = await check.collect(obj, swept.mapping, store)
        except KubeError as error:
            orphans.append(Orphan(obj.key, obj.node, OrphanResult.FAILED, str(error)))
        else:
            if outcome is not OrphanResult.NOT_ORPHANED:
                orphans.append(Orphan(obj.key, obj.node, outcome))
