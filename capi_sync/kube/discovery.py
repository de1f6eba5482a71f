"""Choosing the version of a resource that both the server and our model know."""

from typing import TypeVar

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


class _Resources(Model):
    resources: tuple[_Resource, ...]


async def discover_version(transport: Transport, resource: Resource) -> str:
    """Return the server's most preferred version that serves `resource` and that we can read."""

    async def get(model: type[_ModelT], path: str) -> _ModelT | None:
        operation = f"discover {resource}"
        try:
            return model.model_validate_json(await transport.send(Request(operation, "GET", path)))
        except NotFound:
            return None
        except ValidationError:
            raise Unreadable(f"cannot {operation}: the answer is not from an API server") from None

    group = await get(_Group, f"/apis/{resource.group}")
    offered = [item.version for item in (group.preferred_version, *group.versions)] if group else []
    for version in dict.fromkeys(offered):
        if version in resource.versions:
            served = await get(_Resources, f"/apis/{resource.group}/{version}")
            if served and any(item.name == resource.plural for item in served.resources):
                return version
    raise not_served(transport, resource)


def not_served(transport: Transport, resource: Resource) -> NotServed:
    server = transport.config.cluster.server
    return NotServed(f"{server} does not serve {resource} in {' or '.join(resource.versions)}")
