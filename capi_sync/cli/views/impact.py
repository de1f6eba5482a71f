"""The Pods that would suffer, for `plan` and `approve`."""

from typing import Any

from rich.console import Console

from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import unreachable_data
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.cli.views.summary import impact_headline, impact_rows
from capi_sync.operations.impact import FleetImpact

ROWS_PER_EFFECT = 15


def impact_data(impact: FleetImpact) -> dict[str, Any]:
    return {
        "impact": [each._asdict() for each in impact.items],
        "impactUnknown": unreachable_data(impact.unknown),
    }


def print_impact(out: Console, impact: FleetImpact, *, every_row: bool) -> None:
    out.print()
    style = "bold red" if impact.items else "bold"
    print_wrapped(out, text(impact_headline(impact.items, len(impact.unknown)), style))
    rows, cells = impact_rows(impact.items, by_cluster=every_row), []
    for effect in dict.fromkeys(row.effect for row in rows):
        found = [row for row in rows if row.effect == effect]
        shown = found if every_row else found[:ROWS_PER_EFFECT]
        cells += [[text(effect, "red"), *map(text, row[1:])] for row in shown]
        if rest := len(found) - len(shown):
            more = text(f"and {rest} more: see --all", "dim")
            cells.append([text(effect, "red"), more, *[text("")] * 3])
    print_rows(out, ("Effect", "Workload", "Pods", "In", "Why"), cells)
