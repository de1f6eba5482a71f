"""A plan as a comment on a pull request.

Whatever comes from a cluster or a file is set as code, where nothing is a link, a mention or HTML.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from capi_sync.api.text import printable
from capi_sync.cli.views.changes import sign_of, value
from capi_sync.cli.views.summary import (
    IMPACT_HEADINGS,
    STAGE_HEADINGS,
    Summary,
    impact_headline,
    impact_rows,
)

MAX_BYTES = 60_000
"""GitHub takes 65,536 characters. The rest is for a workflow's own words."""
_LONGEST_TEXT = 1000
_ROOM_TO_SAY_MORE = 100
_VERBS = {"+": "Add", "~": "Change", "-": "Remove"}


class _Part(NamedTuple):
    head: str
    rows: Sequence[str] = ()

    @property
    def size(self) -> int:
        return len("\n".join([self.head, *self.rows]).encode()) + 2

    def within(self, limit: int) -> str:
        if self.size <= limit or not self.rows:
            return "\n".join([self.head, *self.rows])
        lines, left = [self.head], limit - len(self.head.encode()) - _ROOM_TO_SAY_MORE
        for row in self.rows:
            if (left := left - len(row.encode()) - 1) < 0:
                break
            lines.append(row)
        rest = len(self.rows) + 1 - len(lines)
        return "\n".join([*lines, "", f"{rest} more do not fit here. `-o json` has them all."])


def plan_markdown(summary: Summary, snapshot_age: str, *, every_node: bool) -> str:
    parts = [each for each in _parts(summary, snapshot_age, every_node) if each.head]
    # The short parts take what they need, and the long ones share the rest.
    texts, left = {}, MAX_BYTES
    for done, place in enumerate(sorted(range(len(parts)), key=lambda place: parts[place].size)):
        texts[place] = parts[place].within(left // (len(parts) - done))
        left -= len(texts[place].encode()) + 2
    return "\n\n".join(texts[place] for place in range(len(parts))) + "\n"


def _parts(summary: Summary, snapshot_age: str, every_node: bool) -> Iterable[_Part]:
    preview = summary.preview
    yield _Part(summary.alarm and f"**Warning:** {_code(summary.alarm)}")
    yield _Part(f"### {summary.headline}")
    yield _list("Not read", summary.unread)
    yield _list("Unreachable", [f"{cluster}: {why}" for cluster, why in preview.unreachable])
    yield _list("Deleted", summary.deleted)
    yield _table(
        ("Change", "Key", "Value", "Nodes", "Clusters", "Source"),
        [(_VERBS[row.sign], *row[1:]) for row in summary.changes],
    )
    yield _table(STAGE_HEADINGS, summary.stages)
    yield _Part(summary.duration)
    yield _list("Under way", preview.order.waits)
    yield _table(
        ("", "Key", "Stays", "Wanted", "Nodes", "Clusters", "Source", "Why"),
        [("Conflict", *row) for row in summary.conflicts],
    )
    if preview.changes:
        impact = preview.impact
        yield _Part(f"**{impact_headline(impact.items, len(impact.unknown))}**")
        for rows in impact_rows(impact.items, by_cluster=every_node):
            yield _table(IMPACT_HEADINGS, rows)
    yield _Part(preview.others)
    yield _list("Warnings", summary.later_warnings)
    yield _list("No NodeChangeBudget guards", preview.unguarded)
    yield _table(
        ("Change", "Key", "Value", "Cluster", "Node", "Source"),
        [
            (
                _VERBS[sign_of(old, new)],
                f"{key_type} {key}",
                " -> ".join(value(each) for each in (old, new) if each is not None),
                cluster,
                node,
                source,
            )
            for cluster, node, key_type, key, old, new, source in preview.changes
            if every_node
        ],
    )
    yield _Part(snapshot_age and f"{snapshot_age[0].upper()}{snapshot_age[1:]}.")


def _list(title: str, items: Sequence[str]) -> _Part:
    return _Part(f"**{title}**\n" if items else "", [f"- {_code(each)}" for each in items])


def _table(headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> _Part:
    """The first cell of each row is a word of our own."""

    def line(cells: Iterable[str | int]) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    def cell(content: str | int) -> str | int:
        # A pipe ends a cell even inside code, and renderers disagree on how to escape it.
        return _code(content.replace("|", "\\x7c")) if isinstance(content, str) else content

    head = f"{line(headings)}\n{line(['---'] * len(headings))}" if rows else ""
    return _Part(head, [line([first, *map(cell, rest)]) for first, *rest in rows])


def _code(content: str) -> str:
    shown = printable(content[:_LONGEST_TEXT])
    shown = shown[:_LONGEST_TEXT] + "..." * (max(len(content), len(shown)) > _LONGEST_TEXT)
    if "`" not in shown:
        return f"`{shown}`" if shown else ""
    fence = "``"
    while fence in shown:
        fence += "`"
    return f"{fence} {shown} {fence}"
