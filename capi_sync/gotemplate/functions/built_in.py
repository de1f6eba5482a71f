"""The functions of Go's own template language."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from capi_sync.gotemplate.functions.function import Function
from capi_sync.gotemplate.functions.values import JsonObject, check_length, kind_of, noun, printed
from capi_sync.gotemplate.steps import RuleError, Steps

_DIRECTIVE = re.compile(
    r"%(?:(0|-|)([1-9][0-9]?|)([sdvx]|(?:\.[0-9])?f)|%)|%[-+# 0-9.]{0,9}.?", re.DOTALL
)
_VERBS = {"s": str, "d": int, "x": int, "f": float}


def _comparing(compare: Callable[[Any, Any], bool], *kinds: type) -> Callable[..., bool]:
    def run(left: object, *others: object) -> bool:
        for right in others:
            # Anything may be tested for equality with nothing.
            with_nothing = bool in kinds and (left is None or right is None)
            same_kind = kind_of(left) is kind_of(right) and kind_of(left) in kinds
            if not (with_nothing or same_kind):
                raise RuleError(f"cannot compare {noun(left)} with {noun(right)}")
            if compare(left, right):
                return True
        return False

    return run


def _len(value: object) -> int:
    if isinstance(value, str):
        return len(value.encode())
    if isinstance(value, list | Mapping):
        return len(value)
    raise RuleError(f"{noun(value)} has no length")


def _index(value: object, *keys: Any) -> object:
    for key in keys:
        if isinstance(value, JsonObject) and isinstance(key, str):
            value = value.get(key)
        elif isinstance(value, Mapping) and isinstance(key, str):
            # Go gives the zero value of the map's type: text in an element, else an empty list.
            sample = next(iter(value.values()), "")
            value = value.get(key, "" if isinstance(sample, str) else type(sample)())
        elif isinstance(value, list | str) and kind_of(key) is int:
            items = value.encode() if isinstance(value, str) else value
            if not 0 <= key < len(items):
                raise RuleError(f"{key} is out of range")
            value = items[key]
        else:
            raise RuleError(f"cannot index {noun(value)} with {noun(key)}")
    return value


def _printf(steps: Steps, pattern: str, *values: object) -> str:
    steps.take(pattern.count("%"))
    rest, size = list(values), 0

    def fill(directive: re.Match[str]) -> str:
        nonlocal size
        if directive[0] == "%%":
            return "%"
        flag, width, verb = directive.groups()
        if verb is None:
            raise RuleError(f"{directive[0]} is not supported: use %s, %d, %x, %f or %v")
        if verb == "x" and rest and isinstance(rest[0], str):
            verb, rest[0] = "s", rest[0].encode().hex()
        if not rest or kind_of(rest[0]) is not _VERBS.get(verb[-1], kind_of(rest[0])):
            raise RuleError(f"{directive[0]} has no value of its type")
        value = rest.pop(0)
        text = format(value, verb) if verb[-1] in "xf" else printed(value)
        check_length(size := size + len(text))
        if flag == "0" and kind_of(value) in (int, float):
            return text.zfill(int(width or 0))
        if flag == "-":
            return text.ljust(int(width or 0))
        return text.rjust(int(width or 0), flag or " ")

    text = _DIRECTIVE.sub(fill, pattern)
    if rest:
        raise RuleError("there are more values than directives")
    return text


def _print(*values: object) -> str:
    """Go puts a space between two values only if neither is text."""
    return "".join(
        " " * (not isinstance(before, str) and not isinstance(value, str)) + printed(value)
        for before, value in zip(("", *values), values, strict=False)
    )


_TWO = (object, object)

FUNCTIONS = {
    # The evaluator runs these two itself, since they stop at the deciding argument.
    "and": Function(lambda value: value, (object,), object),
    "or": Function(lambda value: value, (object,), object),
    "not": Function(operator.not_, (object,), shallow=True),
    "eq": Function(_comparing(operator.eq, str, int, float, bool), _TWO, object),
    "ne": Function(_comparing(operator.ne, str, int, float, bool), _TWO),
    **{
        name: Function(_comparing(getattr(operator, name), str, int, float), _TWO)
        for name in ("lt", "le", "gt", "ge")
    },
    "len": Function(_len, (object,), shallow=True),
    "index": Function(_index, (object,), object, shallow=True),
    "printf": Function(_printf, (str,), object, metered=True),
    "print": Function(_print, more=object),
    "println": Function(lambda *values: " ".join(map(printed, values)) + "\n", more=object),
}
