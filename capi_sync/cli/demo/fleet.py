"""The demo's fleet: one management and two workload control planes."""

import base64
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from capi_sync.api.cluster_api import DEPLOYMENT_NAME_LABEL, GROUP
from capi_sync.api.policy_crd import budget_crd, change_crd, policy_crd
from capi_sync.api.stand_ins import cluster_api_crds, nfd_crds, provider_crd
from capi_sync.settings import ENV_PREFIX
from envtest import Environment

NAMESPACE = "fleet"
INFRASTRUCTURE = f"infrastructure.{GROUP}"
POOL = f"node.{GROUP}/pool"

NODES = {"eu-gpu-1": ("eu", "gpu"), "eu-gpu-2": ("eu", "gpu"), "us-web-1": ("us", "web")}
"""Each Node's Cluster and pool. Its Machine has the same name."""


@dataclass(frozen=True)
class DemoFleet:
    management: Environment
    workloads: Mapping[str, Environment]

    def node(self, name: str) -> dict[str, Any]:
        return self.workloads[NODES[name][0]].api.get("Node", name)

    def label_node(self, name: str, labels: Mapping[str, str | None]) -> None:
        patch = {"metadata": {"labels": labels}}
        self.workloads[NODES[name][0]].api.patch("Node", name, patch, manager="kubectl-label")

    def edit(self, kind: str, name: str, patch: dict[str, Any]) -> None:
        self.management.api.patch(kind, name, patch, NAMESPACE)

    def plan(self, policy: dict[str, Any]) -> str:
        """Return what `capi-sync plan` prints for this policy."""
        return self.command("plan", "-f", "-", given=json.dumps(policy))

    def command(self, *args: str, given: str = "") -> str:
        kubeconfig = f"--kubeconfig={self.management.kubeconfig}"
        return subprocess.run(
            [sys.executable, "-m", "capi_sync", *args, kubeconfig],
            input=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={name: text for name, text in os.environ.items() if not name.startswith(ENV_PREFIX)}
            | {"COLUMNS": "76"},  # The demo indents it by four.
            timeout=120,
        ).stdout

    def add(
        self,
        kind: str,
        name: str,
        labels: Mapping[str, str] | None = None,
        api_version: str = f"{GROUP}/v1beta2",
        **fields: Any,
    ) -> None:
        metadata = {"name": name, "namespace": NAMESPACE, "labels": labels or {}}
        self.management.api.apply(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        )


@contextmanager
def running_fleet(say: Callable[[str], object]) -> Iterator[DemoFleet]:
    management, eu, us = (Environment(use_existing_cluster=False) for _ in range(3))
    fleet = DemoFleet(management, {"eu": eu, "us": us})
    planes = [fleet.management, *fleet.workloads.values()]
    with ExitStack() as stack:
        for plane in planes:
            stack.callback(plane.stop)
        # The first start may fetch the binaries, which Ctrl-C can interrupt only in this thread.
        management.start()
        with ThreadPoolExecutor() as pool:
            starting = pool.map(Environment.start, fleet.workloads.values())
            _install_crds(management)
            list(starting)
        say("Adding two Clusters, with three Machines and their Nodes.\n")
        _populate(fleet)
        yield fleet


def _install_crds(management: Environment) -> None:
    management.install_crds(*cluster_api_crds(), policy_crd(), budget_crd(), change_crd())
    management.install_crds(
        provider_crd("Metal3Machine", INFRASTRUCTURE, "v1beta2", contract="v1beta2"),
        provider_crd("BareMetalHost", "metal3.io", "v1alpha1"),
    )


def _populate(fleet: DemoFleet) -> None:
    management = fleet.management
    for name in (NAMESPACE, "capi-sync-system"):
        management.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for cluster, plane in fleet.workloads.items():
        plane.install_crds(*nfd_crds())
        fleet.add("Cluster", cluster, {"region": cluster}, spec={"paused": False})
        kubeconfig = base64.b64encode(plane.kubeconfig.read_bytes()).decode()
        fleet.add("Secret", f"{cluster}-kubeconfig", api_version="v1", data={"value": kubeconfig})

    for name, (cluster, pool) in NODES.items():
        deployment, provider_id = f"{cluster}-{pool}", f"demo://{name}"
        fleet.add("MachineDeployment", deployment, spec={"clusterName": cluster})
        spec = {"clusterName": cluster, "providerID": provider_id, "failureDomain": f"{cluster}-a"}
        reference = {"apiGroup": INFRASTRUCTURE, "kind": "Metal3Machine", "name": name}
        labels = {DEPLOYMENT_NAME_LABEL: deployment, POOL: pool}
        fleet.add("Machine", name, labels, spec={**spec, "infrastructureRef": reference})
        node = {"metadata": {"name": name}, "spec": {"providerID": provider_id}}
        # What a kubelet, and then the node lifecycle controller, would do.
        api, status = fleet.workloads[cluster].api, {"allocatable": {"pods": "110"}}
        api.create(
            {"apiVersion": "v1", "kind": "Node", **node, "status": status}, manager="kubelet"
        )
        api.patch("Node", name, {"spec": {"taints": None}}, manager="kubelet")
