"""Takes bootstrap data out of an SDK's error, since that data lets anyone join the cluster."""

import base64
import json
import re
from itertools import groupby
from urllib.parse import quote, quote_plus

LONGEST_MESSAGE = 600
_SHORTEST_QUOTE = 8
_ENCODED = re.compile(r"(?=[A-Za-z0-9+/]*[A-Z][A-Za-z0-9+/]*[A-Z])[A-Za-z0-9+/]{40,}={0,2}")
"""The data may also have been compressed, and then nothing but its look gives it away."""
_SHORT_VALUE = re.compile(r"""[:=] *["']?([^\s"',]{4,7})(?![^\s"',])""")
_HIDDEN = "[hidden]"


def without_data(message: str, data: bytes) -> str:
    """An error may quote any part of a request, in whatever form the request had it."""
    message, text = message[:LONGEST_MESSAGE], data.decode(errors="replace")
    forms = [text, repr(data), json.dumps(text), quote(data), quote_plus(data), data.hex()]
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms += [encode(data[start:]).decode() for start in range(3)]
    known, size = "\0".join(forms), min(len(text), _SHORTEST_QUOTE)
    hidden = {place for found in _ENCODED.finditer(message) for place in range(*found.span())}
    for start in range(len(message) - size + 1) if size else ():
        if message[start : start + size] in known:
            hidden.update(range(start, start + size))
    for value in set(_SHORT_VALUE.findall(text)):  # A password may be shorter than a quote.
        for found in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", message):
            hidden.update(range(*found.span()))
    parts = groupby(enumerate(message), lambda each: each[0] in hidden)
    return "".join(_HIDDEN if hides else "".join(c for _, c in part) for hides, part in parts)
