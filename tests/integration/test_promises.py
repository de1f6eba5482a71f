"""The product's promises, for Machines and their templates."""

import pytest

from capi_sync.api.stand_ins import cluster_api_crds
from tests.support.fleet import POOL, RACK, Fleet, labels_of, wait_until_equal
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

DEDICATED = {"key": "example.com/dedicated", "effect": "NoSchedule", "propagation": "Always"}


@pytest.mark.parametrize("fleet", ["v1beta2", heavy("v1beta1")], indirect=True)
def test_a_vanished_machine_leaves_its_node_as_it_is(fleet, run):
    fleet.add_deployment("pickers", {RACK: "r1"})
    taints = [DEDICATED] if fleet.capi == "v1beta2" else None
    fleet.add_pair("a", {POOL: "gpu"}, deployment="pickers", taints=taints)
    manager = run()
    fleet.wait_for_labels("a", {POOL: "gpu", RACK: "r1"})

    with fleet.no_writes():
        fleet.delete("Machine", "a")
        manager.wait_for_log(reason="Stale", source="Machine/fleet/a")
        manager.stop()
        manager = run()
        manager.wait_for_log(reason="Stale", source="MachineDeployment/fleet/pickers")

        # As after a restore: the same name under a new UID.
        seen = manager.reconciles()
        fleet.add_machine("a", {POOL: "gpu"}, deployment="pickers", taints=taints)
        manager.wait_until_idle(after=seen)

    fleet.label("Machine", "a", {POOL: None})
    fleet.wait_for_labels("a", {POOL: None, RACK: "r1"})


def test_a_vanished_deployments_keys_survive_other_changes(fleet, run):
    fleet.add_deployment("pickers", {RACK: "r1"})
    fleet.add_pair("a", {POOL: "gpu"}, deployment="pickers")
    manager = run()
    fleet.wait_for_labels("a", {RACK: "r1"})
    fleet.delete("MachineDeployment", "pickers")
    manager.wait_for_log(reason="Stale")

    fleet.label("Machine", "a", {POOL: "cpu"})
    fleet.wait_for_labels("a", {POOL: "cpu", RACK: "r1"})

    # A stale key is not repaired.
    fleet.label_node("a", {RACK: "theirs", POOL: "drift"})
    fleet.wait_for_labels("a", {POOL: "cpu", RACK: "theirs"})


def test_a_vanished_machine_does_not_promote_its_pools_value(fleet, run):
    fleet.add_pool("spot", {POOL: "template"}, nodes=["a"])
    fleet.add_pair("a", {POOL: "machine", "cluster.x-k8s.io/pool-name": "spot"})
    manager = run()
    fleet.wait_for_labels("a", {POOL: "machine"})
    with fleet.no_writes():
        fleet.delete("Machine", "a")
        manager.wait_for_log(reason="Conflict", source="MachinePool/fleet/spot")


def test_a_deleted_cluster_leaves_its_nodes_as_they_are(fleet, other_workload, run):
    grove = Fleet(fleet.management, other_workload, name="grove").create()
    fleet.add_pair("a", {POOL: "gpu"})
    grove.add_pair("b", {POOL: "gpu"})
    manager = run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    grove.wait_for_labels("b", {POOL: "gpu"})
    with fleet.no_writes():
        fleet.delete("Cluster", "orchard")
        manager.wait_for_log("cluster is no longer served")
        fleet.label("Machine", "a", {POOL: None})
        # One watch brings both edits in order, so the second proves that the first was seen.
        grove.label("Machine", "b", {POOL: None})
        grove.wait_for_labels("b", {POOL: None})
        manager.wait_until_idle()
        manager.stop()


@pytest.mark.parametrize("damage", ["{not json", "", '{"version":1,"sources":[]}', None])
def test_a_damaged_or_lost_ledger_removes_nothing(fleet, run, damage):
    fleet.add_pair("a", {POOL: "gpu", RACK: "r1"}, taints=[DEDICATED])
    manager = run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    manager.stop()
    fleet.annotate_node("a", {"capi-sync.io/applied": damage, "capi-sync.io/taints": damage})
    fleet.edit(
        "Machine",
        "a",
        {"metadata": {"labels": {POOL: "cpu", RACK: None}}, "spec": {"taints": None}},
    )

    run().wait_until_idle()
    fleet.wait_for_labels("a", {POOL: "cpu", RACK: "r1"})
    assert fleet.taints("a") == {"example.com/dedicated:NoSchedule": ""}
    assert fleet.ledger("a") == {
        "Machine/fleet/a": {"labels": [POOL]},
        "Unknown": {"labels": [RACK]},
    }
    if damage is not None:
        assert "capi-sync.io/" in fleet.wait_for_event("LedgerDamaged")["note"]


def test_a_later_releases_ledger_is_left_alone(fleet, run):
    fleet.add_node("a", annotations={"capi-sync.io/applied": '{"version":2}'})
    fleet.add_machine("a", {POOL: "gpu"})
    run()
    assert "Upgrade" in fleet.wait_for_event("LedgerTooNew")["note"]
    assert fleet.node_writes() == []


def test_an_unparsable_machine_leaves_its_node_and_delays_no_other(
    other_workload, workload, launch
):
    for crd in cluster_api_crds():
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
        # Without the optional MachinePool, too.
        if crd["spec"]["names"]["kind"] != "MachinePool":
            other_workload.api.create(crd)
    for kind in ("Cluster", "Machine", "MachineDeployment"):
        wait_for(lambda kind=kind: other_workload.api.list(kind) == [])
    fleet = Fleet(other_workload, workload).create()
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.add_pair("b", {POOL: "gpu"})
    manager = launch(other_workload.kubeconfig)
    fleet.wait_for_labels("a", {POOL: "gpu"})

    with fleet.no_writes("a"):
        fleet.edit("Machine", "a", {"metadata": {"labels": None}, "spec": {"taints": "oops"}})
        assert "spec.taints" in fleet.wait_for_event("Unparsable")["note"]
        manager.stop()
        launch(other_workload.kubeconfig).wait_until_idle()
        fleet.label("Machine", "b", {POOL: "cpu"})
        fleet.wait_for_labels("b", {POOL: "cpu"})

    fleet.edit("Machine", "a", {"spec": {"taints": None}})
    fleet.wait_for_labels("a", {POOL: None})


def test_other_writers_keys_stay_even_in_a_managed_domain(fleet, run):
    theirs = {RACK: "theirs", "node-role.kubernetes.io/edge": ""}
    fleet.add_node("a", theirs, {RACK: "note"}, taints=[{"key": "theirs", "effect": "NoExecute"}])
    fleet.add_machine("a", {POOL: "gpu"}, {POOL: "note"}, taints=[DEDICATED])
    run()
    fleet.wait_for_labels("a", {POOL: "gpu"})

    patch = {"metadata": {"labels": None, "annotations": None}, "spec": {"taints": None}}
    fleet.edit("Machine", "a", patch)
    fleet.wait_for_taints("a", {"theirs:NoExecute": ""})
    assert (fleet.labels("a"), fleet.annotations("a")) == (theirs, {RACK: "note"})


def test_a_restart_a_resync_and_a_heartbeat_cost_no_write(fleet, run):
    fleet.add_deployment("pickers", {RACK: "r1"}, {RACK: "note"})
    fleet.add_pair("a", {POOL: "gpu"}, deployment="pickers", taints=[DEDICATED])
    fleet.add_pair("b", {POOL: "gpu"}, deployment="pickers")
    fleet.add_node("no-machine")
    manager = run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    fleet.wait_for_labels("b", {POOL: "gpu"})
    manager.stop()
    assert sorted(write.name for write in fleet.node_writes()) == ["a", "a", "b"]

    with fleet.no_writes():
        manager = run("--sync-period=100ms")
        wait_for(lambda: manager.reconciles() >= 9)
        manager.stop()

        manager = run()
        manager.wait_until_idle(after=2)
        for name in ("a", "b"):
            beat = {"conditions": [{"type": "Ready", "status": "True"}]}
            fleet.edit_node(name, {"status": beat}, "kubelet", subresource="status")
        # The watch is ordered, so once this is reconciled the heartbeats have been seen.
        fleet.label_node("no-machine", {"marker": "1"})
        manager.wait_until_idle(after=3)
        assert manager.reconciles() == 4

    # The heartbeat's version was cached, so the next write is not refused as stale.
    fleet.label("Machine", "b", {POOL: "cpu"})
    fleet.wait_for_labels("b", {POOL: "cpu"})
    assert [write.code for write in fleet.node_writes()[3:]] == [200]


def test_a_bad_key_keeps_its_last_good_value_and_holds_back_no_other(fleet, run):
    fleet.add_deployment("pickers", {POOL: "good"})
    fleet.add_pair("a", deployment="pickers")
    run()
    fleet.wait_for_labels("a", {POOL: "good"})

    fleet.label_template("pickers", {POOL: "fd00::1", RACK: "r1", f"{RACK} x": "v"})
    fleet.wait_for_labels("a", {POOL: "good", RACK: "r1"})
    event = fleet.wait_for_event("InvalidValue")
    assert event["regarding"]["kind"] == "MachineDeployment"
    assert all(write.code == 200 for write in fleet.node_writes())


def test_an_annotation_that_does_not_fit_holds_back_no_other(fleet, run):
    fleet.add_node("a", annotations={"theirs": "x" * 200_000})
    fleet.add_machine("a", {POOL: "gpu"}, {RACK: "y" * 100_000, POOL: "small"})
    run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    assert {key: fleet.annotations("a").get(key) for key in (POOL, RACK)} == {
        POOL: "small",
        RACK: None,
    }
    assert "256 KiB" in fleet.wait_for_event("InvalidValue")["note"]


def test_a_node_that_refuses_writes_is_reported_and_retried_while_the_rest_go_on(fleet, run):
    def allow(names):
        rules = [
            {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"], "resourceNames": names},
        ]
        fleet.workload.api.apply({**rbac, "kind": "ClusterRole", "rules": rules})

    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "limited"}}
    allow(["b"])
    fleet.workload.kubectl(
        "create", "clusterrolebinding", "limited", "--clusterrole=limited", "--user=limited"
    )
    fleet.set_kubeconfig(fleet.workload.add_user("limited").read_text())
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.add_pair("b", {POOL: "gpu"})
    run("--workers=1")
    fleet.wait_for_labels("b", {POOL: "gpu"})
    assert "RBAC" in fleet.wait_for_event("WriteFailed")["note"]

    allow(["a", "b"])
    fleet.wait_for_labels("a", {POOL: "gpu"})


def test_drift_is_repaired(fleet, run):
    fleet.add_pair("a", {POOL: "gpu", RACK: "r1"}, annotations={RACK: "note"})
    run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    patch = {"metadata": {"labels": {POOL: "oops", RACK: None}, "annotations": {RACK: None}}}
    fleet.edit_node("a", patch)
    fleet.wait_for_labels("a", {POOL: "gpu", RACK: "r1"})
    assert fleet.annotations("a")[RACK] == "note"
    assert fleet.owners("a", POOL) == {("capi-sync", "Apply")}


def test_a_key_that_keeps_flipping_backs_off_and_the_others_sync(fleet, run):
    fleet.add_pair("a", {POOL: "gpu"})
    run()
    for _ in range(6):
        fleet.wait_for_labels("a", {POOL: "gpu"})
        fleet.label_node("a", {POOL: "theirs"}, manager="rival")
    assert "rival keeps changing it" in fleet.wait_for_event("Contested")["note"]

    with fleet.workload.api.watch("Node") as watch:
        fleet.label("Machine", "a", {RACK: "r1"})
        fleet.wait_for_labels("a", {RACK: "r1"})
    assert [labels_of(node)[POOL] for _, node in watch.events] == ["theirs"]

    fleet.label("Machine", "a", {POOL: "a-new-wish"})
    wait_until_equal(lambda: fleet.labels("a")[POOL], "a-new-wish")
