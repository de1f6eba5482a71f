from datetime import datetime, timedelta

from envtest import Proxy
from tests.integration.gc.steps import (
    FEATURE,
    TOPOLOGY,
    add_feature,
    add_nodes,
    add_topology,
    documented_user,
    names,
    wait_for_names,
)
from tests.support.fleet import POOL, Fleet
from tests.support.nfd import nfd_crds
from tests.support.process import http_get
from tests.support.waiting import wait_for

DELETED, FAILURES = "capi_sync_gc_deleted_total", "capi_sync_gc_failures_total"
ABSENT = "the resource is not served, and is collected if it appears"


def test_alone_with_the_documented_permissions(plane, launch):
    add_nodes(plane, "alive", "leaves")
    for node in ("alive", "leaves", "left-earlier"):
        add_feature(plane, node)
        add_topology(plane, node)

    with Proxy(documented_user(plane)) as proxy:
        flags = "--gc-grace=2s", "--health-probe-bind-address=127.0.0.1:0"
        gc = launch(proxy.kubeconfig, *flags, command="gc")
        wait_for_names(plane, FEATURE, {"alive", "leaves"})
        assert "ok" in http_get(f"http://127.0.0.1:{gc.port('health probes')}/readyz")

        # While the Node watch lags, only the live read protects a new Node's object.
        with proxy.stall_watches("nodes"):
            add_nodes(plane, "new")
            add_feature(plane, "new")
            born = add_feature(plane, "recreated")["metadata"]["creationTimestamp"]
            wait_for(lambda: [r for r in proxy.requests("get") if r.name == "new" and r.done])
            deleted = gc.wait_for_log("deleted", object="default/recreated")["timestamp"]
        age = datetime.fromisoformat(deleted) - datetime.fromisoformat(born)
        assert age >= timedelta(seconds=2)

        plane.api.delete("Node", "leaves")
        wait_for_names(plane, FEATURE, {"alive", "new"})
        wait_for_names(plane, TOPOLOGY, {"alive"})

        # The last Nodes were seen to go, so the empty list does not hold their objects.
        plane.api.delete("Node", "alive")
        plane.api.delete("Node", "new")
        wait_for(lambda: gc.metric(DELETED, cluster="local", kind=FEATURE) == 5)
        assert gc.metric(FAILURES) == 0
        assert gc.logged(level="warning") + gc.logged(level="error") == []

        add_feature(plane, "restored")
        gc.wait_for_log("the cluster has no Nodes, so its objects stay until it has one")
        add_nodes(plane, "first")
        wait_for_names(plane, FEATURE, set())

        reads = proxy.requests("list") + proxy.requests("watch")
        assert all("PartialObjectMetadata" in each.headers["Accept"] for each in reads)
        assert len(proxy.requests("list")) == 3
        assert gc.stop() == 0


def test_a_crd_comes_and_goes(workload, launch):
    crd = next(each for each in nfd_crds() if each["spec"]["names"]["kind"] == TOPOLOGY)
    resource = crd["metadata"]["name"]
    add_nodes(workload, "alive")
    gc = launch(workload.kubeconfig, "--gc-grace=0", command="gc")
    gc.wait_for_log(ABSENT, resource=resource)

    workload.api.create(crd)
    wait_for(lambda: add_topology(workload, "gone"))
    gc.wait_for_log("deleted", kind=TOPOLOGY, node="gone")

    workload.api.delete("CustomResourceDefinition", resource)
    wait_for(lambda: len(gc.logged(ABSENT, resource=resource)) == 2)
    assert gc.metric(FAILURES) == 0
    assert gc.logged(level="warning") + gc.logged(level="error") == []


def test_in_a_fleet(management, plane, launch):
    fleet = Fleet(management, plane).create()
    fleet.add_pair("alive", {POOL: "a"})
    add_feature(plane, "gone")
    flags = "--gc", "--gc-grace=0", "--gc-interval=500ms"

    preview = launch(management.kubeconfig, *flags, "--dry-run")
    preview.wait_for_log("would delete", cluster=fleet.key, object="default/gone")
    preview.stop()

    with Proxy(plane.kubeconfig) as proxy:
        fleet.set_kubeconfig(proxy.kubeconfig.read_text())
        proxy.answer(403, "list", "noderesourcetopologies")
        proxy.hold("list", "csinodes")
        read = proxy.hold("get", "nodes", name="gone")
        manager = launch(
            management.kubeconfig, *flags, "--gc-resource=csinodes.storage.k8s.io=name"
        )

        # The Cluster is paused between the live read and the delete.
        with read:
            fleet.wait_for_labels("alive", {POOL: "a"})
            wait_for(lambda: read.waiting and proxy.open_watches("nodefeatures"))
            fleet.edit("Cluster", fleet.name, {"spec": {"paused": True}})
            wait_for(lambda: all(each.done for each in proxy.requests("list", "csinodes")))
        wait_for(lambda: manager.metric("controller_runtime_reconcile_total", controller="gc"))
        assert (names(plane, FEATURE), proxy.requests("delete")) == ({"gone"}, [])

        # A forbidden delete is left to the next sweep.
        proxy.answer(403, "delete", times=1)
        fleet.edit("Cluster", fleet.name, {"spec": {"paused": False}})
        wait_for(lambda: manager.metric(DELETED, cluster=fleet.key, kind=FEATURE) == 1)
        assert names(plane, FEATURE) == set()
        assert manager.metric(FAILURES, cluster=fleet.key, kind=FEATURE) == 1
        assert manager.metric(FAILURES, cluster=fleet.key, kind=TOPOLOGY) >= 1

        fleet.delete("Cluster", fleet.name)
        wait_for(lambda: manager.metric(DELETED) == 0)
        manager.stop()


def test_only_the_leader_collects_and_the_next_one_sweeps_what_it_missed(management, plane, launch):
    def replica(name):
        user = management.add_user(name, ["system:masters"])
        flags = "--gc", "--gc-grace=0", "--leader-elect", "--leader-elect-retry-period=200ms"
        return launch(user, *flags)

    fleet = Fleet(management, plane).create()
    for node in ("alive", "first", "second"):
        fleet.add_pair(node)
        add_feature(plane, node)
        add_topology(plane, node)
    with Proxy(plane.kubeconfig) as proxy:
        fleet.set_kubeconfig(proxy.kubeconfig.read_text())
        leader = replica("leader")
        leader.wait_for_log("leading")
        standby = replica("standby")
        standby.wait_for_log("waiting to lead")

        plane.api.delete("Node", "first")
        wait_for(lambda: len(leader.logged("deleted")) == 2)
        with proxy.stall_watches("nodes"):
            plane.api.delete("Node", "second")
            assert standby.logged("deleted") == []
            leader.stop()
            wait_for(lambda: len(standby.logged("deleted", node="second")) == 2)
        assert names(plane, FEATURE) == names(plane, TOPOLOGY) == {"alive"}
        assert len(proxy.requests("delete")) == 4
        assert standby.metric(FAILURES) == 0
        standby.stop()
