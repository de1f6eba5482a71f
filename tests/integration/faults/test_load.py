"""Faults of connections and load."""

import json
from datetime import datetime
from itertools import pairwise

import pytest

from tests.support.fleet import POOL, SYSTEM, Fleet
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

TEAM = "example.com/team"
FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"


def test_a_silent_watch_shows_its_age_and_is_replaced(fleet, management_proxy, launch):
    fleet.add_pair("a", {POOL: "old"})
    manager = launch(management_proxy.kubeconfig, "--watch-timeout=1s")
    fleet.wait_for_labels("a", {POOL: "old"})

    def age():
        return manager.metric("capi_sync_watch_age_seconds", resource="machines.cluster.x-k8s.io")

    # Only the watches that are open now go silent, as when a middlebox forgets a connection.
    (silent,) = wait_for(lambda: management_proxy.open_watches("machines"))
    management_proxy.stall_watches("machines", when=lambda request: request.time <= silent.time)
    fleet.label("Machine", "a", {POOL: "new"})
    fleet.wait_for_labels("a", {POOL: "new"})
    with management_proxy.stall_watches("machines"):
        wait_for(lambda: age() > 2)
    wait_for(lambda: age() < 2)


@pytest.mark.heavy
def test_a_cluster_that_hangs_is_unreachable_and_holds_no_worker(
    fleet, proxy, launch, other_workload
):
    fleet.each(fleet.add_machine, [f"m{number}" for number in range(40)])
    hanging = proxy.hold()
    grove = Fleet(fleet.management, other_workload, name="grove").create()
    grove.add_pair("a")
    fleet.apply_policy("team", labels={TEAM: "ml"})
    manager = launch(fleet.management.kubeconfig, "--workers=1")
    grove.wait_for_labels("a", {TEAM: "ml"})
    assert hanging.waiting
    assert not manager.logged(cluster=fleet.key)

    assert fleet.wait_for_policy("team", "Unreachable")["unreachableClusters"] == 1
    assert manager.metric("capi_sync_cluster_connected", cluster=fleet.key) == 0


@pytest.mark.parametrize("count", [200, heavy(5000)])
def test_many_nodes_keep_status_small_and_the_lease_on_time(fleet, run, count):
    fleet.each(fleet.add_node, [f"n{number}" for number in range(count)])
    manager = run("--leader-elect", "--log-level=info")
    with fleet.management.api.watch("Lease", SYSTEM) as leases:
        fleet.apply_policy("team", labels={TEAM: "ml"})
        fleet.management.kubectl(
            "wait", "-n=fleet", "--for=condition=Ready", "nlp/team", "--timeout=240s"
        )
        assert fleet.workload.api.list("Node", selector=f"!{TEAM}") == []
        wait_for(lambda: len(leases.events) > 1)

    status = fleet.policy("team")["status"]
    assert (status["syncedNodes"], len(json.dumps(status)) < 1000) == (count, True)
    renewals = [datetime.fromisoformat(each["spec"]["renewTime"]) for _, each in leases.events]
    assert max((b - a).total_seconds() for a, b in pairwise(renewals)) < 10  # The renew deadline.
    assert manager.metric("leader_election_master_status") == 1


@pytest.mark.heavy
def test_a_tight_priority_level_slows_the_fleet_but_costs_no_lease(management, launch):
    api, count = management.api, 60
    plane = Fleet(management, management, namespace=SYSTEM)
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
    plane.each(plane.add_node, [f"n{number}" for number in range(count)])
    management.kubectl(
        "create", "clusterrolebinding", "slow", "--clusterrole=cluster-admin", "--user=slow"
    )

    def add(kind, name, spec):
        api.create(
            {"apiVersion": FLOW_CONTROL, "kind": kind, "metadata": {"name": name}, "spec": spec}
        )

    def route(level, precedence, resources):
        rule = {"verbs": ["*"], "apiGroups": ["*"], "namespaces": ["*"], "clusterScope": True}
        subject = {"kind": "User", "user": {"name": "slow"}}
        spec = {
            "matchingPrecedence": precedence,
            "priorityLevelConfiguration": {"name": level},
            "rules": [{"subjects": [subject], "resourceRules": [rule | {"resources": resources}]}],
        }
        add("FlowSchema", f"slow-{level}", spec)
        wait_for(lambda: api.get("FlowSchema", f"slow-{level}")["status"].get("conditions"))

    # 1.29 refuses zero shares.
    shares = 1 if management.version.startswith("1.29") else 0
    limited = {"nominalConcurrencyShares": shares, "borrowingLimitPercent": 0}
    spec = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    add("PriorityLevelConfiguration", "tight", spec)
    route("leader-election", 200, ["leases"])
    route("tight", 500, ["*"])

    plane.apply_policy("team", labels={TEAM: "ml"})
    manager = launch(management.add_user("slow"), "--local-cluster", "--leader-elect")
    wait_for(lambda: len(api.list("Node", selector=TEAM)) == count, timeout=200)

    writes = [write.code for write in plane.node_writes()]
    assert writes.count(200) == count
    assert 0 < writes.count(429) < 2 * count
    assert manager.metric("leader_election_master_status") == 1
    assert api.get("Lease", "capi-sync", SYSTEM)["spec"].get("leaseTransitions", 0) == 0
