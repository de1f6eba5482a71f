"""The manager, with a census on SIGUSR1, and with a bug if PLANTED_BUG names one."""

import asyncio
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from capi_sync.__main__ import main
from capi_sync.decision import bodies, decision, intent
from capi_sync.decision.requests import Patch
from capi_sync.fleet import carry_out, writer


def absence_removes():
    sound = decision._unwanted

    def unwanted(*args):
        outcome = sound(*args)
        return outcome._replace(new=None, new_claim=None) if outcome.state == "stale" else outcome

    decision._unwanted = unwanted


def taints_are_overwritten():
    sound = bodies._taints
    bodies._taints = lambda *args: [each for each in sound(*args) if "/" in each["key"]]


def always_writes():
    sound = carry_out.requests_for
    carry_out.requests_for = lambda decided: sound(decided) or [Patch({})]


def bad_value_is_sent():
    async def no_key_is_to_blame(*_):
        return None

    intent.invalid = lambda key, value: None
    # Otherwise dry runs would find the bad key after the server has refused it.
    writer.refused = no_key_is_to_blame


def census(*_):
    # Pydantic keeps up to 16,384 strings that it has parsed. Full, they count the same each time.
    from_json(json.dumps([f"filler-{number}" for number in range(100_000)]))
    gc.collect()
    sockets = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            sockets += descriptor.readlink().name.startswith("socket:")
    counts = {"tasks": len(asyncio.all_tasks()), "sockets": sockets}
    line = {"event": "census", "blocks": sys.getallocatedblocks(), **counts}
    os.write(2, f"{json.dumps(line)}\n".encode())


if __name__ == "__main__":
    if bug := os.environ.get("PLANTED_BUG"):
        globals()[bug]()
    signal.signal(signal.SIGUSR1, census)
    main()
