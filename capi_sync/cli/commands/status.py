"""`capi-sync status`."""

import typer

from capi_sync.cli import options
from capi_sync.cli.options import Format


@options.with_options(options.FLEET, options.FEATURES)
async def status(
    invocation: typer.Context,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Show how each cluster and policy stands."""

    from capi_sync.cli.session import open_session
    from capi_sync.cli.terminal import console, print_data
    from capi_sync.cli.views.status import print_status, status_data
    from capi_sync.commands.status import overview

    async with open_session(invocation.params) as session, session.read() as reader:
        result = await overview(reader)
    if output is Format.TABLE:
        print_status(console(), result, every_node=every_node)
    else:
        print_data(status_data(result), output)
