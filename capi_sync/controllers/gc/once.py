"""A single sweep, with an account of what it did."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from capi_sync import Client, KubeError, NotServed
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.gc.objects import (
    NodeIdentity,
    PerNode,
    discover_model,
)
from capi_sync.controllers.gc.orphans import WORKERS, Judge, Outcome
from capi_sync.planning.collector import NodeMapping
from capi_sync.settings import Settings


@dataclass(frozen=True, order=True)
class Orphan:
    key: ObjectKey
    node: str
    outcome: Outcome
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

    def count(self, *outcomes: Outcome) -> int:
        return sum(orphan.outcome in outcomes for orphan in self.orphans)


async def sweep_once(client: Client, settings: Settings) -> list[Swept]:
    nodes = await client.list(NodeIdentity, metadata_only=True)
    judge = Judge(client, nodes, settings.gc_grace, settings.dry_run)
    results = [Swept(mapping) for mapping in settings.gc_resource]
    async with asyncio.TaskGroup() as tasks:
        for swept in results:
            tasks.create_task(_sweep(judge, swept))
    return results


async def _sweep(judge: Judge, swept: Swept) -> None:
    mapping = swept.mapping
    try:
        model = await discover_model(judge.client, mapping)
        swept.kind = model.resource.kind
        store = await judge.client.list(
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
            workers.create_task(_work(judge, remaining, swept.orphans))
    swept.orphans.sort()


async def _work(judge: Judge, objects: Iterator[PerNode], orphans: list[Orphan]) -> None:
    for obj in objects:
        try:
            outcome = await judge.collect(obj)
        except KubeError as error:
            orphans.append(Orphan(obj.key, obj.node, Outcome.FAILED, str(error)))
        else:
            if outcome is not Outcome.NOT_ORPHANED:
                orphans.append(Orphan(obj.key, obj.node, outcome))
