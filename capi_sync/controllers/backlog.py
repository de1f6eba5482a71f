"""Keeps the manager from beginning more work while it is behind with what it has begun.

Verdicts, readings and places last only seconds. If a thousand clusters asked for theirs at once,
none would be used in time, and all would ask again.
"""

import asyncio
from collections.abc import Callable

from capi_sync.controllers.state import now

NAP, LATE = 0.002, 0.005
"""The process is behind with its work if so short a sleep ends so much too late."""


async def catch_up(is_busy: Callable[[], bool], at_most: float) -> None:
    """Wait until `is_busy` says no and the event loop is on time, or for `at_most` seconds."""
    until = now() + at_most
    while (began := now()) < until:
        await asyncio.sleep(NAP)
        if not is_busy() and now() < began + NAP + LATE:
            return
