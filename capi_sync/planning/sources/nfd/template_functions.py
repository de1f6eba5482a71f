"""The functions of Go's templates and of Sprig that rules may call."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from capi_sync.planning.sources.nfd.errors import RuleError
from capi_sync.planning.sources.nfd.operators import parse_integer

MAX_TEXT = 256 * 1024
"""Characters in a template's output, and in any value on the way to it."""

_DIRECTIVE = re.compile(r"%(?:(0|-|)([1-9][0-9]?|)([sdv])|%)|%.?", re.DOTALL)
_NOUNS = {str: "text", int: "a number", bool: "a boolean", list: "a list", type(None): "nothing"}


class Function(NamedTuple):
    run: Callable[..., object]
    takes: tuple[type, ...]
    more: type | None = None
    """The type of any further arguments."""

    def __call__(self, arguments: list[object]) -> object:
        extra = len(arguments) - len(self.takes)
        for value, kind in zip(arguments, (*self.takes, *[self.more] * extra), strict=True):
            if kind is not object and type(value) is not kind:
                raise RuleError(f"needs {_NOUNS.get(kind or object)}, not {noun(value)}")
        result = self.run(*arguments)
        return bounded(result) if isinstance(result, str) else result

    def accepts(self, count: int) -> bool:
        return count == len(self.takes) or (self.more is not None and count > len(self.takes))


def noun(value: object) -> str:
    return _NOUNS.get(type(value), "a map")


def bounded(text: str) -> str:
    check_length(len(text))
    return text


def check_length(length: int) -> None:
    if length > MAX_TEXT:
        raise RuleError(f"the output is longer than {MAX_TEXT} characters")


def printed(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    raise RuleError(f"printing {noun(value)} is not supported")


def _comparing(compare: Callable[[Any, Any], bool], *kinds: type) -> Callable[..., bool]:
    def run(left: object, *others: object) -> bool:
        for right in others:
            if type(left) is not type(right) or type(left) not in kinds:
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


def _index(value: object, *keys: object) -> object:
    for key in keys:
        if isinstance(value, Mapping) and isinstance(key, str):
            # Go gives the zero value of the map's type: text in an element, else an empty list.
            sample = next(iter(value.values()), "")
            value = value.get(key, "" if isinstance(sample, str) else type(sample)())
        elif isinstance(value, list) and type(key) is int:
            if not 0 <= key < len(value):
                raise RuleError(f"{key} is out of range")
            value = value[key]
        else:
            raise RuleError(f"cannot index {noun(value)} with {noun(key)}")
    return value


def _printf(pattern: str, *values: object) -> str:
    rest, size = list(values), 0

    def fill(directive: re.Match[str]) -> str:
        nonlocal size
        if directive[0] == "%%":
            return "%"
        flag, width, verb = directive.groups()
        if verb is None:
            raise RuleError(f"{directive[0]} is not supported: use %s, %d or %v")
        if not rest or type(rest[0]) is not {"s": str, "d": int, "v": type(rest[0])}[verb]:
            raise RuleError(f"{directive[0]} has no value of its type")
        value = rest.pop(0)
        check_length(size := size + len(text := printed(value)))
        if flag == "0" and type(value) is int:
            return text.zfill(int(width or 0))
        if flag == "-":
            return text.ljust(int(width or 0))
        return text.rjust(int(width or 0), flag or " ")

    text = _DIRECTIVE.sub(fill, pattern)
    if rest:
        raise RuleError("there are more values than directives")
    return text


def _replace(old: str, new: str, text: str) -> str:
    check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _substr(start: int, end: int, text: str) -> str:
    data = text.encode()
    if start >= 0 and not 0 <= end <= len(data):
        end = len(data)
    if not max(start, 0) <= end <= len(data):
        raise RuleError(f"{start} to {end} is out of range")
    return data[max(start, 0) : end].decode(errors="replace")


def _trunc(count: int, text: str) -> str:
    data = text.encode()
    return (data[:count] if count >= 0 else data[count:]).decode(errors="replace")


def _arithmetic(step: Callable[[int, int], int]) -> Callable[..., int]:
    def run(*values: object) -> int:
        total, *rest = map(_whole, values)
        for value in rest:
            total = (step(total, value) + 2**63) % 2**64 - 2**63
        return total

    return run


def _whole(value: object) -> int:
    # Sprig reads other text as octal, hex or zero, which is rarely what a rule meant.
    number = parse_integer(text := printed(value))
    if number is None or str(number) != text:
        raise RuleError(f"{text[:63]!r} is not a plain number: pass it through atoi")
    return number


def _divide(left: int, right: int) -> int:
    if right == 0:
        raise RuleError("division by zero")
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_TWO = (object, object)

FUNCTIONS = {
    # The evaluator runs these two itself, since they stop at the deciding argument.
    "and": Function(lambda value: value, (object,), object),
    "or": Function(lambda value: value, (object,), object),
    "not": Function(operator.not_, (object,)),
    "eq": Function(_comparing(operator.eq, str, int, bool), _TWO, object),
    "ne": Function(_comparing(operator.ne, str, int, bool), _TWO),
    **{
        name: Function(_comparing(getattr(operator, name), str, int), _TWO)
        for name in ("lt", "le", "gt", "ge")
    },
    "len": Function(_len, (object,)),
    "index": Function(_index, (object,), object),
    "printf": Function(_printf, (str,), object),
    "first": Function(lambda items: items[0] if items else None, (list,)),
    "last": Function(lambda items: items[-1] if items else None, (list,)),
    "default": Function(lambda fallback, value: value or fallback, _TWO),
    "toString": Function(printed, (object,)),
    "trim": Function(str.strip, (str,)),
    "lower": Function(str.lower, (str,)),
    "upper": Function(str.upper, (str,)),
    "trimPrefix": Function(lambda prefix, text: text.removeprefix(prefix), (str, str)),
    "trimSuffix": Function(lambda suffix, text: text.removesuffix(suffix), (str, str)),
    "hasPrefix": Function(lambda prefix, text: text.startswith(prefix), (str, str)),
    "hasSuffix": Function(lambda suffix, text: text.endswith(suffix), (str, str)),
    "contains": Function(lambda part, text: part in text, (str, str)),
    "replace": Function(_replace, (str, str, str)),
    "substr": Function(_substr, (int, int, str)),
    "trunc": Function(_trunc, (int, str)),
    "atoi": Function(lambda text: parse_integer(text) or 0, (str,)),
    "add": Function(_arithmetic(operator.add), (object,), object),
    "mul": Function(_arithmetic(operator.mul), (object,), object),
    "sub": Function(_arithmetic(operator.sub), _TWO),
    "div": Function(_arithmetic(_divide), _TWO),
}
