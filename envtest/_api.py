"""A small synchronous client for arranging and inspecting a test's objects."""

import builtins
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from envtest._discovery import Discovery, Resource
from envtest._errors import EnvtestError
from envtest._transport import Object, Transport
from envtest._watch import Watch


class Api:
    """Dicts in, dicts out, as the administrator.

    A `kind` is "Node", or "events.k8s.io/v1/Event" to choose the group and version. Without a
    namespace, `list` and `watch` cover all of them and the other methods use "default".
    """

    def __init__(self, transport: Transport, discovery: Discovery) -> None:
        self._transport = transport
        self._discovery = discovery

    def create(self, obj: Mapping[str, Any], *, manager: str | None = None) -> Object:
        namespace = obj.get("metadata", {}).get("namespace") or "default"
        path = self._resource_of(obj).collection(namespace)
        return self._object("POST", path + _query(fieldManager=manager), dict(obj))

    def apply(
        self,
        obj: Mapping[str, Any],
        *,
        manager: str = "envtest",
        force: bool = True,
        subresource: str | None = None,
    ) -> Object:
        """Apply on the server side."""
        metadata = obj.get("metadata", {})
        path = self._resource_of(obj).item(
            metadata.get("name", ""), metadata.get("namespace"), subresource
        )
        path += _query(fieldManager=manager, force="true" if force else None)
        return self._object(
            "PATCH", path, dict(obj), {"Content-Type": "application/apply-patch+yaml"}
        )

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return self._object("GET", self._discovery.resolve(kind).item(name, namespace))

    def list(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        selector: str | Mapping[str, str] | None = None,
    ) -> builtins.list[Object]:
        """List objects. `selector` is a label selector, or the labels they must all have."""
        if isinstance(selector, Mapping):
            selector = ",".join(f"{key}={value}" for key, value in selector.items())
        resource = self._discovery.resolve(kind)
        listed = self._object(
            "GET", resource.collection(namespace) + _query(labelSelector=selector)
        )
        # Lists of built-in kinds leave the type off their items.
        type_meta = {"apiVersion": resource.api_version, "kind": resource.kind}
        return [type_meta | item for item in listed["items"] or ()]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Object | builtins.list[Object],
        namespace: str | None = None,
        *,
        manager: str | None = None,
        subresource: str | None = None,
    ) -> Object:
        """Send a dict as a merge patch, or a list as a JSON Patch."""
        path = self._discovery.resolve(kind).item(name, namespace, subresource)
        return self._object("PATCH", path + _query(fieldManager=manager), patch)

    def delete(self, kind: str, name: str, namespace: str | None = None) -> Object:
        # Some kinds orphan by default, with a finalizer that only the garbage collector removes.
        path = self._discovery.resolve(kind).item(name, namespace)
        return self._object("DELETE", path + _query(propagationPolicy="Background"))

    def watch(self, kind: str, namespace: str | None = None) -> Watch:
        """Return a context manager whose `events` holds each (type, object) seen inside it."""
        return Watch(self._transport, self._discovery.resolve(kind).collection(namespace))

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Send any request. Return the decoded answer, or its text if it is not JSON."""
        return self._transport.request(method.upper(), path, body, headers)

    def _object(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Object:
        answer: Object = self._transport.request(method, path, body, headers)
        return answer

    def _resource_of(self, obj: Mapping[str, Any]) -> Resource:
        if not obj.get("apiVersion") or not obj.get("kind"):
            raise EnvtestError("The object lacks apiVersion or kind. Set both.")
        return self._discovery.resolve(f"{obj['apiVersion']}/{obj['kind']}")


def _query(**parameters: str | None) -> str:
    given = {name: value for name, value in parameters.items() if value}
    return f"?{urlencode(given)}" if given else ""
