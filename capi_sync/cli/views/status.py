"""The result of `capi-sync status`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from capi_sync.api.text import count
from capi_sync.cli.terminal import table, text
from capi_sync.cli.views.changes import node_names, print_unguarded, without_own_name
from capi_sync.operations.status import NodeProblem, Overview

PROBLEM_ROWS = 30


def status_data(overview: Overview) -> dict[str, Any]:
    return {
        "clusters": [_camel(asdict(cluster)) for cluster in overview.clusters],
        "policies": [_camel(policy._asdict()) for policy in overview.policies],
        "budgets": [_camel(budget._asdict()) for budget in overview.budgets],
        "problems": [problem._asdict() for problem in overview.problems],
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
    for grid in (
        _clusters(overview),
        _policies(overview),
        _budgets(overview),
        _problems(overview, every_node),
    ):
        if grid.row_count:
            out.print()
            out.print(grid)
    print_unguarded(overview.unguarded)


def _clusters(overview: Overview) -> Table:
    grid = table(
        "Cluster",
        "Connected",
        "Nodes",
        "In sync",
        "Pending",
        "Conflicts",
        "Paused",
        "Stale keys",
        "",
    )
    for each in overview.clusters:
        troubles = each.pending_nodes, each.conflicted_nodes, each.paused_nodes, each.stale_keys
        numbers = [text(each.nodes), text(each.synced_nodes), *map(_trouble, troubles)]
        grid.add_row(
            text(each.cluster),
            _yes_no(each.connected),
            *(numbers if each.connected else [text("-")] * len(numbers)),
            text(each.message),
        )
    return grid


def _policies(overview: Overview) -> Table:
    grid = table("Policy", "Mode", "Ready", "Matched", "Synced", "Conflicts", "Reason")
    for each in overview.policies:
        grid.add_row(
            text(each.policy),
            text(each.mode),
            _yes_no(each.ready),
            text(each.matched_nodes),
            text(each.synced_nodes),
            _trouble(each.conflicted_nodes),
            text(f"{each.reason}: {each.message}"),
        )
    return grid


def _budgets(overview: Overview) -> Table:
    grid = table("Budget", "Ready", "Clusters", "Held Nodes", "Reason", "Message")
    for each in overview.budgets:
        counts = text(each.clusters), _trouble(each.held_nodes)
        grid.add_row(
            text(each.budget), _yes_no(each.ready), *counts, text(each.reason), text(each.message)
        )
    return grid


def _problems(overview: Overview, every_node: bool) -> Table:
    groups: defaultdict[NodeProblem, list[str]] = defaultdict(list)
    for each in overview.problems:
        groups[each._replace(node="", source=without_own_name(each.source))].append(each.node)
    grid = table("Problem", "Cluster", "Nodes", "Source", "")
    # An override is routine, and must not push a real problem off the list.
    rows = sorted(groups.items(), key=lambda row: (row[0].reason == "Overridden", -len(row[1])))
    for problem, nodes in rows if every_node else rows[:PROBLEM_ROWS]:
        grid.add_row(
            text(problem.reason, "yellow"),
            text(problem.cluster),
            text(node_names(nodes, every_node)),
            text(problem.source, "dim"),
            text(problem.message),
        )
    if len(rows) > grid.row_count:
        grid.add_row(text(f"{len(rows) - grid.row_count} more: see --all", "dim"))
    return grid


def _yes_no(good: bool) -> Text:
    return text("yes", "green") if good else text("no", "red")


def _trouble(number: int) -> Text:
    return text(number, "yellow" if number else "dim")


def _camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel(name): value for name, value in fields.items()}
