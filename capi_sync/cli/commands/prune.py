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
    from contextlib import AsyncExitStack

    from capi_sync.cli.session import Session, open_session
    from capi_sync.cli.signals import Stopped, ask_until_signal, until_signal
    from capi_sync.cli.terminal import confirm, console, print_data
    from capi_sync.cli.views.prune import print_pruning, prune_data
    from capi_sync.operations.prune import Pruner, Pruning

    async def run(session: Session, pruner: Pruner, doing: str) -> Pruning:
        async with session.read(doing) as reader:
            return await pruner.run(reader)

    async def preview() -> tuple[Session, Pruning]:
        session = await stack.enter_async_context(open_session(invocation.params, writes=True))
        if stale and not session.published and not invocation.params["config"]:
            raise CommandError(
                "without the manager's settings, keys that it still wants could look stale. "
                "Pass them with --config FILE, or name its --system-namespace"
            )
        return session, await run(session, Pruner(stale, keep_keys), "Reading clusters")

    out = console(stderr=output is not Format.TABLE)
    async with AsyncExitStack() as stack:
        try:
            session, result = await until_signal(preview())
            if not stale and not result.empty:
                result.warnings.append(
                    "a manager that is running puts all this back: stop it first"
                )
            print_pruning(out, result, done=False, every_node=every_node)
            confirmed = not result.empty and (yes or ask_until_signal(lambda: confirm("\nPrune?")))
        except Stopped:
            raise CommandError(
                "stopped by a signal. Nothing was pruned", CHANGES_OR_INVALID
            ) from None
        declined = not result.empty and not confirmed
        if confirmed:
            pruner = Pruner(stale, keep_keys, confirmed=result)
            result = await until_signal(
                run(session, pruner, "Pruning clusters"), pruner.finish_early
            )
            print_pruning(out, result, done=True, every_node=every_node)
        elif declined:
            out.print("Nothing was pruned.")

    if output is not Format.TABLE:
        print_data(prune_data(result, done=confirmed), output)
    if result.unreachable:
        raise typer.Exit(COULD_NOT_TELL)
    raise typer.Exit(CHANGES_OR_INVALID if declined or result.skipped or result.left else 0)
