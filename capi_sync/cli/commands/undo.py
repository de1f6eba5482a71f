"""`capi-sync undo`."""

import difflib
from typing import Annotated

import typer
import yaml
from rich.console import Console

from capi_sync.api.policy import PolicySpec
from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError
from capi_sync.cli.names import no_such_change
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session
from capi_sync.cli.terminal import confirm, console, note, print_data, text
from capi_sync.cli.views.changes import STYLES, print_changes, print_warnings
from capi_sync.decision.intent import split_source_name
from capi_sync.disruption.changes import Change
from capi_sync.operations.approve import Holds
from capi_sync.operations.reader import FleetReader
from capi_sync.operations.restore import go_back, manifest, spec_data
from capi_sync.operations.undo import CannotUndo, WayBack, way_back

_WORDS = {
    "edit": ("puts back the earlier spec of", "has its earlier spec", "make the same edit there"),
    "delete": ("deletes the new", "is deleted", "remove its file there"),
    "restore": ("brings back", "is back", "put its file back there"),
}


@options.with_options(options.FLEET)
async def undo(
    invocation: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="CHANGE", help="Its name, as in `capi-sync history`.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the policy as it was, and write nothing.")
    ] = False,
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Take back a change of a policy. Shows the difference and asks first."""
    out, undone = console(stderr=dry_run or output is not Format.TABLE), False
    async with open_session(invocation.params, writes=not dry_run) as session:
        try:
            async with session.read() as reader:
                change = await _find(reader, name)
                way = await way_back(reader, change, reader.history.get(name))
            _, key = split_source_name(change.subject)
            _show(out, name, str(key), way)
            if way.doubt and not dry_run:
                raise CannotUndo(
                    f"only its record says what the policy was, and {way.doubt}. Take the earlier "
                    f"spec from Git, or check and apply what this prints: capi-sync undo {name} "
                    "--dry-run"
                )
            asks = way.action != "none" and not dry_run
            if undone := asks and (yes or confirm("\nUndo it?")):
                await go_back(session.client, key, way, note)
        except CannotUndo as error:
            raise CommandError(f"cannot undo {name}: {error}") from None

    if undone:
        _, result, in_git = _WORDS[way.action]
        out.print(text(f"Policy {key} {result}.", "green"), soft_wrap=True)
        follow = f"If it is kept in Git, Git must follow: {in_git}, or the change comes back."
        out.print(text(follow), soft_wrap=True)
    elif asks:
        out.print("Nothing was undone.")
    if dry_run and way.doubt:
        print_warnings(out, [f"only the record says what the policy was, and {way.doubt}"], ())
    if dry_run and way.spec:
        policy = manifest(key, way.spec, way.policy.metadata.labels if way.policy else {})
        print_data(policy, Format.YAML if output is Format.TABLE else output)
    elif output is not Format.TABLE and not dry_run:
        data = {"name": name, "policy": str(key), "action": way.action, "undone": undone}
        print_data(data, output)
    raise typer.Exit(CHANGES_OR_INVALID if asks and not undone else 0)


async def _find(reader: FleetReader, name: str) -> Change:
    budgets, history = reader.budgets, reader.history
    live = [Change(each.name, each.rule.version) for each in budgets if each.rule.source]
    live += [change for each in budgets for change in each.held_changes]
    # Only a change that has neither a record nor a stored hold needs the clusters to be read.
    found = history.find(name, live) or history.find(name, (await Holds.read(reader)).changes())
    if found is None:
        raise no_such_change(name, [each.metadata.name for each in history], history.unlisted)
    return found


def _show(out: Console, name: str, policy: str, way: WayBack) -> None:
    if way.action == "none":
        out.print(text(f"Change {name} has been taken back already.", "bold"), soft_wrap=True)
        return
    title = f"Undoing {name} {_WORDS[way.action][0]} policy {policy}."
    out.print(text(title, "bold"), "", sep="\n", soft_wrap=True)
    now = way.policy.spec if way.policy and way.action != "restore" else None
    before, after = _lines(now), _lines(way.spec)
    for line in list(difflib.unified_diff(before, after, n=len(before), lineterm=""))[3:]:
        out.print(text(f"{line[0]} {line[1:]}", STYLES.get(line[0], "dim")), soft_wrap=True)
    print_changes(out, way.changes, every_node=False)
    warnings = []
    if way.changes:
        warnings.append("the change is done, so the limits judge going back like any other change")
    if now and way.action == "delete" and now.deletion_policy == "Orphan":
        warnings.append("its deletionPolicy is Orphan, so the keys that it has set stay")
    print_warnings(out, warnings, ())


def _lines(spec: PolicySpec | None) -> list[str]:
    return yaml.safe_dump({"spec": spec_data(spec)}, width=10_000).splitlines() if spec else []
