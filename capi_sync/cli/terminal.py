"""Printing for people. Nothing is read as markup, and colour obeys NO_COLOR."""

import json
import os
import sys

import yaml
from rich.console import Console
from rich.table import Table
from rich.text import Text

from capi_sync.cli.errors import printable
from capi_sync.cli.options import Format


def console(*, stderr: bool = False) -> Console:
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


def table(*headings: str) -> Table:
    grid = Table(box=None, pad_edge=False)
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
