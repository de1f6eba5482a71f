"""A broken guardrail, and the pieces that the rules word one from."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from capi_sync.api.findings import Path

Severity = Literal["error", "warning"]

_LONGEST_NAME = 40


class Breach(NamedTuple):
    rule: str
    """A fixed slug, fit for a metric's label."""
    severity: Severity
    path: Path
    message: str


def severity_above(value: float, warn: float, deny: float) -> Severity | None:
    return "error" if value > deny else "warning" if value > warn else None


def short(name: str) -> str:
    """Cut a name, since the API server may cut a warning at 256 characters and lose its remedy."""
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def some(names: Sequence[str]) -> str:
    return short(names[0]) + (f" and {len(names) - 1} more" if names[1:] else "")
