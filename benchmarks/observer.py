"""The separate watch that stops every clock."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from benchmarks.session import METADATA_LIST
from capi_sync.kube.decoding import split_lines

_NAME = re.compile(rb'"name":"([^"]+)"')


@dataclass(frozen=True)
class _Expectation:
    present: list[bytes]
    absent: list[bytes]
    names: set[str]
    seen: asyncio.Future[float]

    def met_by(self, line: bytes) -> bool:
        found = line.__contains__
        return all(map(found, self.present)) and not any(map(found, self.absent))


class Observer:
    """It searches the bytes of Node metadata and parses none, since it shares the cores."""

    def __init__(self) -> None:
        self._expected: list[_Expectation] = []

    def expect(
        self, labels: Mapping[str, str | None], names: Iterable[str]
    ) -> asyncio.Future[float]:
        """Resolve to the monotonic time by which each of these Nodes has shown these labels.

        A label whose value is None must be absent.
        """
        present = [f'"{k}":"{value}"'.encode() for k, value in labels.items() if value is not None]
        absent = [f'"{key}":"'.encode() for key, value in labels.items() if value is None]
        seen = asyncio.get_running_loop().create_future()
        self._expected.append(_Expectation(present, absent, set(names), seen))
        return seen

    async def follow(self, session: aiohttp.ClientSession, version: str) -> None:
        unlimited = aiohttp.ClientTimeout()
        while True:
            line, path = b"", f"/api/v1/nodes?watch=true&resourceVersion={version}"
            async with session.get(path, timeout=unlimited) as response:
                async for line in split_lines(response.content.iter_any(), "watch nodes"):
                    self._receive(line)
            # The server drops a watch that falls behind.
            if line:
                version = json.loads(line)["object"]["metadata"]["resourceVersion"]

    def _receive(self, line: bytes) -> None:
        if line.startswith(b'{"type":"ERROR"') or not (name := _NAME.search(line)):
            raise RuntimeError(f"the watch of Nodes failed: {line!r}")
        for expected in self._expected:
            if expected.met_by(line):
                expected.names.discard(name[1].decode())
                if not expected.names and not expected.seen.done():
                    expected.seen.set_result(time.monotonic())
        self._expected = [expected for expected in self._expected if expected.names]


@asynccontextmanager
async def observe(session: aiohttp.ClientSession) -> AsyncIterator[Observer]:
    """Watch Nodes from now on."""
    async with session.get("/api/v1/nodes?limit=1", headers={"Accept": METADATA_LIST}) as response:
        version = (await response.json())["metadata"]["resourceVersion"]
    observer = Observer()
    async with asyncio.TaskGroup() as tasks:
        watch = tasks.create_task(observer.follow(session, version))
        yield observer
        watch.cancel()
