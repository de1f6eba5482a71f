"""A real API server calls the shipped configuration."""

import json

import pytest

from envtest import ApiError
from tests.support.fleet import SYSTEM, a_policy
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

LEVEL, TEAM = "PriorityLevelConfiguration", "example.com/team"


def exempt_shares(shares):
    return {"spec": {"exempt": {"nominalConcurrencyShares": shares}}}


def apply(plane, obj):
    return plane.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(obj), check=False)


def a_budget(name, namespace="fleet", **spec):
    return a_policy(name, namespace, maxDisruptedNodes=1, **spec) | {"kind": "NodeChangeBudget"}


def patch(plane, *args):
    *names, body = args
    return plane.kubectl("patch", *names, "--type=merge", "-p", json.dumps(body), check=False)


def test_harm_to_flow_control_is_denied_warned_of_or_audited(workload, serve):
    workload.api.patch(LEVEL, "exempt", exempt_shares(10000))
    server = serve(workload)
    server.wait_for_log("flow control guardrail violated", name="exempt", severity="error")
    assert server.metric("capi_sync_apf_violations", name="exempt") >= 1

    # Less bad is let through, and so is a repair.
    workload.api.patch(LEVEL, "exempt", exempt_shares(5000))
    workload.api.patch(LEVEL, "exempt", exempt_shares(0))
    wait_for(lambda: server.metric("capi_sync_apf_violations") == 0)

    with pytest.raises(ApiError) as denied:
        workload.api.patch(LEVEL, "exempt", exempt_shares(10000))
    assert denied.value.status == 403
    cause = denied.value.body["details"]["causes"][0]
    assert cause["field"] == "spec.exempt.nominalConcurrencyShares"
    assert "61" in cause["message"]

    warned = patch(workload, LEVEL, "exempt", exempt_shares(40))
    assert (warned.returncode, warned.stderr[:8]) == (0, "Warning:")
    for kind in (LEVEL, "FlowSchema"):
        assert "denied" in workload.kubectl("delete", kind, "catch-all", check=False).stderr
    assert server.metric("capi_sync_webhook_denials_total") == 3

    server.stop()
    serve(workload, "--apf-warn-only")
    warned = patch(workload, LEVEL, "exempt", exempt_shares(10000))
    assert (warned.returncode, warned.stderr[:8]) == (0, "Warning:")


def test_the_api_server_restarts_and_repairs_with_the_webhook_down(workload, serve):
    server = serve(workload)
    shares = {"spec": {"limited": {"nominalConcurrencyShares": 101}}}
    assert "Warning" in patch(workload, LEVEL, "workload-low", shares).stderr
    server.stop()
    with workload.outage():
        pass
    assert workload.api.request("GET", "/readyz") == "ok"
    assert workload.api.get(LEVEL, "workload-low")["spec"]["limited"] | {"limitResponse": {}} == {
        "nominalConcurrencyShares": 100,
        "lendablePercent": 90,
        "limitResponse": {},
    }


def test_policies_are_refused_or_warned_of(fleet, serve):
    plane, hostname = fleet.management, {"kubernetes.io/hostname": "x"}
    fleet.apply_policy("old", labels=hostname, mode="DryRun")
    fleet.apply_policy("first", labels={TEAM: "ml"}, machineSelector={"matchLabels": {"a": "1"}})
    serve(plane, "--allow-keys=^kubernetes.io/os$", command="run")

    refused = apply(plane, a_policy("host", labels=hostname)).stderr
    assert "spec.labels[kubernetes.io/hostname]" in refused
    assert "the kubelet owns this key" in refused
    assert apply(plane, a_policy("os", labels={"kubernetes.io/os": "x"})).returncode == 0
    everywhere = {"labels": {"x": "y"}, "allNamespaces": True}
    assert "denied" in apply(plane, a_policy("grab", **everywhere)).stderr
    assert apply(plane, a_policy("all", SYSTEM, **everywhere)).stderr == ""

    taints = [{"key": "x", "effect": "NoExecute"}]
    warned = apply(plane, a_policy("second", labels={TEAM: "web"}, taints=taints))
    assert warned.returncode == 0
    assert "NoExecute evicts" in warned.stderr
    assert f"overlaps policy fleet/first: where both match, that one wins label {TEAM}" in (
        warned.stderr
    )
    assert apply(plane, a_policy("trial", labels={TEAM: "x"}, mode="DryRun")).returncode == 0
    # A mistake that is stored already blocks no edit.
    edited = patch(plane, "nlp", "old", "-n", "fleet", {"spec": {"mode": "Paused"}})
    assert (edited.returncode, edited.stderr[:8]) == (0, "Warning:")


@pytest.mark.parametrize("fleet", ["v1beta2", heavy("v1beta1")], indirect=True)
def test_machines_are_warned_of_keys_that_will_not_arrive(fleet, serve):
    fleet.add_machine("a")
    fleet.add_deployment("pickers")
    serve(fleet.management)

    def label(kind, name, key):
        return fleet.management.kubectl("-n", "fleet", "label", kind, name, f"{key}=x").stderr

    assert "Did you mean node.cluster.x-k8s.io/" in label("machine", "a", "node.cluster.k8s.io/a")
    assert label("machine", "a", "node.cluster.x-k8s.io/a") == ""
    assert "never reaches a Node" in label(
        "machinedeployment", "pickers", "node-role.kubernetes.io/a"
    )


def test_with_the_webhook_down_a_policy_can_be_edited(fleet, serve):
    plane = fleet.management
    fleet.apply_policy("team", labels={TEAM: "ml"})
    fleet.edit("NodeLabelPolicy", "team", {"metadata": {"finalizers": ["capi-sync.io/node-keys"]}})
    serve(plane).stop()

    plane.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
    fleet.add_machine("a", {"any": "label"})
    fleet.add_deployment("pickers")
    plane.api.patch(LEVEL, "exempt", exempt_shares(1))
    for name in ("new", "team"):
        assert fleet.apply_policy(name, mode="Paused")["spec"]["mode"] == "Paused"
    fleet.delete("NodeLabelPolicy", "new")

    fleet.delete("NodeLabelPolicy", "team")
    fleet.edit("NodeLabelPolicy", "team", {"metadata": {"finalizers": None}})
    assert plane.api.list("NodeLabelPolicy") == []


def test_budgets_are_refused_or_warned_of(fleet, serve):
    plane = fleet.management
    plane.api.create(a_budget("old", allNamespaces=True))
    serve(plane)

    refused = apply(plane, a_budget("grab", allNamespaces=True)).stderr
    assert "denied" in refused
    assert f"spec.allNamespaces: allNamespaces is honoured only in {SYSTEM}" in refused
    assert apply(plane, a_budget("all", SYSTEM, allNamespaces=True)).stderr == ""
    warned = apply(plane, a_budget("slow", interval="2m"))
    assert (warned.returncode, "without batchSize" in warned.stderr) == (0, True)
    assert "denied" in apply(plane, a_budget("slow", allNamespaces=True)).stderr
    # A mistake that is stored already blocks no edit.
    edited = patch(plane, "ncb", "old", "-n", "fleet", {"spec": {"maxDisruptedNodes": 0}})
    assert (edited.returncode, edited.stderr[:8]) == (0, "Warning:")


def test_with_the_webhook_down_a_budget_can_be_edited(fleet, serve):
    plane, budget = fleet.management, ("ncb", "prod", "-n", "fleet")
    plane.api.create(a_budget("prod"))
    serve(plane).stop()

    for name in ("new", "prod"):
        assert apply(plane, a_budget(name, batchSize=1)).returncode == 0
    approval = {"metadata": {"annotations": {"capi-sync.io/approved-change": "3fa9c2d1-140"}}}
    assert patch(plane, *budget, approval).stderr == ""
    held = {"status": {"hold": {"nodes": 140}}}
    assert patch(plane, *budget, "--subresource=status", held).stderr == ""
    plane.kubectl("delete", *budget)
