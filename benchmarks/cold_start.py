"""Label Nodes from Machines, from process start, beside a bare loop of the same applies."""

import argparse
import asyncio
import json
import statistics
import sys
import time
from dataclasses import dataclass

from benchmarks import bare
from benchmarks.fleet import LABELS, NAMESPACE, Json, create_machines, create_nodes
from benchmarks.process import ManagerProcess, node_writes
from capi_sync.api.stand_ins import cluster_api_crds
from capi_sync.planning.keys import Key
from capi_sync.planning.ledger import APPLIED, render
from envtest import Environment

IN_FLIGHT = 16
MAX_RATIO = 2.5


@dataclass(frozen=True)
class Run:
    bare_seconds: float
    seconds: float
    cpu_seconds: float
    megabytes: float | None
    writes: int
    restart_writes: int


def _apply_body(node: Json) -> Json:
    metadata = {field: node["metadata"][field] for field in ("name", "uid", "resourceVersion")}
    keys = [Key("label", name) for name in LABELS]
    ledger = render({f"Machine/{NAMESPACE}/{metadata['name']}": keys})
    metadata |= {"labels": LABELS, "annotations": {APPLIED.name: ledger}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata}


def _fresh_nodes(workload: Environment, count: int) -> tuple[list[Json], int]:
    workload.reset()
    nodes = create_nodes(workload, count)
    return nodes, max(int(node["metadata"]["resourceVersion"]) for node in nodes)


async def _measure(management: Environment, workload: Environment, count: int) -> Run:
    nodes, version = _fresh_nodes(workload, count)
    bodies = [_apply_body(node) for node in nodes]
    print(f"{count} Nodes of {len(json.dumps(nodes[0], separators=(',', ':'))) / 1000:.1f} KB")
    async with await bare.open_session(workload) as session:
        started = time.monotonic()
        await asyncio.gather(
            bare.wait_for_labels(session, version, LABELS, count),
            bare.apply_all(session, bodies, IN_FLIGHT),
        )
        bare_seconds = time.monotonic() - started

    _, version = _fresh_nodes(workload, count)
    before = node_writes(workload)
    async with await bare.open_session(workload) as session:
        started = time.monotonic()
        with ManagerProcess(management, f"--workers={IN_FLIGHT}") as manager:
            await bare.wait_for_labels(session, version, LABELS, count)
            seconds = time.monotonic() - started
            manager.wait_for_reconciles(count)
            megabytes = manager.peak_megabytes()
    writes = node_writes(workload) - before

    with ManagerProcess(management) as restarted:
        restarted.wait_for_reconciles(count)
    restart_writes = node_writes(workload) - before - writes
    return Run(bare_seconds, seconds, manager.cpu_seconds, megabytes, writes, restart_writes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.nodes, arguments.runs) < 1:
        parser.error("--nodes and --runs must be at least 1")

    runs = []
    with Environment(audit=False) as management, Environment(audit=False) as workload:
        management.install_crds(*cluster_api_crds())
        create_machines(management, workload, arguments.nodes)
        for _ in range(arguments.runs):
            runs.append(run := asyncio.run(_measure(management, workload, arguments.nodes)))
            memory = f", {run.megabytes:.0f} MB" if run.megabytes else ""
            print(
                f"  bare {run.bare_seconds:.1f} s, capi-sync {run.seconds:.1f} s "
                f"({run.seconds / run.bare_seconds:.2f}x; {run.cpu_seconds:.1f} CPU s{memory}), "
                f"{run.writes} writes, {run.restart_writes} on restart"
            )

    ratio = statistics.median(run.seconds / run.bare_seconds for run in runs)
    targets = {
        f"median {ratio:.2f}x bare applies, at most {MAX_RATIO}x": ratio <= MAX_RATIO,
        "one write a Node": all(run.writes == arguments.nodes for run in runs),
        "no write on restart": not any(run.restart_writes for run in runs),
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
