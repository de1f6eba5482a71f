"""Plan from a snapshot of 20,000 Nodes and 200,000 Pods, and from one of a tenth of that.

All are in one cluster, which is the worst case. The objects are generated. Each Node has a Pod of a
DaemonSet, one with a local volume, one with no owner, and seven of Deployments. The plan changes a
label that half of them select, and adds a NoExecute taint, on every Node. It prints JSON.
`keys` and `import` then read the large one. They import a label that differs from Node to Node.
"""

import json
import sys
import tempfile
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from benchmarks import objects
from benchmarks.bench import NODES, Bench
from benchmarks.made_up import PODS_A_NODE, TEAM, write_made_up_snapshot
from benchmarks.process import run_to_end
from benchmarks.results import Run, Target

FACTOR = 10
TARGETS = [
    Target("time a Node, large / small", "at most", 1.2),
    Target("memory a Node, large / small", "at most", 1.2),
    Target("large: peak MB", "under", 1024),
    Target("keys / plan: time", "at most", 1),
    Target("keys: peak MB", "under", 1024),
    Target("import / plan: time", "at most", 1),
    Target("import: peak MB", "under", 1024),
]
# Only the process itself can read its peak at the very end, and ru_maxrss would be its parent's.
_MEASURED = """
import atexit, shutil, sys
from capi_sync.__main__ import main
sys.stdout, status = open(sys.argv.pop(), "w"), sys.argv.pop()
atexit.register(shutil.copyfile, "/proc/self/status", status)
try:
    main()
except SystemExit as exit:
    sys.exit(exit.code not in (0, 1))
"""


def _run(directory: Path, nodes: int, *command: str | Path) -> tuple[Any, float, float]:
    """Return the command's JSON, its seconds and its peak memory."""
    status, output = directory / "status", directory / "output.json"
    flags = "--snapshot", directory / str(nodes), "-o", "json"
    seconds, _ = run_to_end(sys.executable, "-c", _MEASURED, *command, *flags, status, output)
    peak = int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return json.loads(output.read_text()), seconds, peak


def _take_stock(directory: Path, nodes: int, plan_seconds: float) -> Run:
    found, *keys = _run(directory, nodes, "keys")
    imported, *importing = _run(directory, nodes, "import", "--key", "example.com/rack")
    rows = sum(
        text.count("\n") - 1 for e in imported["items"] for text in e.get("data", {}).values()
    )
    if (max(each["nodes"] for each in found["keys"]), rows) != (nodes, nodes):
        raise RuntimeError(f"keys or import has missed some Nodes: the tables have {rows} rows")
    return {
        f"{name}{what}": figure
        for name, (seconds, peak) in (("keys", keys), ("import", importing))
        for what, figure in ((" / plan: time", seconds / plan_seconds), (": peak MB", peak))
    }


def _plan(directory: Path, nodes: int) -> tuple[float, float]:
    plan, seconds, peak = _run(directory, nodes, "plan", "-f", directory / "policy.json")
    evicted = sum(each["pods"] for each in plan["impact"] if each["effect"] == "Evicted")
    if (len(plan["changes"]), evicted) != (2 * nodes, PODS_A_NODE * nodes):
        raise RuntimeError(f"the plan has {len(plan['changes'])} changes, and evicts {evicted}")
    return seconds, peak


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    few = bench.scaled(NODES)
    policy = objects.policy("team", {TEAM: "web"})
    policy["spec"]["taints"] = [{"key": "example.com/drain", "effect": "NoExecute"}]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "policy.json").write_text(json.dumps(policy))
        for nodes in (few, FACTOR * few):
            await write_made_up_snapshot(directory / str(nodes), nodes)
        for _ in bench.runs:
            small, large = _plan(directory, few), _plan(directory, FACTOR * few)
            yield {
                "small: wall s": small[0],
                "small: peak MB": small[1],
                "large: wall s": large[0],
                "large: peak MB": large[1],
                "large: the file, MB": (directory / str(FACTOR * few)).stat().st_size / 2**20,
                "time a Node, large / small": large[0] / small[0] / FACTOR,
                "memory a Node, large / small": large[1] / small[1] / FACTOR,
                **_take_stock(directory, FACTOR * few, large[0]),
            }
