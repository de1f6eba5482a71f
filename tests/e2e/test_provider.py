"""The example provider beside Cluster API's real manager. `make provider-e2e` runs this."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.peers import Peer
from charts.tools import ROOT
from tests.support.fleet import wait_until_equal
from tests.support.waiting import wait_for

MANAGER, CRDS = (os.environ.get(f"CLUSTER_API_{each}") for each in ("MANAGER", "CRDS"))
pytestmark = pytest.mark.skipif(not MANAGER, reason="needs Cluster API's manager")
PROVIDER = [sys.executable, ROOT / "examples/provider/provider.py"]
GROUP = "infrastructure.example.com"


def ours(kind, spec):
    return {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}


def reference(kind):
    return {"infrastructureRef": {"apiGroup": GROUP, "kind": kind, "name": "a"}}


def a_deployment():
    """The manager's webhooks do not run, so this has what they would fill in."""
    labels = {"cluster.x-k8s.io/cluster-name": "a", "cluster.x-k8s.io/deployment-name": "a"}
    machine = {"clusterName": "a", "bootstrap": {"dataSecretName": "a"}}
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    return {
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "MachineDeployment",
        "metadata": {"name": "a", "labels": labels},
        "spec": {
            "clusterName": "a",
            "replicas": 0,
            "rollout": {"strategy": strategy},
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": machine | reference("PodMachineTemplate"),
            },
        },
    }


@pytest.fixture
def fleet(request, envtest, tmp_path):
    manifests = tmp_path / "install.yaml"
    manifests.write_bytes(subprocess.check_output([*PROVIDER, "manifests"]))
    envtest.install_crds(Path(CRDS), manifests)
    envtest.kubectl("apply", "--server-side", "-f", manifests)
    envtest.start_controller_manager()
    account = envtest.add_user("system:serviceaccount:pod-provider-system:pod-provider")
    manager = Peer(Path(MANAGER), []).start(
        f"--kubeconfig={envtest.kubeconfig}",
        f"--webhook-cert-dir={envtest.webhook_cert_dir}",
        "--diagnostics-address=127.0.0.1:0",
        "--insecure-diagnostics",
        "--health-addr=0",
    )
    with manager, subprocess.Popen([*PROVIDER, "--leader-elect", "--kubeconfig", account]) as own:
        yield request.getfixturevalue("envtest_fleet")
        own.terminate()


def test_a_deployment_scales_up_and_down_and_its_cluster_is_deleted(fleet):
    api = fleet.management.api
    api.create(ours("PodCluster", {}))
    api.create(ours("PodMachineTemplate", {"template": {"spec": {"image": "a"}}}))
    fleet.add_cluster("a", spec=reference("PodCluster"))
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"value": "#cloud-config"}}
    api.create(secret | {"metadata": {"name": "a"}})
    api.create(a_deployment())

    def endpoint():
        return api.get("Cluster", "a")["spec"].get("controlPlaneEndpoint")

    assert wait_for(endpoint, timeout=90)["host"] == api.get("Service", "a")["spec"]["clusterIP"]

    def left():
        return [len(api.list(kind, "default")) for kind in ("Machine", "PodMachine", "Pod")]

    def scale(replicas):
        api.patch("MachineDeployment", "a", {"spec": {"replicas": replicas}})
        wait_until_equal(left, [replicas] * 3, timeout=90)

    def machines():
        return {
            each["metadata"]["name"]: (
                each["status"].get("phase"),
                each["spec"].get("providerID"),
                [address["address"] for address in each["status"].get("addresses", [])],
            )
            for each in api.list("Machine")
        }

    scale(3)
    expected = {}
    for number, pod in enumerate(api.list("Pod", "default"), 1):
        name, address = pod["metadata"]["name"], f"10.1.0.{number}"
        api.patch("Pod", name, {"status": {"podIP": address}}, subresource="status")
        expected[name] = "Provisioned", f"pod://default/{name}", [address]
    wait_until_equal(machines, expected, timeout=90)
    scale(0)

    scale(1)
    api.delete("Cluster", "a")
    wait_for(lambda: not api.list("Cluster") + api.list("PodCluster"), timeout=90)
    assert left() == [0, 0, 0]
    wait_for(lambda: not api.list("Service", selector=f"{GROUP}/cluster"), timeout=90)
    assert not [e for e in fleet.management.audit_log() if e.code == 403 and "pod-prov" in e.user]
