"""A Cluster that has no control plane yet, as every new one begins."""

import json

from envtest import Proxy
from tests.integration.policies.steps import KIND, wait_for_message, wait_until_gone
from tests.support.fleet import Fleet, wait_until_equal
from tests.support.process import capi_sync

TEAM = "example.com/team"


def test_it_holds_up_nothing_until_it_has_been_initialised_or_connected(fleet, other_workload, run):
    def command(*args):
        result = capi_sync(*args, "-ojson", f"--kubeconfig={fleet.management.kubeconfig}")
        return result.returncode, json.loads(result.stdout)

    def pending():
        return manager.metric("capi_sync_cluster_pending", cluster=new.key)

    fleet.add_pair("a")
    new = Fleet(fleet.management, other_workload, name="new")
    manager = run()
    new.create(secret=False, initialized=False)
    for name in ("team", "brief"):
        fleet.apply_policy(name, labels={f"example.com/{name}": "ml"})
        assert fleet.wait_for_policy(name)["unreachableClusters"] == 0
    fleet.delete(KIND, "brief")
    wait_until_gone(fleet, "brief")
    assert pending() == 1
    code, plan = command("plan")
    assert (
        code,
        plan["unreachable"],
        "fleet/new was left out as pending" in plan["warnings"][0],
    ) == (0, [], True)
    status = command("status")[1]
    assert [(each["connected"], each["pending"]) for each in status["clusters"]] == [
        (False, True),
        (True, False),
    ]
    assert status["policies"][0]["reason"] == "Synced"

    with Proxy(other_workload.kubeconfig) as proxy:
        # The control plane provider writes the Secret before the API server answers.
        with proxy.outage():
            new.set_kubeconfig(proxy.kubeconfig.read_text())
            fleet.wait_for_event("Unreachable")
            fleet.apply_policy("team", labels={TEAM: "db"})
            fleet.wait_for_policy("team")
        # It is tried all the while, although no status says that it is up.
        new.add_node("b")
        new.wait_for_labels("b", {TEAM: "db"})
    fleet.delete("Secret", "new-kubeconfig")
    fleet.wait_for_policy("team", "Unreachable")
    assert pending() == 0

    manager.stop()
    manager = run()
    fleet.wait_for_policy("team")
    new.initialize()
    fleet.wait_for_policy("team", "Unreachable")
    wait_until_equal(pending, 0)
    assert command("plan")[0] == 2


def test_a_machine_that_has_had_a_node_shows_that_it_is_not_new(fleet, other_workload, launch):
    moved = Fleet(fleet.management, other_workload, name="moved")
    moved.create(secret=False, initialized=False)
    moved.add_machine("a")
    moved.edit("Machine", "a", {"status": {"nodeRef": {"name": "a"}}}, subresource="status")
    fleet.apply_policy("team", labels={TEAM: "ml"})
    launch(fleet.management.kubeconfig)
    assert fleet.wait_for_policy("team", "Unreachable")["unreachableClusters"] == 1


def test_a_shard_with_no_process_is_not_waited_for_while_its_clusters_are_pending(fleet, run):
    fleet.add_pair("a")
    new = Fleet(fleet.management, fleet.workload, name="new")
    new.create(secret=False, initialized=False, labels={"capi-sync.io/shard": "eu"})
    for name in ("team", "brief"):
        fleet.apply_policy(name, labels={f"example.com/{name}": "ml"})
    run()
    for name in ("team", "brief"):
        fleet.wait_for_policy(name)
    fleet.delete(KIND, "brief")
    wait_until_gone(fleet, "brief")
    new.initialize()
    wait_for_message(fleet, "team", "waiting for shard eu", "Progressing")
