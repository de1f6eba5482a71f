"""Sprig's regular expressions. RE2 reads Go's dialect, and the loops here follow Go's rules."""

import re
from collections.abc import Iterator
from typing import Any

from capi_sync.api.syntax import compile_pattern, unicode_classes
from capi_sync.gotemplate.functions.function import Function, by_character, with_must
from capi_sync.gotemplate.functions.values import check_length
from capi_sync.gotemplate.steps import INSTRUCTIONS_PER_STEP, MAX_PATTERN_BYTES, RuleError, Steps

MAX_LENGTH = 4096

_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,7}")


def _parsing_steps(pattern: str) -> int:
    """A class takes far longer to parse than its few characters suggest."""
    return len(pattern) + 100 * (unicode_classes(pattern) + pattern.count("["))


def _compiled(steps: Steps, pattern: str) -> Any:
    if len(pattern) > MAX_LENGTH:
        raise RuleError(f"the pattern is too large: it has more than {MAX_LENGTH} characters")
    steps.take_once(pattern, _parsing_steps(pattern))
    try:
        compiled = compile_pattern(pattern, MAX_PATTERN_BYTES)
    except ValueError as error:
        raise RuleError(str(error)) from None
    steps.take_once((pattern, "compiled"), 20 + compiled.programsize // 4)
    return compiled


def _matches(steps: Steps, pattern: str, text: str, most: int = -1) -> Iterator[Any]:
    """Yield the matches in the text's bytes, without an empty one right after another."""
    compiled, data, at, last_end = _compiled(steps, pattern), text.encode(), 0, -1
    # Each thread of a search carries the position of every group along.
    per_byte = compiled.programsize * (1 + compiled.groups)
    while most and at <= len(data):
        # A search may read all the rest of the text before it settles on an early match.
        steps.take(3 + per_byte * (len(data) - at) // INSTRUCTIONS_PER_STEP)
        if (match := compiled.search(data, at)) is None:
            return
        start, at = match.span()
        if at != last_end:
            yield match
            most -= 1
        last_end = at
        if start == at:
            at += len(data[at : at + 4].decode(errors="ignore")[:1].encode()) or 1


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _find_all(steps: Steps, pattern: str, text: str, most: int) -> list[str]:
    return [_text(match[0]) for match in _matches(steps, pattern, text, most)]


def _must_match(steps: Steps, pattern: str, text: str) -> bool:
    return bool(_find_all(steps, pattern, text, 1))


def _match(steps: Steps, pattern: str, text: str) -> bool:
    """In Sprig, this one function takes a pattern that does not parse for a miss."""
    try:
        return _must_match(steps, pattern, text)
    except RuleError as error:
        # Go would have compiled it, so a miss could be wrong.
        if "too large" in str(error):
            raise
        steps.take(_parsing_steps(pattern))
        return False


def _replace(steps: Steps, pattern: str, text: str, new: str, *, literal: bool = False) -> str:
    data, parts, size, at = text.encode(), [], 0, 0

    def group(reference: re.Match[str]) -> str:
        nonlocal size
        if not (name := reference[1] or reference[2]):
            return "$"
        number = int(name) if _GROUP_NUMBER.fullmatch(name) else match.re.groupindex.get(name)
        found = _text(match[number]) if number is not None and number <= match.re.groups else ""
        check_length(size := size + len(found))
        return found

    for match in _matches(steps, pattern, text):
        steps.take(0 if literal else new.count("$"))
        before = size
        replacement = new if literal else _REFERENCE.sub(group, new)
        check_length(size := before + len(replacement))
        parts += [_text(data[at : match.start()]), replacement]
        at = match.end()
    return "".join(parts) + _text(data[at:])


def _split(steps: Steps, pattern: str, text: str, most: int) -> list[str]:
    _compiled(steps, pattern)
    if not most or (pattern and not text):
        return [""] * bool(most)
    data, parts, at, last_start = text.encode(), list[bytes](), 0, 0
    for match in _matches(steps, pattern, text, most):
        if len(parts) == most - 1:
            break
        last_start = match.start()
        if match.end():
            parts.append(data[at:last_start])
        at = match.end()
    return [*map(_text, parts), *([_text(data[at:])] if last_start != len(data) else [])]


def _replace_literally(steps: Steps, pattern: str, text: str, new: str) -> str:
    return _replace(steps, pattern, text, new, literal=True)


def _find(steps: Steps, pattern: str, text: str) -> str:
    return "".join(_find_all(steps, pattern, text, 1))


_SPECIAL = {ord(each): f"\\{each}" for each in "\\.+*?()|[]{}^$"}

FUNCTIONS = {
    "regexMatch": Function(_match, (str, str), metered=True),
    "mustRegexMatch": Function(_must_match, (str, str), metered=True),
    "regexQuoteMeta": by_character(lambda text: text.translate(_SPECIAL), str),
    **with_must(
        {
            "regexFind": Function(_find, (str, str), metered=True),
            "regexFindAll": Function(_find_all, (str, str, int), metered=True),
            "regexSplit": Function(_split, (str, str, int), metered=True),
            "regexReplaceAll": Function(_replace, (str, str, str), metered=True),
            "regexReplaceAllLiteral": Function(_replace_literally, (str, str, str), metered=True),
        }
    ),
}
