"""The preview and the result of `capi-sync prune`."""

from collections import defaultdict
from typing import Any

from rich.console import Console

from capi_sync.api.cluster_api import MachineDeployment, MachineGroup, MachinePool
from capi_sync.api.text import count, some
from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import print_changes, print_warnings, unreachable_data
from capi_sync.operations.prune import Pruning


def prune_data(pruning: Pruning, *, done: bool) -> dict[str, Any]:
    left = pruning.left
    return {
        "pruned": done,
        "nodes": len(pruning.nodes),
        "changes": [change._asdict() for change in pruning.changes],
        **_management_data(pruning),
        "skipped": [skipped._asdict() for skipped in sorted(pruning.skipped)],
        "unreachable": unreachable_data(pruning.unreachable),
        "warnings": pruning.warnings,
        "left": left and {"nodes": _node_names(left), **_management_data(left)},
    }


def _management_data(pruning: Pruning) -> dict[str, list[str]]:
    return {
        "hints": _hinted(pruning, MachineDeployment),
        "poolHints": _hinted(pruning, MachinePool),
        "finalizers": sorted(map(str, pruning.finalizers)),
    }


def _hinted(pruning: Pruning, kind: type[MachineGroup]) -> list[str]:
    return sorted(str(key) for each, key in pruning.hints if each is kind)


def _node_names(pruning: Pruning) -> list[str]:
    return sorted(f"{cluster}/{name}" for cluster, name in pruning.nodes)


def _summary(pruning: Pruning) -> str:
    deployments, pools = _hinted(pruning, MachineDeployment), _hinted(pruning, MachinePool)
    parts = (
        (pruning.changes, count(len(pruning.changes), "key")),
        (pruning.nodes, f"ledger entries on {count(len(pruning.nodes), 'Node')}"),
        (deployments, f"hints on {count(len(deployments), 'MachineDeployment')}"),
        (pools, f"hints on {count(len(pools), 'MachinePool')}"),
        (pruning.finalizers, count(len(pruning.finalizers), "finalizer")),
    )
    return ", ".join(phrase for items, phrase in parts if items)


def print_pruning(out: Console, pruning: Pruning, *, done: bool, every_node: bool) -> None:
    summary, left = _summary(pruning), pruning.left
    title = f"{'Pruned' if done else 'To prune'}: {summary}."
    nothing = "Nothing was pruned." if left else "Nothing to prune."
    out.print(text(title if summary else nothing, "bold"), soft_wrap=True)
    if left:
        stopped = f"Stopped by a signal. Left: {_summary(left)}. Run the same command to go on."
        out.print(text(stopped), soft_wrap=True)
        if names := _node_names(left):
            out.print(
                text(f"Not pruned: {some(names, len(names) if every_node else 10)}"), soft_wrap=True
            )
    if not done:
        print_changes(out, pruning.changes, every_node=every_node)
    skipped: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in sorted(pruning.skipped):
        skipped[reason].append(name)
    warnings = [f"skipped {some(names)}: {reason}" for reason, names in skipped.items()]
    print_warnings(out, [*warnings, *pruning.warnings], pruning.unreachable)
