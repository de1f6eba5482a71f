"""Starting and stopping, however they go, leave no process and no file."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from envtest import Environment, EnvtestError, wait_for

PARENT = """
import json, os, signal, sys, envtest
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
env = envtest.Environment().start()
if "fork" in sys.argv and os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print(json.dumps(list(env.pids.values())), flush=True)
sys.stdin.read()
"""


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def processes_using(directory):
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    return [line for line in listing.splitlines() if str(directory) in line]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The directory in which control planes make their own."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


async def test_several_start_at_once_and_outlive_their_threads(scratch, monkeypatch, capfd):
    monkeypatch.setenv("KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT", "true")
    first = Environment()
    second = Environment(audit=False, apiserver_flags=["--authorization-mode=AlwaysAllow"])
    with contextlib.ExitStack() as stack:
        stack.callback(first.stop)
        stack.callback(second.stop)
        with ThreadPoolExecutor() as pool:
            starts = [pool.submit(first.start), pool.submit(first.start)]
            assert asyncio.get_running_loop().is_running()
            second.start()
        assert [start.result() for start in starts] == [first, first]
        assert len(list(scratch.iterdir())) == 2
        pids = [*first.pids.values(), *second.pids.values()]
        assert all(map(alive, pids))

        api = first.api
        api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
        assert second.api.list("Node") == []
        second.kubectl("--kubeconfig", second.add_user("anyone"), "get", "nodes")
        with pytest.raises(EnvtestError, match="audit=True"):
            second.audit_log()
        second.reset()

        with api.watch("Node") as watch:
            api.delete("Node", "a")
            wait_for(lambda: watch.events)
            began = time.monotonic()
            first.stop()
            assert time.monotonic() - began < 10  # The server would wait 60 s for the watch.

    assert not any(map(alive, pids))
    assert list(scratch.iterdir()) == []
    assert "Serving securely" in capfd.readouterr().err
    with pytest.raises(EnvtestError, match="has stopped"):
        api.list("Node")


@pytest.mark.parametrize(
    ("kill", "number", "argument"),
    [
        pytest.param(os.killpg, signal.SIGKILL, "", id="SIGKILL of the group"),
        pytest.param(os.killpg, signal.SIGINT, "", id="Ctrl-C", marks=pytest.mark.heavy),
        pytest.param(os.kill, signal.SIGKILL, "fork", id="SIGKILL while a fork lives on"),
    ],
)
def test_nothing_outlives_the_parent(kill, number, argument, scratch):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, argument],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        pids = json.loads(parent.stdout.readline())
        assert [alive(pid) for pid in pids] == [True, True]

        kill(parent.pid, number)

        wait_for(lambda: not processes_using(scratch))
        assert not any(map(alive, pids))
        assert list(scratch.iterdir()) == []


def test_failed_start_shows_the_log_and_leaves_nothing(scratch):
    with pytest.raises(EnvtestError, match=r"(?s)5 tries.*unknown flag: --no-such-flag"):
        Environment(apiserver_flags=["--no-such-flag"]).start()
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []


def test_server_that_hangs_and_ignores_sigterm_is_killed(scratch, tmp_path_factory, monkeypatch):
    etcd = tmp_path_factory.mktemp("bin") / "etcd"
    etcd.write_text("#!/bin/sh\ntrap '' TERM\necho $$ >> \"$0.pids\"\nexec sleep 300\n")
    etcd.chmod(0o755)
    monkeypatch.setenv("TEST_ASSET_ETCD", str(etcd))
    monkeypatch.setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "200ms")
    monkeypatch.setenv("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT", "50ms")

    with pytest.raises(EnvtestError, match=r"etcd was not ready after 0\.2s"):
        Environment().start()

    pids = etcd.with_suffix(".pids").read_text().split()
    assert pids
    assert not any(map(alive, pids))
    assert list(scratch.iterdir()) == []


def test_version_without_a_build_says_how_to_supply_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVTEST_CACHE_DIR", str(tmp_path))
    with pytest.raises(
        EnvtestError, match=r"(?s)Cannot fetch Kubernetes 1\.99.*KUBEBUILDER_ASSETS"
    ):
        Environment("1.99").start()
