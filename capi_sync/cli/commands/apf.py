"""`capi-sync apf`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from capi_sync.apf.guardrails import Violation, audit
from capi_sync.apf.models import FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.preview import Configuration
from capi_sync.apf.seats import Division, Seats, divide
from capi_sync.api.meta import ObjectT
from capi_sync.api.text import count
from capi_sync.cli import options, terminal
from capi_sync.cli.configuration import load_settings
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError
from capi_sync.cli.files.checks import FLOW_CONTROL_KINDS, read_files
from capi_sync.cli.files.verdict import STYLES, Verdict, findings_data, skipped_lines
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session
from capi_sync.cli.terminal import text
from capi_sync.cli.views.layout import print_rows
from capi_sync.kube.client import Client
from capi_sync.kube.errors import KubeError
from capi_sync.settings import Settings

_HEADINGS = ("LEVEL", "SHARES", "GUARANTEED", "LENDABLE", "BORROWABLE", "")
_PARTS = (("guaranteed", "green"), ("lendable", "cyan"), ("borrowable", "dim"))
_BLOCKS = "\N{FULL BLOCK}\N{MEDIUM SHADE}\N{MIDDLE DOT}"
_PLAIN_BLOCKS = "#=."
_BAR_WIDTH = 20


@options.with_options(options.CLUSTER, options.settings("system_namespace"), options.GUARDRAILS)
async def apf(
    invocation: typer.Context,
    files: options.Files = None,
    recursive: options.Recursive = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Start from the stock levels, with no cluster.")
    ] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Show each priority level's seats, now and with -f.

    Exits with 1 if one of them is invalid or would be denied.
    """

    settings = load_settings(invocation.params)
    given = read_files(files or (), FLOW_CONTROL_KINDS, settings, recursive=recursive)
    now = Configuration.stock()
    if not offline:
        now, settings = await read_cluster(invocation.params)
    after = given.judge_flow_control(now, settings)
    verdict = given.verdict()
    outlook = Outlook(
        now=divide(now.levels.values(), settings.server_seats),
        after=divide(after.levels.values(), settings.server_seats),
        verdict=verdict if files else None,
        violations=audit(now.levels.values(), now.schemas.values(), settings),
        offline=offline,
    )
    print_outlook(outlook, output)
    if verdict.count("error"):
        raise typer.Exit(CHANGES_OR_INVALID)


@dataclass(frozen=True)
class Outlook:
    now: Division
    after: Division
    verdict: Verdict | None
    """None without -f."""
    violations: Sequence[Violation]
    """The rules that are broken already."""
    offline: bool


def print_outlook(outlook: Outlook, output: Format) -> None:
    console = terminal.console(stderr=output is not Format.TABLE)
    if output is Format.TABLE:
        console.print(*_summary(outlook), sep="\n")
        _print_seats(console, outlook)
        for heading, lines in _findings(outlook):
            console.print(Text("\n") + heading)
            for line in lines:
                console.print(Padding(line, (0, 0, 0, 2), expand=False))
    else:
        terminal.print_data(_data(outlook), output)
    for line in skipped_lines(outlook.verdict or Verdict()):
        console.print(line)


def _data(outlook: Outlook) -> dict[str, object]:
    def levels(division: Division) -> list[dict[str, object]]:
        return [
            {"name": name, **division.seats(name)._asdict()} for name in sorted(division.claims)
        ]

    return {
        "serverSeats": outlook.now.server_seats,
        "levels": levels(outlook.after),
        "before": levels(outlook.now),
        "findings": findings_data(outlook.verdict or Verdict()),
        "violations": [violation._asdict() for violation in outlook.violations],
    }


def _summary(outlook: Outlook) -> Iterator[Text]:
    now, after, verdict = outlook.now, outlook.after, outlook.verdict
    if verdict:
        errors = verdict.count("error")
        refused = any(
            (each.finding.check, each.finding.severity) == ("schema", "error")
            for each in verdict.findings
        )
        word = "Invalid" if refused else "Denied" if errors else "Allowed"
        moved = sum(
            name not in now.claims or now.seats(name) != after.seats(name) for name in after.claims
        )
        yield text(word, "bold red" if errors else "bold green") + text(
            f": {count(verdict.checked, 'object')}, {count(errors, 'error')}, "
            f"{count(verdict.count('warning'), 'warning')}. "
            f"Seats change on {count(moved, 'level')}."
        )
    broken = len(outlook.violations)
    yield text(
        f"{count(len(now.claims), 'stock level' if outlook.offline else 'level')} share "
        f"{now.server_seats} seats per API server now, with "
        f"{count(broken, 'guardrail') if broken else 'no guardrail'} broken.",
        "" if verdict else "bold",
    )


def _print_seats(console: Console, outlook: Outlook) -> None:
    levels = list(_rows(outlook))
    blocks = _PLAIN_BLOCKS if console.options.ascii_only else _BLOCKS
    scale = max((seats.nominal for *_, seats in levels), default=0) or 1
    rows = [(name, shares, *_parts(s), _bar(s, scale, blocks)) for name, shares, s in levels]
    print_rows(console, _HEADINGS, rows, lead=1)
    legend = zip(blocks, _PARTS, strict=True)
    console.print()
    console.print(
        *(Text.assemble((b, style), f" {name}") for b, (name, style) in legend), sep="   "
    )


def _rows(outlook: Outlook) -> Iterator[tuple[str, int, Seats]]:
    now, after = outlook.now, outlook.after
    for name in sorted(after.claims):
        then = after.claims[name].shares, after.seats(name)
        if name not in now.claims:
            yield f"{name} (new)", *then
            continue
        current = now.claims[name].shares, now.seats(name)
        yield name, *current
        if then != current:
            yield "  with -f", *then


def _parts(seats: Seats) -> tuple[int, int, int]:
    return seats.lower, seats.nominal - seats.lower, seats.upper - seats.nominal


def _bar(seats: Seats, scale: int, blocks: str) -> Text:
    """Draw to the scale of the largest level. Borrowing is mostly unlimited, and is cut off."""
    bar, drawn = Text(), 0
    for end, block, (_, style) in zip(
        (seats.lower, seats.nominal, seats.upper), blocks, _PARTS, strict=True
    ):
        # Rounding up keeps one seat apart from none.
        length = min(_BAR_WIDTH, -(-end * _BAR_WIDTH // scale))
        bar.append(block * (length - drawn), style)
        drawn = length
    return bar


def _findings(outlook: Outlook) -> Iterator[tuple[Text, list[Text]]]:
    groups: dict[str, list[Text]] = {}
    for each in outlook.verdict.findings if outlook.verdict else ():
        finding = each.finding
        label = text(f"{finding.severity} ({finding.check})", STYLES[finding.severity])
        line = text(f"{each.where}: ") + label + text(f": {finding}")
        groups.setdefault(each.object or "Files", []).append(line)
    for violation in outlook.violations:
        label = text(f"{violation.severity} ({violation.rule})", STYLES[violation.severity])
        heading = f"Already in the cluster: {violation.kind} {violation.name}"
        groups.setdefault(heading, []).append(label + text(f": {violation.message}"))
    return ((text(heading, "bold"), lines) for heading, lines in groups.items())


async def read_cluster(flags: Mapping[str, Any]) -> tuple[Configuration, Settings]:
    try:
        async with open_session(flags) as session:
            levels = await _by_name(session.client, PriorityLevelConfiguration)
            schemas = await _by_name(session.client, FlowSchema)
    except KubeError as error:
        hint = "Or pass --offline to start from the stock levels"
        raise CommandError(f"{str(error).rstrip('.')}. {hint}") from None
    return Configuration(levels, schemas), session.settings


async def _by_name(client: Client, model: type[ObjectT]) -> dict[str, ObjectT]:
    objects = await client.list(model)
    for key, item in objects.quarantined.items():
        # Leaving one level out would make every other level's seats wrong.
        raise CommandError(f"cannot read {model.resource.kind} {key}: {item.reason}")
    return {each.metadata.name: each for each in objects}
