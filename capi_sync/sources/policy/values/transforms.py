"""The steps that make a label's value of a text."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

from capi_sync.api.policy import Transform

_LONGEST, _HASH = 63, 10
_ACCENTS = re.compile("[\u0300-\u036f]")


class TransformError(Exception):
    """The result would not stand for the text, so two texts could get one label."""


def transformed(text: str, steps: Sequence[Transform]) -> str:
    plain = text
    if "Sanitize" in steps and not text.isascii():
        plain = _ACCENTS.sub("", unicodedata.normalize("NFD", text))
        if any(each.isalnum() and not each.isascii() for each in plain):
            raise TransformError(
                f"Sanitize would lose a letter or a digit of {text[:63]!r}. "
                "Spell it with a to z and 0 to 9, at its source or in a lookup's table"
            )
    if not (result := unfolded(plain, steps)) and text:
        raise TransformError(f"Sanitize leaves nothing of {text[:63]!r}")
    return result


def unfolded(text: str, steps: Sequence[Transform]) -> str:
    """Take the steps on the text as it is, so that an accented letter becomes a dash."""
    for step in steps:
        text = text.lower() if step == "Lowercase" else _sanitized(text)
    return text


def _sanitized(text: str) -> str:
    """Nodes carry what this gives, so a change to it would relabel them."""
    clean = re.sub(r"[^-A-Za-z0-9_.]+", "-", text).strip("-_.")
    if len(clean) <= _LONGEST:
        return clean
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_HASH]
    return f"{clean[: _LONGEST - _HASH - 1].rstrip('-_.')}-{digest}"
