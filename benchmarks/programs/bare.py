"""The floor: ready-made applies over plain HTTP, with no reads and no decisions.

Arguments: a kubeconfig, a JSON file of the applies, and a file for the time of the first one.
"""

import asyncio
import json
import sys
import time
from functools import partial
from pathlib import Path

import aiohttp

from benchmarks.session import IN_FLIGHT, apply_node, each, open_session


async def _connect(session: aiohttp.ClientSession) -> None:
    async with session.get("/version", headers={"Accept": "application/json"}) as response:
        await response.read()


def _mark(clock: Path) -> None:
    clock.write_text(str(time.monotonic()))


async def _apply(kubeconfig: Path, bodies: list[dict[str, object]], clock: Path) -> None:
    async with open_session(kubeconfig) as session:
        # A running capi-sync may have its connections open, so the floor must not pay for its own.
        await each(range(IN_FLIGHT), lambda _: _connect(session))
        _mark(clock)
        await each(bodies, partial(apply_node, session))


if __name__ == "__main__":
    kubeconfig, bodies, clock = map(Path, sys.argv[1:])
    asyncio.run(_apply(kubeconfig, json.loads(bodies.read_text()), clock))
    sys.stdin.read()  # Its memory can be read only while it lives.
