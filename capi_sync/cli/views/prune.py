"""The preview and the result of `capi-sync prune`."""

from collections import defaultdict
from typing import Any

from rich.console import Console

from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import print_changes, print_warnings, unreachable_data
from capi_sync.commands.prune import Pruning
from capi_sync.planning.words import count, some


def prune_data(pruning: Pruning, *, done: bool) -> dict[str, Any]:
    return {
        "pruned": done,
        "nodes": len(pruning.nodes),
        "changes": [change._asdict() for change in pruning.changes],
        "hints": sorted(map(str, pruning.hints)),
        "finalizers": sorted(map(str, pruning.finalizers)),
        "skipped": [skipped._asdict() for skipped in sorted(pruning.skipped)],
        "unreachable": unreachable_data(pruning.unreachable),
        "warnings": pruning.warnings,
    }


def print_pruning(out: Console, pruning: Pruning, *, done: bool, every_node: bool) -> None:
    parts = [
        phrase
        for items, phrase in (
            (pruning.changes, count(len(pruning.changes), "key")),
            (pruning.nodes, f"ledger entries on {count(len(pruning.nodes), 'Node')}"),
            (pruning.hints, f"hints on {count(len(pruning.hints), 'MachineDeployment')}"),
            (pruning.finalizers, count(len(pruning.finalizers), "finalizer")),
        )
        if items
    ]
    title = f"{'Pruned' if done else 'To prune'}: {', '.join(parts)}."
    out.print(text(title if parts else "Nothing to prune.", "bold"), soft_wrap=True)
    if not done:
        print_changes(out, pruning.changes, every_node=every_node)
    skipped: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in sorted(pruning.skipped):
        skipped[reason].append(name)
    warnings = [f"skipped {some(names)}: {reason}" for reason, names in skipped.items()]
    print_warnings(out, [*warnings, *pruning.warnings], pruning.unreachable)
