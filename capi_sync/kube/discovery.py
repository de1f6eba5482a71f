"""Choosing the version of a resource that both the server and our model know, and its schema."""

from contextlib import suppress
from typing import Any, TypeVar

from pydantic import ValidationError

from capi_sync.api.meta import Model, Resource
from capi_sync.kube.errors import NotFound, NotServed, Unreadable
from capi_sync.kube.transport import Request, Transport

_ModelT = TypeVar("_ModelT", bound=Model)


class _Version(Model):
    version: str


class _Group(Model):
    versions: tuple[_Version, ...]
    preferred_version: _Version


class _Resource(Model):
    name: str
    kind: str = ""
    namespaced: bool = True


class _Resources(Model):
    resources: tuple[_Resource, ...]


class _Components(Model):
    schemas: dict[str, dict[str, Any]]


class _OpenApi(Model):
    components: _Components


async def discover_schema(transport: Transport, resource: Resource) -> dict[str, Any]:
    """Return the schema that the server publishes for a custom resource."""
    version = await discover_version(transport, resource)
    operation, path = (
        f"get the schema of {resource}",
        f"/openapi/v3/apis/{resource.group}/{version}",
    )
    kind = [{"group": resource.group, "version": version, "kind": resource.kind}]
    with suppress(ValidationError):
        answer = await transport.send(Request(operation, "GET", path))
        for schema in _OpenApi.model_validate_json(answer).components.schemas.values():
            if schema.get("x-kubernetes-group-version-kind") == kind:
                return schema
    raise Unreadable(f"cannot {operation}: the server has not published it")


async def discover_version(transport: Transport, resource: Resource) -> str:
    """Return the server's most preferred version that serves `resource` and that we can read."""
    found = await _find(transport, resource.group, resource.plural, resource.versions)
    if found is None:
        raise not_served(transport, resource)
    return found.versions[0]


async def discover_resource(transport: Transport, group: str, plural: str) -> Resource:
    """Return a resource in the server's most preferred version that serves it."""
    if (found := await _find(transport, group, plural)) is None:
        raise NotServed(f"{transport.config.cluster.server} does not serve {_name(group, plural)}")
    return found


async def _find(
    transport: Transport, group: str, plural: str, readable: tuple[str, ...] | None = None
) -> Resource | None:
    async def get(model: type[_ModelT], path: str) -> _ModelT | None:
        operation = f"discover {_name(group, plural)}"
        try:
            return model.model_validate_json(await transport.send(Request(operation, "GET", path)))
        except NotFound:
            return None
        except ValidationError:
            raise Unreadable(f"cannot {operation}: the answer is not from an API server") from None

    root, offered = "/api", ["v1"]
    if group:
        root = f"/apis/{group}"
        about = await get(_Group, root)
        offered = [v.version for v in (about.preferred_version, *about.versions)] if about else []
    for version in dict.fromkeys(offered):
        if readable is None or version in readable:
            served = await get(_Resources, f"{root}/{version}")
            for item in served.resources if served else ():
                if plural in (item.name, item.kind) and "/" not in item.name:
                    return Resource(group, (version,), item.kind, item.name, item.namespaced)
    return None


def _name(group: str, plural: str) -> str:
    return f"{plural}.{group}" if group else plural


def not_served(transport: Transport, resource: Resource) -> NotServed:
    server = transport.config.cluster.server
    return NotServed(f"{server} does not serve {resource} in {' or '.join(resource.versions)}")
