"""`capi-sync approve`."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer
from rich.console import Console

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.names import find_key, no_such_change
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session
from capi_sync.cli.terminal import confirm, console, print_data, text
from capi_sync.cli.views import changes as view
from capi_sync.cli.views.held import held_data, holders, print_held, print_way_back
from capi_sync.cli.views.impact import impact_data, print_impact
from capi_sync.disruption.budget import Budget
from capi_sync.kube.client import Client
from capi_sync.operations.approve import Approval, HeldChange, Holds, record_approvals
from capi_sync.operations.holds import PendingChange
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.reader import FleetReader

_NOW = (
    "--now skips its stages, batches and evictions: nothing waits for health, and a NoExecute "
    "taint ignores PodDisruptionBudgets."
)
Result = tuple[dict[str, Any], int]
"""The JSON, and the exit code."""


@options.with_options(options.FLEET)
async def approve(
    invocation: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[CHANGE]",
            help="Its name. NAMESPACE/POLICY releases only that policy's own hold.",
        ),
    ] = None,
    budget: Annotated[
        bool, typer.Option("--budget", help="The name is a NodeChangeBudget's.")
    ] = False,
    now: Annotated[
        bool, typer.Option("--now", help="Also skip its stages, batches and evictions.")
    ] = False,
    yes: options.Yes = False,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Show a held change, and let it through. With no name, go through all that are held."""
    if name == "":  # A script's empty variable must not approve everything.
        raise CommandError("the name is empty. Leave it out to go through all held changes")
    if budget and name is None:
        raise CommandError("--budget needs the budget's name, as in --budget fleet/prod")
    out = console(stderr=output is not Format.TABLE)
    async with open_session(invocation.params, writes=True) as session:
        dialogue = _Dialogue(session.client, out, now, yes, every_node)
        async with session.read() as reader:
            guard = _named_object(reader, name, budget=budget) if name else None
            holds = await Holds.read(reader, guard)
            if guard:
                pending = _pending(holds, guard, paced=now)
                impact = await holds.impact(pending.changes)
            else:
                found = _named_change(holds, name, paced=now) if name else holds.held(paced=now)
                judged = [(each, await holds.impact(each.changes)) for each in found]
        if guard:
            data, code = await dialogue.about_object(holds, guard, pending, impact)
        else:
            data, code = await dialogue.about_changes(holds, name, judged)
    if output is not Format.TABLE:
        print_data(data | {"unreachable": view.unreachable_data(holds.unreachable)}, output)
    raise typer.Exit(code)


def _named_object(reader: FleetReader, name: str, *, budget: bool) -> Budget | None:
    """Return None if the name can only be a change's."""
    found = {each.rule.key: each for each in reader.budgets if bool(each.rule.source) != budget}
    is_policy = any(key.name == name for key in found) and not reader.history.get(name)
    if not (budget or "/" in name or is_policy):
        return None
    model = NodeChangeBudget if budget else NodeLabelPolicy
    return found[find_key(model.resource.kind, name, found)]


def _named_change(holds: Holds, name: str, *, paced: bool) -> list[HeldChange]:
    history = holds.reader.history
    if (change := history.find(name, holds.changes())) is None:
        known = [each.name for each in holds.held()]
        known += [each.rule.key.name for each in holds.reader.budgets if each.rule.source]
        raise no_such_change(name, known, history.unlisted)
    held = holds.of(change, paced=paced)
    if held.held_by and held.record and held.name != name and history.get(name):
        raise CommandError(
            f"change {name} has ended, and has been made again. Run: capi-sync approve {held.name}"
        )
    return [held] if held.held_by else []


def _pending(holds: Holds, guard: Budget, *, paced: bool) -> PendingChange:
    for cluster, reason in holds.unseen_holds(guard):
        way = "Mend that, or remove its limits"
        for change in guard.entries.of(str(cluster)).changes[:1]:
            name = holds.reader.budgets.name_of(change)
            way = f"To go by its record, run: capi-sync approve {name}"
        raise CommandError(f"the held change cannot be shown for {cluster}: {reason}. {way}")
    return holds.forecast.change(guard, paced=paced) or PendingChange("", 0, [])


@dataclass(frozen=True)
class _Dialogue:
    client: Client
    out: Console
    now: bool
    yes: bool
    every_node: bool

    async def about_changes(
        self, holds: Holds, name: str | None, judged: list[tuple[HeldChange, FleetImpact]]
    ) -> Result:
        agreed, items = list[HeldChange](), list[dict[str, Any]]()
        for held, impact in judged:
            self.out.print(end="\n" if items else "")
            print_held(self.out, held, impact, every_node=self.every_node)
            view.print_warnings(self.out, impact.warnings + holds.warnings, holds.unreachable)
            print_way_back(self.out, holds.reader, held)
            nodes = count(held.nodes, "Node") if held.nodes else "the autoscaler's hints"
            answer = self._agrees(f"Let {held.name} change {nodes}")
            agreed += [held] * answer
            items.append(held_data(held, impact, approved=answer))
        await self._record(holds.approvals(agreed, paced=self.now))
        for each in items:
            if each["approved"]:
                self._say(f"Approved {each['name']} for {count(each['nodes'], 'Node')}.", "green")
            else:
                self._say(f"Not approved: {each['name']} stays as it is.")
        if agreed and holds.reader.budgets.built_in.rule.paused:
            self._say("The fleet is paused. To go on, run: capi-sync resume", "yellow")
        code = CHANGES_OR_INVALID if len(agreed) < len(judged) else 0
        if not judged:
            record = holds.reader.history.get(name or "")
            phase = f" Its record says {record.status.phase}." if record else ""
            if record and record.status.phase == "Progressing" and record.status.why:
                phase = f" It {record.status.why}. {record.status.message}"
            self._say(f"Change {name} is not held.{phase}" if name else "Nothing is held.", "bold")
            view.print_warnings(self.out, holds.warnings, holds.unreachable)
            code = COULD_NOT_TELL if holds.unreachable else 0
        if name is None:
            return {"approved": bool(agreed) and not code, "held": items}, code
        nothing = {"name": name, "source": "", "approved": False, "heldBy": [], "why": ""}
        nothing |= {"nodes": 0, "changes": [], "recorded": None, **impact_data(FleetImpact())}
        return items[0] if items else nothing, code

    async def about_object(
        self, holds: Holds, guard: Budget, pending: PendingChange, impact: FleetImpact
    ) -> Result:
        key, changes, nodes = guard.rule.key, pending.changes, count(pending.nodes, "Node")
        noun = "Policy" if guard.rule.source else "Budget"
        title = "holds a change of the autoscaler's hints" if pending.id else "holds nothing back"
        self._say(f"{noun} {key} {f'holds {view.summary(changes)}' if changes else title}.", "bold")
        view.print_changes(self.out, changes, every_node=self.every_node)
        if changes:
            print_impact(self.out, impact, every_row=self.every_node)
        view.print_warnings(self.out, impact.warnings + holds.warnings, holds.unreachable)
        concerned = [
            each
            for each in holds.held()
            if each.change in pending.parts or each.change.subject == guard.name
        ]
        for each in concerned:
            print_way_back(self.out, holds.reader, each)
        approved = bool(pending.id) and self._agrees(f"Disrupt {nodes}")
        await self._record([holds.approval(guard, pending)] * approved)
        if pending.id:
            self._say(*((f"Approved for {nodes}.", "green") if approved else ("Not approved.",)))
        others = {e.name: [b for b in e.held_by if b is not guard] for e in concerned}
        for name, budgets in others.items():
            if budgets:
                also = f"Change {name} is {'still ' * approved}held by {holders(budgets)}."
                self._say(f"{also} To decide, run: capi-sync approve {name}", "yellow")
        waits = [e for e in holds.forecast.waits_for(guard.name) if not e.startswith("approval")]
        if waits:
            self._say(f"It waits for {' and '.join(waits)}.")
        data = {
            "policy": str(key) if guard.rule.source else "",
            "budget": "" if guard.rule.source else str(key),
            "approved": approved,
            "generation": guard.object.metadata.generation,
            "change": pending.id,
            "nodes": pending.nodes,
            "changes": [change._asdict() for change in changes],
            "alsoHeldBy": sorted({each.name for found in others.values() for each in found}),
            **impact_data(impact),
        }
        if pending.id:
            return data, 0 if approved else CHANGES_OR_INVALID
        return data, COULD_NOT_TELL if holds.unreachable else 0

    def _agrees(self, question: str) -> bool:
        if self.now:
            self._say(_NOW, "yellow")
        return self.yes or confirm(f"\n{question}{' at once' * self.now}?")

    def _say(self, line: str, style: str = "") -> None:
        self.out.print(text(line, style), soft_wrap=True)

    async def _record(self, approvals: list[Approval]) -> None:
        if approvals and (obj := await record_approvals(self.client, approvals, now=self.now)):
            noun = "policy" if isinstance(obj, NodeLabelPolicy) else "budget"
            raise CommandError(f"{noun} {obj.key} changed meanwhile. Run the command again")
