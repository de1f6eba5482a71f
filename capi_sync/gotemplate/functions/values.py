"""The values that a template works with, and how Go prints and compares them."""

import math
from collections.abc import Hashable, Mapping
from decimal import Decimal

from capi_sync.gotemplate.functions.semver import Version
from capi_sync.gotemplate.steps import CHARACTERS_PER_STEP, RuleError, Steps

MAX_TEXT = 256 * 1024
"""Characters in a template's output, and in any value on the way to it."""
MAX_NESTING = 32


class Int64(int):
    """What arithmetic returns. In a list, Go never takes it for a plain number of equal value."""


class Unsigned(int):
    """A part of a version, which is a third type of whole number."""


class JsonObject(dict[str, object]):
    """A map in which a missing key gives nothing, where the other maps give an empty value."""


_KINDS: dict[type, type] = {Int64: int, Unsigned: int}
NOUNS: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a fraction",
    bool: "a boolean",
    list: "a list",
    Version: "a version",
    type(None): "nothing",
}


def kind_of(value: object) -> type:
    return _KINDS.get(type(value), type(value))


def noun(value: object) -> str:
    return NOUNS.get(kind_of(value), "a map")


def check_length(length: int) -> None:
    if length > MAX_TEXT:
        raise RuleError(f"the output is longer than {MAX_TEXT} characters")


def weigh(value: object, steps: Steps, depth: int = 0) -> None:
    """Take the steps for a walk through all of a value.

    A list that holds another one twice is cheap to build, but doubles the work of every walk.
    """
    if isinstance(value, str):
        steps.take(len(value) // CHARACTERS_PER_STEP)
    elif isinstance(value, Version):
        steps.take(2 + len(value.prerelease) // 2)
    elif isinstance(value, list | Mapping):
        if depth == MAX_NESTING:
            raise RuleError(f"a value is nested more than {MAX_NESTING} deep")
        items = value if isinstance(value, list) else [*value, *value.values()]
        steps.take(1 + len(items) // 2)
        for item in items:
            weigh(item, steps, depth + 1)


def printed(value: object) -> str:
    """Return what Go's `%v` prints."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _printed_float(value)
    if isinstance(value, list):
        return f"[{' '.join(map(printed, value))}]"
    if isinstance(value, Mapping):
        return f"map[{' '.join(f'{key}:{printed(value[key])}' for key in sorted(value))}]"
    return "<nil>" if value is None else str(value)


def _printed_float(number: float) -> str:
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    digits = Decimal(repr(number)).normalize()
    if -4 <= digits.adjusted() < 6:
        return f"{digits:f}"
    mantissa, _, exponent = f"{digits:e}".partition("e")
    return f"{mantissa}e{int(exponent):+03d}"


def identity(value: object) -> Hashable:
    """Return a key that is equal for the values that Go's DeepEqual takes for equal."""
    if isinstance(value, list):
        return list, tuple(map(identity, value))
    if isinstance(value, Mapping):
        return dict, frozenset((key, identity(each)) for key, each in value.items())
    return type(value), value
