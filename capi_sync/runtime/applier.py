"""Sends applies for one kind, and remembers them in order to skip those that change nothing.

For each object and field manager it keeps a digest of the last body, and the version that had it.
The same body for the same version is not sent. A version that none of our writes made may be drift,
so it is announced even if the model reads no change in it.
"""

import asyncio
import base64
import hashlib
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, cast
from weakref import WeakValueDictionary

import structlog

from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.kube.applied import is_applied
from capi_sync.kube.client import Client
from capi_sync.kube.errors import NotFound
from capi_sync.runtime.controller import RECONCILING
from capi_sync.runtime.informer import Informer
from capi_sync.runtime.owners import is_live, refuse_to_take


class ApplyRequest(NamedTuple):
    body: dict[str, Any]
    field_manager: str
    subresource: str = ""
    force: bool = True
    owner: Object | None = None
    adopts: bool = True


class _Applied(NamedTuple):
    digest: bytes
    version: str
    """A version of the object that is known to have this intent."""
    controller: str


def _without_string_data(secret: dict[str, Any]) -> dict[str, Any]:
    """The server would move `stringData` into `data` with no owner, so no apply could remove it."""
    texts, data = secret.get("stringData"), secret.get("data") or {}
    if not (isinstance(texts, dict) and isinstance(data, dict)):
        return secret
    if not all(isinstance(text, str) for text in texts.values()):
        return secret  # The server says what is wrong with it.
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
    rest = {name: value for name, value in secret.items() if name != "stringData"}
    return rest | {"data": data | encoded}


class Applier(Generic[ObjectT]):
    def __init__(
        self,
        client: Client,
        informer: Informer[ObjectT],
        wake: Callable[[ObjectT], None],
        *,
        in_workload_cluster: bool,
    ) -> None:
        self._client, self._informer, self._wake = client, informer, wake
        self._in_workload_cluster = in_workload_cluster
        self._applied: dict[ObjectKey, dict[tuple[str, str], _Applied]] = {}
        """By field manager and subresource."""
        self._locks: WeakValueDictionary[ObjectKey, asyncio.Lock] = WeakValueDictionary()
        self._warned: set[frozenset[str]] = set()

    def forget(self, key: ObjectKey) -> None:
        self._applied.pop(key, None)

    async def patch(self, key: ObjectKey, send: Callable[[], Awaitable[ObjectT]]) -> ObjectT:
        """Make another write of our own, which is not to be taken for drift."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            self._informer.remember(reply := await send())
            if applied := self._applied.get(key):
                applied["", ""] = _Applied(b"", reply.metadata.resource_version, "")
        self._wake_if_drifted(key)
        return reply

    def _wake_if_drifted(self, key: ObjectKey) -> None:
        """While our write was under way, another writer's could not be told from it."""
        if (cached := self._informer.store.get(key)) and self.may_have_drifted(cached):
            self._wake(cached)

    def may_have_drifted(self, obj: ObjectT) -> bool:
        """Whether someone else has written an object to which we applied fields."""
        applied = self._applied.get(obj.key) if self._applied else None
        if not applied or ((lock := self._locks.get(obj.key)) and lock.locked()):
            return False
        return all(each.version != obj.metadata.resource_version for each in applied.values())

    async def apply(self, key: ObjectKey, intent: ApplyRequest) -> ObjectT:
        resource = self._informer.watch.model.resource
        if (resource.group, resource.kind) == ("", "Secret"):
            intent = intent._replace(body=_without_string_data(intent.body))
        # In turn, or two owners could both find a child missing, and the second take it.
        async with self._locks.setdefault(key, asyncio.Lock()):
            result = await self._apply(key, intent)
        self._wake_if_drifted(key)
        return result

    async def _apply(self, key: ObjectKey, intent: ApplyRequest) -> ObjectT:
        store, model = self._informer.store, self._informer.watch.model
        digest = hashlib.sha256(json.dumps(intent.body, sort_keys=True).encode()).digest()
        writer = intent.field_manager, intent.subresource
        last, cached = self._applied.get(key, {}).get(writer), store.get(key)
        if last and cached and last[:2] == (digest, cached.metadata.resource_version):
            return cached
        if last and last.digest != digest:
            self._warn_if_shared(key, last.controller, intent)

        result = None
        if intent.owner or (cached is not None and (last is None or last.digest == digest)):
            # The cache holds only a part of the object. A read is cheaper than an idle write.
            result = await self._if_applied(key, intent)
        if result is None:
            owner = intent.owner if self._in_workload_cluster else None
            if owner and not await is_live(self._client, owner):
                # A cluster's garbage collector deletes at once what has an owner elsewhere.
                raise ValueError(
                    f"{owner.resource.kind} {owner.key} is not in this workload cluster, so it can "
                    "own nothing there. Leave out owner=, and delete the object yourself"
                )
            if last:  # If the reply is lost, nobody knows which intent the object has.
                self._applied.get(key, {}).pop(writer, None)
            result = await self._client.apply(
                model,
                intent.body,
                manager=intent.field_manager,
                force=intent.force,
                subresource=intent.subresource,
            )
        self._informer._made(result)
        if store.get(key) is not None:
            applied = _Applied(digest, result.metadata.resource_version, RECONCILING.get())
            self._applied.setdefault(key, {})[writer] = applied
        return result

    async def _if_applied(self, key: ObjectKey, intent: ApplyRequest) -> ObjectT | None:
        model = self._informer.watch.model
        with suppress(NotFound):
            live = await self._client.get_json(model.resource, key)
            if intent.owner:
                await refuse_to_take(
                    self._client, live, intent.owner, intent.field_manager, adopts=intent.adopts
                )
            if is_applied(live, intent.body, intent.field_manager, intent.subresource):
                return cast(ObjectT, model.model_validate_json(json.dumps(live)))
        return None

    def _warn_if_shared(self, key: ObjectKey, other: str, intent: ApplyRequest) -> None:
        controllers = frozenset({other, RECONCILING.get()})
        if len(controllers - {""}) == 2 and controllers not in self._warned:
            self._warned.add(controllers)
            structlog.get_logger().warning(
                "two controllers apply to one object under one field manager, so each erases "
                "what the other wrote. Pass each its own field_manager=, or use set_condition",
                controllers=",".join(sorted(controllers)),
                field_manager=intent.field_manager,
                kind=self._informer.watch.model.resource.kind,
                object=str(key),
            )
