"""What the tests of the limits do again and again."""

from itertools import pairwise

from tests.integration.policies.steps import message
from tests.support.fleet import POOL, SYSTEM, taints_of
from tests.support.pods import a_pod, a_workload
from tests.support.waiting import wait_for

BUDGET, BUILT_IN = "NodeChangeBudget", "workloads"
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


def add_workload(fleet, kind, name, nodes=(), **spec):
    """With a Pod on each of the Nodes."""
    api = fleet.workload.api
    api.create(a_workload(kind, name, **spec))
    fleet.each(lambda n: api.create(a_pod(f"{name}-{n}", n, f"{kind}/{name}", **spec)), nodes)


def set_ready(fleet, kind, names, *, ready=True):
    """Do the kubelet's part for some Pods or Nodes."""
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    status |= {"phase": "Running"} if kind == "Pod" else {}
    for name in names:
        where = ["default"] if kind == "Pod" else []
        fleet.workload.api.patch(kind, name, {"status": status}, *where, subresource="status")


def wait_for_why(fleet, words):
    def found():
        (record,) = changes(fleet, "Held", "Paused", "Progressing")
        assert words in record["status"].get("why", ""), record
        return record

    return wait_for(lambda: len(changes(fleet, "Held", "Paused", "Progressing")) == 1 and found())


def changes(fleet, *phases):
    found = fleet.management.api.list("NodeChange", SYSTEM)
    return [each for each in found if not phases or each["status"]["phase"] in phases]


def wait_for_change(fleet, phase, **status):
    """Wait until this is the only open change, or the only one in its phase."""

    def found():
        records = changes(fleet, phase, *(("Held", "Paused", "Progressing") * (phase != "Done")))
        assert len(records) == 1, records
        assert (status | {"phase": phase}).items() <= records[0]["status"].items(), records
        return records[0]

    return wait_for(found)


def wait_until_calm(fleet):
    wait_for(lambda: not changes(fleet, "Held", "Paused", "Progressing"))
    fleet.wait_for_budget(BUILT_IN, namespace=SYSTEM)


def edit_built_in(fleet, patch):
    fleet.management.api.patch(BUDGET, BUILT_IN, patch, SYSTEM)
