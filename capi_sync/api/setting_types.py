"""Field types for settings, which come as text from flags and variables, or as YAML values."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from capi_sync.api.duration import parse_duration


@dataclass(frozen=True)
class Flag:
    """How `--help` shows a setting. Every setting has one among its annotations."""

    about: str
    metavar: str | None = None
    default: str = ""
    """Only where the field's own default would not tell the reader."""


def not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def items(
    value: object, wanted: str, split: Callable[[str], list[str]] = re.compile(",").split
) -> tuple[str, ...]:
    """Read one text or a list of them, each of which may hold several items between commas."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        raise ValueError(f"give {wanted}")
    return tuple(filter(None, (part.strip() for item in given for part in split(item))))


def _period(value: object) -> float:
    if (seconds := parse_duration(str(value))) <= 0:
        raise ValueError("must be longer than zero, such as 10m")
    return seconds


def _grace(value: object) -> float:
    if (seconds := parse_duration(str(value))) < 0:
        raise ValueError("must be zero or longer, such as 5m")
    return seconds


Number = BeforeValidator(not_boolean)
Period = Annotated[float, BeforeValidator(_period)]
Grace = Annotated[
    float,
    BeforeValidator(_grace),
    PlainSerializer(lambda seconds: f"{seconds:f}".rstrip("0").rstrip(".") + "s"),
]
