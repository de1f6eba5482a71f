"""`capi-sync gc`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from capi_sync.cli import options
from capi_sync.cli.configuration import cluster_and_settings
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.managers import new_manager, run_manager
from capi_sync.cli.options import Format
from capi_sync.cli.terminal import console, note, print_data, text
from capi_sync.cli.views.layout import print_rows
from capi_sync.gc.collector import collect_alone
from capi_sync.gc.once import Swept, sweep_once
from capi_sync.gc.orphans import OrphanResult
from capi_sync.runtime.logs import configure_logs

_GOING = OrphanResult.DELETED, OrphanResult.WOULD_DELETE, OrphanResult.ALREADY_GONE
_WORDS = {
    OrphanResult.DELETED: "deleted",
    OrphanResult.WOULD_DELETE: "would be deleted",
    OrphanResult.ALREADY_GONE: "already gone",
    OrphanResult.TERMINATING: "kept: waits for a finalizer",
    OrphanResult.TOO_YOUNG: "kept: younger than --gc-grace",
    OrphanResult.CHANGED: "kept: changed since it was listed",
    OrphanResult.NO_NODES: "kept: the cluster has no Nodes",
    OrphanResult.NO_MATCH: "kept: none of its kind is named after a Node",
}
_IN_DOUBT = OrphanResult.FAILED, OrphanResult.NO_NODES, OrphanResult.NO_MATCH


@options.with_options(options.settings("dry_run", "gc_*"), options.CLUSTER, options.PROCESS)
def gc(
    invocation: typer.Context,
    once: Annotated[
        bool, typer.Option("--once", help="Sweep once, print a summary and exit.")
    ] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Delete per-node objects whose Node is gone, in one cluster."""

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

    print_sweep(results, output, dry_run=settings.dry_run)
    raise typer.Exit(exit_code(results))


def exit_code(results: Sequence[Swept]) -> int:
    if any(each.error or each.count(*_IN_DOUBT) for each in results):
        return COULD_NOT_TELL
    return (
        CHANGES_OR_INVALID if any(each.count(OrphanResult.WOULD_DELETE) for each in results) else 0
    )


def print_sweep(results: Sequence[Swept], output: Format, *, dry_run: bool) -> None:
    if output is Format.TABLE:
        _print_tables(results, dry_run)
    else:
        print_data(_data(results, dry_run), output)
    if any(each.count(OrphanResult.NO_NODES) for each in results):
        note("the cluster has no Nodes, as after a restore, so its objects stay until it has one")


def _data(results: Sequence[Swept], dry_run: bool) -> dict[str, Any]:
    resources = [
        {
            "resource": str(each.mapping),
            "served": each.served,
            "objects": each.objects,
            "error": each.error or None,
        }
        for each in results
    ]
    orphans = [
        {
            "kind": each.kind,
            "namespace": orphan.key.namespace,
            "name": orphan.key.name,
            "node": orphan.node,
            "outcome": orphan.outcome.value,
            "error": orphan.error or None,
        }
        for each in results
        for orphan in each.orphans
    ]
    return {"dryRun": dry_run, "resources": resources, "orphans": orphans}


def _print_tables(results: Sequence[Swept], dry_run: bool) -> None:
    orphans, totals = [], []
    for each in results:
        for orphan in each.orphans:
            outcome = text(orphan.error, "red") if orphan.error else _WORDS[orphan.outcome]
            orphans.append((each.kind, orphan.key, orphan.node, outcome))
        counts = each.objects, each.count(*_GOING), each.count(OrphanResult.FAILED)
        remark = text(each.error, "red") if each.served else text("not served", "dim")
        totals.append(
            (each.mapping, *(counts if each.served and not each.error else "---"), remark)
        )
    print_rows(console(), ("KIND", "OBJECT", "NODE", "OUTCOME"), orphans)
    headings = "RESOURCE", "OBJECTS", "TO DELETE" if dry_run else "DELETED", "FAILED", "NOTE"
    print_rows(console(), headings, totals, lead=1)
