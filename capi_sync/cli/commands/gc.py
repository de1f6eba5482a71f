"""`capi-sync gc`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CommandError
from capi_sync.cli.options import Format

_OWN = {"dry_run": options.switch("Say what would be deleted, and delete nothing.")}


@options.with_options(_OWN, options.COLLECTOR, options.CLUSTER, options.PROCESS)
def gc(
    invocation: typer.Context,
    once: Annotated[
        bool, typer.Option("--once", help="Sweep once, print a summary and exit.")
    ] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Delete per-node objects whose Node is gone, in one cluster."""
    import asyncio

    # This comes first, since it loads structlog without Rich.
    from capi_sync.runtime.logs import configure_logs

    # isort: split
    from capi_sync.cli.configuration import cluster_and_settings
    from capi_sync.cli.managers import new_manager, run_manager
    from capi_sync.gc.collector import collect_alone
    from capi_sync.gc.once import Swept, sweep_once

    async def sweep() -> list[Swept]:
        async with manager.cache.client as client:
            return await sweep_once(client, settings)

    if output is not Format.TABLE and not once:
        raise CommandError("only --once prints a summary. Add it, or leave out --output")
    cluster, settings = cluster_and_settings(invocation.params)
    configure_logs(settings.log_format, settings.log_level)
    manager = new_manager(cluster, settings)
    if not once:
        collect_alone(manager, settings)
        run_manager(manager)
        return
    results = asyncio.run(sweep())

    from capi_sync.cli.views.gc import exit_code, print_sweep

    print_sweep(results, output, dry_run=settings.dry_run)
    raise typer.Exit(exit_code(results))
