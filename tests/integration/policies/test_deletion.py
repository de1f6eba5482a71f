"""Deleting a policy removes its keys. Nothing else that goes missing does."""

import pytest

from capi_sync.api.policy import FINALIZER
from capi_sync.api.policy_crd import policy_crd
from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    from_field,
    lose,
    match,
    source,
    taint,
    values,
    wait_for_message,
    wait_until_gone,
)
from tests.support.fleet import POOL, Fleet
from tests.support.waiting import wait_for

CRD = "CustomResourceDefinition"
MOVE = "clusterctl.cluster.x-k8s.io/delete-for-move"


def test_delete_removes_and_orphan_leaves_even_if_the_manager_was_down(fleet, run):
    fleet.add_pair("a", {"pool": "gpu", POOL: "1"})
    fleet.apply_policy(
        "delete", machineSelector=match(pool="gpu"), labels={GPU: "1"}, taints=[taint("gone")]
    )
    fleet.apply_policy(
        "orphan", deletionPolicy="Orphan", labels={TIER: "1"}, taints=[taint("stays")]
    )
    manager = run()
    fleet.wait_for_labels("a", {GPU: "1", TIER: "1"})
    manager.stop()
    fleet.label("Machine", "a", {"pool": None})
    for name in ("delete", "orphan"):
        fleet.delete(KIND, name)
        assert fleet.policy(name)["metadata"]["finalizers"] == [FINALIZER]

    run()
    for name in ("delete", "orphan"):
        wait_until_gone(fleet, name)
    assert fleet.taints("a") == {"stays:NoSchedule": "v"}
    assert fleet.ledger("a") == {"Machine/fleet/a": {"labels": [POOL]}}
    # The orphaned label outlives the last key that is applied.
    fleet.label("Machine", "a", {POOL: None})
    fleet.wait_for_labels("a", {POOL: None, GPU: None, TIER: "1"})


def test_the_finalizer_waits_for_an_unreachable_cluster_until_it_is_being_deleted(
    fleet, other_workload, run
):
    far = Fleet(fleet.management, other_workload, name="far").create()
    far.edit("Cluster", "far", {"metadata": {"finalizers": ["example.com/hold"]}})
    fleet.add_pair("a")
    far.add_pair("b")
    fleet.apply_policy("gpu", labels={GPU: "true"})
    run()
    far.wait_for_labels("b", {GPU: "true"})
    far.set_kubeconfig("not a kubeconfig")
    fleet.wait_for_policy("gpu", "Unreachable")

    fleet.delete(KIND, "gpu")
    fleet.wait_for_labels("a", {GPU: None})
    wait_for_message(fleet, "gpu", "cannot reach fleet/far", "Unreachable")
    far.delete("Cluster", "far")
    wait_until_gone(fleet, "gpu")
    assert values(far, GPU) == {"b": "true"}


@pytest.mark.parametrize("going", ["namespace", "crd"])
def test_uninstalling_orphans_the_keys(fleet, proxy, run, going):
    api = fleet.management.api
    fleet.add_pair("a")
    fleet.add_pair("refusing")
    fleet.apply_policy("gpu", labels={GPU: "true"}, taints=[taint("t")])
    run()
    fleet.wait_for_policy("gpu")
    proxy.answer(403, "patch", "nodes", name="refusing")
    if going == "namespace":
        # No namespace controller runs here, so the test plays its part.
        api.delete("Namespace", "fleet")
        fleet.delete(KIND, "gpu")
        wait_until_gone(fleet, "gpu")
    else:
        name = policy_crd()["metadata"]["name"]
        api.delete(CRD, name)
        try:
            wait_for(lambda: name not in [crd["metadata"]["name"] for crd in api.list(CRD)])
        finally:
            fleet.management.install_crds(policy_crd())
    assert values(fleet, GPU) == {"a": "true", "refusing": "true"}
    assert (fleet.taints("a"), fleet.annotations("a")) == ({"t:NoSchedule": "v"}, {})


def test_clusterctl_move_writes_nothing_and_the_new_objects_adopt_the_keys(
    fleet, run, planes, launch
):
    spec = {"machineSelector": match(pool="gpu"), "labels": {GPU: "true"}, "taints": [taint("t")]}
    fleet.add_pair("a", {"pool": "gpu"})
    fleet.apply_policy("stripped", **spec)
    fleet.apply_policy("guarded", labels={TIER: "1"})
    manager = run()
    fleet.wait_for_labels("a", {GPU: "true", TIER: "1"})
    manager.wait_until_idle()
    seen = manager.reconciles()
    with fleet.no_writes():
        fleet.edit("Cluster", "orchard", {"spec": {"paused": True}})
        manager.wait_until_idle(after=seen)
        fleet.annotate(KIND, "guarded", {MOVE: ""})
        fleet.edit(KIND, "stripped", {"metadata": {"annotations": {MOVE: ""}, "finalizers": None}})
        fleet.delete("Machine", "a")
        for name in ("stripped", "guarded"):
            fleet.delete(KIND, name)
            wait_until_gone(fleet, name)

        target = Fleet(planes.management("v1beta1"), fleet.workload, "v1beta1").create()
        target.edit("Cluster", "orchard", {"spec": {"paused": True}})
        launch(target.management.kubeconfig)
        target.apply_policy("stripped", **spec)
        target.apply_policy("guarded", labels={TIER: "1"})
        target.add_machine("a", {"pool": "gpu"})
        target.edit("Cluster", "orchard", {"spec": {"paused": False}})
        wait_for_message(target, "stripped", "on 1 Node", "Synced")
        target.wait_for_policy("guarded")
    target.delete(KIND, "guarded")
    target.wait_for_labels("a", {GPU: "true", TIER: None})


def test_a_policy_that_is_missing_after_a_restore_leaves_its_keys(fleet, run):
    fleet.add_pair("a")
    fleet.apply_policy("lost", priority=1, labels={GPU: "1", TIER: "1"}, taints=[taint("t")])
    fleet.apply_policy("loser", labels={GPU: "2"})
    manager = run()
    fleet.wait_for_labels("a", {GPU: "1"})
    manager.stop()
    lose(fleet, "lost")
    with fleet.no_writes():
        run().wait_for_log(reason="Stale", source=source("lost"))
        wait_for_message(fleet, "loser", "which is gone", "Conflict")

    # Back with another selector, it finds its keys on a Node that it does not match.
    fleet.apply_policy("lost", clusterSelector=match(no="match"))
    fleet.wait_for_labels("a", {GPU: "2", TIER: None})
    fleet.wait_for_taints("a", {})


def test_a_node_keeps_the_keys_of_a_vanished_machine_while_the_policy_lives(fleet, run):
    fleet.add_deployment("pickers", {"p.io/rack": "r1", "p.io/both": "template"})
    labels = {"pool": "gpu", "p.io/both": "machine"}
    fleet.add_pair("a", labels, deployment="pickers", failureDomain="z1")
    fleet.label("Cluster", "orchard", {"p.io/both": "cluster"})
    policies = {
        "select": {"machineSelector": match(pool="gpu"), "labels": {GPU: "1"}, "priority": 1},
        "read": {"labelsFrom": [from_field(ZONE, "Machine", "spec.failureDomain")]},
        "copy": {
            "propagate": {
                "labelPrefixes": ["p.io/"],
                "from": ["Machine", "MachineDeployment", "Cluster"],
            }
        },
    }
    for name, spec in policies.items():
        fleet.apply_policy(name, **spec)
    fleet.apply_policy("loser", labels={GPU: "2"})
    manager = run()
    wanted = {GPU: "1", ZONE: "z1", "p.io/rack": "r1", "p.io/both": "machine"}
    fleet.wait_for_labels("a", wanted)
    with fleet.no_writes():
        fleet.delete("MachineDeployment", "pickers")
        manager.wait_for_log(reason="Stale", source=source("copy"))
        fleet.delete("Machine", "a")
        manager.wait_for_log(reason="Stale", source=source("select"))
        manager.stop()
        run().wait_until_idle()

    for name in policies:
        fleet.delete(KIND, name)
    fleet.wait_for_labels("a", dict.fromkeys(wanted) | {GPU: "2"})
