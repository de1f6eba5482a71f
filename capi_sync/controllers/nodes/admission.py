"""Remembers which changes to a Node its cluster's admission refuses or undoes."""

from collections.abc import Callable, Sequence, Set
from contextlib import suppress

from capi_sync import KubeError
from capi_sync.api.core import Node
from capi_sync.controllers.contention import Refusals
from capi_sync.controllers.state import ClusterState, NodeState, now
from capi_sync.decision.decision import Decision
from capi_sync.decision.intent import Keep, Problem, State
from capi_sync.decision.keys import Key, KeyValue
from capi_sync.decision.ledger import BOOKKEEPING
from capi_sync.decision.requests import Apply, Patch
from capi_sync.fleet.writer import (
    KeysRefused,
    PremiseUndone,
    Search,
    StaleNode,
    refused,
    rehearse,
    write,
)

_ALTERED = Keep(State.CONTESTED, "admission changes it in every write")


def not_admitted(state: NodeState) -> dict[KeyValue, Keep]:
    """Return the changes that there is no point in sending for now."""
    kept = dict.fromkeys(_altered(state), _ALTERED)
    return kept | state.refusals.kept if state.refusals else kept


def undoes_ledger(state: NodeState) -> bool:
    return any(key in BOOKKEEPING for key, _ in _altered(state))


def undecided_problems(state: NodeState, decision: Decision) -> list[Problem]:
    """Name what admission undoes and no outcome shows: the ledger, and keys that have left it."""
    if altered := {key for key, _ in _altered(state)}:
        altered.difference_update(outcome.key for outcome in decision.outcomes)
    return [Problem("Contested", f"{key}: {_ALTERED.reason}") for key in sorted(altered)]


async def send(
    cluster: ClusterState,
    node: Node,
    requests: Sequence[Apply | Patch],
    premises: Set[Key],
    written: Callable[[Node, Apply | Patch], None],
) -> None:
    """Write, and remember the keys that are refused so that the next decision leaves them out."""
    client, state = cluster.cache.client, cluster.node(node.metadata.name)
    search = state.search = state.search or Search()
    try:
        if premises and (undone := await rehearse(client, node, requests, premises, search)):
            for key, value in undone:
                state.repaired(key, value, altered=True)
            raise PremiseUndone
        await write(client, node, requests, written, search)
        state.search = None
    except KeysRefused as refusal:
        state.refusals = state.refusals or Refusals()
        # The decision cannot leave out what is only bookkeeping, such as nfd-master's record.
        if refusal.kept.keys() <= state.refusals.kept.keys():
            raise refusal.error from None
        state.refusals.add(refusal.kept, now())
        raise


async def recheck(cluster: ClusterState, decision: Decision, *, may_write: bool) -> None:
    """Ask by a dry run whether refused changes would pass now. A real write would flap status."""
    state = cluster.node(name := decision.node.metadata.name)
    if (refusals := state.refusals) is None:
        return
    refusals.retain({each.key for each in decision.outcomes if each.state == State.REFUSED})
    if now() >= refusals.recheck_at:
        refusals.postpone(now())
        if may_write and (node := cluster.nodes.get(decision.node.key)):
            for change in await _accepted(cluster, node, list(refusals.kept), refusals.search):
                del refusals.kept[change]
                cluster.enqueue(name)
    if not refusals.kept:
        state.refusals = None


async def _accepted(
    cluster: ClusterState, node: Node, changes: list[KeyValue], search: Search
) -> list[KeyValue]:
    accepted: list[KeyValue] = []
    # Extended resources go to another endpoint.
    with suppress(KubeError, StaleNode):
        for resources in (False, True):
            values = {key: value for key, value in changes if (key.type == "resource") == resources}
            if (still := await refused(cluster.cache.client, node, values, search)) is not None:
                accepted += values.items() - still.keys()
    return accepted


def _altered(state: NodeState) -> list[KeyValue]:
    return state.contention.altered(now()) if state.contention else []
