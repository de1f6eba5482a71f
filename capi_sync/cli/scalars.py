"""What an unquoted YAML scalar means to kubectl.

PyYAML differs: it keeps `y`, `1e3` and `0o17` as text, and makes numbers of `12:30` and dates of
`2026-01-01`. These are the rules of go-yaml v2, followed by kubectl's conversion to JSON.
"""

import math
import re
from contextlib import suppress

Scalar = str | bool | int | float | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (
        ("y yes true on", True),
        ("n no false off", False),
        ("null ~", None),
    )
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def read_plain(text: str) -> Scalar:
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    digits = text if text[0] == "." else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match[2] else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if text[0] == "." or _FLOAT.fullmatch(digits):
        with suppress(ValueError):
            if digits.isascii() and math.isfinite(number := float(digits)):
                # JSON has one kind of number, so the server takes 1.0 and 1e3 as integers.
                return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def key_survives(text: str) -> bool:
    """Whether kubectl sends an unquoted key as typed. It sends `on` as "true" and `010` as "8"."""
    value = read_plain(text)
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, float):
        # Keys are printed with single precision, which keeps six digits for certain.
        return text == f"{value:.6g}"
    return value is not None and text == str(value)
