"""Put three labels on 2,000 Nodes of 9 KB, from process start until a separate watch has seen all.

capi-sync and kopf take them from 2,000 Machines in another cluster. The Nodes are stripped before
each program, and the order turns with each run. The ratio to bare applies leaves out the bare
loop's start-up, but not capi-sync's. "reader" is the bare loop with a list and a watch of the
Nodes, which it does not parse, timed from its start: the least that a controller can take.
"""

import sys
from collections.abc import AsyncGenerator, Callable
from functools import partial

from benchmarks.bench import Bench
from benchmarks.fleet import Fleet
from benchmarks.labelling import time_bare, time_process
from benchmarks.objects import LABELS
from benchmarks.process import Process
from benchmarks.results import Run, Target
from envtest._binaries import find_binary

PROGRAMS = ("bare", "reader", "capi-sync", "kopf", "kubectl")
TARGETS = [
    Target("time / bare applies", "at most", 1.7),
    Target("time / kubectl", "at most", 0.45),
    Target("time / kopf", "at most", 0.9),
    Target("CPU / API server", "at most", 0.5),
    Target("capi-sync: peak MB", "at most", 80),
    Target("writes a Node", "always", 1),
]


def _kopf(fleet: Fleet) -> Process:
    flags = "--standalone", "--all-namespaces", "--module=benchmarks.programs.kopf_operator"
    return Process(sys.executable, "-m", "kopf", "run", *flags, kubeconfig=fleet.kubeconfig)


def _kubectl(fleet: Fleet) -> Process:
    labels = [f"{key}={value}" for key, value in LABELS.items()]
    command = str(find_binary("kubectl", None, None)), "label", "nodes", "--all", *labels
    return Process(*command, kubeconfig=fleet.workload.environment.kubeconfig)


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    fleet = await bench.fleet()
    starts: dict[str, Callable[[], Process]] = {
        "capi-sync": partial(bench.manager, fleet.kubeconfig),
        "kopf": partial(_kopf, fleet),
        "kubectl": partial(_kubectl, fleet),
    }
    for run in bench.runs:
        costs, first = {}, run % len(PROGRAMS)
        for name in PROGRAMS[first:] + PROGRAMS[:first]:
            await fleet.workload.strip_nodes()
            if name == "bare":
                costs[name], applies = await time_bare(fleet, LABELS)
            elif name == "reader":
                costs[name], _ = await time_bare(fleet, LABELS, "--read")
            else:
                costs[name] = await time_process(fleet, starts[name])
        ours, kopf = costs["capi-sync"], costs["kopf"]
        yield {
            "bare applies: s": applies,
            **{key: value for name in PROGRAMS for key, value in costs[name].figures(name).items()},
            "reader: time / bare applies": costs["reader"].seconds / applies,
            "reader: time / kubectl": costs["reader"].seconds / costs["kubectl"].seconds,
            "reader: CPU / kopf": costs["reader"].cpu / kopf.cpu,
            "time / reader": ours.seconds / costs["reader"].seconds,
            "time / kopf": ours.seconds / kopf.seconds,
            "time / bare applies": ours.seconds / applies,
            "time / kubectl": ours.seconds / costs["kubectl"].seconds,
            "CPU / API server": ours.cpu / ours.server_cpu,
            "CPU / kopf": ours.cpu / kopf.cpu,
            "peak memory / kopf": ours.megabytes / kopf.megabytes,
            "writes a Node": ours.writes / len(fleet.names),
        }
