"""The pytest plugin and the shell command, as another project uses them."""

import subprocess
import sys
from pathlib import Path

import pytest

from envtest import ApiError, Environment, EnvtestError, eventually, wait_for
from envtest._binaries import find_binary
from tests.support.clients import a_node

CRD = Path(__file__).parents[2] / "api" / "capi-sync.io_nodelabelpolicies.yaml"
SUITE = """
import pytest
from kubernetes import client, config

@pytest.mark.parametrize("again", range(2))
def test_any_client_starts_clean(envtest, again):
    with config.new_client_from_config(str(envtest.kubeconfig)) as api:
        client.CoreV1Api(api).create_namespace({"metadata": {"name": "same"}})
    assert envtest.api.list("NodeLabelPolicy") == []

def test_faults(envtest, envtest_proxy):
    envtest_proxy.answer(403, "list", "nodes")
    result = envtest.kubectl("get", "nodes", "--kubeconfig", envtest_proxy.kubeconfig, check=False)
    assert "injected 403" in result.stderr

def test_fails(envtest):
    envtest.kubectl("get", "--raw", "/apis/no/such", check=False)
    envtest.start_scheduler()
    from envtest import wait_for
    wait_for(lambda: "kube-scheduler" in {k for k, v in envtest.logs().items() if v})
    wait_for(lambda: envtest.api.list("Node"), timeout=0)
"""


def run_pytest(directory, *args):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *args]
    return subprocess.run(
        command, cwd=directory, capture_output=True, text=True, timeout=200
    ).stdout


def test_fixtures_isolate_tests_under_xdist_and_a_failure_shows_the_logs(tmp_path):
    find_binary("kube-scheduler", None, None)  # Where there is none, this skips the test.
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nenvtest_crds = {CRD}\n")
    (tmp_path / "test_suite.py").write_text(SUITE)
    output = run_pytest(tmp_path, "-n", "2")
    assert "1 failed, 3 passed" in output
    assert "Last seen: it returned []" in output
    assert "envtest: kube-scheduler at https://127.0.0.1:" in output


def test_the_plugin_loads_nothing_until_it_is_used(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys, pytest\n"
        "def test_it():\n"
        "    assert [m for m in sys.modules if m.startswith('envtest.')] == ['envtest._plugin']\n"
        "@pytest.mark.envtest(version='one')\n"
        "def test_version(envtest): pass\n"
    )
    output = run_pytest(tmp_path, "--strict-markers")
    assert "1 passed, 1 error" in output
    assert "'one'" in output


def test_an_existing_cluster_loses_only_what_the_tests_created(workload, monkeypatch, capsys):
    workload.api.create(a_node("theirs"))
    monkeypatch.setenv("USE_EXISTING_CLUSTER", "True")
    monkeypatch.setenv("KUBECONFIG", str(workload.kubeconfig))
    with Environment() as existing:
        assert f"using context envtest at {workload.url}" in capsys.readouterr().err
        existing.install_crds(CRD)
        with existing.api.watch("Node") as watch:
            existing.api.create(a_node("created"))
            existing.api.apply(a_node("applied"))
            existing.api.apply(a_node("theirs", labels={"a": "b"}))
        assert len(watch.events) == 3
        existing.reset()
        assert existing.kubectl("get", "nodes", "-o", "name").stdout == "node/theirs\n"
        assert existing.api.list("NodeLabelPolicy") == []
        with pytest.raises(EnvtestError, match="Unset USE_EXISTING_CLUSTER"):
            existing.audit_log()
    wait_for(lambda: not workload.api.list("CustomResourceDefinition"))


async def test_the_controller_manager_cascades_and_finishes_namespaces(workload):
    api = workload.api
    workload.start_controller_manager()
    owner = api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "doomed"}})
    reference = {"apiVersion": "v1", "kind": "Namespace", "name": "doomed"}
    api.create(a_node("owned", ownerReferences=[reference | {"uid": owner["metadata"]["uid"]}]))
    api.delete("Namespace", "doomed")
    await eventually(lambda: not api.list("Node"))
    with pytest.raises(ApiError, match="404"):
        api.get("Namespace", "doomed")
    workload.reset()
    assert set(workload.pids) == {"etcd", "kube-apiserver"}


def test_the_shell_command_runs_a_command_with_a_kubeconfig():
    show = "import os, sys; print(open(os.environ['KUBECONFIG']).read()); sys.exit(7)"
    command = [sys.executable, "-m", "envtest", "--crds", CRD, "--", sys.executable, "-c", show]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (result.returncode, "server: https://127.0.0.1:" in result.stdout) == (7, True)
