"""`capi-sync import`."""

import sys
import textwrap
from typing import Annotated

import typer

from capi_sync.api.text import count, printable
from capi_sync.cli import options
from capi_sync.cli.errors import CommandError
from capi_sync.cli.names import wanted_clusters
from capi_sync.cli.options import Format
from capi_sync.cli.session import read_fleet
from capi_sync.cli.terminal import console, note, print_data
from capi_sync.cli.views.changes import print_warnings
from capi_sync.operations.stock.importing import import_keys
from capi_sync.operations.stock.policies import CannotImport


@options.with_options(options.FLEET)
async def importing(
    invocation: typer.Context,
    keys: Annotated[
        list[str] | None,
        typer.Option(
            "--key", help="A label or a taint. * stands for any text. Repeatable.", metavar="KEY"
        ),
    ] = None,
    clusters: options.Clusters = None,
    snapshot: options.Snapshot = None,
    output: options.Output = Format.YAML,
) -> None:
    """Print the policies that give every Node the labels and taints that it has now."""
    patterns = [each.strip() for given in keys or () for each in given.split(",")]
    if not (patterns and all(patterns)):
        raise CommandError("name each key to import with --key. See `capi-sync keys --unmanaged`")
    async with read_fleet(invocation.params) as (reader, _, _, doubt):
        try:
            result = await import_keys(reader, patterns, wanted_clusters(clusters, reader.fleet))
        except CannotImport as error:
            raise CommandError(str(error)) from None
    warnings = [*result.warnings, *filter(None, [doubt])]
    if output is Format.JSON:
        print_data({"apiVersion": "v1", "kind": "List", "items": result.objects}, output)
    else:
        for each in warnings:  # Whoever reviews the file must see them too.
            comment = printable(each).encode("ascii", "backslashreplace").decode()
            print(textwrap.fill(f"{comment}.", 100, initial_indent="# ", subsequent_indent="# "))
        for obj in result.objects:
            sys.stdout.write("---\n")
            print_data(obj, Format.YAML)
    print_warnings(console(stderr=True), warnings, ())
    policies = count(
        sum(each["kind"] != "ConfigMap" for each in result.objects), "policy", "policies"
    )
    what = f"{count(result.keys, 'key')} on {count(result.nodes, 'Node')}"
    note(f"wrote {policies} for {what}, and checked that no key would change")
