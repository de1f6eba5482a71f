"""Rows and sentences that fit the terminal, and that never break a key or a name."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from capi_sync.cli.terminal import text

_WORD = re.compile(r"capi-sync (?:approve|undo) (?:--budget )?\S+|capi-sync resume|\S+")
"""A command counts as one word, so that it can be copied."""
_INDENT = "    "

_NARROWEST = 30
"""The last column is wrapped if it then still has this width."""


def print_wrapped(out: Console, line: Text, first: str = "", rest: str = "  ") -> None:
    out.print(*_wrapped(line, out.width, first, rest), sep="\n", soft_wrap=True)


def print_rows(
    out: Console, headings: Sequence[str], rows: Iterable[Sequence[object]], lead: int = 2
) -> None:
    """Print a table. If it is too wide, each row starts with a line of its `lead` cells."""
    body = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    if not body:
        return
    table = [[text(each, "bold") for each in headings], *body]
    *widths, last = (max(cell.cell_len for cell in column) for column in zip(*table, strict=True))
    margin, lines = " " * (sum(widths) + 2 * len(widths)), [Text()]
    if len(margin) + min(last, _NARROWEST) <= out.width:
        for *cells, end in table:
            padded = (c + " " * (w + 2 - c.cell_len) for c, w in zip(cells, widths, strict=True))
            first, *more = _wrapped(end, out.width, margin, margin)
            lines += [Text().join([*padded, first[len(margin) :]]), *more]
    else:
        for row in body:
            lines += _wrapped(Text(" ").join(filter(None, row[:lead])), out.width, "", _INDENT)
            lines += _details(headings[lead:], row[lead:], out.width)
    for line in lines:
        line.rstrip()
    out.print(*lines, sep="\n", soft_wrap=True)


def _details(headings: Sequence[str], cells: Sequence[Text], width: int) -> Iterator[Text]:
    lines: list[Text] = []
    for heading, cell in zip(headings, cells, strict=True):
        if not cell:
            continue
        detail = Text.assemble((f"{heading}: " if heading else "", "dim"), cell)
        if lines and len(_INDENT) + lines[-1].cell_len + 2 + detail.cell_len <= width:
            lines[-1] = Text("  ").join([lines[-1], detail])
        else:
            lines.append(detail)
    for line in lines:
        yield from _wrapped(line, width, _INDENT, f"{_INDENT}  ")


def _wrapped(line: Text, width: int, indent: str, rest: str) -> Iterator[Text]:
    start = end = 0
    for word in _WORD.finditer(line.plain) if len(indent) + line.cell_len > width else ():
        if end > start and len(indent) + word.end() - start > width:
            yield Text(indent) + line[start:end]
            start, indent = word.start(), rest
        end = word.end()
    yield Text(indent) + (line[start:] if start else line)
