"""The flags and the manifests of a program that `main` runs."""

import re
import subprocess
import sys

import pytest
import yaml

from charts.tools import ROOT
from tests.support.process import environment
from tests.support.waiting import wait_for

PROVIDER = [sys.executable, ROOT / "examples/provider/provider.py"]
GROUP = "infrastructure.example.com"


def manifests(*flags):
    text = subprocess.check_output([*PROVIDER, "manifests", *flags], env=environment(), text=True)
    return list(yaml.safe_load_all(text))


def test_the_providers_rbac_is_the_least_and_its_crds_keep_the_contract():
    objects = {(each["kind"], each["metadata"]["name"]): each for each in manifests()}
    rules = objects["ClusterRole", "pod-provider"]["rules"]
    read, own = "get list watch", "create delete get list patch watch"
    assert {each["resources"][0]: " ".join(each["verbs"]) for each in rules} == {
        "clusters": read,
        "machines": read,
        "events": "create patch",
        "tokenreviews": "create",
        "subjectaccessreviews": "create",
        "pods": own,
        "secrets": own,
        "services": own,
        "podclusters": "get list patch watch",
        "podmachines": "get list patch watch",
        "podclusters/status": "patch",
        "podmachines/status": "patch",
    }
    crds = [each for (kind, _), each in objects.items() if kind == "CustomResourceDefinition"]
    assert [each["metadata"]["labels"]["cluster.x-k8s.io/v1beta2"] for each in crds] == ["v1"] * 4
    # `clusterctl move` lists only the CRDs with this label.
    assert [each["metadata"]["labels"]["clusterctl.cluster.x-k8s.io"] for each in crds] == [""] * 4
    core = objects["ClusterRole", "pod-provider-for-cluster-api"]
    assert core["metadata"]["labels"]["cluster.x-k8s.io/aggregate-to-manager"] == "true"


def test_an_instance_keeps_to_its_namespace_and_its_filter(fleet):
    plane, api = fleet.management, fleet.management.api
    objects = manifests("--namespace=fleet", "--watch-filter=blue", "--system-namespace=elsewhere")
    role = "pod-provider-elsewhere"
    named = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    assert [name for kind, name in named if kind == "ClusterRoleBinding"] == [role]
    everywhere = [each["resources"] for each in named["ClusterRole", role]["rules"]]
    assert everywhere == [["tokenreviews"], ["subjectaccessreviews"]]
    for each in objects:
        api.apply(each)
    blue = {"cluster.x-k8s.io/watch-filter": "blue"}
    fleet.label("Cluster", "orchard", blue)
    cluster = api.get("Cluster", "orchard", "fleet")
    owner = {"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": "orchard"}
    owner["uid"] = cluster["metadata"]["uid"]
    theirs = blue | {"cluster.x-k8s.io/managed-by": "other"}
    for name, labels in (("a-other", {}), ("b-external", theirs), ("ours", blue)):
        metadata = {
            "name": name,
            "namespace": "fleet",
            "labels": labels,
            "ownerReferences": [owner],
        }
        obj = {"apiVersion": f"{GROUP}/v1", "kind": "PodCluster", "metadata": metadata}
        wait_for(lambda obj=obj: api.create(obj))

    args = objects[-1]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert "--metrics-secure" in args
    local = [re.sub(r"=:\d+$", "=127.0.0.1:0", each) for each in args]
    account = plane.add_user("system:serviceaccount:elsewhere:pod-provider")
    env = environment(POD_NAMESPACE="elsewhere")
    with subprocess.Popen([*PROVIDER, *local, "--kubeconfig", account], env=env) as own:
        try:
            wait_for(lambda: api.get("PodCluster", "ours", "fleet")["status"].get("conditions"))
        finally:
            own.terminate()
    assert own.returncode == 0
    assert [each["metadata"]["name"] for each in api.list("Service", "fleet")] == ["ours"]


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--health-addr=9440"], 2, "write HOST:PORT"),
        (["--leader-elect", "--leader-elect-lease-duration=1s"], 2, "longer than the renew"),
        (["--kubeconfig=missing"], 1, "missing"),
    ],
)
def test_a_bad_flag_gets_one_message(flags, code, words):
    command = [sys.executable, "-c", "import capi_sync; capi_sync.main('a', print)", *flags]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (result.returncode, words in result.stderr.splitlines()[-1]) == (code, True)
    assert "Traceback" not in result.stderr
