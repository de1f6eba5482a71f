"""Reading the objects of any per-node kind, down to their identity and their Node's name."""

from datetime import datetime
from functools import cache
from typing import Annotated, ClassVar

from pydantic import AliasPath, BeforeValidator, ConfigDict, Field

from capi_sync import Client, Index, KubeError
from capi_sync.api.core import Node
from capi_sync.api.meta import Identity, Object, Resource
from capi_sync.api.syntax import object_name_error
from capi_sync.gc.settings import NodeMapping


class NodeIdentity(Object):
    resource: ClassVar = Node.resource


class _Lifetime(Identity):
    creation_timestamp: datetime
    deletion_timestamp: datetime | None = None


class PerNode(Object):
    # By name, a top-level field that happens to be called `node` would stand in for the mapping.
    model_config = ConfigDict(validate_by_name=False, validate_by_alias=True)

    metadata: _Lifetime
    node: str = ""
    """Empty if the object names no Node."""

    def reads_same(self, other: Object) -> bool:
        # A deletion names the version, so one that was refused must be tried on the next.
        return self == other


BY_NODE: Index[PerNode] = Index(lambda obj: (obj.node,))


async def discover_model(client: Client, mapping: NodeMapping) -> type[PerNode]:
    resource = await client.discover(mapping.group, mapping.plural)
    if mapping.namespace and not resource.namespaced:
        raise KubeError(
            f"cannot list {mapping}: {resource} has no namespaces. Drop it from --gc-resource"
        )
    return _model(resource, mapping.path)


def _node_name(value: object) -> str:
    # No Node could have any other name, so its absence would prove nothing.
    return value if isinstance(value, str) and not object_name_error(value) else ""


@cache
def _model(served: Resource, path: tuple[str, ...]) -> type[PerNode]:
    class Mapped(PerNode):
        resource: ClassVar = served

        node: Annotated[
            str, BeforeValidator(_node_name), Field(validation_alias=AliasPath(*path))
        ] = ""

    return Mapped
