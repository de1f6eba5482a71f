"""The `Warning` headers of API servers, each shown once."""

import re
import time
from collections.abc import Callable

REMEMBERED = 4096
MOST_PER_HOUR = 100
"""For one server, whose admission could otherwise fill the log with a new text in each answer."""
LONGEST = 1024

_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*+)"')


class WarningsOnce:
    def __init__(self, show: Callable[[str, str], object]) -> None:
        """`show` is called with a warning's text and the server that was the first to give it."""
        self._show = show
        self._seen: dict[str, None] = {}
        self._shown: dict[str, int] = {}
        self._hour = 0.0

    def __call__(self, header: str, server: str) -> None:
        if (hour := time.monotonic() // 3600) != self._hour:
            self._hour, self._shown = hour, {}
        for quoted in _WARNING.findall(header):
            text = re.sub(r"\\(.)", r"\1", quoted)[:LONGEST]
            if text in self._seen or (shown := self._shown.get(server, 0)) > MOST_PER_HOUR:
                continue
            self._shown[server] = shown + 1
            if shown == MOST_PER_HOUR:
                self._show("there are more warnings, which are left out for up to an hour", server)
                continue
            self._seen[text] = None
            if len(self._seen) > REMEMBERED:
                del self._seen[next(iter(self._seen))]
            self._show(text, server)
