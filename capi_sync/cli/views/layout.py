"""Rows and sentences that fit the terminal, and that never break a key or a name."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from capi_sync.cli.terminal import text

_WORD = re.compile(r"capi-sync approve (?:--budget )?\S+|\S+")
"""A command counts as one word, so that it can be copied."""
_INDENT = "    "

Row = Sequence[Text]


def print_wrapped(out: Console, line: Text, first: str = "", rest: str = "  ") -> None:
    out.print(*_wrapped(line, out.width, first, rest), sep="\n", soft_wrap=True)


def print_rows(out: Console, headings: Sequence[str], rows: Sequence[Row], lead: int = 2) -> None:
    """Print a table. If it is too wide, each row starts with a line of its `lead` cells."""
    if not rows:
        return
    table = [[text(each, "bold") for each in headings], *rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    lines = [Text()]
    if sum(widths) + 2 * (len(widths) - 1) <= out.width:
        for row in table:
            cells = zip(row, widths, strict=True)
            lines.append(Text("  ").join(c + " " * (width - c.cell_len) for c, width in cells))
            lines[-1].rstrip()
    else:
        for row in rows:
            lines += _wrapped(Text(" ").join(filter(None, row[:lead])), out.width, "", _INDENT)
            lines += _details(headings[lead:], row[lead:], out.width)
    out.print(*lines, sep="\n", soft_wrap=True)


def _details(headings: Sequence[str], cells: Row, width: int) -> Iterator[Text]:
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
