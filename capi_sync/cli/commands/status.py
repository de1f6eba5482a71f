"""`capi-sync status`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID
from capi_sync.cli.options import Format

_MOST_FAILURES = 20


@options.with_options(options.FLEET, options.FEATURES)
async def status(
    invocation: typer.Context,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit with 1 unless all is served, in sync and Ready."),
    ] = False,
    clusters: options.Clusters = None,
    snapshot: options.Snapshot = None,
) -> None:
    """Show how each cluster and policy stands."""

    from capi_sync.cli.names import wanted_clusters
    from capi_sync.cli.session import read_fleet
    from capi_sync.cli.terminal import console, print_data, text
    from capi_sync.cli.views.status import print_status, status_data
    from capi_sync.operations.status import overview

    async with read_fleet(invocation.params) as (reader, *_):
        result = await overview(reader, wanted_clusters(clusters, reader.fleet))
    if output is Format.TABLE:
        print_status(console(), result, every_node=every_node)
    else:
        print_data(status_data(result), output)
    if check and (failed := list(dict.fromkeys(result.failed_checks()))):
        if len(failed) > _MOST_FAILURES and not every_node:
            failed[_MOST_FAILURES:] = [f"{len(failed) - _MOST_FAILURES} more: see --all"]
        for each in failed:
            console(stderr=True).print(text(f"check failed: {each}"), soft_wrap=True)
        raise typer.Exit(CHANGES_OR_INVALID)
