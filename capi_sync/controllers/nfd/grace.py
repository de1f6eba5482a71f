"""How long each vanished NodeFeature has been missed."""


class Grace:
    """Kept in memory, so a restart starts each wait again and never shortens one."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadlines: dict[str, dict[str, float]] = {}

    def expired(self, node: str, source: str, now: float) -> bool:
        return self._deadlines.setdefault(node, {}).setdefault(source, now + self._seconds) <= now

    def next_deadline(self, node: str, after: float) -> float | None:
        return min(
            (at for at in self._deadlines.get(node, {}).values() if at > after), default=None
        )

    def returned(self, node: str, source: str) -> None:
        if (deadlines := self._deadlines.get(node)) is not None:
            deadlines.pop(source, None)
            if not deadlines:
                del self._deadlines[node]

    def forget(self, node: str) -> None:
        self._deadlines.pop(node, None)

    def restart(self) -> None:
        self._deadlines.clear()
