"""The manager and the commands under the narrowest roles that are shipped, judged by audit logs."""

import base64
import re
import subprocess

import pytest
import yaml

from charts.generate import MONITORING, render
from charts.tools import ROOT, run_tool, tool
from envtest import Environment
from tests.integration.limits.steps import BUILT_IN, set_ready, wait_for_change, wait_for_why
from tests.integration.policies.steps import match
from tests.support.commands import Commands
from tests.support.docs import section
from tests.support.fleet import SYSTEM, Fleet, a_policy
from tests.support.nfd import PREFIX, a_node_feature, nfd_crds
from tests.support.pods import a_disruption_budget, a_pod
from tests.support.sites import Processes, kubeconfig_with, scrape, token_of
from tests.support.waiting import wait_for

TEAM, ACCOUNT = "example.com/team", "capi-sync-workload"
OPT_IN, LEDGER = "capi-sync.io/autoscaler-hints", "capi-sync.io/autoscaler-hints-applied"


def narrow(fleet, *extras):
    """Put a kubeconfig with the shipped role beside the administrator's."""
    plane = fleet.workload
    for folder in ("", *extras):
        built = run_tool("kustomize", "build", f"api/workload-role/{folder}").stdout
        for each in yaml.safe_load_all(built):
            plane.api.apply(each)
    own = Fleet(fleet.management, plane, name=f"{fleet.name}-capi-sync")
    own.set_kubeconfig(kubeconfig_with(plane, token_of(plane, "kube-system", ACCOUNT)))


def assert_nothing_refused(plane):
    """Return what was asked."""
    ours = [each for each in plane.audit_log() if each.user_agent.startswith("capi-sync")]
    assert {each.user for each in ours} == {f"system:serviceaccount:kube-system:{ACCOUNT}"}
    assert not [each for each in ours if each.code == 403]
    return {(each.verb, each.resource, each.subresource) for each in ours}


def test_a_held_change_with_an_eviction_from_install_to_prune(processes, workload, tmp_path):
    site, api = processes, workload.api
    fleet = Fleet(site.plane, workload).create()
    Fleet(site.plane, workload, namespace="second").create_namespaces()
    narrow(fleet)
    for name in "abc":
        fleet.add_pair(name, {"role": "new" if name == "c" else "old"})
        fleet.edit_node(name, {"spec": {"taints": None}})
    for name in "ab":
        pod = a_pod(f"db-{name}", name, terminationGracePeriodSeconds=0)
        pod["metadata"]["labels"] = {"app": "db"}
        api.create(pod)
    set_ready(fleet, "Pod", ["db-a", "db-b"])
    set_ready(fleet, "Node", "abc")
    api.create(a_disruption_budget("db", {"matchLabels": {"app": "db"}}, minAvailable=1))
    fleet.add_deployment("asks")
    fleet.annotate("MachineDeployment", "asks", {OPT_IN: "true", LEDGER: "{}"})

    values = {"rbac": {"namespaces": ["fleet", "second"]}, "hints": {"enabled": False}}
    site.release("install", values)
    pace = {"maxDisruptedNodes": 1, "batchSize": 1, "interval": "1s"}
    fleet.apply_budget(BUILT_IN, SYSTEM, allNamespaces=True, **pace)
    site.start("capi-sync")
    site.route_webhooks()
    cli = Commands(site.plane.kubeconfig)
    for resource in ("secrets", "configmaps"):
        assert not site.may("capi-sync", "list", resource)
        assert site.may("capi-sync", "list", resource, "second")
    for resource in ("machinedeployments", "machinepools"):
        assert not site.may("capi-sync", "patch", f"{resource}.cluster.x-k8s.io", "fleet")
    assert "hints.enabled=false" in fleet.wait_for_event("HintsNotWritten")["note"]

    taint = {"key": "example.com/t", "effect": "NoExecute"}
    fleet.apply_policy("t", machineSelector=match(role="old"), labels={TEAM: "ml"}, taints=[taint])
    change = wait_for_change(fleet, "Held")["metadata"]["name"]
    assert cli.json("plan", code=1)["impact"]
    for command in ("status", "keys", "nodes", "history", "explain fleet/orchard a"):
        cli(*command.split())
    cli("snapshot", "-o", tmp_path / "snapshot")
    cli("approve", change, "--yes")
    wait_for_why(fleet, "allows no eviction")
    assert [bool(fleet.taints(name)) for name in "ab"].count(True) == 1
    room = {"observedGeneration": 1, "disruptionsAllowed": 2, "currentHealthy": 2}
    api.patch("PodDisruptionBudget", "db", {"status": room}, "default", subresource="status")
    for name in "ab":
        fleet.wait_for_taints(name, {"example.com/t:NoExecute": ""})
    fleet.wait_for_policy("t")
    assert not api.list("Pod")

    for each in yaml.safe_load_all(render(MONITORING).stdout):
        if each["metadata"]["name"] == "capi-sync-monitor":
            site.plane.api.apply(each)
    monitor, stranger = (token_of(site.plane, SYSTEM, f"capi-sync{e}") for e in ("-monitor", ""))
    assert fleet.key in wait_for(lambda: scrape(site.running["capi-sync"], monitor, expect=200))
    for token, code in ((None, 401), ("made-up", 401), (stranger, 403)):
        assert fleet.key not in scrape(site.running["capi-sync"], token, expect=code)

    site.stop()
    site.kubectl("delete", "validatingwebhookconfiguration/capi-sync")  # It has URLs by now.
    pruning = {"manager": {"replicas": 0}, "prune": {"enabled": True, "mode": "all"}}
    site.release("upgrade", values | pruning)
    job = site.run_job("capi-sync-prune-all")
    assert job.returncode == 0, job.stderr
    assert "fleet/asks keeps its hints" in job.stdout + job.stderr
    assert (fleet.taints("a"), fleet.ledger("a")) == ({}, {})
    assert "finalizers" not in fleet.policy("t")["metadata"]
    assert not site.refusals()
    assert ("create", "pods", "eviction") in assert_nothing_refused(workload)


@pytest.mark.heavy
def test_the_roles_for_feature_rules_and_the_collector(fleet, run, cli):
    fleet.workload.install_crds(*nfd_crds())
    narrow(fleet, "features", "collector")
    fleet.add_pair("a")
    for name in ("a", "gone"):
        fleet.workload.api.create(a_node_feature(name, labels={"fast": "1"}, namespace="default"))
    run("--features", "--feature-namespace=default", "--gc", "--gc-grace=0s")
    fleet.wait_for_labels("a", {f"{PREFIX}fast": "1"})
    wait_for(lambda: len(fleet.workload.api.list("NodeFeature")) == 1)
    cli("plan")
    cli("status")
    assert ("delete", "nodefeatures", "") in assert_nothing_refused(fleet.workload)


@pytest.mark.heavy
def test_the_manuals_steps_make_the_secret(fleet, run, tmp_path):
    steps = re.search(r"(?s)```sh\n(.*?)```", section("operations.md", "Least privilege"))[1]
    (tmp_path / "api").symlink_to(ROOT / "api")
    (tmp_path / "orchard.kubeconfig").write_text(fleet.workload.kubeconfig.read_text())
    fleet.workload.start_controller_manager()
    env = Processes(fleet.management, tmp_path).env
    env["PATH"] = f"{tool('kubectl').parent}:{env['PATH']}"
    subprocess.run(["sh", "-ec", steps], cwd=tmp_path, env=env, check=True, timeout=90)
    secret = fleet.management.api.get("Secret", "orchard-capi-sync-kubeconfig", "fleet")
    [user] = yaml.safe_load(base64.b64decode(secret["data"]["value"]))["users"]
    assert list(user["user"]) == ["token"]
    fleet.add_pair("a")
    fleet.apply_policy("team", labels={TEAM: "ml"})
    run()
    fleet.wait_for_labels("a", {TEAM: "ml"})
    assert_nothing_refused(fleet.workload)


@pytest.mark.heavy
def test_namespaced_roles_and_a_shard_without_cluster_api(workload, tmp_path):
    with Environment(apiserver_flags=["--enable-aggregator-routing=true"]) as plane:
        site, fleet = Processes(plane, tmp_path), Fleet(plane, workload)
        fleet.create_namespaces()
        fleet.set_kubeconfig(workload.kubeconfig.read_text())
        narrow(fleet)
        labels = {"capi-sync.io/cluster": "true", "capi-sync.io/shard": "eu"}
        fleet.label("Secret", "orchard-kubeconfig", labels)
        fleet.add_node("a")
        values = {"rbac": {"namespaces": ["fleet", SYSTEM]}, "shards": [{"name": "eu"}]}
        site.release("install", values)
        try:
            site.start("capi-sync", "capi-sync-shard-eu")
            site.create(a_policy("team", SYSTEM, allNamespaces=True, labels={TEAM: "ml"}))
            fleet.wait_for_labels("a", {TEAM: "ml"})
            fleet.wait_for_policy("team", namespace=SYSTEM)
        finally:
            site.stop()
        assert not site.refusals()
    assert_nothing_refused(workload)
