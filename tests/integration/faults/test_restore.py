"""etcd is restored from a backup while capi-sync runs, so resourceVersions go back."""

import pytest

from envtest import EnvtestError
from tests.support.fleet import GATE, POOL, RACK, taints_of
from tests.support.nfd import NAMESPACE, PREFIX, a_node_feature, nfd_crds
from tests.support.waiting import wait_for

TEAM = "example.com/team"


def version(plane):
    return int(plane.api.request("GET", "/api/v1/nodes?limit=1")["metadata"]["resourceVersion"])


def write_until(plane, wanted):
    metadata = {"name": "filler", "namespace": "default"}
    while (now := version(plane)) < wanted:
        for number in range(now, wanted):
            filler = {"metadata": metadata, "data": {"number": str(number)}}
            plane.api.apply({"apiVersion": "v1", "kind": "ConfigMap", **filler})


@pytest.mark.heavy
def test_a_leader_and_a_standby_see_a_restored_management_cluster(fleet, launch):
    fleet.add_pair("a", {POOL: "backed-up"})
    fleet.apply_policy("team", labels={TEAM: "backed-up"})
    # The Lease must outlast the restore, or the leader would merely exit.
    patient = "--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=100s"
    leader = launch(fleet.management.kubeconfig, "--leader-elect", *patient)
    fleet.wait_for_policy("team")
    standby = launch(fleet.management.kubeconfig, "--leader-elect", *patient)
    standby.wait_for_log("waiting to lead")

    backup = fleet.management.backup()
    write_until(fleet.management, version(fleet.management) + 600)
    fleet.label("Machine", "a", {POOL: "lost"})
    fleet.apply_policy("team", labels={TEAM: "lost"})
    fleet.wait_for_labels("a", {POOL: "lost", TEAM: "lost"})
    fleet.management.restore(backup)

    # The policy gets the generation that the lost edit had, with another spec.
    fleet.apply_policy("team", labels={TEAM: "edited"})
    fleet.add_node("b", taints=[GATE])
    fleet.add_machine("b", {POOL: "joined"})
    fleet.wait_for_labels("a", {POOL: "backed-up", TEAM: "edited"})
    fleet.wait_for_labels("b", {POOL: "joined", TEAM: "edited"})
    fleet.wait_for_taints("b", {})

    leader.stop()
    fleet.label("Machine", "a", {POOL: "standby"})
    fleet.wait_for_labels("a", {POOL: "standby", TEAM: "edited"})


def test_a_restored_workload_cluster_is_seen_even_once_its_version_has_caught_up(
    fleet, launch, proxy
):
    workload = fleet.workload
    for crd in nfd_crds():
        workload.api.create(crd)
    workload.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    fleet.add_pair("a", {POOL: "gpu"})
    wait_for(lambda: workload.api.create(a_node_feature("a", labels={"disk": "old"})))
    backup = workload.backup()
    launch(fleet.management.kubeconfig, "--features")
    workload.api.patch("NodeFeature", "a", {"spec": {"labels": {"disk": "lost"}}}, NAMESPACE)
    fleet.wait_for_labels("a", {POOL: "gpu", f"{PREFIX}disk": "lost"})
    write_until(workload, version(workload) + 50)
    fleet.label_node("a", {POOL: None})
    fleet.wait_for_labels("a", {POOL: "gpu"})

    seen = version(workload)
    with proxy.outage():
        workload.restore(backup)
        assert version(workload) < seen
        assert POOL not in fleet.labels("a")
        write_until(workload, seen + 1)
    fleet.wait_for_labels("a", {POOL: "gpu", f"{PREFIX}disk": "old"})


@pytest.mark.heavy
def test_no_node_is_decided_from_a_restored_cache_and_one_that_is_not(
    fleet, launch, management_proxy
):
    fleet.add_pair("a", {POOL: "web"})
    manager = launch(management_proxy.kubeconfig)
    backup = fleet.management.backup()
    evict = {"key": TEAM, "effect": "NoExecute"}
    fleet.apply_policy("lost", machineSelector={"matchLabels": {POOL: "db"}}, taints=[evict])
    fleet.wait_for_policy("lost")

    with fleet.workload.api.watch("Node") as watch:
        with management_proxy.outage():
            fleet.management.restore(backup)
            fleet.add_pair("b", {POOL: "db"})
            slow = management_proxy.hold("list", "nodelabelpolicies")
        wait_for(lambda: slow.waiting)
        # The new Machine has been listed, and its Node has been looked at.
        reconciles = manager.reconciles()
        wait_for(lambda: management_proxy.open_watches("machines"))
        fleet.label("Machine", "b", {RACK: "r1"})
        manager.wait_until_idle(after=reconciles)
        slow.lift()
        fleet.wait_for_labels("b", {POOL: "db", RACK: "r1"})
    assert not any(taints_of(node) for _, node in watch.events)


def test_only_a_backup_of_the_same_environment_is_restored(workload, other_workload, tmp_path):
    for path in (tmp_path, other_workload.backup()):
        with pytest.raises(EnvtestError, match="no backup of this Environment"):
            workload.restore(path)
