"""The Pods that would suffer, for `plan` and `approve`."""

from typing import Any

from rich.console import Console

from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import unreachable_data
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.cli.views.summary import IMPACT_HEADINGS, impact_headline, impact_rows
from capi_sync.impact.effects import Impact
from capi_sync.operations.impact import FleetImpact

ROWS_PER_EFFECT = 15
_STYLES = {"Evicted": "red", "Unschedulable": "red", "Started": "green"}


def impact_data(impact: FleetImpact) -> dict[str, Any]:
    return {
        "impact": list(map(_item, impact.items)),
        "impactUnknown": unreachable_data(impact.unknown),
    }


def _item(impact: Impact) -> dict[str, Any]:
    fields = impact._asdict()
    before, after = fields.pop("fitting_nodes")
    fields["fittingNodes"] = {"before": before, "after": after}
    fields["disruptionBudgets"] = list(fields.pop("disruption_budgets"))
    return fields


def print_impact(out: Console, impact: FleetImpact, *, every_row: bool) -> None:
    out.print()
    style = f"bold {_STYLES.get(impact.items[0].effect, 'yellow')}" if impact.items else "bold"
    print_wrapped(out, text(impact_headline(impact.items, len(impact.unknown)), style))
    cells: list[tuple[object, ...]] = []
    for rows in filter(None, impact_rows(impact.items, by_cluster=every_row)):
        effect = text(rows[0].effect, _STYLES.get(rows[0].effect, "yellow"))
        shown = rows if every_row else rows[:ROWS_PER_EFFECT]
        cells += [(effect, *row[1:]) for row in shown]
        if rest := len(rows) - len(shown):
            cells.append((effect, text(f"and {rest} more: see --all", "dim"), "", "", "", ""))
    print_rows(out, IMPACT_HEADINGS, cells)
