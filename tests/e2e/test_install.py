"""Installing, upgrading and uninstalling, with every process under its shipped ServiceAccount."""

import json
import re

import pytest
import yaml

from charts.generate import CHART
from charts.tools import ROOT
from tests.support.fleet import POOL, SYSTEM, Fleet, a_policy, labels_of, wait_until_equal
from tests.support.nfd import PREFIX, a_node_feature, nfd_crds
from tests.support.process import capi_sync
from tests.support.sites import scrape, token_of
from tests.support.waiting import wait_for

TEAM, NODE = "example.com/team", "capi-sync-e2e"
CRD = "customresourcedefinition/nodelabelpolicies.capi-sync.io"
BUDGET_CRD = "customresourcedefinition/nodechangebudgets.capi-sync.io"
HOOKS = "validatingwebhookconfiguration/capi-sync"


@pytest.fixture
def node(site):
    """A Node with no kubelet, and NFD's CRDs. Afterwards, all that the test made is deleted."""
    for taken in (CRD, BUDGET_CRD, f"namespace/{SYSTEM}", "crd/nodefeatures.nfd.k8s-sigs.io"):
        assert not site.get(taken), f"{taken} exists. Use a cluster without capi-sync and NFD"
    metadata = {"name": NODE, "labels": {"e2e": "true"}}
    objects = [*nfd_crds(), {"apiVersion": "v1", "kind": "Node", "metadata": metadata}]
    site.create(*objects)
    yield lambda: labels_of(site.get(f"node/{NODE}"))
    site.helm("uninstall", "capi-sync", "--ignore-not-found")
    release = '--patch={"metadata":{"finalizers":null}}'
    site.kubectl("patch", "nlp/team", f"-n={SYSTEM}", "--type=merge", release, check=False)
    gone = "--ignore-not-found", "--wait=false"
    site.kubectl("delete", CRD, BUDGET_CRD, f"namespace/{SYSTEM}", *gone)
    site.kubectl("delete", "-f-", *gone, input=yaml.safe_dump_all(objects))


def test_a_helm_release_from_install_to_uninstall(site, node):
    settings = {"local-cluster": True, "gc-grace": "0", "features": True}
    settings["feature-namespace"] = [SYSTEM]
    values = {"settings": settings, "collector": {"enabled": True}}
    site.release("install", values)
    site.start("capi-sync", "capi-sync-gc")

    def bundles():
        return {hook["clientConfig"].get("caBundle") for hook in site.get(HOOKS)["webhooks"]}

    trusted = wait_for(lambda: bundles() - {None})
    site.release("upgrade", values | {"manager": {"replicas": 3}})
    assert site.get("deployment/capi-sync")["spec"]["replicas"] == 3
    assert bundles() == trusted

    site.route_webhooks()
    selector = {"matchLabels": {"e2e": "true"}}
    policy = a_policy("team", SYSTEM, nodeSelector=selector, labels={TEAM: "ml"})
    wait_for(lambda: site.create(policy, check=False).returncode == 0)
    protected = a_policy("bad", SYSTEM, nodeSelector=selector, labels={"kubernetes.io/os": "x"})
    assert "denied the request" in site.create(protected, check=False).stderr
    site.create(
        a_node_feature(NODE, labels={"fast": "true"}, namespace=SYSTEM),
        a_node_feature("gone", namespace=SYSTEM),
    )
    wanted = {"e2e": "true", TEAM: "ml", f"{PREFIX}fast": "true"}
    wait_until_equal(node, wanted)
    site.kubectl("wait", "nlp/team", f"-n={SYSTEM}", "--for=condition=Ready")
    wait_for(lambda: not site.get("nodefeature/gone"))
    assert site.get(f"nodefeature/{NODE}")
    assert not site.refusals()

    site.kubectl("apply", "-f", "api/examples/budget.yaml")
    for verb in ("get", "list", "watch", "patch"):
        assert site.may("capi-sync", verb, "nodechangebudgets.capi-sync.io")
    for verb in ("create", "delete"):
        assert not site.may("capi-sync", verb, "nodechangebudgets.capi-sync.io")
    assert site.may("capi-sync", "patch", "nodes")
    assert not site.may("capi-sync-gc", "patch", "nodes")
    for account in ("capi-sync", "capi-sync-gc"):
        assert not site.may(account, "create", "nodes")
        assert not site.may(account, "delete", "nodes")
        for verb in ("create", "update", "patch", "delete"):
            assert not site.may(account, verb, "machines.cluster.x-k8s.io")

    site.helm("uninstall", "capi-sync")
    site.wait_until_stopped()
    assert node() == wanted
    assert "deletionTimestamp" not in site.get("nlp/team")["metadata"]
    assert "deletionTimestamp" not in site.get("ncb/default")["metadata"]
    assert not site.get(HOOKS)


@pytest.mark.heavy
def test_kustomize_serves_a_fleet_and_its_deletion_leaves_the_labels(processes, workload):
    site, api = processes, processes.plane.api
    site.kubectl("apply", "-k", ".", "--warnings-as-errors")
    site.kubectl("apply", "-k", "controllers/collector", "--warnings-as-errors")
    for deployment in api.list("Deployment"):
        pod = {"metadata": {"name": "restricted"}, "spec": deployment["spec"]["template"]["spec"]}
        assert api.request("POST", f"/api/v1/namespaces/{SYSTEM}/pods?dryRun=All", pod)

    # The webhook is down, and holds up nothing.
    fleet = Fleet(site.plane, workload).create()
    fleet.add_pair("a", {POOL: "gpu"})
    Fleet(site.plane, site.plane).add_node("own")
    fleet.add_deployment("workers")
    fleet.annotate("MachineDeployment", "workers", {"capi-sync.io/autoscaler-hints": "true"})
    api.patch("FlowSchema", "capi-sync", {"spec": {"matchingPrecedence": 1001}})
    assert site.create(a_policy("early", mode="DryRun"), check=False).returncode == 0
    api.delete("NodeLabelPolicy", "early", "fleet")

    site.start("capi-sync", "capi-sync-gc")
    site.kubectl("apply", "-k", ".")
    site.route_webhooks()
    policies = [a_policy(name, labels={f"example.com/{name}": "ml"}) for name in ("team", "old")]
    for policy in policies:
        wait_for(lambda: site.create(policy, check=False).returncode == 0)  # noqa: B023
        fleet.wait_for_policy(policy["metadata"]["name"])
    fleet.delete("NodeLabelPolicy", "old")
    wait_for(lambda: len(api.list("NodeLabelPolicy")) == 1)
    wait_for(lambda: TEAM in str(api.get("MachineDeployment", "workers", "fleet")["metadata"]))
    wait_for(lambda: api.get("ConfigMap", "capi-sync-settings", SYSTEM))
    assert not site.refusals()
    assert not site.may("capi-sync", "patch", "nodes")
    assert not named_metrics() - exposed_metrics(site)

    # The manager races the loss of its RBAC. It may get to orphan the keys, which rewrites the
    # ledger, or it may leave the policy's finalizer behind, to hold up the CRD until a prune.
    with workload.api.watch("Node") as watch:
        site.kubectl("delete", "-k", ".", "--wait=false")
        site.wait_until_stopped()
        prune = "prune", "--keep-keys", "--yes", f"--kubeconfig={site.plane.kubeconfig}"
        # Without its RBAC it could not release its Lease, which has to run out.
        wait_for(lambda: "holds the Lease" not in capi_sync(*prune).stderr)
        assert capi_sync(*prune).returncode == 0
        wait_for(lambda: not site.get(CRD))
    wanted = {"kubernetes.io/hostname": "a", POOL: "gpu", TEAM: "ml"}
    assert {(kind, labels_of(node) == wanted) for kind, node in watch.events} == {
        ("MODIFIED", True)
    }
    assert fleet.ledger("a") == {}


@pytest.mark.heavy
def test_a_shard_in_one_namespace_and_then_the_prune_job(processes, workload):
    site = processes
    fleet = Fleet(site.plane, workload).create(labels={"capi-sync.io/shard": "eu"})
    fleet.add_pair("a")
    values = {
        "shards": [{"name": "eu"}],
        "settings": {"namespace": "fleet"},
        "webhook": {"enabled": False},
    }
    site.release("install", values)
    site.start("capi-sync", "capi-sync-shard-eu")
    site.create(a_policy("team", labels={TEAM: "ml"}))
    assert fleet.wait_for_policy("team")["syncedNodes"] == 1
    assert not site.may("capi-sync", "get", "secrets")

    site.stop()
    site.release("upgrade", values | {"manager": {"replicas": 0}, "prune": {"enabled": True}})
    job = site.run_job("capi-sync-prune-keep-keys")
    assert job.returncode == 0, job.stderr
    assert (fleet.labels("a")[TEAM], fleet.ledger("a")) == ("ml", {})
    assert not site.refusals()

    site.helm("uninstall", "capi-sync")
    site.kubectl("delete", CRD, "--timeout=30s")  # A finalizer would hold this up.
    assert fleet.labels("a")[TEAM] == "ml"


def test_the_webhook_alone(processes):
    site = processes
    site.kubectl("apply", "-k", "webhooks/standalone", "--warnings-as-errors")
    site.start("capi-sync-webhook")
    site.route_webhooks("capi-sync-webhook")
    protected = a_policy("bad", SYSTEM, labels={"kubernetes.io/os": "x"})
    assert wait_for(lambda: "denied the request" in site.create(protected, check=False).stderr)
    assert not site.refusals()
    assert not site.may("capi-sync", "get", "secrets")


def named_metrics():
    files = ROOT / CHART / "files"
    rules = yaml.safe_load((files / "alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((files / "dashboard.json").read_text())["panels"]
    queries = " ; ".join(each["expr"] for each in rules + [t for p in panels for t in p["targets"]])
    queries = re.sub(r"\{.*?\}|\[.*?\]|\b(by|on) \(.*?\)|\b(unless|and|or)\b", " ", queries)
    names = set(re.findall(r"\b[a-z_]\w*\b(?!\s*\()", queries))
    assert {"capi_sync_build_info", "workqueue_depth"} <= names
    return names


def exposed_metrics(site):
    site.kubectl("create", "serviceaccount", "reader", "-n=default")
    role = "--clusterrole=capi-sync-metrics-reader", "--serviceaccount=default:reader"
    site.kubectl("create", "clusterrolebinding", "reader", *role)
    token = token_of(site.plane, "default", "reader")
    running = site.running.values()
    text = wait_for(lambda: "".join(scrape(each, token, expect=200) for each in running))
    families = re.findall(r"(?m)^# TYPE (\w+) (\w+)", text)
    return {f"{name}_bucket" if kind == "histogram" else name for name, kind in families}
