"""Builds the `capi-sync` command."""

from importlib import import_module
from typing import Annotated

import typer

# Before any command, since it loads structlog without Rich.
import capi_sync.runtime.logs  # noqa: F401

COMMANDS = (
    *("demo", "nodes", "keys", "import", "run", "webhook", "gc"),
    *("plan", "explain", "status", "approve", "undo"),
    *("pause", "resume", "history", "prune", "snapshot", "validate", "apf", "crds"),
)
_MODULES = {"demo": "demo.command", "resume": "commands.pause", "import": "commands.importing"}


def build_app(only: str | None = None) -> typer.Typer:
    """With `only`, no other command is loaded, which saves a manager time and memory."""
    app = typer.Typer(
        name="capi-sync",
        no_args_is_help=True,
        # Rich's boxes cut long flags short, and take longer to load than all the rest.
        rich_markup_mode=None,
        # Rich tracebacks print local variables, and those may hold credentials.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_capi_sync)
    for name in [only] if only in COMMANDS else COMMANDS:
        module = _MODULES.get(name, f"commands.{name}")
        function = "importing" if name == "import" else name
        app.command(name)(getattr(import_module(f"capi_sync.cli.{module}"), function))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"capi-sync {version('capi-sync')}")
        raise typer.Exit


def _capi_sync(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Keep Node labels, annotations and taints right across a Cluster API fleet."""
