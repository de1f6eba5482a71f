"""What the commands report about Nodes. The fields are their JSON keys."""

from collections.abc import Iterator
from typing import NamedTuple

from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.intent import State
from capi_sync.decision.keys import other_writers
from capi_sync.decision.node_plan import NodePlan
from capi_sync.decision.outcome import Outcome


class KeyChange(NamedTuple):
    cluster: str
    node: str
    type: str
    key: str
    old: str | None
    new: str | None
    source: str

    @classmethod
    def of(cls, cluster: ObjectKey, node: str, outcome: Outcome) -> "KeyChange":
        return cls(str(cluster), node, *outcome.key, outcome.old, outcome.new, outcome.source)


class KeyConflict(NamedTuple):
    """A value that a source wants and does not get."""

    cluster: str
    node: str
    type: str
    key: str
    value: str | None
    wanted: str
    source: str
    reason: str


def conflicts_of(plan: NodePlan) -> Iterator[KeyConflict]:
    where = str(plan.context.cluster.key), plan.context.node.metadata.name
    for outcome in plan.decision.outcomes:
        about = (*where, *outcome.key, outcome.new)
        if outcome.state == State.CONFLICT and (wanted := wanted_value(plan, outcome)) is not None:
            yield KeyConflict(*about, wanted, outcome.source, outcome.reason)
        for source, value in outcome.losers:
            if value != outcome.new:
                yield KeyConflict(*about, value, source, f"{outcome.source} comes first")


def wanted_value(plan: NodePlan, outcome: Outcome) -> str | None:
    wants = (each.wants.get(outcome.key) for each in plan.intents if each.name == outcome.source)
    return next((want for want in wants if isinstance(want, str)), None)


def drift(node: Node, outcome: Outcome) -> str:
    """Say who undid a key that is to be repaired."""
    if outcome.old is None:
        return "removed by another writer"
    return f"changed by {' and '.join(other_writers(node, outcome.key)) or 'another writer'}"
