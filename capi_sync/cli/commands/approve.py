"""`capi-sync approve`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.options import Format


@options.with_options(options.FLEET)
async def approve(
    invocation: typer.Context,
    policy: Annotated[str, typer.Argument(metavar="NAMESPACE/POLICY", help="The held policy.")],
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Show a policy's held change, and let it through."""
    from capi_sync.api.policy import NodeLabelPolicy
    from capi_sync.cli.names import find_key
    from capi_sync.cli.session import open_session
    from capi_sync.cli.terminal import confirm, console, print_data, text
    from capi_sync.cli.views import changes as view
    from capi_sync.commands.approve import held_change, record_approval
    from capi_sync.planning.words import count

    out = console(stderr=output is not Format.TABLE)
    async with open_session(invocation.params, writes=True) as session:
        async with session.read() as reader:
            policies = {each.key: each for each in reader.fleet.inventory.of(NodeLabelPolicy)}
            key = find_key("NodeLabelPolicy", policy, policies)
            held = await held_change(reader, policies[key])
        for cluster, reason in held.unseen:
            raise CommandError(f"the held change cannot be shown for {cluster}: {reason}")

        title = f"holds {view.summary(held.changes)}" if held.changes else "holds nothing back"
        out.print(text(f"Policy {key} {title}.", "bold"), soft_wrap=True)
        view.print_changes(out, held.changes, every_node=every_node)
        view.print_warnings(out, held.warnings, held.unreachable)
        nodes = count(held.nodes, "Node")
        approved = bool(held.changes) and (yes or confirm(f"\nDisrupt {nodes}?"))
        if approved and not await record_approval(session.client, held):
            raise CommandError(f"policy {key} changed meanwhile. Run the command again")

    if held.changes:
        out.print(text(f"Approved for {nodes}.", "green") if approved else "Not approved.")
    if output is not Format.TABLE:
        data = {
            "policy": str(key),
            "approved": approved,
            "generation": held.policy.metadata.generation,
            "nodes": held.nodes,
            "changes": [change._asdict() for change in held.changes],
            "unreachable": view.unreachable_data(held.unreachable),
        }
        print_data(data, output)
    if held.changes:
        raise typer.Exit(0 if approved else CHANGES_OR_INVALID)
    raise typer.Exit(COULD_NOT_TELL if held.unreachable else 0)
