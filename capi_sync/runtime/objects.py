"""A watched kind as a reconciler uses it: reads from the cache, and writes that keep it current."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, overload

from pydantic import BaseModel

from capi_sync.api.built_in import as_kind, is_built_in
from capi_sync.api.meta import Model, Object, ObjectKey, ObjectT, OwnedObject, refers_to
from capi_sync.api.objects import Condition, find_condition
from capi_sync.api.store import Index
from capi_sync.kube.client import Client
from capi_sync.kube.documents import to_document
from capi_sync.kube.errors import Conflict, KubeError, NotFound
from capi_sync.runtime.applier import Applier, ApplyRequest
from capi_sync.runtime.events import EventRecorder
from capi_sync.runtime.informer import Informer, Watch
from capi_sync.runtime.owners import check_owner, controller_of, with_owner
from capi_sync.runtime.replica import Change

Document = Mapping[str, Any] | BaseModel

_CONDITION_ATTEMPTS = 5
_BY_CONTROLLER = Index[Any](
    lambda obj: [each.uid for each in obj.metadata.owner_references if each.controller]
)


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
        self._applier = Applier(
            client,
            self,
            lambda obj: self._announce([Change(obj, obj)]),
            in_workload_cluster="cluster" in log_context,
        )

    def __iter__(self) -> Iterator[ObjectT]:
        return iter(list(self.store))

    def get(self, key: ObjectKey) -> ObjectT | None:
        found = self.store.get(key)
        if found is None and key is not None:
            _check_key(key)
        return found

    def find(self, index: Index[ObjectT], value: Hashable) -> list[ObjectT]:
        return self.store.find(index, value)

    def owner_of(self, obj: BaseModel) -> ObjectT | None:
        """Return the object of this kind that owns `obj`, whether or not as its controller."""
        resource = self.watch.model.resource
        metadata = _checked(obj, "owner_of").metadata
        namespace = metadata.namespace if resource.namespaced else ""
        for reference in metadata.owner_references:
            owner = self.store.get(ObjectKey(namespace, reference.name))
            if owner and refers_to(reference, resource) and owner.metadata.uid == reference.uid:
                return owner
        return None

    def where(self, wanted: Callable[[ObjectT], bool]) -> "Objects[ObjectT]":
        """Return a view, from which an object that stops being wanted is deleted."""
        view = Objects(self._client, self.watch, self._field_manager, self._events)
        view._applier, view.synced = self._applier, self.synced
        view._mirror(self, wanted)
        return view

    async def apply(
        self,
        key: ObjectKey,
        fields: Document,
        *,
        owner: BaseModel | None = None,
        force: bool = True,
        field_manager: str | None = None,
    ) -> ObjectT:
        """Apply all that you want of an object, creating it if need be. A no-op is not sent.

        A field that an earlier apply had and this one lacks is deleted. With `owner`, the object
        is deleted along with it. To edit without ever creating, give `metadata.uid`.
        """
        manager = self._field_manager if field_manager is None else field_manager
        return await self._apply(
            key, ApplyRequest(self._body(key, fields), manager, "", force, _owner(owner))
        )

    async def _apply(self, key: ObjectKey, intent: ApplyRequest) -> ObjectT:
        key, body = self._written_key(key), intent.body
        body["metadata"] = (body.get("metadata") or {}) | _naming(key)
        if intent.owner is not None:
            check_owner(intent.owner, key)
            given = body["metadata"].get("ownerReferences") or []
            references = await with_owner(self._client, given, intent.owner)
            body["metadata"]["ownerReferences"] = references
        return await self._applier.apply(key, intent)

    async def apply_children(
        self, owner: BaseModel, children: Mapping[str, Document] | Mapping[ObjectKey, Document]
    ) -> list[ObjectT]:
        """Apply all of an owner's objects of this kind, by name, and delete its others."""
        if not isinstance(children, Mapping):
            raise TypeError("apply_children takes a dict of names: {'name': fields}")
        parent: Object = _checked(owner, "apply_children")
        namespace = parent.metadata.namespace
        wanted = {
            ObjectKey(namespace, name) if isinstance(name, str) else name: fields
            for name, fields in children.items()
        }
        applied = []
        for key, fields in wanted.items():
            intent = ApplyRequest(
                self._body(key, fields), self._field_manager, owner=parent, adopts=False
            )
            applied.append(await self._apply(key, intent))
        kept = {each.key for each in applied}
        for child in self.find(_BY_CONTROLLER, parent.metadata.uid):
            if child.key not in kept and not getattr(child.metadata, "deletion_timestamp", None):
                await self._delete_child(child, parent)
        return applied

    async def _delete_child(self, child: ObjectT, owner: Object) -> None:
        """The cache may be behind, and the object someone else's by now."""
        with suppress(NotFound):
            live = await self._client.get_json(self.watch.model.resource, child.key)
            if (controller_of(live) or {}).get("uid") == owner.metadata.uid:
                uid, version = live["metadata"]["uid"], live["metadata"]["resourceVersion"]
                await self._client.delete(
                    self.watch.model, child.key, uid=uid, resource_version=version
                )
        await self._is_gone(child)

    async def apply_status(
        self, obj: ObjectT, status: Document, *, field_manager: str | None = None
    ) -> ObjectT:
        """Apply your part of the status, as a model or as JSON. A no-op is not sent."""
        metadata = _naming(_checked(obj, "apply_status").key) | {"uid": obj.metadata.uid}
        known = getattr(self.store.get(obj.key) or obj, "status", None)
        body = {"metadata": metadata, "status": _status_document(status, known)}
        manager = self._field_manager if field_manager is None else field_manager
        return await self._applier.apply(obj.key, ApplyRequest(body, manager, "status"))

    async def set_condition(self, obj: ObjectT, condition: Condition) -> ObjectT:
        """Write one condition, and leave the rest of the status as it is. A no-op is not sent."""
        if not isinstance(condition, Condition):
            raise TypeError("set_condition takes what `condition(obj, ...)` returns")
        if find_condition(_checked(obj, "set_condition"), condition.type) == condition:
            return obj
        for _ in range(_CONDITION_ATTEMPTS - 1):
            with suppress(Conflict):
                return await self._write_condition(obj, to_document(condition))
        return await self._write_condition(obj, to_document(condition))

    @overload
    async def set_finalizer(
        self, obj: ObjectT, name: str, *, present: Literal[True]
    ) -> ObjectT: ...
    @overload
    async def set_finalizer(self, obj: ObjectT, name: str, *, present: bool) -> ObjectT | None: ...
    async def set_finalizer(self, obj: ObjectT, name: str, *, present: bool) -> ObjectT | None:
        """Return the object as it is now, or None if that was the end of it.

        Raises Conflict if `obj` is out of date, so that no other finalizer is lost.
        """
        owned: Any = _checked(obj, "set_finalizer")
        if (name in owned.metadata.finalizers) == present:
            return obj
        try:
            reply = await self._patch(obj.key, finalizer_patch(owned, name, present=present))
        except NotFound:
            if present:
                raise
            self._forget(obj)
            return None
        return None if await self._ended(reply) else reply

    async def patch(self, key: ObjectKey, patch: Mapping[str, Any]) -> ObjectT:
        """Send a merge patch, for what an apply cannot say."""
        reply = await self._patch(self._written_key(key), to_document(patch))
        await self._ended(reply)
        return reply

    async def delete(self, obj: ObjectT) -> None:
        """Delete this very object, never a later one of its name. Being gone already is fine."""
        key, kind = _checked(obj, "delete").key, self.watch.model.resource.kind
        if obj.resource.kind != kind:
            raise TypeError(f"a {obj.resource.kind} is no {kind}: delete it through its own watch")
        with suppress(NotFound):
            await self._client.delete(self.watch.model, key, uid=obj.metadata.uid)
        await self._is_gone(obj)

    def event(self, obj: ObjectT, reason: str, note: str, *, warning: bool = False) -> None:
        """Record an Event in the background. It never blocks or fails."""
        self._events.event(_checked(obj, "event"), reason, note, warning=warning)

    async def _patch(self, key: ObjectKey, patch: Any, subresource: str = "") -> ObjectT:
        send = partial(
            self._client.patch,
            self.watch.model,
            key,
            patch,
            manager=self._field_manager,
            subresource=subresource,
        )
        return await self._applier.patch(key, send)

    async def _write_condition(self, obj: ObjectT, new: dict[str, Any]) -> ObjectT:
        # Not an apply: many kinds have a list of conditions that can only be replaced whole.
        live = await self._client.get_json(self.watch.model.resource, obj.key)
        conditions = {each["type"]: each for each in live.get("status", {}).get("conditions") or ()}
        old = conditions.get(new["type"], {})
        if old.get("status") == new["status"] and old.get("lastTransitionTime"):
            new["lastTransitionTime"] = old["lastTransitionTime"]
        if all(old.get(name, "") == value for name, value in new.items() if name in old or value):
            return self.store.get(obj.key) or obj
        metadata = {"uid": obj.metadata.uid, "resourceVersion": live["metadata"]["resourceVersion"]}
        status = {"conditions": list((conditions | {new["type"]: new}).values())}
        return await self._patch(obj.key, {"metadata": metadata, "status": status}, "status")

    async def _ended(self, reply: ObjectT) -> bool:
        """The reply to the write that frees an object looks like any other."""
        metadata: Any = reply.metadata
        freed = getattr(metadata, "deletion_timestamp", None) and not getattr(
            metadata, "finalizers", True
        )
        return bool(freed) and await self._is_gone(reply)

    async def _is_gone(self, obj: ObjectT) -> bool:
        watch = self.watch
        try:
            live = await self._client.get(
                watch.model, obj.key, metadata_only=watch.selection.metadata_only
            )
        except NotFound:
            pass
        except KubeError:
            return False  # The write went through, and the watch will tell.
        else:
            if live.metadata.uid == obj.metadata.uid:
                self.remember(live)
                return False
        self._forget(obj)
        return True

    def _written_key(self, key: ObjectKey) -> ObjectKey:
        _check_key(key)
        resource, key = self.watch.model.resource, ObjectKey(*key)
        if not key.name:
            raise ValueError(f"a {resource.kind} needs a name")
        if resource.namespaced and not key.namespace:
            raise ValueError(f"a {resource.kind} needs a namespace: ObjectKey(namespace, name)")
        return key if resource.namespaced else key._replace(namespace="")

    def _body(self, key: ObjectKey, fields: Document) -> dict[str, Any]:
        kind, given = self.watch.model.resource.kind, type(fields)
        if not isinstance(fields, Mapping | BaseModel):
            raise TypeError(f"apply takes a dict or a model of a {kind}, not a {given.__name__}")
        body: dict[str, Any] = to_document(fields)
        if (body.get("metadata") or {}).get("managedFields"):
            raise ValueError(f"this is a whole {kind} from the server. Apply only your own fields")
        if (
            isinstance(fields, BaseModel)
            and is_built_in(given)
            and as_kind(type(fields)).resource.kind != kind
        ):
            raise TypeError(f"a {given.__name__} is no {kind}: apply it to its own watch")
        named = (body.get("metadata") or {}) if is_built_in(given) else {}
        if any(
            named.get(name, value) != value
            for name, value in self._written_key(key)._asdict().items()
        ):
            raise ValueError(f"the model names another object than {key}. Leave its name out")
        return body

    def _may_have_drifted(self, obj: ObjectT) -> bool:
        return self._applier.may_have_drifted(obj)

    def _remove(self, key: ObjectKey) -> list[Change[ObjectT]]:
        self._applier.forget(key)
        return super()._remove(key)


def _status_document(status: Document, known: object) -> Any:
    document = _without_empty_parts(status, to_document(status))
    # Cluster API's contract says that what `initialization` has reached never goes back.
    reached = getattr(known, "initialization", None)
    if isinstance(reached, BaseModel) and isinstance(document, dict):
        done = {name: True for name, value in to_document(reached).items() if value is True}
        document |= (
            {"initialization": (document.get("initialization") or {}) | done} if done else {}
        )
    return document


def _without_empty_parts(value: object, data: Any) -> Any:
    """An apply of `{}` in place of fields that it had leaves `null`, which the server refuses."""
    if isinstance(value, Model) and isinstance(data, dict):
        for name, field in type(value).model_fields.items():
            key, part = field.serialization_alias or name, getattr(value, name)
            empty = isinstance(part, Model) and _without_empty_parts(part, data.get(key)) == {}
            if empty and (isinstance(field.default, Model) or field.default_factory):
                del data[key]
    return data


def finalizer_patch(obj: OwnedObject, name: str, *, present: bool) -> dict[str, Any]:
    others = [each for each in obj.metadata.finalizers if each != name]
    finalizers = [*others, name] if present else others or None
    return {
        "metadata": {"resourceVersion": obj.metadata.resource_version, "finalizers": finalizers}
    }


def _naming(key: ObjectKey) -> dict[str, str]:
    return {field: value for field, value in key._asdict().items() if value}


def _check_key(key: object) -> None:
    if not isinstance(key, tuple) or len(key) != 2:
        advice = "its `.key`" if hasattr(key, "key") else "ObjectKey(namespace, name)"
        raise TypeError(f"this takes an ObjectKey, not a {type(key).__name__}: pass {advice}")


def _owner(owner: BaseModel | None) -> Object | None:
    return None if owner is None else _checked(owner, "owner=")


def _checked(obj: BaseModel, method: str) -> Any:
    if not hasattr(obj, "metadata"):
        advice = "what `get(key)` returns, if that is not None"
        raise TypeError(f"{method} takes an object, not a {type(obj).__name__}: pass {advice}")
    return obj
