"""Sprig's functions on versions, and what a template may ask of a version."""

from collections.abc import Callable

from capi_sync.gotemplate.functions.function import Function
from capi_sync.gotemplate.functions.semver import Version, in_range, parse_version
from capi_sync.gotemplate.functions.values import Unsigned
from capi_sync.gotemplate.steps import Steps


def _compare(steps: Steps, ranges: str, version: str) -> bool:
    steps.take(5 + 4 * len(ranges[:512]) + len(version[:256]) * len(ranges[:512]) // 8)
    return in_range(ranges, version)


FUNCTIONS = {
    "semver": Function(parse_version, (str,)),
    "semverCompare": Function(_compare, (str, str), metered=True),
}

VERSION_FIELDS: dict[str, Callable[[Version], object]] = {
    "Major": lambda version: Unsigned(version.numbers[0]),
    "Minor": lambda version: Unsigned(version.numbers[1]),
    "Patch": lambda version: Unsigned(version.numbers[2]),
    "Prerelease": lambda version: version.prerelease,
    "Metadata": lambda version: version.metadata,
    "Original": lambda version: version.original,
    "String": str,
}


def _method(*orders: int) -> Function:
    return Function(lambda one, other: one.compare(other) in orders, (Version, Version))


VERSION_METHODS = {
    ".Compare": Function(Version.compare, (Version, Version)),
    ".Equal": _method(0),
    ".LessThan": _method(-1),
    ".LessThanEqual": _method(-1, 0),
    ".GreaterThan": _method(1),
    ".GreaterThanEqual": _method(0, 1),
}
"""Each is called as `$version.Compare $other`, and gets its own version as the first argument."""
