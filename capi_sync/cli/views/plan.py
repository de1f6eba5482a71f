"""The result of `capi-sync plan`."""

from collections import defaultdict
from typing import Any

from rich.console import Console

from capi_sync.cli.terminal import table, text
from capi_sync.cli.views.changes import (
    node_names,
    print_changes,
    print_unguarded,
    print_warnings,
    summary,
    unreachable_data,
    value,
)
from capi_sync.commands.holds import Held
from capi_sync.commands.plan import Preview
from capi_sync.commands.records import KeyConflict
from capi_sync.planning.words import count


def plan_data(preview: Preview) -> dict[str, Any]:
    return {
        "changes": [change._asdict() for change in preview.changes],
        "conflicts": [conflict._asdict() for conflict in preview.conflicts],
        "unreachable": unreachable_data(preview.unreachable),
        "held": [held._asdict() for held in preview.held],
        "warnings": _warnings(preview),
        "unguarded": preview.unguarded,
    }


def print_plan(out: Console, preview: Preview, *, every_node: bool) -> None:
    checked = f"{count(preview.nodes, 'Node')} in {count(preview.clusters, 'cluster')}"
    warnings = _warnings(preview)
    parts = [f"Plan: {summary(preview.changes)}" if preview.changes else f"No changes to {checked}"]
    parts += [
        count(len(items), noun)
        for items, noun in (
            (preview.conflicts, "conflict"),
            (warnings, "warning"),
            (preview.unreachable, "unreachable cluster"),
        )
        if items
    ]
    out.print(text(". ".join(parts) + ".", "bold"), soft_wrap=True)
    print_changes(out, preview.changes, every_node=every_node)
    _print_conflicts(out, preview.conflicts, every_node)
    print_warnings(out, warnings, preview.unreachable)
    print_unguarded(preview.unguarded)


def _warnings(preview: Preview) -> list[str]:
    return [*map(_held, preview.held), *preview.warnings]


def _held(held: Held) -> str:
    whose = (
        f"the limit of budget {held.budget}, {held.limit}"
        if held.budget
        else f"its limit of {held.limit}"
    )
    limit = f"past {whose}, so it" if held.nodes > held.limit else "and"
    who, flag = (f"policy {held.policy}", "") if held.policy else ("the change", "--budget ")
    return (
        f"{who} would disrupt {count(held.nodes, 'Node')} in {held.cluster}, {limit} is held "
        f"until: capi-sync approve {flag}{held.policy or held.budget} (change {held.change})"
    )


def _print_conflicts(out: Console, conflicts: list[KeyConflict], every_node: bool) -> None:
    groups: defaultdict[KeyConflict, list[str]] = defaultdict(list)
    for conflict in conflicts:
        groups[conflict._replace(node="")].append(conflict.node)
    if not groups:
        return
    grid = table("", "Conflict", "Stays", "Wanted", "Cluster", "Nodes", "Source", "Why")
    for conflict, nodes in groups.items():
        grid.add_row(
            text("!", "magenta"),
            text(f"{conflict.type} {conflict.key}", "magenta"),
            text("" if conflict.value is None else value(conflict.value)),
            text(value(conflict.wanted)),
            text(conflict.cluster),
            text(node_names(nodes, every_node)),
            text(conflict.source, "dim"),
            text(conflict.reason),
        )
    out.print()
    out.print(grid)
