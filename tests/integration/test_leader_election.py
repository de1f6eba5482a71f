"""Two replicas, each its own user, so that the audit log tells their writes apart."""

import signal
import time
from itertools import groupby

import pytest

from envtest import Proxy
from tests.support.fleet import SYSTEM, Fleet, labels_of
from tests.support.process import capi_sync, http_get
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

NODES, LEASE_DURATION = 40, 3
FLAGS = (
    "--local-cluster",
    "--leader-elect",
    f"--leader-elect-lease-duration={LEASE_DURATION}s",
    "--leader-elect-renew-deadline=2s",
    "--leader-elect-retry-period=300ms",
    "--health-probe-bind-address=127.0.0.1:0",
)


@pytest.fixture
def plane(management):
    management.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
    for number in range(NODES):
        Fleet(management, management).add_node(f"n{number}")
    return management


@pytest.fixture
def rollout(plane, launch):
    """A leader, slowed by a proxy, that has begun to label the Nodes; and a standby."""
    with Proxy(plane.add_user("first", ["system:masters"])) as proxy:
        proxy.delay(0.4, "patch", "nodes")
        leader = launch(proxy.kubeconfig, *FLAGS, "--workers=2")
        leader.wait_for_log("leading")
        standby = launch(plane.add_user("second", ["system:masters"]), *FLAGS)
        standby.wait_for_log("waiting to lead")
        Fleet(plane, plane, namespace=SYSTEM).apply_policy("team", labels={"team": "ml"})
        leader.wait_for_log("changed")
        yield leader, standby, proxy


def wait_until_finished(plane):
    wait_for(lambda: all("team" in labels_of(node) for node in plane.api.list("Node")))


def writers(plane):
    """Who wrote anything but the Lease, in order, with repeats left out."""
    writes = [
        event
        for event in plane.audit_log()
        if event.user in ("first", "second")
        and event.verb not in ("get", "list", "watch")
        and event.resource != "leases"
    ]
    return [user for user, _ in groupby(sorted(writes, key=lambda e: e.time), lambda e: e.user)]


@pytest.mark.parametrize("how", [signal.SIGKILL, heavy(signal.SIGSTOP)])
def test_the_standby_finishes_for_a_killed_or_frozen_leader(plane, rollout, how):
    leader, standby, proxy = rollout
    assert standby.metric("leader_election_master_status", name="capi-sync") == 0
    assert http_get(f"http://127.0.0.1:{standby.port('health probes')}/readyz") == "ok"

    leader.process.send_signal(how)
    since = time.monotonic()
    try:
        wait_until_finished(plane)
        assert time.monotonic() - since < LEASE_DURATION + 5
    finally:
        sent = len(proxy.requests("patch"))
        leader.process.send_signal(signal.SIGCONT)
    if how == signal.SIGSTOP:
        assert leader.process.wait(30) == 1
        leader.expect_error("lost Lease capi-sync-system/capi-sync")
    assert len(proxy.requests("patch")) == sent
    assert writers(plane) == ["first", "second"]
    assert standby.metric("leader_election_master_status") == 1


def test_a_leader_that_cannot_renew_stops_before_the_standby_starts(plane, rollout):
    leader, _, proxy = rollout
    proxy.hold("", "leases")
    wait_until_finished(plane)
    assert leader.process.wait(30) == 1
    leader.expect_error("it was not renewed in 2s")
    assert writers(plane) == ["first", "second"]


def test_a_clean_stop_hands_over_without_waiting_for_the_lease(plane, launch):
    slow = "--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m"
    flags = (*FLAGS, *slow, "--leader-elect-retry-period=10m")
    leader = launch(plane.kubeconfig, *flags)
    leader.wait_for_log("leading")
    standby = launch(plane.kubeconfig, *flags)
    identity = standby.wait_for_log("waiting to lead")["identity"]
    assert leader.stop() == 0
    standby.wait_for_log("leading")
    spec = plane.api.get("Lease", "capi-sync", SYSTEM)["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (identity, 1)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--leader-elect-lease-duration=10s", "must be longer than the renew deadline (10s)"),
        ("--leader-elect-retry-period=9s", "more than 1.2 times the retry period (9s)"),
        ("--shard=Not_A_Name", "is not a shard's name"),
    ],
)
def test_inconsistent_settings_stop_start_up(flag, words):
    result = capi_sync("run", "--leader-elect", flag)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr


ALONE = tuple(flag for flag in FLAGS if flag != "--leader-elect")


@pytest.mark.parametrize("first", [FLAGS, ALONE], ids=["leader", "alone"])
def test_a_second_manager_refuses_to_run_and_writes_nothing(plane, launch, first):
    launch(plane.add_user("first", ["system:masters"]), *first, "--allow-keys=a").wait_for_log(
        "started"
    )
    wait_for(lambda: plane.api.list("ConfigMap", SYSTEM))
    second = launch(plane.add_user("second", ["system:masters"]), *ALONE)
    assert second.process.wait(30) == 2
    second.expect_error("another manager is running")
    assert writers(plane) == ["first"]
    launch(plane.kubeconfig, *ALONE, "--dry-run").wait_for_log("started")


@pytest.mark.heavy
def test_a_lone_manager_is_followed_by_a_replica_and_follows_a_killed_one(plane, launch):
    alone = launch(plane.kubeconfig, *ALONE)
    alone.wait_for_log("started")
    replica = launch(plane.kubeconfig, *FLAGS)
    replica.wait_for_log("waiting to lead")
    assert not replica.logged("leading")
    assert alone.stop() == 0
    replica.wait_for_log("leading")
    replica.stop(signal.SIGKILL)
    launch(plane.kubeconfig, *ALONE).wait_for_log("started")


def test_a_lone_manager_outlasts_failed_renewals_but_not_a_successor(plane, launch):
    with Proxy(plane.kubeconfig) as proxy:
        alone = launch(proxy.kubeconfig, *ALONE)
        alone.wait_for_log("started")
        fault = proxy.answer(500, "", "leases")
        launch(plane.kubeconfig, *FLAGS).wait_for_log("leading")
        assert alone.process.poll() is None
        fault.lift()
        assert alone.process.wait(30) == 1
        alone.expect_error("another manager is running")
