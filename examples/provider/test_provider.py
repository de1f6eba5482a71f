import subprocess
import sys
from pathlib import Path

import pytest

from envtest import wait_for

PROVIDER = [sys.executable, Path(__file__).with_name("provider.py")]
GROUP = "infrastructure.example.com"


@pytest.fixture
def api(envtest, envtest_fleet, tmp_path):
    """Install the manifests, and run the provider with the rights that they give it."""
    manifests = tmp_path / "install.yaml"
    manifests.write_bytes(subprocess.check_output([*PROVIDER, "manifests"]))
    envtest.install_crds(manifests)
    envtest.kubectl("apply", "--server-side", "-f", manifests)
    account = envtest.add_user("system:serviceaccount:pod-provider-system:pod-provider")
    with subprocess.Popen([*PROVIDER, "--leader-elect", "--kubeconfig", account]) as provider:
        yield envtest.api
        provider.terminate()
    assert not [each for each in envtest.audit_log() if each.code == 403]


def add(api, kind, spec, infrastructure):
    """Do as Cluster API does: make one of its objects, which owns one of ours."""
    spec["infrastructureRef"] = {"apiGroup": GROUP, "kind": f"Pod{kind}", "name": "a"}
    theirs = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind}
    uid = api.create(theirs | {"metadata": {"name": "a"}, "spec": spec})["metadata"]["uid"]
    metadata = {"name": "a", "ownerReferences": [theirs | {"name": "a", "uid": uid}]}
    ours = {"apiVersion": f"{GROUP}/v1", "kind": f"Pod{kind}"}
    api.create(ours | {"metadata": metadata, "spec": infrastructure})


def holds(api, kind, condition):
    conditions = api.get(kind, "a").get("status", {}).get("conditions", [])
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)


def test_a_machine_from_start_to_end(api):
    add(api, "Cluster", {}, {})
    wait_for(lambda: holds(api, "PodCluster", "Ready"))
    endpoint = api.get("PodCluster", "a")["spec"]["controlPlaneEndpoint"]
    assert endpoint == {"host": api.get("Service", "a")["spec"]["clusterIP"], "port": 6443}

    add(api, "Machine", {"clusterName": "a", "bootstrap": {"dataSecretName": "a"}}, {"image": "a"})
    status = {"initialization": {"infrastructureProvisioned": True}}
    api.patch("Cluster", "a", {"status": status}, subresource="status")
    wait_for(lambda: api.patch("Pod", "a", {"status": {"podIP": "10.1.0.1"}}, subresource="status"))
    wait_for(lambda: holds(api, "PodMachine", "Ready"))
    machine = api.get("PodMachine", "a")
    assert machine["spec"]["providerID"] == "pod://default/a"
    assert machine["status"]["initialization"] == {"provisioned": True}
    assert machine["status"]["addresses"] == [{"type": "InternalIP", "address": "10.1.0.1"}]

    api.patch("Cluster", "a", {"spec": {"paused": True}})
    wait_for(lambda: holds(api, "PodMachine", "Paused") and holds(api, "PodCluster", "Paused"))
    api.delete("PodMachine", "a")
    assert holds(api, "PodMachine", "Ready")
    api.patch("Cluster", "a", {"spec": {"paused": False}})
    wait_for(lambda: not api.list("PodMachine"))
    assert not api.list("Pod")
