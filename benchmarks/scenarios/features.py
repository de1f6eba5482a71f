"""Label 2,000 Nodes from NodeFeatures of 100 KB by 50 rules, edit one rule, and restart.

The size of the JSON leaves out managedFields. The API server counts the writes.
"""

import json
import time
from collections.abc import AsyncGenerator

from benchmarks.bench import NODES, Bench
from benchmarks.manager import Manager
from benchmarks.objects import Json, node_name
from benchmarks.observer import observe
from benchmarks.plane import Plane, start_plane
from benchmarks.results import Run, Target
from capi_sync.api.nfd import NODE_NAME_LABEL, NodeFeature
from capi_sync.api.stand_ins import nfd_crds

API_VERSION = NodeFeature.resource.api_version()
RULES = 50
MODELS = 4
EDITED = {"feature.node.kubernetes.io/rule-0": "edited"}
FLAGS = (
    "--local-cluster",
    "--system-namespace=default",
    "--features",
    "--feature-namespace=default",
)
TARGETS = [
    Target("start: writes a Node", "always", 1),
    Target("edit: writes a changed Node", "always", 1),
    Target("restart: writes", "always", 0),
    Target("peak memory / JSON", "under", 2),
]


def _node_feature(index: int) -> Json:
    """Three kernels and four models of machine, and on each Node some values of its own."""
    name, model = node_name(index), index % MODELS
    config = {f"SUBSYSTEM_{n % 97}_OPTION_{n}": "ym"[(n + index % 3) % 3 % 2] for n in range(2900)}
    pci = [
        {"class": f"{n % 12:02}00", "vendor": f"{4000 + n % 9}", "device": f"{model}{n:03}"}
        for n in range(120)
    ]
    network = [{"name": f"eth{n}", "address": f"02:00:{index:06}:{n:02}"} for n in range(4)]
    attributes = {
        "kernel.config": config,
        "cpu.model": {"id": str(model)},
        "system.name": {"nodename": name},
    }
    features = {
        "flags": {"cpu.cpuid": {"elements": {f"FLAG{n}": {} for n in range(150)}}},
        "attributes": {feature: {"elements": values} for feature, values in attributes.items()},
        "instances": {
            feature: {"elements": [{"attributes": each} for each in devices]}
            for feature, devices in (("pci.device", pci), ("network.device", network))
        },
    }
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeFeature",
        "metadata": {"name": name, "namespace": "default", "labels": {NODE_NAME_LABEL: name}},
        "spec": {"features": features},
    }


def rule(number: int, value: str = "true") -> Json:
    def term(feature: str, element: str, op: str, *values: str) -> Json:
        return {"feature": feature, "matchExpressions": {element: {"op": op, "value": values}}}

    name = f"rule-{number}"
    pattern = {"op": "InRegexp", "value": [f"_OPTION_{number}$"]}
    terms = (
        term("cpu.model", "id", "In", str(number % MODELS)),
        term("cpu.cpuid", f"FLAG{number}", "Exists"),
        term("kernel.config", f"SUBSYSTEM_{number}_OPTION_{number}", "In", "y"),
        term("pci.device", "vendor", "In", f"{4000 + number % 9}"),
        {"feature": "kernel.config", "matchName": pattern},
    )
    body = {"name": name, "labels": {name: value}, "matchFeatures": [terms[number % len(terms)]]}
    if number % len(terms) == 3:
        body["labelsTemplate"] = f"{name}.count={{{{ len .pci.device }}}}"
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeFeatureRule",
        "metadata": {"name": name},
        "spec": {"rules": [body]},
    }


def edited_nodes(count: int) -> list[str]:
    """Return the Nodes that rule 0 matches."""
    return [node_name(index) for index in range(0, count, MODELS)]


async def create_objects(plane: Plane, count: int) -> float:
    """Create the Nodes, their NodeFeatures and the rules. Return the NodeFeatures' MB of JSON."""

    def node_feature(index: int) -> Json:
        sizes.append(len(json.dumps(obj := _node_feature(index), separators=(",", ":"))))
        return obj

    sizes: list[int] = []
    await plane.create_nodes(count)
    collection = f"/apis/{API_VERSION}/namespaces/default/nodefeatures"
    await plane.create(collection, map(node_feature, range(count)))
    for number in range(RULES):
        plane.environment.api.apply(rule(number))
    return sum(sizes) / 2**20


async def _settle(manager: Manager, count: int) -> None:
    await manager.logged("features listed")  # Every Node is enqueued in the same moment.
    await manager.settled(count)


async def _run(bench: Bench, plane: Plane, count: int, size: float) -> Run:
    api, kubeconfig = plane.environment.api, plane.environment.kubeconfig
    changed = edited_nodes(count)
    await plane.strip_nodes()
    api.apply(rule(0))
    run: Run = {"NodeFeatures: MB of JSON": size}
    before = await plane.node_writes()
    with bench.manager(kubeconfig, *FLAGS) as manager:
        await _settle(manager, count)
        run["start: wall s"] = time.monotonic() - manager.started
        run["start: CPU s"] = manager.cpu_seconds()
        started = await plane.node_writes()

        async with observe(plane.session) as observer:
            shown = observer.expect(EDITED, changed)
            sent = time.monotonic()
            api.apply(rule(0, "edited"))
            run["edit: wall s"] = await manager.until(shown) - sent
        await manager.settled()
        edited, megabytes = await plane.node_writes(), manager.peak_megabytes()

    with bench.manager(kubeconfig, *FLAGS) as manager:
        await _settle(manager, count)
    return run | {
        "peak MB": megabytes,
        "start: writes a Node": (started - before) / count,
        "edit: writes a changed Node": (edited - started) / len(changed),
        "restart: writes": await plane.node_writes() - edited,
        "peak memory / JSON": megabytes / size,
    }


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    count = bench.scaled(NODES)
    async with start_plane(*nfd_crds()) as plane:
        size = await create_objects(plane, count)
        for _ in bench.runs:
            yield await _run(bench, plane, count, size)
