"""A watched kind as a reconciler uses it: reads from the cache, and writes that keep it current."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from capi_sync.api.meta import Object, ObjectKey, ObjectT
from capi_sync.api.objects import ApiObject
from capi_sync.kube.applied import is_applied
from capi_sync.kube.client import Client
from capi_sync.kube.errors import NotFound
from capi_sync.runtime.events import EventRecorder
from capi_sync.runtime.informer import Change, Informer, Watch
from capi_sync.store import Index


class Objects(Informer[ObjectT]):
    """The objects of one kind in one cluster. Writes use the manager's name as field manager."""

    def __init__(
        self,
        client: Client,
        watch: Watch[ObjectT],
        field_manager: str,
        events: EventRecorder,
        **log_context: str,
    ) -> None:
        super().__init__(client, watch, **log_context)
        self._field_manager, self._events = field_manager, events
        self._applied: dict[ObjectKey, dict[str, tuple[bytes, str]]] = {}
        """By subresource: the digest of the last intent, and a version that is known to have it."""

    def __iter__(self) -> Iterator[ObjectT]:
        return iter(list(self.store))

    def get(self, key: ObjectKey) -> ObjectT | None:
        return self.store.get(key)

    def find(self, index: Index[ObjectT], value: Hashable) -> list[ObjectT]:
        return self.store.find(index, value)

    def where(self, wanted: Callable[[ObjectT], bool]) -> "Objects[ObjectT]":
        """Return a view, from which an object that stops being wanted is deleted."""
        view = Objects(self._client, self.watch, self._field_manager, self._events)
        view._mirror(self, wanted)
        return view

    async def apply(
        self,
        key: ObjectKey,
        fields: Mapping[str, Any],
        *,
        owner: Object | None = None,
        force: bool = True,
    ) -> ObjectT:
        """Apply all that you want of an object, creating it if need be. A no-op is not sent.

        A field that an earlier apply had and this one lacks is deleted. With `owner`, the object
        is deleted along with it. To edit without ever creating, give `metadata.uid`.
        """
        body = to_jsonable_python(fields, exclude_none=True)
        metadata = body["metadata"] = body.get("metadata", {}) | _naming(key)
        if owner is not None:
            metadata["ownerReferences"] = [
                {
                    "apiVersion": await self._client.api_version(owner.resource),
                    "kind": owner.resource.kind,
                    "name": owner.metadata.name,
                    "uid": owner.metadata.uid,
                    "controller": True,
                }
            ]
        return await self._apply(key, body, "", force)

    async def apply_status(self, obj: ObjectT, status: object) -> ObjectT:
        """Apply your part of the status, as a model or as JSON. A no-op is not sent."""
        metadata = _naming(obj.key) | {"uid": obj.metadata.uid}
        body = {"metadata": metadata, "status": to_jsonable_python(status, exclude_none=True)}
        return await self._apply(obj.key, body, "status", force=True)

    async def set_finalizer(self, obj: ApiObject, name: str, *, present: bool) -> None:
        """Raises Conflict if `obj` is out of date, so that no other finalizer is lost."""
        if (name in obj.metadata.finalizers) != present:
            await self.patch(obj.key, finalizer_patch(obj, name, present=present))

    async def patch(self, key: ObjectKey, patch: Mapping[str, Any]) -> ObjectT:
        """Send a merge patch, for what an apply cannot say."""
        reply = await self._client.patch(self.watch.model, key, patch, manager=self._field_manager)
        self.remember(reply)
        return reply

    async def delete(self, obj: ObjectT) -> None:
        """Delete this very object, never a later one of its name. Being gone already is fine."""
        with suppress(NotFound):
            await self._client.delete(self.watch.model, obj.key, uid=obj.metadata.uid)

    def event(self, obj: ObjectT, reason: str, note: str, *, warning: bool = False) -> None:
        """Record an Event in the background. It never blocks or fails."""
        self._events.event(obj, reason, note, warning=warning)

    async def _apply(
        self, key: ObjectKey, body: dict[str, Any], subresource: str, force: bool
    ) -> ObjectT:
        model, manager = self.watch.model, self._field_manager
        digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).digest()
        last, cached = self._applied.get(key, {}).get(subresource), self.store.get(key)
        if cached is not None and last == (digest, cached.metadata.resource_version):
            return cached

        result = None
        if cached is not None and (last is None or last[0] == digest):
            # The cache holds only a part of the object. A read is cheaper than an idle write.
            with suppress(NotFound):
                live = await self._client.get_json(model.resource, key)
                if is_applied(live, body, manager, subresource):
                    result = model.model_validate_json(json.dumps(live))
        if result is None:
            result = await self._client.apply(
                model, body, manager=manager, force=force, subresource=subresource
            )
        self.remember(result)
        if self.store.get(key) is not None:
            self._applied.setdefault(key, {})[subresource] = (
                digest,
                result.metadata.resource_version,
            )
        return result

    def _remove(self, key: ObjectKey) -> list[Change[ObjectT]]:
        self._applied.pop(key, None)
        return super()._remove(key)


def finalizer_patch(obj: ApiObject, name: str, *, present: bool) -> dict[str, Any]:
    others = [each for each in obj.metadata.finalizers if each != name]
    finalizers = [*others, name] if present else others or None
    return {
        "metadata": {"resourceVersion": obj.metadata.resource_version, "finalizers": finalizers}
    }


def _naming(key: ObjectKey) -> dict[str, str]:
    return {field: value for field, value in key._asdict().items() if value}
