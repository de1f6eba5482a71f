"""Brings the caches of one server back together, after it has been away or restored.

Each informer retries on its own schedule. Left alone, one could show the restored server for many
seconds while another still shows objects that the restore has lost.
"""

import asyncio


class Relisting:
    """An informer is known here by the event that ends its wait for the next attempt."""

    def __init__(self) -> None:
        self.done = asyncio.Event()
        """Clear while some caches have been listed again and others are still being listed."""
        self.done.set()
        self._away: set[asyncio.Event] = set()
        self._listing: set[asyncio.Event] = set()

    def went_back(self, informer: asyncio.Event) -> None:
        self._away.add(informer)
        self._listing.add(informer)
        self.done.clear()

    def failed(self, informer: asyncio.Event, *, away: bool) -> None:
        if away:
            self._away.add(informer)
        # One resource that goes on failing must not hold up the others. An attempt that began
        # before the server was back says nothing, though, and is made again at once.
        if not informer.is_set():
            self._ended(informer)

    def listed(self, informer: asyncio.Event) -> None:
        if informer in self._away:
            self._away.remove(informer)
            for other in self._away - self._listing:
                other.set()
                self._listing.add(other)
                self.done.clear()
        self._ended(informer)

    def stopped(self, informer: asyncio.Event) -> None:
        self._away.discard(informer)
        self._ended(informer)

    def _ended(self, informer: asyncio.Event) -> None:
        self._listing.discard(informer)
        if not self._listing:
            self.done.set()
