"""`capi-sync prune`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.options import Format


@options.with_options(options.FLEET, options.FEATURES)
async def prune(
    invocation: typer.Context,
    stale: Annotated[
        bool, typer.Option("--stale", help="Remove only the keys whose source is gone.")
    ] = False,
    keep_keys: Annotated[
        bool,
        typer.Option(
            "--keep-keys", help="Leave the keys; remove the ledger, ownership and finalizers."
        ),
    ] = False,
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Remove what capi-sync put on Nodes, and its finalizers. Previews and asks first."""
    from capi_sync.cli.session import open_session
    from capi_sync.cli.terminal import confirm, console, print_data
    from capi_sync.cli.views.prune import print_pruning, prune_data
    from capi_sync.commands.prune import Pruner

    out = console(stderr=output is not Format.TABLE)
    async with open_session(invocation.params, writes=True) as session:
        if stale and not session.published and not invocation.params["config"]:
            raise CommandError(
                "without the manager's settings, keys that it still wants could look stale. "
                "Pass them with --config FILE, or name its --system-namespace"
            )
        async with session.read() as reader:
            result = await Pruner(reader, stale, keep_keys).run()
        if not stale and not result.empty:
            result.warnings.append("a manager that is running puts all this back: stop it first")
        print_pruning(out, result, done=False, every_node=every_node)

        confirmed = not result.empty and (yes or confirm("\nPrune?"))
        declined = not result.empty and not confirmed
        if confirmed:
            async with session.read("Pruning clusters") as reader:
                result = await Pruner(reader, stale, keep_keys, confirmed=result).run()
            print_pruning(out, result, done=True, every_node=every_node)
        elif declined:
            out.print("Nothing was pruned.")

    if output is not Format.TABLE:
        print_data(prune_data(result, done=confirmed), output)
    if result.unreachable:
        raise typer.Exit(COULD_NOT_TELL)
    raise typer.Exit(CHANGES_OR_INVALID if declined or result.skipped else 0)
