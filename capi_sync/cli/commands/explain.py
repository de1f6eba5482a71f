"""`capi-sync explain`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CommandError
from capi_sync.cli.options import Format


@options.with_options(options.FLEET, options.FEATURES)
async def explain(
    invocation: typer.Context,
    cluster: Annotated[str, typer.Argument(metavar="NAMESPACE/CLUSTER", help="The Cluster.")],
    node: Annotated[str, typer.Argument(metavar="NODE", help="The Node's name.")],
    output: options.Output = Format.TABLE,
    snapshot: options.Snapshot = None,
) -> None:
    """Show why a Node has each key, and which policies match it."""
    from dataclasses import asdict

    from capi_sync.cli.names import find_key
    from capi_sync.cli.session import read_fleet
    from capi_sync.cli.terminal import console, print_data
    from capi_sync.cli.views.explain import print_explanation
    from capi_sync.operations.explain import Explanation
    from capi_sync.operations.explain import explain as explain_node
    from capi_sync.operations.reader import Visit

    found: list[Explanation] = []

    async def look(visit: Visit) -> None:
        name = find_key(f"Node in {key} named", node, visit.workload.nodes.keys())
        if (parsed := visit.workload.nodes.get(name)) is None:
            reason = visit.workload.nodes.quarantined[name].reason
            raise CommandError(f"Node {name} cannot be parsed, and is left as it is: {reason}")
        found.append(explain_node(visit, parsed))

    async with read_fleet(invocation.params) as (reader, *_):
        key = find_key("served Cluster", cluster, [each.key for each in reader.fleet.clusters()])
        unreachable = dict(await reader.visit(look, lambda each: each.key == key))
        unreachable |= reader.pending
    if not found:
        twin = "it is served as a Cluster of Cluster API. See `capi-sync status`"
        raise CommandError(f"{key}: {unreachable.get(key, twin)}")
    if output is Format.TABLE:
        print_explanation(console(), found[0])
    else:
        print_data(asdict(found[0]), output)
