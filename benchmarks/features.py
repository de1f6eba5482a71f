"""Label Nodes from large NodeFeatures, edit a rule, and restart."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.fleet import Json, create_nodes, node_name
from benchmarks.process import ManagerProcess, node_writes
from capi_sync.api.nfd import NODE_NAME_LABEL, NodeFeature
from capi_sync.api.stand_ins import nfd_crds
from envtest import Environment, wait_for

API_VERSION = NodeFeature.resource.api_version()
RULES = 50
MODELS = 4
FLAGS = (
    "--local-cluster",
    "--system-namespace=default",
    "--features",
    "--feature-namespace=default",
)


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


def _rule(number: int, value: str = "true") -> Json:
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
    rule = {"name": name, "labels": {name: value}, "matchFeatures": [terms[number % len(terms)]]}
    if number % len(terms) == 3:
        rule["labelsTemplate"] = f"{name}.count={{{{ len .pci.device }}}}"
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeFeatureRule",
        "metadata": {"name": name},
        "spec": {"rules": [rule]},
    }


def _settle(manager: ManagerProcess, count: int) -> None:
    manager.logged("features listed")  # Every Node is enqueued in the same moment.
    manager.wait_for_reconciles(count)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    count = parser.parse_args().nodes
    if count < 1:
        parser.error("--nodes must be at least 1")

    def create(index: int) -> int:
        plane.api.create(obj := _node_feature(index))
        return len(json.dumps(obj, separators=(",", ":")))

    with Environment(audit=False) as plane:
        plane.install_crds(*nfd_crds())
        create_nodes(plane, count)
        with ThreadPoolExecutor(4) as pool:
            size = sum(pool.map(create, range(count))) / 2**20
        for number in range(RULES):
            plane.api.create(_rule(number))
        print(f"{count} NodeFeatures, {size:.0f} MB of JSON without managedFields", flush=True)

        before, started = node_writes(plane), time.monotonic()
        with ManagerProcess(plane, *FLAGS) as manager:
            _settle(manager, count)
            first = node_writes(plane) - before
            print(f"  start: {time.monotonic() - started:.1f} s, {first} writes", flush=True)

            started = time.monotonic()
            plane.api.apply(_rule(0, "edited"))
            wait_for(
                lambda: "edited" in json.dumps(plane.api.get("Node", node_name(0))), timeout=300
            )
            manager.wait_for_reconciles(count)
            edit = node_writes(plane) - before - first
            print(f"  edit: {time.monotonic() - started:.1f} s, {edit} writes", flush=True)
            megabytes = manager.peak_megabytes()
        changed = len(plane.api.list("Node", selector="feature.node.kubernetes.io/rule-0=edited"))

        with ManagerProcess(plane, *FLAGS) as restarted:
            _settle(restarted, count)
        restart = node_writes(plane) - before - first - edit

    memory = f"{megabytes:.0f} MB" if megabytes else "unknown"
    targets = {
        "one write a Node at the start": first == count,
        "one write a changed Node after an edit": edit == changed == len(range(0, count, MODELS)),
        "no write on restart": restart == 0,
        f"peak memory {memory}, under {2 * size:.0f} MB": bool(megabytes and megabytes < 2 * size),
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
