"""Printing for people. Nothing is read as markup, and colour obeys NO_COLOR."""

import io
import json
import os
import sys

import yaml
from rich.console import Console
from rich.text import Text

from capi_sync.api.text import printable
from capi_sync.cli.options import Format
from capi_sync.cli.scalars import read_plain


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
        style = "|" if data.endswith("\n") else None if read_plain(data) == data else '"'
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
