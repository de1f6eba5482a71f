"""The floor: ready-made applies over plain HTTP, with no decisions.

Arguments: a kubeconfig, a JSON file of the applies, and a file for the time of the first one. With
`--read` it also lists and watches the Nodes, as a controller must, and parses none of them.
"""

import asyncio
import json
import re
import sys
import time
from functools import partial
from pathlib import Path

import aiohttp

from benchmarks.session import IN_FLIGHT, apply_node, each, open_session

_WHOLE = {"Accept": "application/json"}


async def _connect(session: aiohttp.ClientSession) -> None:
    async with session.get("/version", headers=_WHOLE) as response:
        await response.read()


async def _list(session: aiohttp.ClientSession) -> str:
    """Return the resourceVersion."""
    query = {"limit": "500"}
    while True:
        async with session.get("/api/v1/nodes", params=query, headers=_WHOLE) as response:
            head = (await response.read()).partition(b'"items"')[0].decode()
        metadata = dict(re.findall(r'"(\w+)":"([^"]*)"', head))
        if "continue" not in metadata:
            return str(metadata["resourceVersion"])
        query["continue"] = metadata["continue"]


async def _watch(session: aiohttp.ClientSession, version: str) -> None:
    query = {"watch": "true", "resourceVersion": version}
    async with session.get("/api/v1/nodes", params=query, headers=_WHOLE) as response:
        async for _ in response.content.iter_any():
            pass


def _mark(clock: Path) -> None:
    clock.write_text(str(time.monotonic()))


async def _apply(kubeconfig: Path, bodies: list[dict[str, object]], clock: Path) -> None:
    async with open_session(kubeconfig) as session, asyncio.TaskGroup() as tasks:
        watch = None
        if "--read" in sys.argv:
            watch = tasks.create_task(_watch(session, await _list(session)))
        # A running capi-sync may have its connections open, so the floor must not pay for its own.
        await each(range(IN_FLIGHT), lambda _: _connect(session))
        _mark(clock)
        await each(bodies, partial(apply_node, session))
        if watch:
            watch.cancel()


if __name__ == "__main__":
    kubeconfig, bodies, clock = map(Path, sys.argv[1:4])
    asyncio.run(_apply(kubeconfig, json.loads(bodies.read_text()), clock))
    sys.stdin.read()  # Its memory can be read only while it lives.
