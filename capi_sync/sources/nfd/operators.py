"""A match expression, compiled into a test of one element's value."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress

from capi_sync.api.nfd import MatchExpression
from capi_sync.api.syntax import compile_pattern
from capi_sync.gotemplate.steps import (
    CHARACTERS_PER_STEP,
    INSTRUCTIONS_PER_STEP,
    MAX_PATTERN_BYTES,
    RuleError,
    Steps,
    parse_integer,
)

_Test = Callable[[str], bool]
_Number = tuple[int, ...]

_COMPARISONS = {
    "Gt": (operator.gt,),
    "Ge": (operator.ge,),
    "Lt": (operator.lt,),
    "Le": (operator.le,),
    "GtLt": (operator.gt, operator.lt),
    "GeLe": (operator.ge, operator.le),
}
_LISTS = ("In", "NotIn", "InRegexp")
_PRESENCE = ("", "Exists", "DoesNotExist")
_KNOWN = (*_LISTS, *_PRESENCE, *_COMPARISONS, "IsTrue", "IsFalse")

_PRE = r"(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    r"v?([0-9]{1,20})(?:\.([0-9]{1,20}))?(?:\.([0-9]{1,20}))?"
    rf"(?:-{_PRE}(?:\.{_PRE})*)?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


class Operator:
    """A flaw is raised only where NFD raises it, so rules that work there work here."""

    def __init__(self, expression: MatchExpression) -> None:
        self.op = expression.op
        self.flaw: str | None = None
        self._patterns: _AnyPattern | None = None
        try:
            self._test = _compile(expression)
            if isinstance(self._test, _AnyPattern):
                self._patterns = self._test
        except RuleError as error:
            self.flaw = str(error)

    def holds(self, value: str | None, steps: Steps) -> bool:
        """`value` is None for an absent element."""
        length = len(value or "")
        steps.take(
            self._patterns.steps(length) if self._patterns else 1 + length // CHARACTERS_PER_STEP
        )
        if value is None:
            return self.holds_without_value(present=False)
        if self.flaw:
            raise RuleError(self.flaw)
        return self._test(value)

    def holds_without_value(self, *, present: bool) -> bool:
        if self.flaw and (self.op in _PRESENCE or self.op not in _KNOWN):
            raise RuleError(self.flaw)
        return self.op in ("", "Exists" if present else "DoesNotExist")


def _compile(expression: MatchExpression) -> _Test:
    op, values = expression.op, expression.value
    if op not in _KNOWN:
        raise RuleError(f"there is no operator {op!r}")
    if op in _LISTS:
        if not values:
            raise RuleError(f"{op} needs at least one value")
        if op == "InRegexp":
            return _AnyPattern(values)
        listed = frozenset(values)
        return lambda value: (value in listed) == (op == "In")
    if len(values) != (count := len(_COMPARISONS.get(op, ()))):
        wanted = ("no value", "one value", "two values")[count]
        raise RuleError(f"{op or 'an empty operator'} takes {wanted}, not {len(values)}")
    if op in _COMPARISONS:
        return _comparison(expression)
    if op in _PRESENCE:
        return lambda _: op != "DoesNotExist"
    return ("true" if op == "IsTrue" else "false").__eq__


class _AnyPattern:
    def __init__(self, values: tuple[str, ...]) -> None:
        try:
            self._patterns = [compile_pattern(value, MAX_PATTERN_BYTES) for value in values]
        except ValueError as error:
            raise RuleError(str(error)) from None
        # A search costs mostly its call. An open \Q would swallow the patterns after it.
        if values[1:] and not any("\\Q" in value for value in values):
            with suppress(ValueError):
                joined = "|".join(f"(?:{value})" for value in values)
                self._patterns = [compile_pattern(joined, MAX_PATTERN_BYTES)]
        self._size: int = sum(each.programsize for each in self._patterns)

    def steps(self, length: int) -> int:
        """At worst, a search runs the whole program on each character."""
        return len(self._patterns) + self._size * length // INSTRUCTIONS_PER_STEP

    def __call__(self, value: str) -> bool:
        return any(each.search(value) for each in self._patterns)


def _comparison(expression: MatchExpression) -> _Test:
    if expression.type not in ("", "version"):
        raise RuleError(f"there is no type {expression.type!r}: write version, or leave it out")
    parse = _version if expression.type else _integer
    bounds = [parse(value) for value in expression.value]
    if parse is _integer and len(bounds) == 2 and bounds[0] >= bounds[1]:
        raise RuleError(f"the first value of {expression.op} must be less than the second")
    limits = list(zip(_COMPARISONS[expression.op], bounds, strict=True))
    return lambda value: all(compare(parse(value), bound) for compare, bound in limits)


def _integer(text: str) -> _Number:
    if (number := parse_integer(text)) is None:
        raise RuleError(f"{text[:63]!r} is not a 64-bit integer")
    return (number,)


def _version(text: str) -> _Number:
    if len(text) > 256 or not (match := _VERSION.fullmatch(text)):
        raise RuleError(f"{text[:63]!r} is not a version such as 1.2.3")
    return tuple(int(part or 0) for part in match.groups())
