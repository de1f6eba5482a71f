"""Typed reads and writes on one API server.

A client remembers which version of a resource discovery chose, until a list finds that version
gone. With a memory limit it also has the allowance to which its lists and its informers' stores are
charged.
"""

import json
import random
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote, urlencode

import aiohttp

from capi_sync.api.built_in import as_kind
from capi_sync.api.meta import Object, ObjectKey, ObjectT, Resource
from capi_sync.api.store import Store, Unparsable
from capi_sync.kube.allowance import Allowance, Loan
from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.decoding import (
    MAX_EMPTY_EVENTS,
    Page,
    WatchEvent,
    check_values,
    decode_event,
    decode_object,
    decode_page,
    nothing_but_noise,
    peek_event,
    split_lines,
)
from capi_sync.kube.discovery import (
    discover_resource,
    discover_schema,
    discover_version,
    not_served,
)
from capi_sync.kube.errors import KubeError, NotFound, NotServed, TooLargeAnswer
from capi_sync.kube.progress import ListProgress
from capi_sync.kube.transport import ClientOptions, Request, Transport

PAGE_SIZE = 500
LIST_TIMEOUT = 60.0
WATCH_GRACE = 5.0
"""How long past its timeout a watch may stay open before it counts as dead."""

_to_json = json.JSONEncoder(ensure_ascii=False).encode
_NOT_IN_YAML = re.compile("[\x7f-\uffff]")
_JSON = "application/json"
_METADATA = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{_JSON}"


Namespaces = str | tuple[str, ...]
"""One, or several. Empty is all."""


@dataclass(frozen=True)
class Selection:
    """Which objects of a resource to list or watch."""

    namespace: Namespaces = ""
    label_selector: str = ""
    metadata_only: bool = False
    field_selector: str = ""
    from_watch_cache: bool = False
    """Let the API server answer a list from its memory, which may be a moment behind etcd."""

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Each takes its own requests, since a Role allows no others."""
        return (self.namespace,) if isinstance(self.namespace, str) else self.namespace or ("",)

    def within(self, namespace: str) -> "Selection":
        return replace(self, namespace=namespace)


EVERYTHING = Selection()


class Client:
    """With `metadata_only`, a reply leaves out spec and status, which is much cheaper."""

    def __init__(self, config: Kubeconfig, options: ClientOptions | None = None) -> None:
        self._transport = Transport(config, options or ClientOptions())
        self._versions: dict[Resource, str] = {}
        self.allowance = Allowance(self.options.memory_limit)
        self._lists: dict[tuple[Resource, Selection], Loan] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    @property
    def config(self) -> Kubeconfig:
        return self._transport.config

    @property
    def options(self) -> ClientOptions:
        return self._transport.options

    def authenticate(self, config: Kubeconfig) -> None:
        """Go on with other credentials for the same server."""
        self._transport.authenticate(config)

    async def probe(self, timeout: float) -> None:
        """Raise unless the server answers and accepts the credentials."""
        request = Request("reach the API server", "GET", "/version")
        await self._transport.send(request, timeout=timeout, attempts=1)

    async def api_version(self, resource: Resource) -> str:
        if len(resource.versions) > 1 and resource not in self._versions:
            self._versions[resource] = await discover_version(self._transport, resource)
        return resource.api_version(self._versions.get(resource))

    async def discover(self, group: str, plural: str) -> Resource:
        """Find a resource by its plural or its Kind, in the preferred version."""
        return await discover_resource(self._transport, group, plural)

    async def schema(self, resource: Resource) -> dict[str, Any]:
        return await discover_schema(self._transport, resource)

    async def get(
        self, model: type[ObjectT], key: ObjectKey, *, metadata_only: bool = False
    ) -> ObjectT:
        resource = as_kind(model).resource
        operation = f"get {resource.kind} {key}"
        path = await self._path(resource, key)
        request = Request(operation, "GET", path, accept=_METADATA if metadata_only else _JSON)
        return await self._object(model, request)

    async def _object(self, model: type[ObjectT], request: Request) -> ObjectT:
        kind: type[ObjectT] = as_kind(model)
        return decode_object(kind, await self._transport.send(request), request.operation)

    async def get_json(self, resource: Resource, key: ObjectKey) -> dict[str, Any]:
        request = Request(f"get {resource.kind} {key}", "GET", await self._path(resource, key))
        return dict(json.loads(await self._transport.send(request)))

    async def pages(
        self, model: type[ObjectT], selection: Selection = EVERYTHING, *, size: int = PAGE_SIZE
    ) -> AsyncIterator[Page[ObjectT]]:
        """List in pages. A namespace's are one snapshot only if the last one arrives."""
        for namespace in selection.namespaces if model.resource.namespaced else ("",):
            async for page in self._pages(model, namespace, selection, size):
                yield page

    async def _pages(
        self, model: type[ObjectT], namespace: str, selection: Selection, size: int
    ) -> AsyncIterator[Page[ObjectT]]:
        resource = model.resource
        operation = f"list {resource}"
        accept = _METADATA_LIST if selection.metadata_only else _JSON
        token, progress = "", ListProgress(operation, self.options.patience)
        while True:
            query = {"limit": size, "continue": token, "labelSelector": selection.label_selector}
            query["fieldSelector"] = selection.field_selector
            query["resourceVersion"] = "0" if selection.from_watch_cache and not token else ""
            path = await self._path(resource, ObjectKey(namespace, ""), query)
            request = Request(operation, "GET", path, accept=accept)
            try:
                async with progress.deadline():
                    body = await self._transport.send(request, timeout=LIST_TIMEOUT)
            except NotFound:
                # An upgrade may have retired this version and added another.
                self._versions.pop(resource, None)
                raise not_served(self._transport, resource) from None
            except TooLargeAnswer:
                if size == 1:
                    raise
                size = max(size // 4, 1)
                continue
            page = decode_page(model, body, operation)
            del body
            progress.add(page)
            yield page
            if not (token := page.continue_token):
                return

    async def list(
        self,
        model: type[ObjectT],
        *,
        namespace: Namespaces = "",
        selector: str = "",
        optional: bool = False,
        metadata_only: bool = False,
        page_size: int = PAGE_SIZE,
    ) -> Store[ObjectT]:
        """With `optional`, a resource that is not served has no objects."""
        selection = Selection(namespace, selector, metadata_only)
        model = as_kind(model)
        # A command keeps what it lists, so a list is charged until the same one is made again.
        loan = self._lists.setdefault((model.resource, selection), self.allowance.loan())
        loan.release()
        try:
            return Store((await self.list_on_loan(model, selection, page_size, loan))[0])
        except KubeError as error:
            loan.release()
            if not (optional and isinstance(error, NotServed)):
                raise
            return Store()

    async def list_on_loan(
        self,
        model: type[ObjectT],
        selection: Selection,
        page_size: int,
        loan: Loan,
        keep: Callable[[ObjectT | Unparsable], bool] = lambda _: True,
    ) -> tuple[Sequence[ObjectT | Unparsable], str]:
        """Return a whole list, which `loan` then holds, and its resourceVersion."""
        items, version = [], ""
        async for page in self.pages(model, selection, size=page_size):
            items += [loan.admit(item, model, "list") for item in page.items if keep(item)]
            version = page.resource_version
        return items, version

    async def current_version(self, model: type[ObjectT], namespace: str = "") -> str:
        """Return the server's resourceVersion, by a list that costs it a single lookup."""
        operation = f"list {model.resource}"
        query = {"fieldSelector": "metadata.name=-"}
        # Without a namespace, the server would look for that name among all objects of the kind.
        path = await self._path(model.resource, ObjectKey(namespace or "default", ""), query)
        request = Request(operation, "GET", path, accept=_METADATA_LIST)
        body = await self._transport.send(request, attempts=1)
        return decode_page(Object, body, operation).resource_version

    async def watch(
        self,
        model: type[ObjectT],
        resource_version: str,
        selection: Selection = EVERYTHING,
        *,
        timeout: float | None = None,
        on_open: Callable[[], None] = lambda: None,
        is_echo: Callable[[ObjectKey, str], bool] = lambda _key, _version: False,
    ) -> AsyncGenerator[WatchEvent[ObjectT], None]:
        """Yield the events after `resource_version`, until the server ends the stream.

        An object is not decoded if `is_echo` says that the caller has that version of it.
        """
        operation = f"watch {model.resource}"
        # Jitter keeps the watches of many clusters from reconnecting together.
        seconds = max(1, int((timeout or self.options.watch_timeout) * random.uniform(0.8, 1)))
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": seconds,
            "labelSelector": selection.label_selector,
        }
        [namespace] = selection.namespaces
        path = await self._path(model.resource, ObjectKey(namespace, ""), query)
        accept = _METADATA if selection.metadata_only else _JSON
        # A watch can stay open and deliver nothing, not even its end.
        limit = aiohttp.ClientTimeout(total=seconds + WATCH_GRACE, connect=self.options.timeout)
        request = Request(operation, "GET", path, accept=accept)
        async with self._transport.open(request, limit) as response:
            on_open()
            chunks, bookmarks = response.content.iter_any(), 0
            async for line in split_lines(chunks, operation, self._transport.answer_limit):
                if (header := peek_event(line)) and is_echo(*header):
                    yield WatchEvent("MODIFIED", header[1], None)
                    continue
                if self.allowance.limit:
                    check_values(line, operation)
                event = decode_event(model, line, operation)
                if event.object is None and (bookmarks := bookmarks + 1) > MAX_EMPTY_EVENTS:
                    raise nothing_but_noise(operation)
                yield event

    async def create(self, model: type[ObjectT], body: Mapping[str, Any]) -> ObjectT:
        resource = model.resource
        key = ObjectKey(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        operation = f"create {resource.kind} {key}"
        path = await self._path(resource, ObjectKey(key.namespace, ""))
        document = {"apiVersion": await self.api_version(resource), "kind": resource.kind, **body}
        reply = await self._transport.send(Request(operation, "POST", path, document))
        return decode_object(model, reply, operation)

    async def update(self, model: type[ObjectT], body: Mapping[str, Any]) -> ObjectT:
        """Replace the whole object, if it still has the `metadata.resourceVersion` of `body`."""
        resource = model.resource
        key = ObjectKey(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        operation = f"update {resource.kind} {key}"
        document = {"apiVersion": await self.api_version(resource), "kind": resource.kind, **body}
        request = Request(operation, "PUT", await self._path(resource, key), document)
        return await self._object(model, request)

    async def apply(
        self,
        model: type[ObjectT],
        body: Mapping[str, Any],
        *,
        manager: str,
        force: bool = False,
        subresource: str = "",
        metadata_only: bool = False,
    ) -> ObjectT:
        """Apply the manager's whole intent: a field that it owned and leaves out is deleted.

        A missing object is created, unless `body` has a `metadata.uid`.
        """
        resource = as_kind(model).resource
        key = ObjectKey(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        document = {"apiVersion": await self.api_version(resource), "kind": resource.kind, **body}
        query = {"fieldManager": _checked(manager), "force": "true" if force else ""}
        request = Request(
            f"apply {resource.kind} {key}",
            "PATCH",
            await self._path(resource, key, query, subresource),
            _as_yaml(document),
            "application/apply-patch+yaml",
            _METADATA if metadata_only else _JSON,
        )
        return await self._object(model, request)

    async def patch(
        self,
        model: type[ObjectT],
        key: ObjectKey,
        patch: Sequence[Mapping[str, Any]] | Mapping[str, Any],
        *,
        manager: str,
        subresource: str = "",
        metadata_only: bool = False,
        dry_run: bool = False,
    ) -> ObjectT:
        """Send a JSON Patch if `patch` is a list of operations, else a merge patch."""
        resource, merge = as_kind(model).resource, isinstance(patch, Mapping)
        query = {"fieldManager": _checked(manager), "dryRun": "All" if dry_run else ""}
        request = Request(
            f"patch {resource.kind} {key}",
            "PATCH",
            await self._path(resource, key, query, subresource),
            patch if merge else list(patch),
            "application/merge-patch+json" if merge else "application/json-patch+json",
            _METADATA if metadata_only else _JSON,
        )
        return await self._object(model, request)

    async def delete(
        self, model: type[ObjectT], key: ObjectKey, *, uid: str = "", resource_version: str = ""
    ) -> None:
        """Delete an object. If it lacks the given `uid` or `resource_version`, raise Conflict."""
        model = as_kind(model)
        if not key.name:
            # The path would be the collection's, and every object in it would go.
            raise ValueError(f"cannot delete a {model.resource.kind} without a name")
        preconditions = {"uid": uid, "resourceVersion": resource_version}
        options = {
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": {name: value for name, value in preconditions.items() if value},
            # Some kinds would otherwise orphan their dependents.
            "propagationPolicy": "Background",
        }
        path = await self._path(model.resource, key)
        await self._transport.send(
            Request(f"delete {model.resource.kind} {key}", "DELETE", path, options)
        )

    async def evict(self, model: type[ObjectT], key: ObjectKey, *, uid: str) -> None:
        """Delete a Pod if its PodDisruptionBudget allows that now, or else raise at once."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": key._asdict(),
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        path = await self._path(model.resource, key, subresource="eviction")
        await self._transport.send(Request(f"evict Pod {key}", "POST", path, eviction), attempts=1)

    async def _path(
        self,
        resource: Resource,
        key: ObjectKey,
        query: Mapping[str, object] | None = None,
        subresource: str = "",
    ) -> str:
        parts = ["/apis" if resource.group else "/api", await self.api_version(resource)]
        if resource.namespaced and key.namespace:
            parts += ["namespaces", quote(key.namespace, safe="")]
        parts += [resource.plural, quote(key.name, safe=""), subresource]
        return "/".join(filter(None, parts)) + (_query(*query.items()) if query else "")


@lru_cache(maxsize=32)
def _query(*parameters: tuple[str, object]) -> str:
    text = urlencode([(name, value) for name, value in parameters if value])
    return f"?{text}" if text else ""


def _checked(manager: str) -> str:
    if not 0 < len(manager.encode()) <= 128 or not manager.isprintable():
        raise ValueError(f"a field manager's name is 1 to 128 printable bytes, not {manager!r}")
    return manager


def _as_yaml(document: Mapping[str, Any]) -> bytes:
    """Return JSON that is also YAML, which is how the server reads an apply.

    YAML refuses JSON's escaped surrogate pairs (emoji), and also some characters unescaped.
    """
    text = _to_json(document)
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()
