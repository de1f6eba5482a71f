"""`capi-sync approve`."""

from typing import Annotated

import typer

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.names import find_key
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session
from capi_sync.cli.terminal import confirm, console, print_data, text
from capi_sync.cli.views import changes as view
from capi_sync.cli.views.impact import impact_data, print_impact
from capi_sync.operations.approve import held_change, record_approval


@options.with_options(options.FLEET)
async def approve(
    invocation: typer.Context,
    policy: Annotated[
        str,
        typer.Argument(
            metavar="NAMESPACE/POLICY", help="The held policy, or with --budget the budget."
        ),
    ],
    budget: Annotated[
        bool, typer.Option("--budget", help="The name is a NodeChangeBudget's.")
    ] = False,
    now: Annotated[
        bool, typer.Option("--now", help="Also skip its batches, to undo a mistake.")
    ] = False,
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Show a held change, and let it through."""
    out = console(stderr=output is not Format.TABLE)
    model, noun = (NodeChangeBudget, "Budget") if budget else (NodeLabelPolicy, "Policy")
    async with open_session(invocation.params, writes=True) as session:
        async with session.read() as reader:
            objects = {each.key: each for each in reader.fleet.inventory.stores[model]}
            key = find_key(model.resource.kind, policy, objects)
            held = await held_change(reader, objects[key], paced=now)
        for cluster, reason in held.unseen:
            raise CommandError(f"the held change cannot be shown for {cluster}: {reason}")

        changes, nodes = held.change.changes, count(held.change.nodes, "Node")
        title = f"holds {view.summary(changes)}" if changes else "holds nothing back"
        out.print(text(f"{noun} {key} {title}.", "bold"), soft_wrap=True)
        if held.waits_for:
            out.print(text(f"It waits for {' and '.join(held.waits_for)}."), soft_wrap=True)
        view.print_changes(out, changes, every_node=every_node)
        if changes:
            print_impact(out, held.impact, every_row=every_node)
        view.print_warnings(out, held.warnings, held.unreachable)
        approved = bool(changes) and (yes or confirm(f"\nDisrupt {nodes}{' at once' * now}?"))
        if approved and not await record_approval(session.client, held, now=now):
            raise CommandError(f"{noun.lower()} {key} changed meanwhile. Run the command again")

    if changes:
        out.print(text(f"Approved for {nodes}.", "green") if approved else "Not approved.")
    if output is not Format.TABLE:
        data = {
            "policy": "" if budget else str(key),
            "budget": str(key) if budget else "",
            "approved": approved,
            "generation": held.object.metadata.generation,
            "change": held.change.id,
            "nodes": held.change.nodes,
            "changes": [change._asdict() for change in changes],
            "unreachable": view.unreachable_data(held.unreachable),
            **impact_data(held.impact),
        }
        print_data(data, output)
    if changes:
        raise typer.Exit(0 if approved else CHANGES_OR_INVALID)
    raise typer.Exit(COULD_NOT_TELL if held.unreachable else 0)
