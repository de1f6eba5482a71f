"""`capi-sync nodes`."""

from typing import Annotated

import typer

from capi_sync.api.syntax import label_key_error
from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import COULD_NOT_TELL, CommandError
from capi_sync.cli.names import read_selector, wanted_clusters
from capi_sync.cli.options import Format
from capi_sync.cli.session import read_fleet
from capi_sync.cli.terminal import console, note, print_data, text
from capi_sync.cli.views.layout import print_rows
from capi_sync.cli.views.stock import note_unread, unread_data
from capi_sync.operations.reader import Unreached, Visit
from capi_sync.operations.stock.nodes import NodeRow


@options.with_options(options.FLEET)
async def nodes(
    invocation: typer.Context,
    selectors: Annotated[
        list[str] | None,
        typer.Option("--selector", "-l", help="Only the Nodes that match.", metavar="SELECTOR"),
    ] = None,
    label_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--label-columns", "-L", help="Show these labels. Repeatable.", metavar="KEY,..."
        ),
    ] = None,
    clusters: options.Clusters = None,
    snapshot: options.Snapshot = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List the Nodes of every cluster, with kubectl's selectors and label columns."""
    selector = read_selector(",".join(filter(None, selectors or ())))
    columns = [name.strip() for each in label_columns or () for name in each.split(",")]
    for name in columns:
        if why := label_key_error(name):
            raise CommandError(f"-L: {name[:100]!r} is not a label's key: {why}")
    rows, flawed, known, seen = list[NodeRow](), list[Unreached](), set[str](), list[int]()

    async def add(visit: Visit) -> None:
        store, key = visit.workload.nodes, visit.cluster.key
        rows.extend(NodeRow.of(str(key), e) for e in store if not selector.unmet(e.metadata.labels))
        known.update(name for each in store for name in each.metadata.labels)
        seen.append(len(store))
        for name, item in store.quarantined.items():
            flawed.append(Unreached(key, f"Node {name} cannot be parsed: {item.reason}"))

    async with read_fleet(invocation.params) as (reader, *_):
        unread = sorted(await reader.visit(add, wanted_clusters(clusters, reader.fleet)) + flawed)
    rows.sort(key=lambda each: each[:2])
    if output is Format.TABLE:
        out, total = console(), f"{count(sum(seen), 'Node')} in {count(len(seen), 'cluster')}"
        out.print(
            text(f"{len(rows)} of {total}." if selector.requirements else f"{total}.", "bold")
        )
        print_rows(out, ("Cluster", "Node", *columns, "Taints"), (_row(e, columns) for e in rows))
    else:
        data = {"nodes": [each._asdict() for each in rows], **unread_data(reader, unread)}
        print_data(data, output)
    read = "that was read " * bool(unread or reader.left_out_warnings)
    for name in dict.fromkeys([*(each.key for each in selector.requirements), *columns]):
        if name not in known and known:
            note(f"no Node {read}has the label {name}. See `capi-sync keys`")
    note_unread(reader, unread)
    if unread:
        raise typer.Exit(COULD_NOT_TELL)


def _row(row: NodeRow, columns: list[str]) -> list[str]:
    values = [row.labels.get(name, "") or ('""' if name in row.labels else "") for name in columns]
    taints = (f"{e['key']}{'=' * bool(e['value'])}{e['value']}:{e['effect']}" for e in row.taints)
    return [row.cluster, row.node, *values, ", ".join(taints)]
