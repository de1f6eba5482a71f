"""The one place that writes to Nodes.

The server refuses a request whole, and admission need not say which key it objects to. So after a
refusal, dry runs of parts of the request find the keys that cannot be written.
"""

import time
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from capi_sync import ApiError, Client, Conflict, Invalid, KubeError, NotFound
from capi_sync.api.core import Node, NodeOwnership
from capi_sync.api.meta import ObjectT
from capi_sync.decision.bodies import Json, apply_body, patch_operations, status_patch
from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import MANAGER, Key, KeyValue, has_value
from capi_sync.decision.ledger import BOOKKEEPING
from capi_sync.decision.requests import Apply, Patch, Values

_REREADS = 3
_MOST_REGROUPED = 8


@dataclass(slots=True)
class Search:
    """What an unfinished search of one Node has learnt, so that the next one gets further.

    Each dry run that meets a hanging webhook takes its whole timeout, and a few of those are more
    than one reconcile may take.
    """

    patience: float = 25.0
    """The seconds after which a search starts no further dry run."""
    answers: dict[int, str] = field(default_factory=dict)
    """The server's refusal, if any, by the hash of the changes that were tried together."""


class StaleNode(Exception):
    """The Node changed, went or was replaced after the decision, which must be made again."""


class SearchPaused(StaleNode):
    """The search for refused keys has used up its time, and goes on after the next decision."""


class PremiseUndone(Exception):
    """A dry run shows that admission undoes a change that others rest on. Nothing was written."""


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
    search: Search,
) -> None:
    """Send each request against the reply to the last, and pass each reply to `written`."""
    for request in requests:
        node = await _send(client, node, request, search)
        written(node, request)


async def rehearse(
    client: Client, node: Node, requests: Sequence[Apply | Patch], keys: Set[Key], search: Search
) -> list[KeyValue]:
    """Try the requests as one dry run, as far as `keys` go. Return those that admission undoes."""
    values: dict[Key, str | None] = {}
    for request in requests:
        if not keys <= values.keys():
            values.update(request.values)
    reply = await _send(client, node, Patch(values), search, dry_run=True)
    return [each for each in values.items() if each[0] in keys and not has_value(reply, *each)]


async def _send(
    client: Client, node: Node, request: Apply | Patch, search: Search, *, dry_run: bool = False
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
        if by_key and (
            refusals := await refused(client, node, request.values, search, error.message)
        ):
            raise KeysRefused(error, refusals) from None
        raise


async def refused(
    client: Client, node: Node, values: Values, search: Search, hint: str = ""
) -> dict[KeyValue, str] | None:
    """Return the changes that the server refuses, with its messages. None means any write at all.

    Keys that `hint` names are tried last, which usually finds them in three requests.
    """
    bookkeeping = {key: value for key, value in values.items() if key in BOOKKEEPING}
    status = any(key.type == "resource" for key in values)
    accepted: list[KeyValue] = []
    refusals: dict[KeyValue, str] = {}
    deadline, known = time.monotonic() + search.patience, len(search.answers)

    async def refusal(more: list[KeyValue]) -> str:
        nonlocal node
        # The sets themselves would take memory by the square of the number of keys.
        asked = hash(frozenset(accepted + more))
        if asked not in search.answers:
            if len(search.answers) > known and time.monotonic() >= deadline:
                raise SearchPaused
            patch = Patch(bookkeeping | dict(accepted + more), status=status)
            node, search.answers[asked] = await _ask(client, node, patch)
        if not search.answers[asked]:
            accepted.extend(more)
        return search.answers[asked]

    async def sift(changes: list[KeyValue]) -> None:
        if changes and (message := await refusal(changes)):
            if len(changes) == 1:
                refusals[changes[0]] = message
            else:
                await sift(changes[: len(changes) // 2])
                await sift(changes[len(changes) // 2 :])

    changes = [(key, value) for key, value in values.items() if key not in BOOKKEEPING]
    if not changes:
        return None
    if await refusal([]):
        search.answers.clear()
        return None
    for named in (False, True):
        await sift([each for each in changes if (each[0].name.partition(":")[0] in hint) == named])
    # Keys that admission accepts only together were parted on the way to one that it refuses.
    for culprit in list(refusals) if 1 < len(refusals) <= _MOST_REGROUPED else ():
        if not await refusal([each for each in refusals if each != culprit]):
            refusals = {culprit: refusals[culprit]}
            break
    search.answers.clear()
    return refusals


async def _ask(client: Client, node: Node, patch: Patch) -> tuple[Node, str]:
    """Return the Node that was asked about, and the server's refusal if there is one."""
    for _ in range(_REREADS):
        try:
            return node, await _dry_run(client, node, patch)
        except StaleNode:
            # Nothing is written, so any version will do. A busy Node must not end each search.
            live = await _read(client, type(node), node, metadata_only=False)
            if live.metadata.uid != node.metadata.uid:
                raise
            node = live
    return node, await _dry_run(client, node, patch)


async def _dry_run(client: Client, node: Node, patch: Patch) -> str:
    try:
        await _patch(client, node, patch, dry_run=True)
    except ApiError as error:
        if not error.by_admission:
            await _raise_if_stale(client, node, error)
            if not isinstance(error, Invalid):
                raise
        return error.message
    return ""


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


async def _read(
    client: Client, model: type[ObjectT], node: Node, *, metadata_only: bool = True
) -> ObjectT:
    try:
        return await client.get(model, node.key, metadata_only=metadata_only)
    except NotFound:
        raise StaleNode from None
    except ApiError as error:
        # The caller takes an ApiError for a refused write.
        raise KubeError(str(error)) from None
