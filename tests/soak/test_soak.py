"""`make test` runs one round with a planted bug. `make soak` sets SOAK_SEEDS and SOAK_ROUNDS."""

import os
import signal
import sys

import pytest

from tests.soak.guarded import GuardedSoak
from tests.soak.run import Soak
from tests.support.fleet import POOL, Fleet
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

SEEDS = os.environ.get("SOAK_SEEDS", "0").split()
ROUNDS = int(os.environ.get("SOAK_ROUNDS", "1"))


@pytest.fixture
def fleets(management, workload, other_workload):
    """The first cluster manages itself, so a restart of its server takes the sources away too."""
    planes = {"ash": management, "birch": workload, "cedar": other_workload}
    return [Fleet(management, plane, name=name) for name, plane in planes.items()]


@pytest.mark.heavy
@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_under_random_edits_and_faults(fleets, seed):
    with Soak(int(seed), fleets) as soak:
        try:
            soak.settle()
            for _ in range(ROUNDS):
                soak.round(faults=6)
        finally:
            print(*soak.world.history[-150:], *soak.managers[-1].log[-150:], sep="\n")
            print(f"{len(soak.world.history)} steps, {soak.events} Node events")
    assert soak.events > 20 * ROUNDS


@pytest.mark.heavy
@pytest.mark.parametrize("seed", SEEDS)
def test_the_limits_hold_with_shards_and_leader_election(fleets, seed):
    with GuardedSoak(int(seed), fleets) as soak:
        try:
            soak.settle()
            for _ in range(ROUNDS):
                soak.round(faults=6)
        finally:
            for manager in soak.running.values():
                print(*manager.log[-60:], sep="\n")
            print(*soak.world.history[-150:], sep="\n")
        disruptions = sum(len(each.disruptions) for each in soak.world.witnesses.values())
        print(f"{disruptions} disruptions, {len(soak.ceilings)} approvals")
    assert soak.ceilings
    assert disruptions > 5 * ROUNDS


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        heavy("absence_removes", "a wanted key went"),
        ("taints_are_overwritten", "another writer's key changed"),
        heavy("always_writes", "writes did not stop"),
        heavy("bad_value_is_sent", "the end state is wrong"),
    ],
)
def test_the_soak_catches_a_planted_bug(fleets, bug, complaint):
    def briefly(soak):
        soak.managers[-1].wait_for_log("cluster connected", cluster="fleet/cedar")
        soak.settle()
        soak.round(faults=0)

    # The last two are found by waiting in vain.
    patience = 5 if bug in ("always_writes", "bad_value_is_sent") else 120
    with (
        Soak(0, fleets, bug=bug, patience=patience) as soak,
        pytest.raises((AssertionError, TimeoutError), match=complaint),
    ):
        briefly(soak)


@pytest.mark.skipif(sys.platform != "linux", reason="counts sockets in /proc")
@pytest.mark.parametrize("clusters", [2, heavy(10)])
def test_memory_tasks_and_sockets_stay_flat_while_clusters_come_and_go(fleet, launch, clusters):
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.apply_policy("team", mode="DryRun", labels={"team": "ml"})
    manager = launch(fleet.management.kubeconfig, "--features", "--gc", module="tests.soak.manager")
    fleet.wait_for_labels("a", {POOL: "gpu"})

    def census():
        taken = len(manager.logged("census"))
        manager.process.send_signal(signal.SIGUSR1)
        return wait_for(lambda: manager.logged("census")[taken:])[0]

    def matched():
        return fleet.policy("team").get("status", {}).get("matchedNodes")

    def come_and_go(batch):
        names = [f"c{batch}-{number}" for number in range(clusters)]
        for name in names:
            Fleet(fleet.management, fleet.workload, name=name).create()
        wait_for(lambda: manager.metric("capi_sync_cluster_connected") == 1 + len(names))
        wait_for(lambda: matched() == 1 + len(names))
        for name in names:
            fleet.delete("Cluster", name)
            fleet.management.api.delete("Secret", f"{name}-kubeconfig", fleet.namespace)
        wait_for(lambda: matched() == 1)

    for batch in ("warm", "warmer"):
        come_and_go(batch)
    before = census()
    for batch in range(ROUNDS):
        come_and_go(batch)

    def flat():
        after = census()
        print(before, after)
        assert after["tasks"] <= before["tasks"]
        assert after["sockets"] <= before["sockets"]
        # One connection that stayed would hold thousands of blocks.
        assert after["blocks"] - before["blocks"] < 2000
        return True

    wait_for(flat, timeout=90)  # aiohttp takes up to 30 s to close an idle connection.
