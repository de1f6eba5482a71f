"""The result of checking files, and how it is printed."""

from dataclasses import dataclass, field
from itertools import groupby

from rich.text import Text

from capi_sync.api.findings import Finding
from capi_sync.api.text import count
from capi_sync.cli import terminal
from capi_sync.cli.options import Format
from capi_sync.cli.terminal import text

STYLES = {"error": "red", "warning": "yellow"}


@dataclass(frozen=True)
class Located:
    where: str
    """`FILE:LINE`, or less for a finding about a whole file."""
    object: str
    finding: Finding


@dataclass
class Verdict:
    checked: int = 0
    findings: list[Located] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The objects of kinds that have no checker, each with its place."""

    def count(self, severity: str) -> int:
        return sum(each.finding.severity == severity for each in self.findings)


def print_verdict(verdict: Verdict, output: Format) -> None:
    if output is Format.TABLE:
        lines = _lines(verdict)
    else:
        terminal.print_data({"findings": findings_data(verdict)}, output)
        lines = []
    lines += skipped_lines(verdict)
    # Soft wrapping keeps FILE:LINE whole, for terminals that make it a link.
    if lines:
        console = terminal.console(stderr=output is not Format.TABLE)
        console.print(Text("\n").join(lines), soft_wrap=True)


def skipped_lines(verdict: Verdict) -> list[Text]:
    return [text(f"skipped {each}: not a kind that is checked", "dim") for each in verdict.skipped]


def findings_data(verdict: Verdict) -> list[dict[str, str]]:
    return [_as_data(each) for each in verdict.findings]


def _as_data(located: Located) -> dict[str, str]:
    finding = located.finding
    return {
        "object": located.object or located.where,
        "severity": finding.severity,
        "check": finding.check,
        "field": finding.field,
        "reason": finding.reason.value,
        "message": f"{located.where}: {finding.message}",
    }


def _lines(verdict: Verdict) -> list[Text]:
    errors = verdict.count("error")
    counts = [
        f"{count(verdict.checked, 'object')} checked",
        count(errors, "error"),
        count(verdict.count("warning"), "warning"),
        *([f"{len(verdict.skipped)} skipped"] if verdict.skipped else []),
    ]
    word = text("Invalid", "bold red") if errors else text("Valid", "bold green")
    lines = [word + text(f": {', '.join(counts)}")]
    for name, group in groupby(verdict.findings, lambda each: each.object):
        lines += [Text(), text(name, "bold")] if name else [Text()]
        for each in group:
            finding = each.finding
            label = text(f"{finding.severity} ({finding.check})", STYLES[finding.severity])
            lines.append(text(f"  {each.where}: ") + label + text(f": {finding}"))
    return [*lines, Text()] if verdict.findings and verdict.skipped else lines
