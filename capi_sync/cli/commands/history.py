"""`capi-sync history`."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import typer

from capi_sync.api.duration import parse_duration
from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import CommandError
from capi_sync.cli.names import find_key
from capi_sync.cli.options import Format
from capi_sync.cli.session import read_fleet
from capi_sync.cli.terminal import console, print_data, text
from capi_sync.cli.views.history import print_history, record_data
from capi_sync.disruption.stored import cluster_key


@options.with_options(options.FLEET)
async def history(
    invocation: typer.Context,
    cluster: Annotated[
        str, typer.Argument(metavar="[NAMESPACE/CLUSTER]", help="Only changes in this Cluster.")
    ] = "",
    node: Annotated[str, typer.Argument(metavar="[NODE]", help="Only those to this Node.")] = "",
    key: Annotated[str, typer.Option(help="Only changes to this key.", metavar="KEY")] = "",
    since: Annotated[
        str | None,
        typer.Option(help="Leave out what had ended by then: 2h, 7d or a date.", metavar="WHEN"),
    ] = None,
    output: options.Output = Format.TABLE,
    snapshot: options.Snapshot = None,
) -> None:
    """List the changes to Nodes, newest first."""
    if since is not None:
        parse_since(since, 0)  # A mistake is reported before anything is read.
    async with read_fleet(invocation.params) as (reader, *_):
        records = reader.history
    if records.unlisted:
        raise CommandError(f"there is no history, because {records.unlisted}")
    if cluster:
        # A Cluster that has been deleted still has a history.
        known = {cluster_key(e.name) for each in records for e in each.status.clusters}
        known.update(each.key for each in reader.fleet.clusters())
        cluster = str(find_key("Cluster", cluster, known))
    start = None if since is None else parse_since(since, reader.now())
    found = records.select(cluster, node, key, start)
    if output is Format.TABLE:
        (out := console()).print(text(f"{count(len(found), 'change')}.", "bold"))
        print_history(out, found)
    else:
        print_data({"changes": list(map(record_data, found))}, output)


def parse_since(given: str, now: float) -> float:
    if days := re.fullmatch("([0-9]{1,5})d", given):
        return now - int(days[1]) * 86400
    with suppress(ValueError):
        if (seconds := parse_duration(given)) >= 0:
            return now - seconds
    with suppress(ValueError):
        moment = datetime.fromisoformat(given)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise CommandError(
        f"--since: {given[:100]!r} is neither a time ago nor a date. "
        "Write it like 90m, 7d, 2026-03-01 or 2026-03-01T08:00:00Z"
    )
