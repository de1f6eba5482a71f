"""The `capi-sync` command."""

from typing import Annotated

import typer

from capi_sync.cli.commands.apf import apf
from capi_sync.cli.commands.approve import approve
from capi_sync.cli.commands.crds import crds
from capi_sync.cli.commands.explain import explain
from capi_sync.cli.commands.gc import gc
from capi_sync.cli.commands.plan import plan
from capi_sync.cli.commands.prune import prune
from capi_sync.cli.commands.run import run
from capi_sync.cli.commands.status import status
from capi_sync.cli.commands.validate import validate
from capi_sync.cli.commands.webhook import webhook
from capi_sync.cli.demo.command import demo

app = typer.Typer(
    name="capi-sync",
    no_args_is_help=True,
    # Rich's boxes cut long flags short, and take longer to load than all the rest.
    rich_markup_mode=None,
    # Rich tracebacks print local variables, and those may hold credentials.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, run, webhook, gc, plan, explain, status, approve, prune, validate, apf, crds):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"capi-sync {version('capi-sync')}")
        raise typer.Exit


@app.callback()
def _capi_sync(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Keep Node labels, annotations and taints right across a Cluster API fleet."""
