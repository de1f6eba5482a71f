"""The summary of one sweep."""

from collections.abc import Sequence
from typing import Any

from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL
from capi_sync.cli.options import Format
from capi_sync.cli.terminal import console, note, print_data, table, text
from capi_sync.gc.once import Swept
from capi_sync.gc.orphans import OrphanResult

_GOING = OrphanResult.DELETED, OrphanResult.WOULD_DELETE, OrphanResult.ALREADY_GONE
_WORDS = {
    OrphanResult.DELETED: "deleted",
    OrphanResult.WOULD_DELETE: "would be deleted",
    OrphanResult.ALREADY_GONE: "already gone",
    OrphanResult.TERMINATING: "kept: waits for a finalizer",
    OrphanResult.TOO_YOUNG: "kept: younger than --gc-grace",
    OrphanResult.CHANGED: "kept: changed since it was listed",
    OrphanResult.NO_NODES: "kept: the cluster has no Nodes",
}


def exit_code(results: Sequence[Swept]) -> int:
    if any(
        each.error or each.count(OrphanResult.FAILED, OrphanResult.NO_NODES) for each in results
    ):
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
    terminal = console()
    orphans = table("KIND", "OBJECT", "NODE", "OUTCOME")
    totals = table("RESOURCE", "OBJECTS", "TO DELETE" if dry_run else "DELETED", "FAILED", "NOTE")
    for each in results:
        for orphan in each.orphans:
            outcome = text(orphan.error, "red") if orphan.error else text(_WORDS[orphan.outcome])
            orphans.add_row(text(each.kind), text(orphan.key), text(orphan.node), outcome)
        counts = each.objects, each.count(*_GOING), each.count(OrphanResult.FAILED)
        listed = each.served and not each.error
        totals.add_row(
            text(each.mapping),
            *(text(count if listed else "-") for count in counts),
            text(each.error, "red") if each.served else text("not served", "dim"),
        )
    if orphans.row_count:
        terminal.print(orphans)
        terminal.print()
    terminal.print(totals)
