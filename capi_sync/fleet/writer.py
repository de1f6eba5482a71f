"""The one place that writes to Nodes.

The server refuses a request whole, and admission need not say which key it objects to. So after a
refusal, dry runs of parts of the request find the keys that cannot be written.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial

from capi_sync import ApiError, Client, Conflict, Invalid, KubeError, NotFound
from capi_sync.api.core import Node, NodeOwnership
from capi_sync.api.meta import ObjectT
from capi_sync.planning.bodies import Json, apply_body, patch_operations, status_patch
from capi_sync.planning.intent import Keep, State
from capi_sync.planning.keys import MANAGER, Key, KeyValue, has_value
from capi_sync.planning.ledger import BOOKKEEPING
from capi_sync.planning.requests import Apply, Patch, Values


class StaleNode(Exception):
    """The Node changed, went or was replaced after the decision, which must be made again."""


class KeysRefused(Exception):
    """Admission refuses some of a request's changes, and would accept the others."""

    def __init__(self, error: ApiError, refusals: Mapping[KeyValue, str]) -> None:
        self.error = error
        self.kept = {change: Keep(State.REFUSED, message) for change, message in refusals.items()}


async def write(
    client: Client,
    node: Node,
    requests: Sequence[Apply | Patch],
    written: Callable[[Node, Apply | Patch], None],
) -> None:
    """Send each request against the reply to the last, and pass each reply to `written`."""
    for request in requests:
        node = await _send(client, node, request)
        written(node, request)


async def rehearse(
    client: Client, node: Node, requests: Sequence[Apply | Patch], keys: Set[Key]
) -> list[KeyValue]:
    """Try the requests as one dry run, as far as `keys` go. Return those that admission undoes."""
    values: dict[Key, str | None] = {}
    for request in requests:
        if not keys <= values.keys():
            values.update(request.values)
    reply = await _send(client, node, Patch(values), dry_run=True)
    return [each for each in values.items() if each[0] in keys and not has_value(reply, *each)]


async def _send(
    client: Client, node: Node, request: Apply | Patch, *, dry_run: bool = False
) -> Node:
    """Only a patch can be a dry run."""
    try:
        if isinstance(request, Apply):
            assert not dry_run
            return await _apply(client, node, request)
        return await _patch(client, node, request, dry_run=dry_run)
    except ApiError as error:
        if not error.by_admission:
            await _raise_if_stale(client, node, error)
        # Validation can refuse a single key too, for a rule that we do not know.
        by_key = error.by_admission or isinstance(error, Invalid)
        if by_key and (refusals := await refused(client, node, request.values, error.message)):
            raise KeysRefused(error, refusals) from None
        raise


async def refused(
    client: Client, node: Node, values: Values, hint: str = ""
) -> dict[KeyValue, str] | None:
    """Return the changes that the server refuses, with its messages. None means any write at all.

    Keys that `hint` names are tried last, which usually finds them in three requests.
    """
    accepted = {key: value for key, value in values.items() if key in BOOKKEEPING}
    status = any(key.type == "resource" for key in values)
    refusals: dict[KeyValue, str] = {}

    async def refusal(more: list[KeyValue]) -> str:
        try:
            await _patch(client, node, Patch(accepted | dict(more), status=status), dry_run=True)
        except ApiError as error:
            if not error.by_admission:
                await _raise_if_stale(client, node, error)
                if not isinstance(error, Invalid):
                    raise
            return error.message
        accepted.update(more)
        return ""

    async def sift(changes: list[KeyValue]) -> None:
        if changes and (message := await refusal(changes)):
            if len(changes) == 1:
                refusals[changes[0]] = message
            else:
                await sift(changes[: len(changes) // 2])
                await sift(changes[len(changes) // 2 :])

    changes = [(key, value) for key, value in values.items() if key not in BOOKKEEPING]
    if not changes or await refusal([]):
        return None
    for named in (False, True):
        await sift([each for each in changes if (each[0].name.partition(":")[0] in hint) == named])
    return refusals


async def _raise_if_stale(client: Client, node: Node, error: ApiError) -> None:
    stale = isinstance(error, Conflict | NotFound)
    if isinstance(error, Invalid):
        # A patch's paths are resolved before its version is compared.
        replaced = any(cause.get("field") == "metadata.uid" for cause in error.causes)
        stale = replaced or (not error.causes and await _moved_on(client, node))
    if stale:
        raise StaleNode from None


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


async def _patch(client: Client, node: Node, request: Patch, *, dry_run: bool = False) -> Node:
    # The reply goes into the cache, so it is read with the cache's own model.
    send = partial(client.patch, type(node), node.key, dry_run=dry_run)
    if request.status:
        patch = status_patch(node, request)
        return await send(patch, manager=MANAGER, subresource="status")
    managed_fields: tuple[Json, ...] = ()
    if request.disown or request.unmark:
        live = await _read(client, NodeOwnership, node)
        managed_fields = live.metadata.managed_fields
    operations = patch_operations(node, request, managed_fields)
    return await send(operations, manager=request.manager)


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
