"""Changes and warnings, grouped so that a rollout to thousands of Nodes fits on a screen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from capi_sync.api.text import count, some
from capi_sync.cli.terminal import note, text
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.operations.reader import Unreached
from capi_sync.operations.records import KeyChange

ROWS_PER_KEY = 8
VALUE_WIDTH = 63
STYLES = {"+": "green", "~": "yellow", "-": "red"}


def summary(changes: Sequence[KeyChange]) -> str:
    kinds = Counter(sign_of(change.old, change.new) for change in changes)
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
    cells = []
    for (key_type, key), by_change in sorted(groups.items()):
        # Removals first, so that they are never among the rows left out.
        rows = sorted(by_change.items(), key=lambda row: (row[0].new is not None, not row[0].old))
        shown = rows if every_node else rows[:ROWS_PER_KEY]
        for change, nodes in shown:
            sign = sign_of(change.old, change.new)
            values = [value(each) for each in (change.old, change.new) if each is not None]
            cells.append(
                [
                    text(sign, STYLES[sign]),
                    text(f"{key_type} {key}", STYLES[sign]),
                    text(" -> ".join(values)),
                    text(change.cluster),
                    text(node_names(nodes, every_node)),
                    text(change.source, "dim"),
                ]
            )
        if rest := sum(len(nodes) for _, nodes in rows[len(shown) :]):
            more = "", f"{key_type} {key}", "", "", f"{rest} more: see --all", ""
            cells.append([text(each, "dim") for each in more])
    print_rows(out, ("", "Key", "Value", "Cluster", "Nodes", "Source"), cells)


def print_warnings(out: Console, warnings: Iterable[str], unreachable: Iterable[Unreached]) -> None:
    lines = [Text.assemble(("warning: ", "bold yellow"), text(each)) for each in warnings] + [
        Text.assemble(("unreachable: ", "bold red"), text(f"{cluster}: {reason}"))
        for cluster, reason in unreachable
    ]
    if lines:
        out.print()
    for line in lines:
        print_wrapped(out, line)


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


def sign_of(old: str | None, new: str | None) -> str:
    return "+" if old is None else "-" if new is None else "~"
