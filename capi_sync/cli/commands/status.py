"""`capi-sync status`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer
from pydantic.alias_generators import to_camel
from rich.console import Console
from rich.text import Text

from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError
from capi_sync.cli.names import wanted_clusters
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session, read_fleet
from capi_sync.cli.terminal import console, note, print_data, text
from capi_sync.cli.views.changes import node_names, print_unguarded, value, without_own_name
from capi_sync.cli.views.history import print_open, record_data
from capi_sync.cli.views.layout import print_rows
from capi_sync.cli.views.progress import show_progress
from capi_sync.decision.keys import PAUSED_ANNOTATION
from capi_sync.operations.progress import follow
from capi_sync.operations.status import (
    ClusterRow,
    NodeProblem,
    Overview,
    PolicyRow,
    overview,
)

_MOST_FAILURES = 20


PROBLEM_ROWS = 30


@options.with_options(options.FLEET)
async def status(
    invocation: typer.Context,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit with 1 unless all is served, in sync and Ready."),
    ] = False,
    watch: Annotated[
        bool,
        typer.Option("--watch", "-w", help="Follow the open changes until all have ended."),
    ] = False,
    clusters: options.Clusters = None,
    snapshot: options.Snapshot = None,
) -> None:
    """Show how each cluster and policy stands, and which changes are open."""
    if watch:
        if snapshot is not None:
            raise CommandError("--watch follows the live fleet. Leave out --snapshot")
        if output is not Format.TABLE:
            raise CommandError("--watch prints bars or lines. Leave out -o, or run history -o json")
        await _watch(invocation.params, clusters)
        if not check:
            return
    async with read_fleet(invocation.params) as (reader, *_):
        result = await overview(reader, wanted_clusters(clusters, reader.fleet))
    for warning in reader.left_out:
        note(warning)
    if output is Format.TABLE:
        print_status(console(), result, every_node=every_node)
    else:
        print_data(status_data(result), output)
    if check and (failed := list(dict.fromkeys(result.failed_checks()))):
        if len(failed) > _MOST_FAILURES and not every_node:
            failed[_MOST_FAILURES:] = [f"{len(failed) - _MOST_FAILURES} more: see --all"]
        for each in failed:
            console(stderr=True).print(text(f"check failed: {each}"), soft_wrap=True)
        raise typer.Exit(CHANGES_OR_INVALID)


async def _watch(flags: Mapping[str, Any], clusters: list[str] | None) -> None:
    async with open_session(flags) as session:
        async with session.read() as reader:
            selects, fleet = wanted_clusters(clusters, reader.fleet), reader.fleet
            names = {str(each.key) for each in fleet.clusters() if selects(each)}
            if False in (await reader.running_shards()).values():
                note("a manager or a shard is not running, so its changes will not move")

        def wanted(cluster: str) -> bool:
            return not clusters or cluster in names

        updates = follow(session.client, session.settings.system_namespace, wanted)
        await show_progress(console(), updates, wanted)


def status_data(overview: Overview) -> dict[str, Any]:
    return {
        "clusters": [_camel(asdict(cluster)) for cluster in overview.clusters],
        "policies": [_camel(policy._asdict()) for policy in overview.policies],
        "budgets": [_camel(budget._asdict()) for budget in overview.budgets],
        "problems": [problem._asdict() for problem in overview.problems],
        "changes": list(map(record_data, overview.changes)),
        "paused": overview.paused,
        "pauses": list(overview.pauses),
    }


def print_status(out: Console, overview: Overview, *, every_node: bool) -> None:
    clusters, policies = overview.clusters, overview.policies
    parts = [
        f"{sum(each.connected for each in clusters)} of "
        f"{count(len(clusters), 'cluster')} connected",
        f"{sum(each.synced_nodes for each in clusters)} of "
        f"{count(sum(each.nodes for each in clusters), 'Node')} in sync",
        f"{sum(each.ready for each in policies)} of "
        f"{count(len(policies), 'policy', 'policies')} ready",
        count(sum(each.stale_keys for each in clusters), "stale key"),
    ]
    if unserved := sum(each.served is False for each in clusters):
        parts.append(f"{count(unserved, 'cluster')} not served")
    out.print(text(", ".join(parts) + ".", "bold"), soft_wrap=True)
    for number, (name, detail) in enumerate(overview.pauses.items()):
        whole = overview.paused and not number
        remedy = "run: capi-sync resume" if whole else f"remove its annotation {PAUSED_ANNOTATION}"
        detail = f" ({value(detail)})" if detail else ""
        line = f"{'The fleet' if whole else name} is paused{detail}. To go on, {remedy}"
        out.print(text(line, "bold yellow"), soft_wrap=True)
    print_open(out, overview.changes)
    troubles = "Pending", "Conflicts", "Paused", "Stale keys"
    headings: Sequence[str] = "Cluster", "Connected", "Nodes", "In sync", *troubles, ""
    print_rows(out, headings, map(_cluster, clusters), lead=1)
    headings = "Policy", "Mode", "Ready", "Matched", "Synced", "Conflicts", "Reason"
    print_rows(out, headings, map(_policy, policies), lead=1)
    budgets = [
        (e.budget, _yes_no(e.ready), e.clusters, _trouble(e.held_nodes), e.reason, e.message)
        for e in overview.budgets
    ]
    print_rows(out, ("Budget", "Ready", "Clusters", "Held Nodes", "Reason", "Message"), budgets, 1)
    headings = "Problem", "Cluster", "Nodes", "Source", ""
    print_rows(out, headings, _problems(overview, every_node), lead=1)
    print_unguarded(overview.unguarded)


def _cluster(each: ClusterRow) -> Sequence[object]:
    troubles = each.pending_nodes, each.conflicted_nodes, each.paused_nodes, each.stale_keys
    numbers = [each.nodes, each.synced_nodes, *map(_trouble, troubles)]
    shown = numbers if each.connected else "-" * len(numbers)
    return each.cluster, _yes_no(each.connected), *shown, each.message


def _policy(each: PolicyRow) -> Sequence[object]:
    counts = each.matched_nodes, each.synced_nodes, _trouble(each.conflicted_nodes)
    return each.policy, each.mode, _yes_no(each.ready), *counts, f"{each.reason}: {each.message}"


def _problems(overview: Overview, every_node: bool) -> Iterator[Sequence[object]]:
    groups: defaultdict[NodeProblem, list[str]] = defaultdict(list)
    for each in overview.problems:
        groups[each._replace(node="", source=without_own_name(each.source))].append(each.node)
    # An override is routine, and must not push a real problem off the list.
    rows = sorted(groups.items(), key=lambda row: (row[0].reason == "Overridden", -len(row[1])))
    for each, nodes in rows if every_node else rows[:PROBLEM_ROWS]:
        where = each.cluster, node_names(nodes, every_node)
        yield text(each.reason, "yellow"), *where, text(each.source, "dim"), each.message
    if len(rows) > PROBLEM_ROWS and not every_node:
        yield text(f"{len(rows) - PROBLEM_ROWS} more: see --all", "dim"), "", "", "", ""


def _yes_no(good: bool) -> Text:
    return text("yes", "green") if good else text("no", "red")


def _trouble(number: int) -> Text:
    return text(number, "yellow" if number else "dim")


def _camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel(name): value for name, value in fields.items()}
