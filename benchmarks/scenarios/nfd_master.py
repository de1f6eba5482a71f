"""Label 400 Nodes from NodeFeatures of 100 KB by 50 rules, and edit one rule, beside nfd-master.

nfd-master has -nfd-api-parallelism 100. The cold start is timed from process start until a separate
watch has seen every Node, and CPU and peak memory are read at that moment. Once the process is
idle, one rule gets a new value, which changes a quarter of the Nodes, and the same watch stops the
clock. nfd-master starts work only on a tick of one second, and both of its times include that wait.
The Nodes are stripped before each program, and the order turns with each run.
"""

import time
from collections.abc import AsyncGenerator, Callable
from functools import partial

from benchmarks.bench import Bench
from benchmarks.objects import Json, node_name
from benchmarks.observer import observe
from benchmarks.peers import NFD, Peer
from benchmarks.plane import Plane, differing, start_plane
from benchmarks.process import Process
from benchmarks.results import Run, Target
from benchmarks.scenarios import features

NODES = 400
OURS, THEIRS = "capi-sync", "nfd-master"
TARGETS = [
    Target("cold time / nfd-master", "at most", 0.81),
    Target("cold CPU / nfd-master", "at most", 0.43),
    Target("peak memory / nfd-master", "at most", 0.19),
    Target("edit time / nfd-master", "at most", 0.7),
    Target("Nodes whose labels differ", "always", 0),
]
# This rule matches every Node. A label that came later than it would show in "writes a Node".
_ON_EVERY_NODE = {"feature.node.kubernetes.io/rule-1": "true"}


def _start_master(peer: Peer, plane: Plane) -> Process:
    return peer.start(
        f"-kubeconfig={plane.environment.kubeconfig}",
        "-nfd-api-parallelism=100",
        "-config=",  # Or it would read this machine's.
        "-port=0",
        # It ends at once unless the Node that it runs on exists.
        environ={"NODE_NAME": node_name(0), "KUBERNETES_NAMESPACE": "default"},
    )


async def _time(plane: Plane, count: int, start: Callable[[], Process]) -> tuple[Run, list[Json]]:
    """Return the figures, and the Nodes' labels after the start and after the edit."""
    await plane.strip_nodes()
    plane.environment.api.apply(features.rule(0))
    before = await plane.node_writes()
    async with observe(plane.session) as observer:
        labelled = observer.expect(_ON_EVERY_NODE, map(node_name, range(count)))
        with start() as process:
            cost = await process.cost_until(labelled)
            await process.idle()
            cost["writes a Node"] = (await plane.node_writes() - before) / count
            started, cpu = await plane.node_labels(), process.cpu_seconds()

            shown = observer.expect(features.EDITED, features.edited_nodes(count))
            sent = time.monotonic()
            plane.environment.api.apply(features.rule(0, "edited"))
            edit = {"wall s": await process.until(shown) - sent}
            edit["CPU s"] = process.cpu_seconds() - cpu
            await process.idle()
    figures = {f"cold {key}": value for key, value in cost.items()}
    figures |= {f"edit {key}": value for key, value in edit.items()}
    return figures, [started, await plane.node_labels()]


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    peer, count = bench.peer(NFD), bench.scaled(NODES)
    async with start_plane(*peer.crds) as plane:
        await features.create_objects(plane, count)
        starts: dict[str, Callable[[], Process]] = {
            OURS: partial(bench.manager, plane.environment.kubeconfig, *features.FLAGS),
            THEIRS: partial(_start_master, peer, plane),
        }
        for run in bench.runs:
            costs, labels = {}, {}
            for name in (THEIRS, OURS) if run % 2 else (OURS, THEIRS):
                costs[name], labels[name] = await _time(plane, count, starts[name])
            ours, theirs = costs[OURS], costs[THEIRS]
            yield {
                **{f"{name}: {key}": costs[name][key] for name in starts for key in costs[name]},
                "peak memory / nfd-master": ours["cold peak MB"] / theirs["cold peak MB"],
                "cold time / nfd-master": ours["cold wall s"] / theirs["cold wall s"],
                "cold CPU / nfd-master": ours["cold CPU s"] / theirs["cold CPU s"],
                "edit time / nfd-master": ours["edit wall s"] / theirs["edit wall s"],
                "Nodes whose labels differ": max(map(differing, labels[OURS], labels[THEIRS])),
            }
