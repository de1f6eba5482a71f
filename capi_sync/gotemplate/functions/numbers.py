"""Sprig's integer arithmetic, and its conversions. Text that is no number counts as zero."""

import math
import operator
import re
from collections.abc import Callable
from functools import reduce

from capi_sync.gotemplate.functions.function import Function
from capi_sync.gotemplate.functions.values import Int64, printed
from capi_sync.gotemplate.steps import RuleError, Steps, parse_integer

_LIMIT = 2**63
_LITERAL = re.compile(r"([+-]?)([0-9][0-9a-fA-FoOxX_]{0,99})(?:\.0+)?")
_FRACTION = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_RARE_FRACTION = re.compile(r"(?i)[+-]?(inf|infinity|nan|0x[0-9a-f_.]+p.*|[0-9.]+_[0-9_.e+-]+)")


def whole(value: object) -> int:
    """Read text as Go reads a literal: 010 is octal, and 0x10 is hexadecimal."""
    if isinstance(value, str):
        if not (match := _LITERAL.fullmatch(value)):
            return 0
        sign, digits = match.groups()
        return _parsed(sign + re.sub(r"^0(?=[0-9_])", "0o", digits), 0)
    if isinstance(value, float) and not abs(value) < _LIMIT:
        raise RuleError(f"{printed(value)} is not a 64-bit integer")
    return _wrapped(int(value)) if isinstance(value, int | float) else 0


def _parsed(text: str, base: int) -> int:
    try:
        number = int(text, base)
    except ValueError:
        return 0
    return number if -_LIMIT <= number < _LIMIT else 0


def _wrapped(number: int) -> int:
    return (number + _LIMIT) % (2 * _LIMIT) - _LIMIT


def _fraction(value: object) -> float:
    if isinstance(value, str):
        if _RARE_FRACTION.fullmatch(value[:400]):
            raise RuleError(f"the number {value[:63]!r} is not supported: write it in plain digits")
        number = float(value) if len(value) < 400 and _FRACTION.fullmatch(value) else 0.0
        return number if math.isfinite(number) else 0.0
    return float(value) if isinstance(value, int | float) else 0.0


def _folding(step: Callable[[int, int], int], *first: int) -> Callable[..., Int64]:
    def run(*values: object) -> Int64:
        numbers = [*first, *map(whole, values)]
        return Int64(reduce(lambda total, each: _wrapped(step(total, each)), numbers))

    return run


def _divide(left: int, right: int) -> int:
    if right == 0:
        raise RuleError("division by zero")
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


def _remainder(left: int, right: int) -> int:
    return left - right * _divide(left, right)


def _rounded(way: Callable[[float], int], number: float) -> float:
    # Go keeps the sign of a zero, and prints it.
    return math.copysign(way(number), number)


def _round(value: object, places: int, *threshold: float) -> float:
    try:
        scale = 10.0**places
        scaled = scale * _fraction(value)
        up = math.modf(scaled)[0] >= (threshold[0] if threshold else 0.5)
        return _rounded(math.ceil if up else math.floor, scaled) / scale
    except (OverflowError, ZeroDivisionError):
        raise RuleError(f"cannot round to {places} places") from None


def _count(steps: Steps, start: int, stop: int, step: int) -> list[int]:
    if step == 0:
        return []
    steps.take(max((stop - start) // step, 0) // 2)
    return list(range(start, stop, step))


def _seq(steps: Steps, *given: int) -> str:
    """Count as the Unix command does: to the last, from the first, and by the middle one."""
    if not 1 <= len(given) <= 3:
        return ""
    start, end = given[0] if given[1:] else 1, given[-1]
    direction = -1 if end < start else 1
    step = given[1] if given[2:] else direction
    return " ".join(map(str, _count(steps, start, end + direction, step)))


def _from_octal(value: object) -> Int64:
    text = printed(value)
    return Int64(_parsed(text, 8) if re.fullmatch(r"[+-]?[0-7]+", text) else 0)


_ONE, _TWO = (object,), (object, object)

FUNCTIONS = {
    "atoi": Function(lambda text: parse_integer(text) or 0, (str,)),
    "int": Function(whole, _ONE),
    "int64": Function(lambda value: Int64(whole(value)), _ONE),
    "float64": Function(_fraction, _ONE),
    "toDecimal": Function(_from_octal, _ONE),
    "add": Function(_folding(operator.add, 0), more=object),
    "add1": Function(_folding(operator.add, 1), _ONE),
    "sub": Function(_folding(operator.sub), _TWO),
    "mul": Function(_folding(operator.mul), _ONE, object),
    "div": Function(_folding(_divide), _TWO),
    "mod": Function(_folding(_remainder), _TWO),
    "max": Function(_folding(max), _ONE, object),
    "biggest": Function(_folding(max), _ONE, object),
    "min": Function(_folding(min), _ONE, object),
    "floor": Function(lambda value: _rounded(math.floor, _fraction(value)), _ONE),
    "ceil": Function(lambda value: _rounded(math.ceil, _fraction(value)), _ONE),
    "round": Function(_round, (object, int), float),
    "until": Function(
        lambda steps, stop: _count(steps, 0, stop, -1 if stop < 0 else 1), (int,), metered=True
    ),
    "untilStep": Function(_count, (int, int, int), metered=True),
    "seq": Function(_seq, more=int, metered=True),
}
