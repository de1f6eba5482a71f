"""`prune` under SIGTERM, as when its Job's Pod is deleted."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.process import COMMAND, environment
from tests.support.waiting import wait_for

TEAM = "example.com/team"


@pytest.fixture
def prune(fleet, proxy, run):
    for name in "abcd":
        fleet.add_pair(name)
    fleet.apply_policy("team", labels={TEAM: "ml"})
    manager = run()
    fleet.wait_for_policy("team")
    manager.stop()

    @contextmanager
    def start(*flags):
        command = [*COMMAND, "prune", f"--kubeconfig={fleet.management.kubeconfig}", *flags]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = environment(CAPI_SYNC_WORKERS="1")
        with subprocess.Popen(command, env=variables, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def labelled(fleet):
    return [name for name in "abcd" if TEAM in fleet.labels(name)]


def test_it_ends_the_write_in_flight_and_says_what_is_left(fleet, proxy, prune, cli):
    with (
        proxy.answer(500, "patch", "nodes", name="a"),
        proxy.delay(1, "patch", "nodes", name="b") as slow,
        prune("--yes", "--output=json") as process,
    ):
        wait_for(lambda: slow.requests)
        # Should the signal be late, this keeps the rest from being done first.
        with proxy.hold("patch", "nodes", name="d"):
            process.terminate()
            out, said = process.communicate(timeout=30)
    result, left = json.loads(out), labelled(fleet)
    assert process.returncode == 1
    assert "a" in left
    assert "b" not in left
    assert result["left"]["nodes"] == [f"{fleet.key}/{name}" for name in left]
    assert result["left"]["finalizers"] == ["fleet/team"]
    assert [each["node"] for each in result["changes"]] == sorted(set("abcd") - set(left))
    assert f"Stopped by a signal. Left: {len(left)} key" in said
    assert fleet.policy("team")["metadata"]["finalizers"]

    again = cli.json("prune", "--yes")
    assert (again["left"], again["finalizers"], labelled(fleet)) == (None, ["fleet/team"], [])


def test_before_its_first_write_it_stops_at_once(fleet, proxy, prune):
    def stop(process, how):
        process.send_signal(how)
        assert process.wait(30) == 1
        assert "stopped by a signal. Nothing was pruned" in process.stderr.read()

    with proxy.hold("list", "nodes") as listing, prune("--yes") as process:
        wait_for(lambda: listing.waiting)
        stop(process, signal.SIGTERM)
    with prune() as process:
        while process.stderr.read(1) not in ("]", ""):  # The end of the question.
            pass
        stop(process, signal.SIGINT)
    assert labelled(fleet) == list("abcd")
