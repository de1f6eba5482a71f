"""`capi-sync prune`."""

from collections import defaultdict
from contextlib import AsyncExitStack
from typing import Annotated, Any

import typer
from rich.console import Console

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import MachineDeployment, MachineGroup, MachinePool
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count, some
from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.options import Format
from capi_sync.cli.session import Session, open_session
from capi_sync.cli.signals import Stopped, ask_until_signal, until_signal
from capi_sync.cli.terminal import confirm, console, print_data, text
from capi_sync.cli.views.changes import print_changes, print_warnings, unreachable_data
from capi_sync.cli.views.impact import impact_data, print_impact
from capi_sync.disruption.rule import Guard
from capi_sync.operations.prune import ManagerRuns, Pruner, Pruning


@options.with_options(options.FLEET)
async def prune(
    invocation: typer.Context,
    stale: Annotated[
        bool, typer.Option("--stale", help="Remove only the keys whose source is gone.")
    ] = False,
    keep_keys: Annotated[
        bool,
        typer.Option(
            "--keep-keys", help="Leave the keys; remove the ledger, ownership and finalizers."
        ),
    ] = False,
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Remove what capi-sync put on Nodes, and its finalizers. Previews and asks first."""

    async def run(session: Session, pruner: Pruner, doing: str) -> Pruning:
        async with session.read(doing) as reader:
            try:
                return await pruner.run(reader)
            except ManagerRuns as error:
                raise CommandError(
                    f"{error}, and would put everything back. Stop it first, or pass --stale. "
                    "The Lease of one that was killed runs out by itself"
                ) from None

    async def preview() -> tuple[Session, Pruning]:
        session = await stack.enter_async_context(open_session(invocation.params, writes=True))
        if stale and not session.published and not invocation.params["config"]:
            raise CommandError(
                "without the manager's settings, keys that it still wants could look stale. "
                "Pass them with --config FILE, or name its --system-namespace"
            )
        return session, await run(session, Pruner(stale, keep_keys), "Reading clusters")

    out = console(stderr=output is not Format.TABLE)
    async with AsyncExitStack() as stack:
        try:
            session, result = await until_signal(preview())
            if result.managers_unknown and not result.empty:
                result.warnings.append(
                    "a manager that is running puts all this back: stop it first"
                )
            print_pruning(out, result, done=False, every_node=every_node)
            confirmed = not result.empty and (yes or ask_until_signal(lambda: confirm("\nPrune?")))
        except Stopped:
            raise CommandError(
                "stopped by a signal. Nothing was pruned", CHANGES_OR_INVALID
            ) from None
        declined = not result.empty and not confirmed
        impact = result.impact
        if confirmed:
            pruner = Pruner(stale, keep_keys, confirmed=result)
            result = await until_signal(
                run(session, pruner, "Pruning clusters"), pruner.finish_early
            )
            print_pruning(out, result, done=True, every_node=every_node)
        elif declined:
            out.print("Nothing was pruned.")

    if output is not Format.TABLE:
        print_data(prune_data(result, done=confirmed) | impact_data(impact), output)
    if result.unreachable:
        raise typer.Exit(COULD_NOT_TELL)
    raise typer.Exit(CHANGES_OR_INVALID if declined or result.skipped or result.left else 0)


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
        "finalizers": _released(pruning, NodeLabelPolicy),
        "budgetFinalizers": _released(pruning, NodeChangeBudget),
    }


def _hinted(pruning: Pruning, kind: type[MachineGroup]) -> list[str]:
    return sorted(str(key) for each, key in pruning.hints if each is kind)


def _released(pruning: Pruning, model: type[Guard]) -> list[str]:
    return sorted(str(key) for kind, key in pruning.finalizers if kind == model.resource.kind)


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
    nothing = "Nothing was pruned." if left or pruning.skipped else "Nothing to prune."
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
    if pruning.changes and not done:
        print_impact(out, pruning.impact, every_row=every_node)
    skipped: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in sorted(pruning.skipped):
        skipped[reason].append(name)
    warnings = [f"skipped {some(names)}: {reason}" for reason, names in skipped.items()]
    print_warnings(out, [*warnings, *pruning.warnings], pruning.unreachable)
