"""A user's mistake gets one message with the cause and the remedy."""

import socket
import subprocess
import sys

import pytest

from tests.support.fleet import POOL
from tests.support.process import capi_sync

QUIET = ("--metrics-bind-address=0", "--health-probe-bind-address=0", "--log-level=error")


def refusal(*args, env=None):
    result = capi_sync("run", *QUIET, *args, env=env)
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--workers=0", "--workers: must be at least 1"),
        ("--additional-sync-machine-labels=(?=a)", "'(?=a)' is not a regular expression"),
        ("--kubeconfig=/nonexistent/file", "/nonexistent/file: No such file"),
        ("--workers=1", "no kubeconfig at /nonexistent/kubeconfig. Pass --kubeconfig"),
    ],
)
def test_a_bad_flag(flag, expected):
    assert expected in refusal(flag)


def test_a_broken_kubeconfig(tmp_path):
    (tmp_path / "config").write_text("users:\n- user: {token: hunter2\n")
    message = refusal(f"--kubeconfig={tmp_path}/config")
    assert "is not valid YAML" in message
    assert "hunter2" not in message


def test_a_server_that_is_down(workload, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "config").write_text(workload.kubeconfig.read_text().replace(workload.url, url))
        assert f"{url} is unreachable" in refusal(f"--kubeconfig={tmp_path}/config")


def test_missing_cluster_api_crds(workload):
    message = refusal(f"--kubeconfig={workload.kubeconfig}")
    assert "does not serve" in message
    assert "cluster.x-k8s.io" in message
    assert "clusterctl init" in message


def test_a_forbidden_request(management):
    message = refusal(f"--kubeconfig={management.add_user('nobody')}")
    assert 'User "nobody" cannot list' in message
    assert "RBAC" in message


def test_a_port_in_use(management):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = (f"--kubeconfig={management.kubeconfig}", f"--metrics-bind-address={address}")
        assert f"cannot serve metrics on {address}" in refusal(*flags)


def test_settings_come_from_a_file_and_variables(fleet, run, tmp_path):
    (tmp_path / "config.yaml").write_text("additional-sync-machine-labels: ['^team$']\nworkers: 2")
    fleet.add_pair("a", {"team": "db", POOL: "gpu"})
    manager = run(f"--config={tmp_path}/config.yaml", env={"CAPI_SYNC_WORKERS": "3"})
    fleet.wait_for_labels("a", {"team": "db"})
    assert manager.metric("controller_runtime_max_concurrent_reconciles", controller="nodes") == 3
    assert manager.stop() == 0


@pytest.mark.parametrize("module", ["kubernetes", "rich", "capi_sync.gotemplate.template"])
def test_the_manager_starts_without_what_it_may_never_need(module):
    """The official client alone costs half a second and 15 MB at each start."""
    code = "import sys, capi_sync.cli.app, capi_sync.cli.commands.run"
    code += f"; print({module!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
