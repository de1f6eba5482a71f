"""The exit codes of `plan` above 1: it could not tell, or it found what `--fail-on` names."""

from collections.abc import Collection, Iterable

import typer

from capi_sync.cli.errors import COULD_NOT_TELL, FAILED_ON, CommandError
from capi_sync.cli.terminal import note
from capi_sync.cli.views.summary import Summary

FINDINGS = "conflicts", "held", "evicted", "unschedulable", "warnings"


def parse_findings(values: Iterable[str]) -> set[str]:
    names = {name.strip().lower() for value in values for name in value.split(",")}
    for name in sorted(names.difference(FINDINGS)):
        raise CommandError(f"--fail-on: {name[:100]!r} is not one of {', '.join(FINDINGS)}")
    return names


def check_findings(summary: Summary, named: Collection[str]) -> None:
    """Someone may accept what code 3 reports. So a plan that has not seen it all exits with 2."""
    result = summary.preview
    effects = {each.effect.lower() for each in result.impact.items}
    found = {"conflicts": result.conflicts, "held": result.held, "warnings": summary.warnings}
    pods_unknown = bool(result.impact.unknown)
    unknown = {"evicted": pods_unknown, "unschedulable": pods_unknown, "held": result.holds_unknown}
    if failed := [e for e in FINDINGS if e in named and (e in effects or found.get(e))]:
        note(f"--fail-on found: {', '.join(failed)}")
    if unsure := [each for each in FINDINGS if each in named and unknown.get(each)]:
        note(f"--fail-on could not tell: {', '.join(unsure)}")
    if unsure or result.unreachable or result.blind:
        raise typer.Exit(COULD_NOT_TELL)
    if failed:
        raise typer.Exit(FAILED_ON)
