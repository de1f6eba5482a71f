"""Turning signals into a request to stop."""

import asyncio
import os
import signal


def stop_on_signal() -> asyncio.Event:
    """Return an event that SIGTERM or SIGINT sets. A second signal exits with 1 at once."""
    stop = asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():
            os._exit(1)
        stop.set()

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal)
    return stop
