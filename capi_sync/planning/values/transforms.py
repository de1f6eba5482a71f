"""The steps that make a label's value of any text."""

import hashlib
import re
from collections.abc import Iterable

from capi_sync.api.policy import Transform

_LONGEST, _HASH = 63, 10


def transformed(text: str, steps: Iterable[Transform]) -> str:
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
