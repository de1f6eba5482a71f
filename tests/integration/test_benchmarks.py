"""The benchmark's command line. Scripts stand in for the Go peers, and listen on nothing."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.network import NotIsolated
from benchmarks.peers import CLUSTER_API, NFD, Peer
from capi_sync.api.stand_ins import cluster_api_crds, nfd_crds
from tests.support.sizes import heavy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="measuring needs Linux")
ROOT = Path(__file__).parents[2]


def bench(*arguments, **environ):
    command = [sys.executable, "-m", "benchmarks", "--scale=0.002", "--runs=1", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environ, capture_output=True, text=True, timeout=200
    )


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def directory_of(crds, path):
    path.mkdir()
    (path / "crds.yaml").write_text(yaml.safe_dump_all(crds))
    return path


@pytest.fixture
def nfd_flags(tmp_path):
    """The program notes the interfaces that it can see, and fails."""
    program = script(tmp_path / "peer", f"cat /proc/net/dev > '{tmp_path}/interfaces'; exit 7")
    return f"--nfd-master={program}", f"--nfd-crds={directory_of(nfd_crds(), tmp_path / 'nfd')}"


def test_a_scenario_without_its_peer_is_skipped_and_is_no_miss(tmp_path):
    result = bench("cluster-api", "nfd-master", f"--json={tmp_path}/results.json")

    assert result.returncode == 0
    assert "cluster-api: skipped. " in result.stdout
    assert "give --cluster-api-manager PATH and --cluster-api-crds DIR" in result.stdout
    assert "nfd-master: skipped. " in result.stdout
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize("peer", [CLUSTER_API, heavy(NFD)], ids=["cluster-api", "nfd"])
@pytest.mark.parametrize("name", [heavy("missing"), heavy("directory"), "text"])
def test_a_path_that_is_no_program_is_an_error(tmp_path, peer, name):
    (tmp_path / "directory").mkdir()
    (tmp_path / "text").touch()

    result = bench(f"{peer.program_flag}={tmp_path / name}")

    assert result.returncode == 2
    assert f"{peer.program_flag}: {tmp_path / name} is not an executable file" in result.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        heavy(None, "--cluster-api-manager needs --cluster-api-crds"),
        heavy("missing", "missing is not a directory"),
        heavy("empty", "empty holds no CustomResourceDefinition"),
        ("some", "some has no CRD for ClusterClass"),
    ],
)
def test_a_peer_needs_all_of_its_crds(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    directory_of(cluster_api_crds(), tmp_path / "some")
    flags = [f"--cluster-api-crds={tmp_path / name}"] if name else []

    result = bench(f"--cluster-api-manager={script(tmp_path / 'peer', '')}", *flags)

    assert result.returncode == 2
    assert message in result.stderr


def test_no_peer_starts_if_no_namespace_can_be_made(tmp_path, nfd_flags):
    script(tmp_path / "unshare", "echo 'Operation not permitted' >&2; exit 1")

    result = bench("nfd-master", *nfd_flags, PATH=f"{tmp_path}:{os.environ['PATH']}")

    assert result.returncode == 2
    assert "nothing but loopback, and none could be made (Operation not permitted)" in result.stderr
    assert not (tmp_path / "interfaces").exists()


def test_no_peer_starts_beside_another_interface(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])

    with pytest.raises(NotIsolated, match="this one has eth0"):
        Peer(script(tmp_path / "peer", ""), []).start()


@pytest.mark.heavy
def test_a_peer_sees_only_loopback_and_its_failure_is_reported(tmp_path, nfd_flags):
    result = bench("nfd-master", *nfd_flags)
    if "nothing but loopback" in result.stderr:
        pytest.skip("needs a network namespace")

    interfaces = (tmp_path / "interfaces").read_text().splitlines()[2:]
    assert [line.split()[0] for line in interfaces] == ["lo:"]
    assert "ended with status 7" in result.stderr
    assert (result.returncode, result.stdout.strip()) == (1, "nfd-master: FAILED")
