"""The one sequence by which a Node's plan is written: restrict, confirm, send and settle.

The manager and the simulation both run it. Each brings a `NodeAccess` for the clock and the I/O.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from capi_sync import ApiError
from capi_sync.api.meta import Object
from capi_sync.decision.confirmation import UNCONFIRMED, to_confirm
from capi_sync.decision.keys import Key, KeyValue
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.requests import Apply, Patch, requests_for
from capi_sync.disruption.limits import Limits
from capi_sync.disruption.queue import WriteResult
from capi_sync.disruption.restrict import Restricted, restrict
from capi_sync.disruption.sending import send
from capi_sync.fleet.writer import KeysRefused, PremiseUndone, StaleNode


class NodeAccess(Protocol):
    def now(self) -> float: ...

    def review_soon(self) -> None:
        """Have the Node's cluster reviewed."""

    def unconfirmed(self, plan: NodePlan) -> frozenset[KeyValue]:
        """Return the changes that wait for live reads, and see that those are made."""

    def reads_are_late(self) -> bool: ...

    def decide(self, without: Set[KeyValue], earlier: Mapping[str, Object | None]) -> NodePlan:
        """Decide the Node again: without some changes, and with some policies as they were."""

    async def write(
        self, plan: NodePlan, requests: Sequence[Apply | Patch], undone: set[Key]
    ) -> None:
        """Add to `undone` each key that a reply shows not to be as it was sent."""


class Carried(NamedTuple):
    plan: NodePlan | None
    """As it was written, less all that had to wait. None if the whole Node waits."""
    awaits_reads: bool


async def carry_out(limits: Limits, plan: NodePlan, node: NodeAccess) -> Carried:
    # 1. Restrict: leave out what waits for a batch or an approval.
    allowed = restrict(limits, plan, node.now(), partial(node.decide, frozenset()))
    if allowed.news:
        node.review_soon()
    if allowed.plan is None:
        return Carried(None, False)

    # 2. Confirm: leave out what rests on a cache that may be behind.
    if awaited := node.unconfirmed(allowed.plan):
        if awaited == to_confirm(allowed.plan.decision) and not node.reads_are_late():
            return Carried(None, True)  # The answer queues the Node, which is then written once.
        allowed = _confirmed_part(limits, allowed.plan, awaited, node)
    if allowed.plan is None:
        return Carried(None, True)

    # 3. Send: the Node counts as disrupted from here on, and its requests record that on it.
    cluster, name, plan = plan.context.cluster.key, plan.context.node.metadata.name, allowed.plan
    changing = {each.key for each in plan.decision.changes} if allowed.going else ()
    going = {each: charge for each, charge in allowed.going.items() if each.key in changing}
    going = dict(allowed.going) if allowed.begins else going
    decision = send(limits, plan, going, node.now())
    plan = plan if decision is plan.decision else replace(plan, decision=decision)
    result, undone = WriteResult.UNKNOWN, set[Key]()
    try:
        if requests := requests_for(decision):
            await node.write(plan, requests, undone)
        result = WriteResult.WRITTEN if going else WriteResult.NOT_SENT
        result = WriteResult.BEGUN if allowed.begins else result
    except (ApiError, KeysRefused, PremiseUndone, StaleNode) as error:
        result = _result_of(error)
        raise
    finally:
        # 4. Settle, even if cancelled. A Node that only waits for reads keeps its place.
        if allowed.begins:
            result = limits.begun(cluster, name, result, node.now(), undone)
        has_used_place = going or (allowed.going and not awaited)
        if has_used_place and limits.settle(cluster, name, going, result, node.now(), undone):
            node.review_soon()
    return Carried(plan, bool(awaited))


def _confirmed_part(
    limits: Limits, plan: NodePlan, awaited: Set[KeyValue], node: NodeAccess
) -> Restricted:
    """Decide again without the awaited changes, since a selector may read a label that stays."""
    confirmed = to_confirm(plan.decision) - awaited
    decide = partial(node.decide, awaited)
    rest = restrict(limits, decide({}), node.now(), decide, asks=False)
    if rest.plan is None:
        return rest
    # That decision may have risky changes of its own, about which nothing has been read.
    unasked = {key for key, _ in to_confirm(rest.plan.decision) - confirmed}
    decision = rest.plan.decision.keeping(unasked, *UNCONFIRMED)
    return rest._replace(plan=replace(rest.plan, decision=decision))


def _result_of(error: ApiError | KeysRefused | PremiseUndone | StaleNode) -> WriteResult:
    if isinstance(error, StaleNode):
        return WriteResult.STALE
    if isinstance(error, PremiseUndone):
        return WriteResult.REFUSED
    answer = error.error if isinstance(error, KeysRefused) else error
    # A gateway that fails may have passed the request on.
    refused = answer.code < 500 or answer.by_admission
    return WriteResult.REFUSED if refused else WriteResult.UNKNOWN
