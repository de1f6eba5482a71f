"""The one place that writes to Nodes."""

from collections.abc import Callable, Sequence

from capi_sync import ApiError, Client, Conflict, Invalid, KubeError, NotFound
from capi_sync.api.core import Node, NodeOwnership
from capi_sync.api.meta import ObjectT
from capi_sync.planning.bodies import Json, apply_body, patch_operations, status_patch
from capi_sync.planning.keys import MANAGER
from capi_sync.planning.requests import Apply, Patch


class StaleNode(Exception):
    """The Node changed, went or was replaced after the decision, which must be made again."""


async def write(
    client: Client,
    node: Node,
    requests: Sequence[Apply | Patch],
    written: Callable[[Node, Apply | Patch], None],
) -> None:
    """Send each request against the reply to the last, and pass each reply to `written`."""
    for request in requests:
        try:
            if isinstance(request, Apply):
                node = await _apply(client, node, request)
            else:
                node = await _patch(client, node, request)
        except (Conflict, NotFound):
            raise StaleNode from None
        except Invalid as error:
            if any(cause.get("field") == "metadata.uid" for cause in error.causes):
                raise StaleNode from None
            # A patch's paths are resolved before its version is compared.
            if not error.causes and await _moved_on(client, node):
                raise StaleNode from None
            raise
        written(node, request)


async def _apply(client: Client, node: Node, request: Apply) -> Node:
    body = apply_body(node, request)
    try:
        reply = await client.apply(Node, body, manager=MANAGER, force=True, metadata_only=True)
    except ApiError as error:
        # Before 1.29, no apply works on a Node with two addresses of one type (dual stack).
        if error.code < 500 or "duplicate entries for key" not in error.message:
            raise
        return await _patch(client, node, Patch(request.values))
    # The version in the request proves that the spec is still the one that we hold.
    return node.model_copy(update={"metadata": reply.metadata})


async def _patch(client: Client, node: Node, request: Patch) -> Node:
    # The reply goes into the cache, so it is read with the cache's own model.
    model = type(node)
    if request.status:
        patch = status_patch(node, request)
        return await client.patch(model, node.key, patch, manager=MANAGER, subresource="status")
    managed_fields: tuple[Json, ...] = ()
    if request.disown:
        live = await _read(client, NodeOwnership, node)
        managed_fields = live.metadata.managed_fields
    operations = patch_operations(node, request, managed_fields)
    return await client.patch(model, node.key, operations, manager=request.manager)


async def _moved_on(client: Client, node: Node) -> bool:
    live = await _read(client, Node, node)
    return live.metadata.resource_version != node.metadata.resource_version


async def _read(client: Client, model: type[ObjectT], node: Node) -> ObjectT:
    try:
        return await client.get(model, node.key, metadata_only=True)
    except NotFound:
        raise StaleNode from None
    except ApiError as error:
        # The caller takes an ApiError for a refused write.
        raise KubeError(str(error)) from None
