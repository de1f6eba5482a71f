"""Running a manager as a process."""

import asyncio
import os
import signal

from capi_sync.runtime.manager import Manager


async def run_until_signalled(manager: Manager) -> None:
    """Stop gracefully on SIGTERM or SIGINT. A second signal exits with 1 at once."""
    stop = asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():
            os._exit(1)
        stop.set()

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal)
    await manager.run(stop)
