"""`capi-sync apf`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID
from capi_sync.cli.options import Format


@options.with_options(options.CLUSTER, options.SYSTEM, options.GUARDRAILS)
async def apf(
    invocation: typer.Context,
    files: options.Files = None,
    recursive: options.Recursive = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Start from the stock levels, with no cluster.")
    ] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Show each priority level's seats, now and with -f.

    Exits with 1 if one of them is invalid or would be denied.
    """

    from capi_sync.apf.guardrails import audit
    from capi_sync.apf.preview import Configuration
    from capi_sync.apf.seats import divide
    from capi_sync.cli.apf_cluster import read_cluster
    from capi_sync.cli.configuration import load_settings
    from capi_sync.cli.files.checks import FLOW_CONTROL_KINDS, read_files
    from capi_sync.cli.views.apf import Outlook, print_outlook

    settings = load_settings(invocation.params)
    given = read_files(files or (), FLOW_CONTROL_KINDS, settings, recursive=recursive)
    now = Configuration.stock()
    if not offline:
        now, settings = await read_cluster(invocation.params)
    after = given.judge_flow_control(now, settings)
    verdict = given.verdict()
    outlook = Outlook(
        now=divide(now.levels.values(), settings.server_seats),
        after=divide(after.levels.values(), settings.server_seats),
        verdict=verdict if files else None,
        violations=audit(now.levels.values(), now.schemas.values(), settings),
        offline=offline,
    )
    print_outlook(outlook, output)
    if verdict.count("error"):
        raise typer.Exit(CHANGES_OR_INVALID)
