"""Go's durations (`90s`, `1h30m`), which Kubernetes users expect everywhere."""

import math
import re
from datetime import timedelta

import durationpy

_MAX_SECONDS = 2**63 / 1e9
"""Go counts nanoseconds in 64 bits."""
_NUMBER = r"([0-9]{1,12}(\.[0-9]{0,12})?|\.[0-9]{1,12})"
# durationpy also takes days, weeks and stray text, which Go and the API server refuse.
DURATION_PATTERN = rf"[-+]?(0|({_NUMBER}(ns|us|µs|ms|s|m|h)){{1,8}})"


def parse_duration(text: str) -> float:
    """Return the seconds in a duration, or raise ValueError."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration: write it like 90s, 10m or 1h30m")
    try:
        seconds = float(durationpy.from_str(text).total_seconds())
    except (durationpy.DurationError, OverflowError):
        seconds = math.inf
    if abs(seconds) > _MAX_SECONDS:
        raise ValueError(f"the duration {text!r} is too long")
    return seconds


def format_duration(seconds: float) -> str:
    """Return a duration such as 1h30m. From a second on, it is rounded to whole ones."""
    return str(durationpy.to_str(timedelta(seconds=round(seconds) if seconds >= 1 else seconds)))
