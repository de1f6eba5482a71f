"""Changes that wait for a live read: beside stock Cluster API, and when reads hang or fail."""

import threading
from contextlib import contextmanager
from itertools import count

import pytest

from tests.integration.policies.steps import edit, match, message, wait_for_values
from tests.support.fleet import POOL, RACK, Fleet, labels_of, taints_of
from tests.support.waiting import wait_for

TEAM, ZONE = "example.com/team", "example.com/zone"
LABELS, TAINTS = (f"cluster.x-k8s.io/{kind}-from-machine" for kind in ("labels", "taints"))


def is_get(request):
    return request.verb in ("get", "list")


@pytest.mark.parametrize("new", ["b", None])
def test_stock_cluster_apis_newer_value_is_not_repaired(fleet, management_proxy, launch, new):
    def as_stock(value):
        """Write the Node as Cluster API's manager does."""
        listed = {LABELS: POOL if value else "", TAINTS: f"{TEAM}:NoSchedule" if value else ""}
        taints = [{"key": TEAM, "value": value, "effect": "NoSchedule"}] if value else []
        metadata = {"labels": {POOL: value}, "annotations": listed}
        fleet.edit_node("a", {"metadata": metadata, "spec": {"taints": taints}}, "manager")

    def on_machine(value):
        taint = {"key": TEAM, "value": value, "effect": "NoSchedule", "propagation": "Always"}
        return [taint] if value else None

    fleet.add_deployment("pickers", {POOL: "a"})
    fleet.add_pair("a", {POOL: "a"}, deployment="pickers", taints=on_machine("a"))
    as_stock("a")
    manager = launch(management_proxy.kubeconfig)
    wait_for(lambda: fleet.ledger("a") and fleet.ledger("a", "taints"))

    with fleet.workload.api.watch("Node") as watch:
        with management_proxy.stall_watches():
            fleet.label_template("pickers", {POOL: new})
            change = {"metadata": {"labels": {POOL: new}}, "spec": {"taints": on_machine(new)}}
            fleet.edit("Machine", "a", change)
            as_stock(new)
            wait_for(lambda: management_proxy.requests("get", "machines") or len(watch.events) > 1)
        fleet.label("Machine", "a", {RACK: "r1"})
        fleet.wait_for_labels("a", {RACK: "r1"})
        manager.wait_until_idle()
    versions = {(labels_of(n).get(POOL), *taints_of(n).values()) for _, n in watch.events}
    assert versions == {("b", "b") if new else (None,)}

    # What someone else does to a key that stock Cluster API lists is still put back.
    fleet.label("Machine", "a", {POOL: "c"})
    fleet.wait_for_labels("a", {POOL: "c"})
    as_stock("c")
    fleet.label_node("a", {POOL: "drift"})
    fleet.wait_for_labels("a", {POOL: "c"})


def test_reads_that_hang_hold_no_worker_and_no_other_change(fleet, management_proxy, launch):
    names = [f"n{number}" for number in range(17)]
    fleet.each(lambda name: fleet.add_pair(name, {POOL: "gpu", RACK: "r1"}), names)
    manager = launch(management_proxy.kubeconfig, "--workers=2")
    wait_for_values(fleet, RACK, dict.fromkeys(names, "r1"))

    with management_proxy.hold(when=is_get) as hung:
        fleet.each(lambda name: fleet.label("Machine", name, {RACK: None}), names[1:])
        wait_for(lambda: hung.waiting and len(manager.logged(reason="Unconfirmed")) == 16)
        # The second Node is itself waiting to lose a label.
        for name in names[:2]:
            fleet.label_node(name, {POOL: "drift"})
            fleet.wait_for_labels(name, {POOL: "gpu", RACK: "r1"})
        fleet.label("Machine", names[2], {POOL: "cpu"})
        fleet.wait_for_labels(names[2], {POOL: "cpu", RACK: "r1"})
        assert manager.metric("controller_runtime_reconcile_timeouts_total") == 0
    wait_for_values(fleet, RACK, {names[0]: "r1"})


@contextmanager
def edited_all_the_time(change):
    stop = threading.Event()

    def loop():
        for number in count():
            change(str(number))
            if stop.wait(0.05):
                return

    editor = threading.Thread(target=loop)
    editor.start()
    try:
        yield
    finally:
        stop.set()
        editor.join()


@pytest.mark.parametrize("busy", ["another namespace", "the same Nodes", "the Cluster"])
def test_an_object_that_is_edited_all_the_time_delays_no_removal(
    fleet, management_proxy, launch, busy
):
    names = ["a", "b", "c"]
    fleet.each(fleet.add_pair, names)
    fleet.apply_policy("team", labels={TEAM: "ml", ZONE: "east"})
    Fleet(fleet.management, fleet.workload, namespace="other").create_namespaces()
    change = {
        "another namespace": lambda value: fleet.apply_policy(
            "busy", "other", labels={RACK: value}
        ),
        "the same Nodes": lambda value: fleet.apply_policy("busy", labels={RACK: value}),
        "the Cluster": lambda value: fleet.label("Cluster", "orchard", {"busy": value}),
    }[busy]
    launch(management_proxy.kubeconfig)
    fleet.wait_for_policy("team")
    # Each read takes so long that the busy object has always changed by the time that it ends.
    with management_proxy.delay(0.3, when=is_get), edited_all_the_time(change):
        edit(fleet, "team", labels={ZONE: None})
        wait_for_values(fleet, ZONE, {})


def test_a_label_that_no_machine_can_give_goes_without_reading_one(fleet, management_proxy, launch):
    fleet.add_pair("a")
    fleet.apply_policy("team", labels={TEAM: "ml", ZONE: "east"})
    launch(management_proxy.kubeconfig)
    fleet.wait_for_policy("team")
    with fleet.counting_writes() as writes:
        edit(fleet, "team", labels={TEAM: "db", ZONE: None})
        fleet.wait_for_labels("a", {TEAM: "db", ZONE: None})
    assert (len(writes), management_proxy.requests("get", "machines")) == (1, [])


def test_a_read_that_fails_is_not_called_a_refused_write(fleet, management_proxy, launch):
    fleet.add_pair("a", {"pool": "gpu"})
    fleet.apply_policy("team", machineSelector=match(pool="gpu"), labels={TEAM: "ml"})
    manager = launch(management_proxy.kubeconfig)
    fleet.wait_for_policy("team")
    with management_proxy.answer(500, "get", "machines"), fleet.no_writes():
        fleet.label("Machine", "a", {"pool": "cpu"})
        wait_for(lambda: "HTTP 500" in message(fleet.policy("team")["status"]))
        assert message(fleet.wait_for_policy("team", "Progressing")) == (
            "1 Node to go; a change waits for a live read, but reading machines.cluster.x-k8s.io "
            "fails with HTTP 500 on orchard/a"
        )
        assert manager.metric("capi_sync_nodes_out_of_sync") == 1
    fleet.wait_for_labels("a", {TEAM: None})
    assert not manager.logged(reason="WriteFailed")


def test_a_cluster_that_goes_with_a_write_in_flight_leaves_no_metric(fleet, run, proxy):
    fleet.add_pair("a", {POOL: "gpu"})
    with proxy.hold("patch", "nodes") as held:
        manager = run("--gc", "--features")
        wait_for(lambda: held.waiting)
        fleet.delete("Cluster", "orchard")
        manager.wait_for_log("cluster is no longer served")
    wait_for(lambda: manager.metric("controller_runtime_active_workers") == 0)
    assert [each for each in manager.samples() if each.labels.get("cluster") == fleet.key] == []
