"""`--local-cluster`: policies for the cluster that the manager is pointed at."""

from capi_sync.api.policy_crd import policy_crd
from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    counts,
    from_field,
    match,
    source,
    values,
    wait_for_values,
    wait_until_gone,
)
from tests.support.fleet import GATE, SYSTEM, Fleet


def test_policies_work_on_a_cluster_without_cluster_api(workload, launch):
    # Not `install_crds`, so that the next test finds this plane without it.
    workload.api.create(policy_crd())
    workload.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
    workload.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plain = Fleet(workload, workload, name="local", namespace=SYSTEM)
    plain.add_node("a", {"disk": "ssd"}, taints=[GATE])
    plain.add_node("b")
    name = from_field(ZONE, "Cluster", "metadata.name")
    plain.apply_policy("ssd", nodeSelector=match(disk="ssd"), labels={GPU: "1"}, labelsFrom=[name])
    plain.apply_policy("team", "default", labels={TIER: "1"})
    launch(workload.kubeconfig, "--local-cluster")
    assert counts(plain.wait_for_policy("ssd")) == (1, 1, 0)
    assert plain.labels("a") == {"disk": "ssd", GPU: "1", ZONE: "local"}
    plain.wait_for_taints("a", {})
    assert counts(plain.wait_for_policy("team", namespace="default")) == (0, 0, 0)

    plain.delete(KIND, "ssd")
    wait_until_gone(plain, "ssd")
    assert values(plain, GPU) == {}


def test_a_cluster_that_is_the_local_one_is_served_in_its_place(management, launch):
    twin = Fleet(management, management).create(labels={"env": "prod"})
    twin.edit("Cluster", "orchard", {"metadata": {"finalizers": ["example.com/hold"]}})
    twin.add_pair("a")
    twin.add_node("no-machine")
    wide = {"namespace": SYSTEM, "allNamespaces": True}
    twin.apply_policy("team", labels={GPU: "1"})
    twin.apply_policy("prod", clusterSelector=match(env="prod"), labels={TIER: "1"}, **wide)
    twin.apply_policy("name", labelsFrom=[from_field(ZONE, "Cluster", "metadata.name")], **wide)
    manager = launch(management.kubeconfig, "--local-cluster")
    assert counts(twin.wait_for_policy("name", namespace=SYSTEM)) == (2, 2, 0)
    for key, value in {GPU: "1", TIER: "1", ZONE: "orchard"}.items():
        wait_for_values(twin, key, {"a": value, "no-machine": value})
    assert manager.logged(cluster=f"{SYSTEM}/local") == []

    # Once the Cluster is gone, the local cluster is served and leaves what came from it.
    with twin.no_writes():
        twin.delete("Cluster", "orchard")
        manager.wait_for_log("cluster is no longer served")
        twin.edit("Cluster", "orchard", {"metadata": {"finalizers": None}})
        for node in ("a", "no-machine"):
            for policy in (source("team"), source("prod", SYSTEM), source("name", SYSTEM)):
                manager.wait_for_log(reason="Stale", node=node, source=policy)
        manager.wait_until_idle()
