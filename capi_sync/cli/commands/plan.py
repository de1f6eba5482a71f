"""`capi-sync plan`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError

if TYPE_CHECKING:
    from capi_sync.api.selector import LabelSelector


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"


@options.with_options(options.FLEET, options.FEATURES)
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
            help="Exit with 3 on any of conflicts, held, evicted, unschedulable and warnings.",
            metavar="WHAT,...",
        ),
    ] = None,
) -> None:
    """Show what would change on which Node, and which Pods it hurts.

    The policies, budgets, feature rules and Cluster API objects given with -f count as applied.
    Nothing is written. Exits with 0 for no changes, 1 for changes, 2 if it could not tell, and 3
    for what --fail-on names.
    """
    from capi_sync.cli.fail_on import check_findings, parse_findings
    from capi_sync.cli.files.proposal import GivenFiles
    from capi_sync.cli.names import wanted_clusters
    from capi_sync.cli.session import read_fleet
    from capi_sync.cli.terminal import console, note, print_data
    from capi_sync.cli.views.markdown import plan_markdown
    from capi_sync.cli.views.plan import plan_data, print_plan
    from capi_sync.cli.views.summary import Summary
    from capi_sync.operations.plan import preview

    findings = parse_findings(fail_on or ())
    pruned = _pruned(selector, prune=prune, has_files=bool(files))
    given = GivenFiles.read(files, recursive=recursive, prune=pruned) if files else None
    alarm = given.alarm if given else ""
    if alarm and not (output is PlanFormat.TABLE and console().is_terminal):
        note(alarm)
    async with read_fleet(invocation.params) as (reader, default_namespace, age, doubt):
        wanted = wanted_clusters(clusters, reader.fleet)
        proposal = given.proposal(default_namespace, field_manager) if given else None
        about = {policy.key for policy in proposal.policies} if proposal else None
        result = await preview(reader, about, wanted, proposal)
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


def _pruned(selector: str | None, *, prune: bool, has_files: bool) -> "LabelSelector | None":
    from capi_sync.api.selector import parse_selector

    if selector is not None and not prune:
        raise CommandError("-l narrows what --prune deletes. Add --prune, or use --cluster")
    if prune and not has_files:
        raise CommandError("--prune plans to delete what the files lack. Name them with -f")
    try:
        return parse_selector(selector or "") if prune else None
    except ValueError as error:
        raise CommandError(f"-l: {error}. Write it as in -l 'team=ml,env in (a,b)'") from None
