"""What the tests of the limits do again and again."""

from itertools import pairwise

from tests.integration.policies.steps import message
from tests.support.fleet import POOL, taints_of
from tests.support.waiting import wait_for

BUDGET = "NodeChangeBudget"
RECORD, FROM_GIT = "capi-sync.io/disrupted", "capi-sync.io/approved-change"


def add_pool(fleet, names, pool="gpu"):
    fleet.each(lambda name: fleet.add_pair(name, {POOL: pool, "role": pool}), names)


def relabel(fleet, names, labels):
    fleet.each(lambda name: fleet.label("Machine", name, labels), names)


def tainted(fleet):
    return {node["metadata"]["name"] for node in fleet.workload.api.list("Node") if taints_of(node)}


def wait_for_budget_hold(fleet, name, nodes):
    def held():
        status = fleet.wait_for_budget(name, "ApprovalRequired")
        assert status["hold"]["nodes"] == nodes, status
        assert f"{nodes} Node" in message(status), status
        return status

    return wait_for(held)


def recreate(fleet, kind, name):
    """As `clusterctl move` does it, which drops status. The manager must be stopped."""
    api = fleet.management.api
    obj = api.get(kind, name, fleet.namespace)
    fleet.edit(kind, name, {"metadata": {"finalizers": None}})
    fleet.delete(kind, name)
    kept = {"name", "namespace", "annotations", "labels", "finalizers"}
    obj["metadata"] = {field: each for field, each in obj["metadata"].items() if field in kept}
    del obj["status"]
    api.create(obj)


def gaps(writes):
    times = [write.time for write in writes]
    return [(later - earlier).total_seconds() for earlier, later in pairwise(times)]


def wait_until_waiting(manager, nodes):
    """Wait until so many Nodes are in the queue, and the gate has run on them."""
    wait_for(lambda: manager.metric("capi_sync_budget_waiting_nodes") == nodes)
    held = "capi_sync_held_nodes", "capi_sync_budget_held_nodes"
    wait_for(lambda: max(map(manager.metric, held)) == nodes)
    manager.wait_until_idle()
