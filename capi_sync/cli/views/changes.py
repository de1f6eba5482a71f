"""Changes and warnings, grouped so that a rollout to thousands of Nodes fits on a screen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from capi_sync.cli.terminal import note, table, text
from capi_sync.commands.records import KeyChange
from capi_sync.fleet.lists import Unreached
from capi_sync.planning.words import count, some

ROWS_PER_KEY = 8
VALUE_WIDTH = 63


def summary(changes: Sequence[KeyChange]) -> str:
    kinds = Counter(_kind(change.old, change.new)[0] for change in changes)
    nodes = {(change.cluster, change.node) for change in changes}
    clusters = count(len({cluster for cluster, _ in nodes}), "cluster")
    return (
        f"{count(len(changes), 'change')} on {count(len(nodes), 'Node')} in {clusters}: "
        f"{kinds['+']} added, {kinds['~']} changed, {kinds['-']} removed"
    )


def print_changes(out: Console, changes: Sequence[KeyChange], *, every_node: bool) -> None:
    groups: defaultdict[tuple[str, str], defaultdict[KeyChange, list[str]]]
    groups = defaultdict(lambda: defaultdict(list))
    for change in changes:
        source = change.source if every_node else without_own_name(change.source)
        groups[change.type, change.key][change._replace(node="", source=source)].append(change.node)
    if not groups:
        return
    grid = table("", "Key", "Value", "Cluster", "Nodes", "Source")
    for (key_type, key), by_change in sorted(groups.items()):
        # Removals first, so that they are never among the rows left out.
        rows = sorted(by_change.items(), key=lambda row: (row[0].new is not None, not row[0].old))
        shown = rows if every_node else rows[:ROWS_PER_KEY]
        for change, nodes in shown:
            sign, style = _kind(change.old, change.new)
            values = [value(each) for each in (change.old, change.new) if each is not None]
            grid.add_row(
                text(sign, style),
                text(f"{key_type} {key}", style),
                text(" -> ".join(values)),
                text(change.cluster),
                text(node_names(nodes, every_node)),
                text(change.source, "dim"),
            )
        if rest := sum(len(nodes) for _, nodes in rows[len(shown) :]):
            more = f"{rest} more: see --all"
            grid.add_row("", text(f"{key_type} {key}", "dim"), "", "", text(more, "dim"), "")
    out.print()
    out.print(grid)


def print_warnings(out: Console, warnings: Iterable[str], unreachable: Iterable[Unreached]) -> None:
    lines = [Text.assemble(("warning: ", "bold yellow"), text(each)) for each in warnings] + [
        Text.assemble(("unreachable: ", "bold red"), text(f"{cluster}: {reason}"))
        for cluster, reason in unreachable
    ]
    if lines:
        out.print()
        out.print(*lines, sep="\n", soft_wrap=True)


def print_unguarded(clusters: Sequence[str]) -> None:
    if clusters:
        note(f"no NodeChangeBudget guards {some(clusters)}")


def unreachable_data(unreachable: Iterable[Unreached]) -> list[dict[str, Any]]:
    return [{"cluster": str(cluster), "reason": reason} for cluster, reason in unreachable]


def node_names(nodes: Sequence[str], every_node: bool) -> str:
    return some(nodes, len(nodes) if every_node else 3)


def without_own_name(source: str) -> str:
    """Each Node has its own Machine, which would keep equal rows apart."""
    return "its Machine" if source.startswith("Machine/") else source


def value(content: str) -> str:
    return content[: VALUE_WIDTH - 3] + "..." if len(content) > VALUE_WIDTH else content or '""'


def _kind(old: str | None, new: str | None) -> tuple[str, str]:
    return ("+", "green") if old is None else ("-", "red") if new is None else ("~", "yellow")
