"""The real clusterctl installs the example provider. `make clusterctl-e2e` runs this."""

import os
import re
import subprocess
import sys

import pytest
import yaml

from capi_sync import ApiObject, Resource, custom_resource_definition
from charts.tools import ROOT
from envtest import ClusterApi
from tests.support.process import environment
from tests.support.waiting import wait_for

CLUSTERCTL = os.environ.get("CLUSTERCTL")
pytestmark = pytest.mark.skipif(not CLUSTERCTL, reason="needs clusterctl")
EXAMPLE = ROOT / "examples/provider"
PROVIDER = [sys.executable, EXAMPLE / "provider.py"]


def cert_manager_crd(kind):
    """clusterctl installs cert-manager unless it finds these kinds served."""

    class Kind(ApiObject):
        resource = Resource("cert-manager.io", ("v1",), kind, f"{kind.lower()}s")

    return custom_resource_definition(Kind, partial=True)


def repository(folder, label, file, components):
    release = folder / label / "v0.1.0"
    release.mkdir(parents=True)
    (release / "metadata.yaml").write_text((EXAMPLE / "metadata.yaml").read_text())
    (release / file).write_text(components)
    return str(release / file)


@pytest.mark.parametrize("namespace", ["pod-provider-system", "elsewhere"])
def test_clusterctl_installs_it_and_it_works_there(envtest, tmp_path, namespace):
    api = envtest.api
    envtest.install_crds(*map(cert_manager_crd, ("Issuer", "Certificate")))
    cluster_api = ClusterApi(envtest)
    # Cluster API's own components are not what is tested.
    nothing = "{apiVersion: v1, kind: Namespace, metadata: {name: capi-system}}"
    core = repository(tmp_path, "cluster-api", "core-components.yaml", nothing)
    components = subprocess.check_output([*PROVIDER, "manifests"], text=True)
    ours = repository(tmp_path, "infrastructure-pod", "infrastructure-components.yaml", components)
    providers = [
        {"name": "cluster-api", "type": "CoreProvider", "url": core},
        {"name": "pod", "type": "InfrastructureProvider", "url": ours},
    ]
    # Or clusterctl would fetch these from the internet.
    certificates = repository(tmp_path, "cert-manager", "cert-manager.yaml", nothing)
    settings = {"providers": providers, "cert-manager": {"url": certificates, "version": "v0.1.0"}}
    (config := tmp_path / "clusterctl.yaml").write_text(yaml.safe_dump(settings))
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    env = environment(**home, CLUSTERCTL_DISABLE_VERSIONCHECK="true", GOPROXY="off")
    init = [CLUSTERCTL, "init", f"--config={config}", f"--kubeconfig={envtest.kubeconfig}"]
    init += ["--bootstrap=-", "--control-plane=-", "--core=cluster-api:v0.1.0"]
    init += ["--infrastructure=pod:v0.1.0"]
    init += [f"--target-namespace={namespace}"] if namespace == "elsewhere" else []
    subprocess.run(init, env=env, check=True, timeout=60)

    # As the kubelet would run it.
    pod = api.get("Deployment", "pod-provider", namespace)["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [variable] = container["env"]
    assert variable["valueFrom"] == {
        "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}
    }
    args = [re.sub(r"=:\d+$", "=127.0.0.1:0", each) for each in container["args"]]
    account = envtest.add_user(f"system:serviceaccount:{namespace}:{pod['serviceAccountName']}")
    command, env = [*PROVIDER, *args, "--kubeconfig", account], {variable["name"]: namespace}
    with subprocess.Popen(command, env=environment(**env)) as provider:
        try:
            cluster_api.add_cluster()
            machine = {"apiVersion": "infrastructure.example.com/v1", "kind": "PodMachine"}
            cluster_api.add_machine("a", machine | {"spec": {"image": "a"}})
            wait_for(lambda: api.get("Pod", "a"))
            assert api.get("Lease", "pod-provider", namespace)["spec"]["holderIdentity"]
        finally:
            provider.terminate()
    assert not [each for each in envtest.audit_log() if each.code == 403]
