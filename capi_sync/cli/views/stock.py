"""The fleet's keys, for `keys`, and what a stocktaking could not read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from capi_sync.api.text import count, some
from capi_sync.cli.terminal import console, note, text
from capi_sync.cli.views.changes import print_warnings, unreachable_data, value
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.operations.reader import FleetReader, Unreached
from capi_sync.operations.stock.census import KeyFacts
from capi_sync.operations.stock.unseen import about_no_clusters

_MOST_ROWS = 30


def key_data(facts: KeyFacts, *, in_detail: bool) -> dict[str, Any]:
    return {
        "type": facts.key.type,
        "key": facts.key.name,
        "values": sorted(facts.values),
        "nodes": facts.nodes,
        "clusters": len(facts.clusters),
        "sources": sorted(facts.sources),
        "managers": sorted(facts.managers),
        "usedBy": [each._asdict() for each in sorted(facts.used_by)],
        "neededBy": facts.needed_by,
        "uneven": [each._asdict() for each in sorted(facts.uneven)],
        **({"pools": [each._asdict() for each in sorted(facts.pools)]} if in_detail else {}),
    }


def print_keys(
    out: Console, found: Sequence[KeyFacts], *, uneven: bool, missing: bool, every_row: bool
) -> None:
    def listed(items: Sequence[str]) -> str:
        return some(items, len(items) if every_row else 3)

    def values(each: KeyFacts) -> str:
        if len(each.values) > 3 and not every_row:
            return f"({len(each.values)} values)"
        return ", ".join(map(value, sorted(each.values))) or "(any)"

    def pools(each: KeyFacts) -> list[str]:
        return [f"{e.cluster}/{e.pool} ({e.nodes} of {e.of})" for e in sorted(each.uneven)]

    headings: Sequence[str]
    rows: list[Sequence[object]]
    if missing:
        headings = "Key", "Values", "Missing in", "Needed by"
        rows = [
            (e.key, values(e), listed(sorted(e.clusters)), listed(sorted({*map(str, e.used_by)})))
            for e in found
        ]
    else:
        headings = "Key", "Values", "Nodes", "Clusters", "Used by", "Written by"
        headings += ("Uneven in",) * uneven
        rows = [
            (e.key, values(e), e.nodes, len(e.clusters), _users(e), _writers(e))
            + (listed(pools(e)),) * uneven
            for e in found
        ]
    print_rows(out, headings, rows, lead=1)


def print_key(out: Console, facts: KeyFacts, *, every_row: bool) -> None:
    where = f"{count(facts.nodes, 'Node')} in {count(len(facts.clusters), 'cluster')}"
    print_wrapped(out, text(f"The {facts.key} is on {where}.", "bold"))
    if facts.nodes:
        print_wrapped(out, text(f"It is written by {_writers(facts)}."))
    if facts.needed_by:
        print_wrapped(out, text(f"It is needed by {facts.needed_by}."))
    rows = [(value(e.value), e.nodes, e.cluster, e.pool or "(none)") for e in sorted(facts.pools)]
    _print_some(out, ("Value", "Nodes", "Cluster", "Pool"), rows, every_row)
    uneven = [(e.pool, e.cluster, f"{e.of - e.nodes} of {e.of}") for e in sorted(facts.uneven)]
    _print_some(out, ("Uneven pool", "Cluster", "Nodes without it"), uneven, every_row)
    clusters = defaultdict[str, list[str]](list)
    for each in sorted(facts.used_by):
        clusters[str(each)].append(each.cluster)
    users = [
        (name, some(own, len(own) if every_row else 3)) for name, own in sorted(clusters.items())
    ]
    _print_some(out, ("Used by", "In"), users, every_row)
    if not users:
        out.print()
        known = "that could be read " * facts.may_be_used
        print_wrapped(out, text(f"No workload, volume or policy {known}names it."))


def _print_some(
    out: Console, headings: Sequence[str], rows: Sequence[Sequence[object]], every_row: bool
) -> None:
    print_rows(out, headings, rows if every_row else rows[:_MOST_ROWS], lead=1)
    if len(rows) > _MOST_ROWS and not every_row:
        out.print(text(f"{len(rows) - _MOST_ROWS} more: see --all", "dim"))


def _users(facts: KeyFacts) -> str:
    workloads = f"{len(facts.used_by)}{' or more' * facts.may_be_used}"
    if not facts.needed_by:
        return workloads
    return f"{workloads}, and {facts.needed_by}" if facts.used_by else facts.needed_by


def _writers(facts: KeyFacts) -> str:
    others = (each for each in sorted(facts.managers) if not each.startswith("capi-sync"))
    return some([*sorted(facts.sources), *others]) or some(sorted(facts.managers)) or "(unknown)"


def note_unread(reader: FleetReader, unread: Sequence[Unreached]) -> None:
    """It goes to standard error, so that a pipe or JSON does not hide it."""
    print_warnings(console(stderr=True), reader.left_out_warnings, unread)
    for each in about_no_clusters(reader.fleet):
        note(each)


def unread_data(reader: FleetReader, unread: Sequence[Unreached]) -> dict[str, Any]:
    pending = [Unreached(*each) for each in sorted(reader.pending.items())]
    unnamed = [{"cluster": "", "reason": each} for each in reader.left_out]
    return {"unreachable": unreachable_data(unread), "leftOut": unreachable_data(pending) + unnamed}
