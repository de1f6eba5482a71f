"""The result of `capi-sync plan`, as data or for a terminal."""

from collections import defaultdict
from typing import Any

from rich.console import Console

from capi_sync.api.text import some
from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import (
    STYLES,
    print_changes,
    print_unguarded,
    print_warnings,
    unreachable_data,
    value,
)
from capi_sync.cli.views.impact import impact_data, print_impact
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.cli.views.summary import Summary
from capi_sync.operations.records import KeyConflict


def plan_data(summary: Summary) -> dict[str, Any]:
    preview = summary.preview
    return {
        "changes": [change._asdict() for change in preview.changes],
        "conflicts": [conflict._asdict() for conflict in preview.conflicts],
        "unreachable": unreachable_data(preview.unreachable),
        "held": [held._asdict() for held in preview.held],
        "warnings": summary.warnings,
        "unguarded": preview.unguarded,
        **impact_data(preview.impact),
        "deleted": [each._asdict() for each in preview.deleted],
        "unread": preview.unread,
    }


def print_plan(out: Console, summary: Summary, *, every_node: bool) -> None:
    preview = summary.preview
    if summary.alarm:
        print_wrapped(out, text("warning: ", "bold yellow") + text(summary.alarm))
        out.print()
    print_wrapped(out, text(summary.headline, "bold"), rest="")
    if preview.unread:
        names = some(preview.unread, len(preview.unread) if every_node else 3)
        print_wrapped(out, text(f"Not read: {names}.", "red"))
    if summary.deleted:
        out.print()
    for name in summary.deleted:
        print_wrapped(out, text(f"Deleted: {name}", "red"))
    changes = [
        [text(sign, STYLES[sign]), text(key, STYLES[sign]), *map(text, rest), text(source, "dim")]
        for sign, key, *rest, source in summary.changes
    ]
    print_rows(out, ("", "Key", "Value", "Nodes", "Clusters", "Source"), changes)
    conflicts = [
        [text("!", "magenta"), text(key, "magenta"), *map(text, rest)]
        for key, *rest in summary.conflicts
    ]
    headings = "", "Conflict", "Stays", "Wanted", "Nodes", "Clusters", "Source", "Why"
    print_rows(out, headings, conflicts)
    if preview.changes:
        print_impact(out, preview.impact, every_row=every_node)
    if every_node:
        print_changes(out, preview.changes, every_node=True)
        _print_conflicts(out, preview.conflicts)
    print_warnings(out, summary.later_warnings, preview.unreachable)
    print_unguarded(preview.unguarded)


def _print_conflicts(out: Console, conflicts: list[KeyConflict]) -> None:
    groups: defaultdict[KeyConflict, list[str]] = defaultdict(list)
    for conflict in conflicts:
        groups[conflict._replace(node="")].append(conflict.node)
    rows = [
        [
            text("!", "magenta"),
            text(f"{conflict.type} {conflict.key}", "magenta"),
            text("" if conflict.value is None else value(conflict.value)),
            text(value(conflict.wanted)),
            text(conflict.cluster),
            text(", ".join(nodes)),
            text(conflict.source, "dim"),
            text(conflict.reason),
        ]
        for conflict, nodes in groups.items()
    ]
    print_rows(out, ("", "Conflict", "Stays", "Wanted", "Cluster", "Nodes", "Source", "Why"), rows)
