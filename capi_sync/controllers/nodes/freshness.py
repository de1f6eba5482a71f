"""Before a key goes, live reads confirm that no source wants it whose watch is merely behind.

A person who moves a key adds it to one object and then drops it from another. Those are watched
separately, so the second change can arrive first.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import NodeLabelPolicy, PolicyHeader
from capi_sync.kube.client import Client, Selection
from capi_sync.kube.errors import NotServed
from capi_sync.planning.keys import GATE
from capi_sync.planning.node_plan import NodePlan
from capi_sync.runtime.informer import Informer


class Behind(Exception):
    """A cache was out of date, so the decision must be made again."""


@dataclass
class Freshness:
    client: Client
    policies: Informer[NodeLabelPolicy]
    informers: Mapping[type[Object], Informer[Any]]
    _changes: int = 0
    _confirmed: dict[object, int] = field(default_factory=dict)
    """For what many Nodes share: how many changes had been seen when its last read began."""
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def source_changed(self, *_: object) -> None:
        self._changes += 1
        self._confirmed.clear()

    async def confirm(self, plan: NodePlan) -> None:
        if not any(each.new is None and each.key != GATE for each in plan.decision.changes):
            return
        context, since = plan.context, self._changes
        async with self._lock:
            for subject in (None, None if context.local else context.cluster, context.group):
                name = subject and (type(subject), subject.key)
                if self._confirmed.get(name, -1) < since:
                    began = self._changes
                    await (self._confirm(subject) if subject else self._confirm_policies())
                    self._confirmed[name] = began
        if context.machine is not None:
            await self._confirm(context.machine)

    async def _confirm(self, obj: Object) -> None:
        informer = self.informers[type(obj)]
        exists = await informer.refresh(obj.key)
        cached = informer.store.get(obj.key)
        if not exists or cached is None or not cached.reads_same(obj):
            raise Behind

    async def _confirm_policies(self) -> None:
        served = self.policies.watch.selection
        selection = Selection(served.namespace, served.label_selector, metadata_only=True)
        live: dict[ObjectKey, tuple[str, int]] = {}
        try:
            async for page in self.client.pages(PolicyHeader, selection):
                live |= {
                    each.key: (each.metadata.uid, each.metadata.generation)
                    for each in page.items
                    if isinstance(each, PolicyHeader)
                }
        except NotServed:
            return
        store = self.policies.store
        for key, version in live.items():
            cached = store.get(key)
            known = cached and (cached.metadata.uid, cached.metadata.generation)
            if known != version and key not in store.quarantined:
                self.policies.list_again()
                raise Behind
