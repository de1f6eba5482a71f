"""`capi-sync keys`."""

import difflib
from typing import Annotated

import typer

from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import COULD_NOT_TELL, CommandError
from capi_sync.cli.names import wanted_clusters
from capi_sync.cli.options import Format
from capi_sync.cli.session import read_fleet
from capi_sync.cli.terminal import console, print_data, text
from capi_sync.cli.views.stock import key_data, note_unread, print_key, print_keys, unread_data
from capi_sync.decision.keys import Key
from capi_sync.operations.stock.census import Census
from capi_sync.operations.stock.nodes import bare_name


def _flag(name: str, about: str) -> typer.models.OptionInfo:
    return typer.Option(name, help=f"Only the keys that {about}.")  # type: ignore[no-any-return]


@options.with_options(options.FLEET)
async def keys(
    invocation: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[KEY]", help="Show this one with its pools and its workloads."),
    ] = None,
    unused: Annotated[bool, _flag("--unused", "nothing is known to need")] = False,
    unmanaged: Annotated[
        bool, _flag("--unmanaged", "neither capi-sync nor Kubernetes writes")
    ] = False,
    uneven: Annotated[bool, _flag("--uneven", "some Nodes of a pool have and others lack")] = False,
    missing: Annotated[bool, _flag("--missing", "a workload needs and no Node has")] = False,
    clusters: options.Clusters = None,
    snapshot: options.Snapshot = None,
    output: options.Output = Format.TABLE,
    every_row: Annotated[
        bool, typer.Option("--all", help="Show every value and workload.")
    ] = False,
) -> None:
    """List the fleet's labels and taints: where each is, who writes it, and who needs it."""
    if missing and (unused or unmanaged or uneven):
        raise CommandError("--missing is about what no Node has, so it goes with no other filter")

    def is_named(key: Key) -> bool:
        return name in (key.name, bare_name(key))

    census = Census(is_named)
    async with read_fleet(invocation.params) as (reader, *_):
        unreachable = await reader.visit(census.add, wanted_clusters(clusters, reader.fleet))
    unread = sorted(unreachable + census.incomplete)
    # A toleration names a taint with each of its effects, so it alone proves no key.
    known = {key: e for key, e in census.keys.items() if e.nodes or (name and key.type == "label")}
    if name is not None and not any(map(is_named, known)):
        note_unread(reader, unread)
        if not census.clusters:
            raise CommandError(f"no cluster was read, so nothing is known of {name[:100]!r}")
        read = "that was read " * bool(unread or reader.left_out_warnings)
        close = difflib.get_close_matches(name, set(map(bare_name, known)), n=1)
        hint = f"Did you mean {close[0]}?" if close else "See `capi-sync keys`"
        raise CommandError(f"no Node {read}has a label or a taint {name[:100]!r}. {hint}")
    found = [
        each
        for key, each in sorted((census.missing if missing else known).items())
        if name is None or is_named(key)
        if each.unused or not unused
        if (each.unmanaged or not unmanaged) and (each.uneven or not uneven)
    ]
    if output is not Format.TABLE:
        items = [key_data(each, in_detail=name is not None) for each in found]
        print_data({"keys": items, **unread_data(reader, unread)}, output)
    elif name is not None and found and not missing:
        for each in found:
            print_key(console(), each, every_row=every_row)
    else:
        kinds = {"unused": unused, "unmanaged": unmanaged, "uneven": uneven, "missing": missing}
        noun = " ".join([*(word for word, wanted in kinds.items() if wanted), "key"])
        where = f"{count(census.nodes, 'Node')} in {count(census.clusters, 'cluster')}"
        console().print(text(f"{count(len(found), noun)}, of {where}.", "bold"), soft_wrap=True)
        print_keys(console(), found, uneven=uneven, missing=missing, every_row=every_row)
    note_unread(reader, unread)
    if unread:
        raise typer.Exit(COULD_NOT_TELL)
