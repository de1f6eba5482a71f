"""`capi-sync explain`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from capi_sync.cli import options
from capi_sync.cli.errors import CommandError
from capi_sync.cli.names import find_key
from capi_sync.cli.options import Format
from capi_sync.cli.session import read_fleet
from capi_sync.cli.terminal import console, print_data, text
from capi_sync.cli.views.changes import value
from capi_sync.cli.views.layout import print_rows
from capi_sync.operations.explain import ExplainedKey, Explanation
from capi_sync.operations.explain import explain as explain_node
from capi_sync.operations.reader import Visit

_STYLES = {"synced": "green", "once": "green", "shared": "green", "unmanaged": "dim"}


@options.with_options(options.FLEET)
async def explain(
    invocation: typer.Context,
    cluster: Annotated[str, typer.Argument(metavar="NAMESPACE/CLUSTER", help="The Cluster.")],
    node: Annotated[str, typer.Argument(metavar="NODE", help="The Node's name.")],
    output: options.Output = Format.TABLE,
    snapshot: options.Snapshot = None,
) -> None:
    """Show why a Node has each key, and which policies match it."""
    found: list[Explanation] = []

    async def look(visit: Visit) -> None:
        name = find_key(f"Node in {key} named", node, visit.workload.nodes.keys())
        if (parsed := visit.workload.nodes.get(name)) is None:
            reason = visit.workload.nodes.quarantined[name].reason
            raise CommandError(f"Node {name} cannot be parsed, and is left as it is: {reason}")
        found.append(explain_node(visit, parsed, reader.history))

    async with read_fleet(invocation.params) as (reader, *_):
        key = find_key("served Cluster", cluster, [each.key for each in reader.fleet.clusters()])
        unreachable = dict(await reader.visit(look, lambda each: each.key == key))
        unreachable |= reader.pending
    if not found:
        twin = "it is served as a Cluster of Cluster API. See `capi-sync status`"
        raise CommandError(f"{key}: {unreachable.get(key, twin)}")
    if output is Format.TABLE:
        print_explanation(console(), found[0])
    else:
        print_data(asdict(found[0]), output)


def print_explanation(out: Console, explanation: Explanation) -> None:
    states = Counter(key.state for key in explanation.keys)
    counts = ", ".join(f"{number} {state}" for state, number in sorted(states.items()))
    title = f"Node {explanation.node} in {explanation.cluster}: {counts or 'no keys'}."
    out.print(text(title, "bold"), soft_wrap=True)
    out.print(text(f"It belongs to {' and '.join(explanation.owners) or 'no Machine'}."))
    guards = " and ".join(explanation.budgets)
    out.print(
        text(
            f"Budget {guards} guards its cluster."
            if guards
            else "No NodeChangeBudget guards its cluster."
        )
    )
    if explanation.blocked:
        out.print(text(f"Nothing is written to it, because {explanation.blocked}.", "yellow"))
    for problem in explanation.problems:
        out.print(text(f"{problem.reason}: {problem.message}.", "yellow"), soft_wrap=True)

    headings = "Key", "Value", "State", "Source", "Field managers", "Notes"
    print_rows(out, headings, map(_key_row, explanation.keys), lead=1)
    policies = [(e.policy, e.mode, _matches(e.matches), e.reason) for e in explanation.policies]
    print_rows(out, ("Policy", "Mode", "Matches", "Why not"), policies, lead=1)
    rules = [(each.rule, _matches(each.matches), each.reason) for each in explanation.rules]
    print_rows(out, ("Feature rule", "Matches", "Why"), rules, lead=1)


def _key_row(key: ExplainedKey) -> tuple[Text, ...]:
    plain = "dim" if key.source is None else ""
    return (
        text(f"{key.type} {key.key}", plain),
        text("(absent)" if key.value is None else value(key.value), plain),
        text(key.state, _STYLES.get(key.state, "yellow")),
        text(key.source or ""),
        text(", ".join(key.managers), plain),
        _notes(key),
    )


def _matches(matches: bool) -> Text:
    return text("yes", "green") if matches else text("no", "dim")


def _notes(key: ExplainedKey) -> Text:
    notes = [key.reason] if key.reason else []
    if key.wanted is not None and key.wanted != key.value:
        notes.append(f"wanted: {value(key.wanted)}")
    if key.budgets and key.state != "held":
        notes.append(f"counts against {' and '.join(key.budgets)}")
    notes += [f"beats {loser.source} ({value(loser.value)})" for loser in key.losers]
    notes += [f"last change: {key.change}"] if key.change else []
    return text("; ".join(notes))
