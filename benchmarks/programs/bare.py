"""The floor: ready-made applies over plain HTTP, with no reads and no decisions.

Arguments: a kubeconfig, a JSON file of the applies, and a file for the time of the first one.
"""

import asyncio
import json
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.session import apply_node, each, open_session


def _mark(clock: Path) -> None:
    clock.write_text(str(time.monotonic()))


async def _apply(kubeconfig: Path, bodies: list[dict[str, object]], clock: Path) -> None:
    async with open_session(kubeconfig) as session:
        _mark(clock)
        await each(bodies, partial(apply_node, session))


if __name__ == "__main__":
    kubeconfig, bodies, clock = map(Path, sys.argv[1:])
    asyncio.run(_apply(kubeconfig, json.loads(bodies.read_text()), clock))
    sys.stdin.read()  # Its memory can be read only while it lives.
