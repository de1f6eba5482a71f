"""`capi-sync plan`."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer
from rich.console import Console

from capi_sync.api.selector import LabelSelector
from capi_sync.api.text import some
from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, FAILED_ON, CommandError
from capi_sync.cli.files.proposal import GivenFiles
from capi_sync.cli.names import read_selector, wanted_clusters
from capi_sync.cli.session import read_fleet
from capi_sync.cli.terminal import console, note, print_data, text
from capi_sync.cli.views.changes import (
    STYLES,
    print_changes,
    print_unguarded,
    print_warnings,
    unreachable_data,
    value,
)
from capi_sync.cli.views.impact import impact_data, print_impact
from capi_sync.cli.views.layout import print_rows, print_wrapped
from capi_sync.cli.views.markdown import plan_markdown
from capi_sync.cli.views.summary import STAGE_HEADINGS, Summary
from capi_sync.operations.plan import preview
from capi_sync.operations.records import KeyConflict


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"


FINDINGS = "conflicts", "held", "evicted", "unschedulable", "displaced", "known-keys", "warnings"


@options.with_options(options.FLEET)
async def plan(
    invocation: typer.Context,
    files: options.Files = None,
    recursive: options.Recursive = False,
    prune: Annotated[
        bool,
        typer.Option(
            "--prune", help="Also delete each policy, budget and feature rule that -f lacks."
        ),
    ] = False,
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector", "-l", help="Let --prune delete only what matches.", metavar="SELECTOR"
        ),
    ] = None,
    field_manager: Annotated[
        str, typer.Option(help="The field manager that applies the files.", metavar="NAME")
    ] = "",
    changed_only: Annotated[
        bool, typer.Option("--changed-only", help="Leave out what would happen without -f too.")
    ] = False,
    snapshot: options.Snapshot = None,
    clusters: options.Clusters = None,
    output: Annotated[
        PlanFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = PlanFormat.TABLE,
    every_node: Annotated[
        bool, typer.Option("--all", help="Show every workload, cluster and Node.")
    ] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            help=f"Exit with 3 on any of {', '.join(FINDINGS)}.",
            metavar="WHAT,...",
        ),
    ] = None,
) -> None:
    """Show what would change on which Node, and which Pods it hurts.

    The policies, budgets, feature rules and Cluster API objects given with -f count as applied.
    Nothing is written. Exits with 0 for no changes, 1 for changes, 2 if it could not tell, and 3
    for what --fail-on names.
    """
    findings = parse_findings(fail_on or ())
    if changed_only and not files:
        raise CommandError("--changed-only shows what some files cause. Name them with -f")
    pruned = _pruned(selector, prune=prune, has_files=bool(files))
    given = GivenFiles.read(files, recursive=recursive, prune=pruned) if files else None
    alarm = given.alarm if given else ""
    if alarm and not (output is PlanFormat.TABLE and console().is_terminal):
        note(alarm)
    reading = read_fleet(invocation.params, predicts=True)
    async with reading as (reader, default_namespace, age, doubt):
        wanted = wanted_clusters(clusters, reader.fleet)
        proposal = given.proposal(default_namespace, field_manager) if given else None
        result = await preview(reader, wanted, proposal, changed_only=changed_only)
    result.warnings += filter(None, [doubt])
    if result.held and (clusters or result.unreachable):
        result.warnings.append("a change's ID covers only the clusters that this plan has read")
    summary = Summary(result, alarm)
    if output is PlanFormat.TABLE:
        print_plan(console(), summary, every_node=every_node)
    elif output is PlanFormat.MARKDOWN:
        console().file.write(plan_markdown(summary, age, every_node=every_node))
    else:
        print_data(plan_data(summary), options.Format(output))
    check_findings(summary, findings)
    if result.changes:
        raise typer.Exit(CHANGES_OR_INVALID)


def _pruned(selector: str | None, *, prune: bool, has_files: bool) -> LabelSelector | None:
    if selector is not None and not prune:
        raise CommandError("-l narrows what --prune deletes. Add --prune, or use --cluster")
    if prune and not has_files:
        raise CommandError("--prune plans to delete what the files lack. Name them with -f")
    return read_selector(selector or "") if prune else None


def plan_data(summary: Summary) -> dict[str, Any]:
    preview = summary.preview
    return {
        "changes": [change._asdict() for change in preview.changes],
        "conflicts": [conflict._asdict() for conflict in preview.conflicts],
        "unreachable": unreachable_data(preview.unreachable),
        "held": [held._asdict() for held in preview.held],
        "warnings": summary.warnings,
        "unguarded": preview.unguarded,
        **impact_data(preview.impact),
        "deleted": [each._asdict() for each in preview.deleted],
        "unread": summary.unread,
        "paused": [each._asdict() for each in preview.paused],
        "replacedMachines": preview.replaced,
        "others": preview.others,
        "stages": [each._asdict() for each in preview.order.stages],
        "leastSeconds": preview.order.seconds,
    }


def print_plan(out: Console, summary: Summary, *, every_node: bool) -> None:
    preview = summary.preview
    if summary.alarm:
        print_wrapped(out, text("warning: ", "bold yellow") + text(summary.alarm))
        out.print()
    print_wrapped(out, text(summary.headline, "bold"), rest="")
    if summary.unread:
        names = some(summary.unread, len(summary.unread) if every_node else 3)
        print_wrapped(out, text(f"Not read: {names}.", "red"))
    if summary.deleted:
        out.print()
    for name in summary.deleted:
        print_wrapped(out, text(f"Deleted: {name}", "red"))
    changes = [
        [text(sign, STYLES[sign]), text(key, STYLES[sign]), *map(text, rest), text(source, "dim")]
        for sign, key, *rest, source in summary.changes
    ]
    print_rows(out, ("", "Key", "Value", "Nodes", "Clusters", "Source"), changes)
    conflicts = [
        [text("!", "magenta"), text(key, "magenta"), *map(text, rest)]
        for key, *rest in summary.conflicts
    ]
    headings = "", "Conflict", "Stays", "Wanted", "Nodes", "Clusters", "Source", "Why"
    print_rows(out, headings, conflicts)
    print_rows(out, STAGE_HEADINGS, summary.stages, lead=1)
    for line in filter(None, (summary.duration, *preview.order.waits)):
        out.print()
        print_wrapped(out, text(line))
    if preview.changes:
        print_impact(out, preview.impact, every_row=every_node)
    if every_node:
        print_changes(out, preview.changes, every_node=True)
        _print_conflicts(out, preview.conflicts)
    if preview.others:
        out.print()
        print_wrapped(out, text(preview.others, "dim"))
    print_warnings(out, summary.later_warnings, preview.unreachable)
    print_unguarded(preview.unguarded)


def _print_conflicts(out: Console, conflicts: list[KeyConflict]) -> None:
    groups: defaultdict[KeyConflict, list[str]] = defaultdict(list)
    for conflict in conflicts:
        groups[conflict._replace(node="")].append(conflict.node)
    rows = [
        [
            text("!", "magenta"),
            text(f"{conflict.type} {conflict.key}", "magenta"),
            text("" if conflict.value is None else value(conflict.value)),
            text(value(conflict.wanted)),
            text(conflict.cluster),
            text(", ".join(nodes)),
            text(conflict.source, "dim"),
            text(conflict.reason),
        ]
        for conflict, nodes in groups.items()
    ]
    print_rows(out, ("", "Conflict", "Stays", "Wanted", "Cluster", "Nodes", "Source", "Why"), rows)


def parse_findings(values: Iterable[str]) -> set[str]:
    names = {name.strip().lower() for value in values for name in value.split(",")}
    for name in sorted(names.difference(FINDINGS)):
        raise CommandError(f"--fail-on: {name[:100]!r} is not one of {', '.join(FINDINGS)}")
    return names


def check_findings(summary: Summary, named: Collection[str]) -> None:
    """Someone may accept what code 3 reports. So a plan that has not seen it all exits with 2."""
    result = summary.preview
    effects = {
        each.effect.lower().replace("knownkey", "known-keys") for each in result.impact.items
    }
    found = {"conflicts": result.conflicts, "held": result.held, "warnings": summary.warnings}
    unknown = dict.fromkeys(("unschedulable", "displaced"), bool(result.impact.unknown))
    unknown |= {"evicted": result.impact.evictions_unknown, "held": result.holds_unknown}
    if failed := [e for e in FINDINGS if e in named and (e in effects or found.get(e))]:
        note(f"--fail-on found: {', '.join(failed)}")
    if unsure := [e for e in FINDINGS if e in named and (unknown.get(e) or result.unjudged)]:
        note(f"--fail-on could not tell: {', '.join(unsure)}")
    if unsure or result.unreachable or any(each.blinds for each in result.unread):
        raise typer.Exit(COULD_NOT_TELL)
    if failed:
        raise typer.Exit(FAILED_ON)
