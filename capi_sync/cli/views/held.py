"""One held change, for whoever has to decide on it."""

from collections.abc import Iterable
from typing import Any

from rich.console import Console

from capi_sync.api.change import ChangeImpact
from capi_sync.api.text import count, some
from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import print_changes, summary
from capi_sync.cli.views.history import key_change, keys_data
from capi_sync.cli.views.impact import impact_data, print_impact
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.disruption.budget import UNHEALTHY, Budget
from capi_sync.disruption.changes import DELETED
from capi_sync.operations.approve import HeldChange
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.reader import FleetReader
from capi_sync.operations.undo import by_hand, is_spec_lost

_GOING_ON = (
    "If you approve, what is unhealthy now no longer stops this change in any cluster. "
    "A refused eviction is tried again, and only --now skips it."
)


def holders(budgets: Iterable[Budget]) -> str:
    return " and ".join(f"{'policy' if e.rule.source else 'budget'} {e.rule.key}" for e in budgets)


def print_held(out: Console, held: HeldChange, impact: FleetImpact, *, every_node: bool) -> None:
    record, deleted = held.record, held.change.version == DELETED
    verb = "deletes" if deleted else "comes from" if held.change.version else "changes the"
    title = f"Change {held.name} {verb} {held.change.subject}."
    print_wrapped(out, text(title, "bold"))
    if record and record.spec.author:
        print_wrapped(out, text(f"It was made by {record.spec.author}."))
    why = f": it {held.why}" if held.why.startswith("would") else ""
    print_wrapped(out, text(f"It waits for {holders(held.held_by)}{why}."))
    if held.why.startswith(UNHEALTHY):
        print_wrapped(out, text(f"{held.why}.", "red"))
        print_wrapped(out, text(_GOING_ON))
    if held.changes:
        print_wrapped(out, text(f"It has {summary(held.changes)}."))
        print_changes(out, held.changes, every_node=every_node)
        print_impact(out, impact, every_row=every_node)
    if record and record.status.impact and not (impact.items or held.unseen):
        # The manager looks past a cordon or a Node that is not Ready, which a plan does not.
        print_wrapped(out, text("That is as the Nodes are now. Its record says:"))
        _print_recorded(out, record.status.impact)
    if not held.unseen:
        return
    where = some(sorted(held.unseen), len(held.unseen) if every_node else 3)
    nodes = count(sum(held.unseen.values()), "Node")
    says = "Its record says" if record else "It has no record, and its hold says"
    out.print()
    print_wrapped(out, text(f"{where} cannot be read. {says} that it changes {nodes} there."))
    if record:
        print_rows(out, ("Key",), ([key_change(each)] for each in record.status.keys), lead=1)
        _print_recorded(out, _recorded(held))
    else:
        stored = (budget.entries.of(name) for budget in held.held_by for name in held.unseen)
        for words in sorted({e.why for e in stored if e.changes[:1] == (held.change,)}):
            print_wrapped(out, text(f"{words} Nodes."))


def print_way_back(out: Console, reader: FleetReader, held: HeldChange) -> None:
    what = held.change, held.record, reader.budgets.get(held.change.subject)
    if held.record and reader.history.is_revert(held.record):
        line = f"Change {held.name} takes back an earlier change."
    elif remedy := by_hand(*what):
        line = f"To take it back instead, {remedy}."
    elif is_spec_lost(*what):
        line = "To take it back instead, apply the policy's earlier spec from Git."
    else:
        aim = "keep the policy" if held.change.version == DELETED else "take it back"
        line = f"To {aim} instead, run: capi-sync undo {held.name}"
    out.print()
    print_wrapped(out, text(line))


def held_data(held: HeldChange, impact: FleetImpact, *, approved: bool) -> dict[str, Any]:
    recorded = {
        "clusters": sorted(held.unseen),
        "keys": keys_data(held.record) if held.record else [],
        "impact": [each.model_dump() for each in _recorded(held)],
    }
    return {
        "name": held.name,
        "source": held.record.spec.source if held.record else held.change.subject,
        "approved": approved,
        "heldBy": sorted(each.name for each in held.held_by),
        "why": held.why,
        "nodes": held.nodes,
        "changes": [change._asdict() for change in held.changes],
        "recorded": recorded if held.unseen else None,
        **impact_data(impact),
    }


def _print_recorded(out: Console, impact: Iterable[ChangeImpact]) -> None:
    rows = [(e.effect, e.workload, e.pods, e.cluster, e.reason) for e in impact]
    print_rows(out, ("Effect", "Workload", "Pods", "In", "Why"), rows)


def _recorded(held: HeldChange) -> list[ChangeImpact]:
    found = held.record.status.impact if held.record else ()
    return [each for each in found if each.cluster in held.unseen]
