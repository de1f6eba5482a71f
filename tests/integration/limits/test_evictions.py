"""A NoExecute taint and PodDisruptionBudgets, against the real Eviction API."""

import threading
from contextlib import contextmanager, suppress

import pytest

from envtest import ApiError
from tests.integration.limits.steps import (
    BUILT_IN,
    set_ready,
    wait_for_change,
    wait_for_why,
    wait_until_calm,
)
from tests.integration.policies.steps import match, message
from tests.support.fleet import SYSTEM, wait_until_equal
from tests.support.pods import a_disruption_budget, a_pod, a_workload
from tests.support.waiting import wait_for

EVICTING, WANTED = {"capi-sync.io/evicting:NoSchedule": ""}, {"example.com/t:NoExecute": ""}
SPEC = {
    "machineSelector": match(role="old"),
    "taints": [{"key": "example.com/t", "effect": "NoExecute"}],
}
DB = {"matchLabels": {"app": "db"}}


def allow(fleet, disruptions):
    """Do the disruption controller's part."""
    status = {"observedGeneration": 1, "disruptionsAllowed": disruptions, "expectedPods": 1}
    status |= {"currentHealthy": 1, "desiredHealthy": 1}
    fleet.workload.api.patch(
        "PodDisruptionBudget", "db", {"status": status}, "default", subresource="status"
    )


def pods(fleet):
    return {each["metadata"]["name"] for each in fleet.workload.api.list("Pod")}


@pytest.fixture
def guarded(fleet):
    """Node a has a Pod that may not be evicted, and one that nothing protects."""
    api = fleet.workload.api
    for name in "abc":
        fleet.add_pair(name, {"role": "old" if name == "a" else "new"})
        fleet.edit_node(name, {"spec": {"taints": None}})
    for name in ("db", "web"):
        pod = a_pod(name, "a", terminationGracePeriodSeconds=0)
        pod["metadata"]["labels"] = {"app": name}
        api.create(pod)
    set_ready(fleet, "Pod", ["db", "web"])
    api.create(a_disruption_budget("db", DB, minAvailable=1))
    allow(fleet, 0)
    return fleet


def test_the_taint_waits_for_evictions_and_ours_never_outlasts_its_reason(guarded, run, cli):
    fleet = guarded
    fleet.apply_budget(
        BUILT_IN, SYSTEM, allNamespaces=True, maxDisruptedNodes=9, healthTimeout="2s"
    )
    manager = run()
    fleet.apply_policy("t", **SPEC)
    wait_for_why(fleet, "PodDisruptionBudget default/db allows no eviction")
    name = wait_for_change(fleet, "Held")["metadata"]["name"]
    assert "default/db" in message(fleet.wait_for_policy("t", "Unhealthy"))
    assert (fleet.taints("a"), pods(fleet)) == (EVICTING, {"db", "web"})

    # It is reverted while no manager runs.
    manager.stop()
    fleet.apply_policy("t", **SPEC | {"taints": []}, labels={"example.com/a": "1"})
    manager = run()
    fleet.wait_for_taints("a", {})
    wait_until_calm(fleet)

    fleet.apply_policy("t", **SPEC)
    name = wait_for_change(fleet, "Held")["metadata"]["name"]
    allow(fleet, 1)
    cli("approve", name, "--yes")
    fleet.wait_for_taints("a", WANTED)
    assert pods(fleet) == {"web"}
    fleet.wait_for_policy("t")


def test_a_change_that_is_undone_behind_the_managers_back_is_withdrawn(guarded, run, cli):
    fleet, manager = guarded, run()
    fleet.apply_policy("t", **SPEC | {"taints": []})
    wait_for(lambda: "letThrough" in fleet.policy("t").get("status", ()))
    fleet.apply_policy("t", **SPEC)
    name = wait_for_why(fleet, "allows no eviction")["metadata"]["name"]
    manager.stop()
    cli("undo", name, "--yes")
    run()
    wait_for_change(fleet, "Withdrawn", nodes="0/1")


def test_prune_lifts_our_taint_and_now_skips_the_evictions(guarded, run, cli):
    fleet = guarded
    manager = run()
    fleet.apply_policy("t", **SPEC)
    fleet.wait_for_taints("a", EVICTING)
    name = wait_for_why(fleet, "allows no eviction")["metadata"]["name"]
    assert "skips its stages, batches and evictions" in cli("approve", name, "--now", code=1).stdout
    manager.stop()
    cli("prune", "--yes")
    assert fleet.taints("a") == {}

    fleet.apply_budget(BUILT_IN, SYSTEM, allNamespaces=True, maxDisruptedNodes=9)
    run()
    name = wait_for_why(fleet, "allows no eviction")["metadata"]["name"]
    cli("approve", name, "--now", "--yes")
    fleet.wait_for_taints("a", WANTED)
    assert pods(fleet) == {"db", "web"}


def test_a_missing_right_is_named_and_a_node_that_is_down_does_not_wait(guarded, run, grant):
    fleet, kinds = guarded, ["pods", "daemonsets", "deployments", "replicasets", "statefulsets"]
    grant(
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["*"]},
        {"apiGroups": ["*"], "resources": [*kinds, "jobs", "cronjobs"], "verbs": ["list"]},
        {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]},
    )
    allow(fleet, 1)
    run("--allow-keys=out-of-service")
    fleet.apply_policy("t", **SPEC)
    right = "its kubeconfig may not create pods/eviction"
    wait_for_why(fleet, right)
    wait_for(lambda: right in message(fleet.policy("t")["status"]))
    wait_for(lambda: right in message(fleet.budget(BUILT_IN, SYSTEM)["status"]))

    key = "node.kubernetes.io/out-of-service"
    fleet.apply_policy("t", **SPEC | {"taints": [{"key": key, "effect": "NoExecute"}]})
    fleet.wait_for_taints("a", {f"{key}:NoExecute": ""})
    assert pods(fleet) == {"db", "web"}


@pytest.fixture
def grant(fleet):
    def grant(*rules):
        rbac, api = {"apiVersion": "rbac.authorization.k8s.io/v1"}, fleet.workload.api
        named = rbac | {"metadata": {"name": "narrow"}}
        api.create(named | {"kind": "ClusterRole", "rules": list(rules)})
        api.create(
            named
            | {"kind": "ClusterRoleBinding", "subjects": [{"kind": "User", "name": "narrow"}]}
            | {"roleRef": {"kind": "ClusterRole", "name": "narrow"}}
        )
        fleet.set_kubeconfig(fleet.workload.add_user("narrow").read_text())

    return grant


@contextmanager
def kubelets(fleet):
    """Start each Pod that has a Node, and keep the Nodes alive."""
    ended = threading.Event()

    def work():
        while not ended.wait(0.2):
            for pod in fleet.workload.api.list("Pod"):
                if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    with suppress(ApiError):
                        set_ready(fleet, "Pod", [pod["metadata"]["name"]])

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@pytest.mark.heavy
def test_the_real_controllers_keep_all_but_one_replica_ready(fleet, run, cli):
    """The disruption controller, the taint controller and the scheduler are Kubernetes' own."""
    api = fleet.workload.api

    def add_node(name, role):
        fleet.add_node(
            name, {"kubernetes.io/hostname": name}, status={"allocatable": {"pods": "9"}}
        )
        fleet.edit_node(name, {"spec": {"taints": None}})
        set_ready(fleet, "Node", [name])
        fleet.add_machine(name, {"role": role})

    def ready():
        return api.get("Deployment", "db", "default")["status"].get("readyReplicas", 0)

    for name in "abc":
        add_node(name, "old")
    fleet.workload.start_scheduler()
    fleet.workload.start_controller_manager()
    fleet.apply_budget(BUILT_IN, SYSTEM, allNamespaces=True, batchSize=3, healthTimeout="8s")
    api.create(a_workload("Deployment", "db", replicas=3, terminationGracePeriodSeconds=0))
    api.create(a_workload("Deployment", "web", replicas=1, terminationGracePeriodSeconds=0))
    api.create(a_disruption_budget("db", DB, minAvailable=2))
    run()
    with kubelets(fleet):
        wait_until_equal(ready, 3)
        with api.watch("Deployment", "default") as watch:
            # With no other Node, the first replacement stays Pending, and nothing more is evicted.
            fleet.apply_policy("t", **SPEC)
            record = wait_for_change(fleet, "Held")
            assert "PodDisruptionBudget default/db" in record["status"]["why"]
            assert ready() == 2

            add_node("new", "new")
            cli("approve", "--yes")
            for name in "abc":
                fleet.wait_for_taints(name, WANTED)
            wait_until_equal(lambda: {e["spec"].get("nodeName") for e in api.list("Pod")}, {"new"})
            wait_until_equal(ready, 3)
    seen = [each["status"] for _, each in watch.events if each["metadata"]["name"] == "db"]
    assert min(each.get("readyReplicas", 0) for each in seen) == 2
