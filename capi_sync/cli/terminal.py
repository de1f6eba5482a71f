"""Printing for people. Nothing is read as markup, and colour obeys NO_COLOR."""

import io
import json
import os
import sys
from typing import cast

import yaml
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from capi_sync.api.text import printable
from capi_sync.cli.options import Format
from capi_sync.cli.scalars import read_plain

_NARROWEST = 16


def console(*, stderr: bool = False) -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Text from a file or a cluster may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal = Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        # rich would keep bold and dim under NO_COLOR.
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
    if not terminal.is_terminal and "COLUMNS" not in os.environ:
        # In a pipe, a wrapped line would defeat grep.
        terminal.width = 10_000
    return terminal


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


class _Table(Table):
    """Wraps only its last column. Where that is not enough, it stacks each row's cells."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = [[each.header, *each.cells] for each in self.columns]
        *widths, last = (max(len(str(cell)) for cell in cells) + 2 for cells in columns)
        if sum(widths) + min(last, _NARROWEST) <= options.max_width:
            for column in self.columns[:-1]:
                column.no_wrap = True
            yield from super().__rich_console__(console, options)
            return
        headings, *rows = zip(*columns, strict=True)
        lead = 1 if headings[0] else 2
        for row in rows:
            yield Text(" ").join(Text.assemble(cast(Text, cell)) for cell in row[:lead])
            details = [
                Text.assemble((f"{heading}: " if heading else "", "dim"), cast(Text, cell))
                for heading, cell in zip(headings[lead:], row[lead:], strict=True)
                if str(cell)
            ]
            lines = details[:1]
            for detail in details[1:]:
                if len(lines[-1]) + len(detail) + 6 <= options.max_width:
                    lines[-1] = Text("  ").join([lines[-1], detail])
                else:
                    lines.append(detail)
            yield from (Padding(line, (0, 0, 0, 4), expand=False) for line in lines)


def table(*headings: str) -> Table:
    grid = _Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    return grid


def print_data(data: object, output: Format) -> None:
    """Print for a script. Both formats escape all that is not plain ASCII."""
    if output is Format.YAML:
        sys.stdout.write(yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100))
    else:
        print(json.dumps(data, indent=2))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, data: str) -> yaml.ScalarNode:
        # PyYAML leaves y and 1e3 bare, which kubectl reads as a boolean and a number.
        style = None if read_plain(data) == data else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def note(message: str) -> None:
    console(stderr=True).print(Text.assemble(("note: ", "dim"), text(message)), soft_wrap=True)


def confirm(question: str) -> bool:
    """Ask on standard error, so that the answer can be piped in and the result piped on."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100) if sys.stdin else b""
    if not answer or not sys.stdin.isatty():
        print(file=sys.stderr)
    if not answer:
        note("there was no answer. Pass --yes to go ahead without one")
    return answer.strip().lower() in (b"y", b"yes")
