import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from envtest import ClusterApi, Environment, wait_for

PROVIDER = [sys.executable, str(Path(__file__).with_name("provider.py"))]
OURS = {"apiVersion": "infrastructure.example.com/v1"}


@pytest.fixture
def cluster_api(envtest: Environment, tmp_path: Path) -> Iterator[ClusterApi]:
    """Install the manifests, and run the provider with the rights that they give it."""
    cluster_api, manifests = ClusterApi(envtest), tmp_path / "install.yaml"
    manifests.write_bytes(subprocess.check_output([*PROVIDER, "manifests"]))
    envtest.install_crds(manifests)
    envtest.kubectl("apply", "--server-side", "-f", manifests)
    account = envtest.add_user("system:serviceaccount:pod-provider-system:pod-provider")
    with subprocess.Popen([*PROVIDER, "--leader-elect", "--kubeconfig", account]) as provider:
        yield cluster_api
        provider.terminate()
    assert not [each for each in envtest.audit_log() if each.code == 403]


def test_a_machine_from_start_to_end(envtest: Environment, cluster_api: ClusterApi) -> None:
    api = envtest.api

    def says(kind: str, name: str, reason: str) -> bool:
        conditions = api.get(kind, name).get("status", {}).get("conditions", [])
        return any(each["reason"] == reason for each in conditions)

    cluster_api.add_cluster("test", OURS | {"kind": "PodCluster"})
    wait_for(lambda: says("PodCluster", "test", "Ready"))
    endpoint = api.get("PodCluster", "test")["spec"]["controlPlaneEndpoint"]
    assert endpoint == {"host": api.get("Service", "test")["spec"]["clusterIP"], "port": 6443}
    cluster_api.provision_cluster("test")

    cluster_api.add_machine("a", OURS | {"kind": "PodMachine", "spec": {"image": "a"}})
    wait_for(lambda: api.patch("Pod", "a", {"status": {"podIP": "10.1.0.1"}}, subresource="status"))
    wait_for(lambda: says("PodMachine", "a", "Ready"))
    machine = api.get("PodMachine", "a")
    assert machine["spec"]["providerID"] == "pod://default/a"
    assert machine["status"]["addresses"] == [{"type": "InternalIP", "address": "10.1.0.1"}]

    cluster_api.delete_machine("a")
    assert not api.list("Pod")
