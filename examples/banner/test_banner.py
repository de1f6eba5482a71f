import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from envtest import ApiError, wait_for

BANNER = [sys.executable, Path(__file__).with_name("banner.py")]


def point_at(address, caller):
    """No Service leads to this process, so the API server is given its address."""
    path = caller["clientConfig"]["service"]["path"]
    caller["clientConfig"] = {"url": f"https://{address}{path}"}


@pytest.fixture
def api(envtest, envtest_fleet):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for each in yaml.safe_load_all(subprocess.check_output([*BANNER, "manifests"])):
        if each["kind"] == "CustomResourceDefinition":
            point_at(address, each["spec"]["conversion"]["webhook"])
        for hook in each.get("webhooks", []):
            point_at(address, hook)
        envtest.api.apply(each)
    account = envtest.add_user("system:serviceaccount:banner-system:banner")
    flags = "--kubeconfig", account, "--webhook-port", address
    with subprocess.Popen([*BANNER, *flags]) as program:
        yield envtest.api
        program.terminate()
    assert not [each for each in envtest.audit_log() if each.code == 403]


def test_a_banner_follows_its_selector_in_either_version(api, envtest_fleet):
    east = envtest_fleet.add_cluster("east", labels={"env": "prod"})

    def shown():
        found = east.api.list("ConfigMap", "kube-public", selector="example.com/banner")
        return [each["data"]["text"] for each in found]

    def accepted(version, name, spec):
        banner = {"apiVersion": f"example.com/{version}", "kind": "Banner", "spec": spec}
        try:
            return api.apply(banner | {"metadata": {"name": name}})
        except ApiError as error:  # The webhooks may not be trusted yet.
            raise AssertionError(error) from None

    prod = {"matchLabels": {"env": "prod"}}
    wait_for(lambda: accepted("v1", "old", {"text": "a\nb", "clusterSelector": prod}))
    assert api.get("example.com/v2/Banner", "old")["spec"]["lines"] == ["a", "b"]
    wait_for(lambda: shown() == ["a\nb"])

    api.patch("Cluster", "east", {"metadata": {"labels": {"env": "test"}}})
    wait_for(lambda: shown() == [])

    wait_for(lambda: accepted("v2", "new", {"lines": ["for all"]}))
    assert api.get("example.com/v1/Banner", "new")["spec"]["text"] == "for all"
    wait_for(lambda: shown() == ["for all"])
