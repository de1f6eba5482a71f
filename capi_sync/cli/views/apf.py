"""How `capi-sync apf` prints seats and findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from capi_sync.apf.guardrails import Violation
from capi_sync.apf.seats import Division, Seats
from capi_sync.cli import terminal
from capi_sync.cli.files.verdict import STYLES, Verdict, counted, findings_data, skipped_lines
from capi_sync.cli.options import Format
from capi_sync.cli.terminal import text

_HEADINGS = ("LEVEL", "SHARES", "GUARANTEED", "LENDABLE", "BORROWABLE")
_PARTS = (("guaranteed", "green"), ("lendable", "cyan"), ("borrowable", "dim"))
_BLOCKS = "\N{FULL BLOCK}\N{MEDIUM SHADE}\N{MIDDLE DOT}"
_PLAIN_BLOCKS = "#=."
_WIDEST_PAGE = 100
_LONGEST_NAME = 24
_SHORTEST_BAR = 8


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
        console.print(*_summary(outlook), sep="\n", end="\n\n")
        console.print(*_table(outlook, console), sep="\n")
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
            f": {counted(verdict.checked, 'object')}, {counted(errors, 'error')}, "
            f"{counted(verdict.count('warning'), 'warning')}. "
            f"Seats change on {counted(moved, 'level')}."
        )
    broken = len(outlook.violations)
    yield text(
        f"{counted(len(now.claims), 'stock level' if outlook.offline else 'level')} share "
        f"{now.server_seats} seats per API server now, with "
        f"{counted(broken, 'guardrail') if broken else 'no guardrail'} broken.",
        "" if verdict else "bold",
    )


def _table(outlook: Outlook, console: Console) -> Iterator[Text]:
    rows = list(_rows(outlook))
    cells = [_HEADINGS, *(_cells(label, shares, seats) for label, shares, seats in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[0] = min(widths[0], _LONGEST_NAME)
    room = min(console.width, _WIDEST_PAGE) - sum(widths) - 2 * len(widths)
    blocks = _PLAIN_BLOCKS if console.options.ascii_only else _BLOCKS
    scale = max((seats.nominal for *_, seats in rows), default=0) or 1

    def line(row: Sequence[str], style: str = "") -> Text:
        numbers = (cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
        # A long name gets a line of its own, so that it is never cut and the bars keep their room.
        lead = text(row[0], style) + Text("\n") if len(row[0]) > widths[0] else Text()
        return lead + text("  ".join([("" if lead else row[0]).ljust(widths[0]), *numbers]), style)

    yield line(_HEADINGS, "bold")
    for row, (*_, seats) in zip(cells[1:], rows, strict=True):
        bar = _bar(seats, scale, room, blocks) if room >= _SHORTEST_BAR else Text()
        yield line(row) + Text("  ") + bar if bar else line(row)
    if room >= _SHORTEST_BAR:
        yield Text("\n") + Text("   ").join(
            Text.assemble((block, style), f" {meaning}")
            for block, (meaning, style) in zip(blocks, _PARTS, strict=True)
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


def _cells(label: str, shares: int, seats: Seats) -> tuple[str, ...]:
    numbers = shares, seats.lower, seats.nominal - seats.lower, seats.upper - seats.nominal
    return label, *map(str, numbers)


def _bar(seats: Seats, scale: int, width: int, blocks: str) -> Text:
    """Draw to the scale of the largest level. Borrowing is mostly unlimited, and is cut off."""
    bar, drawn = Text(), 0
    for end, block, (_, style) in zip(
        (seats.lower, seats.nominal, seats.upper), blocks, _PARTS, strict=True
    ):
        # Rounding up keeps one seat apart from none.
        length = min(width, -(-end * width // scale))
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
