"""Clusters that are only a labelled Secret, and the kubeconfig of our own."""

import base64
import json

import pytest

from tests.integration.limits.steps import wait_for_why, wait_until_calm
from tests.integration.policies.steps import from_field, match, values
from tests.support.clients import edited, user_of
from tests.support.fleet import GATE, POOL, SYSTEM, Fleet, a_policy
from tests.support.process import capi_sync
from tests.support.waiting import wait_for

CLUSTER, SHARD = "capi-sync.io/cluster", "capi-sync.io/shard"
FILTER, PAUSED = "cluster.x-k8s.io/watch-filter", "cluster.x-k8s.io/paused"
TEAM, NAME, ONCE, SITE = (f"example.com/{each}" for each in ("team", "name", "once", "site"))


def register(fleet, labels=None, kubeconfig=None):
    fleet.create_namespaces()
    fleet.set_kubeconfig(kubeconfig or fleet.workload.kubeconfig.read_text())
    fleet.label("Secret", f"{fleet.name}-kubeconfig", {CLUSTER: "true", **(labels or {})})
    return fleet


def a_secret(name, labels):
    metadata = {"name": name, "namespace": "fleet", "labels": labels}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}


def owner(fleet, node):
    return json.loads(fleet.annotations(node)["capi-sync.io/applied"])["owner"]


def test_a_secret_is_a_cluster_without_cluster_api(
    workload, other_workload, launch, commands, tmp_path
):
    # Not `install_crds`, so that the next test finds this plane without them.
    workload.kubectl("apply", "--server-side", "-f-", input=capi_sync("crds").stdout)
    workload.kubectl("wait", "--for=condition=Established", "crd", "--all")
    eks = Fleet(workload, other_workload, name="eks")
    register(eks, {"env": "prod", SITE: "dublin"}, with_plugin(other_workload, tmp_path))
    eks.annotate("Secret", "eks-kubeconfig", {"example.com/copy": "hunter2"})
    workload.api.create(a_secret("misnamed", {CLUSTER: "true"}))
    workload.api.create(a_secret("off-kubeconfig", {CLUSTER: "yes"}))
    eks.add_node("a", taints=[GATE])
    copied = {"from": ["Cluster"], "labelPrefixes": [SITE], "annotationPrefixes": ["example.com/"]}
    spec = {"clusterSelector": match(env="prod"), "propagate": copied}
    spec["labelsFrom"] = [from_field(NAME, "Cluster", "metadata.name")]
    eks.apply_policy("team", labels={TEAM: "ml"}, **spec)
    eks.apply_policy("once", labels={ONCE: "1"}, propagation="OnInitialization")

    elsewhere = commands(workload.kubeconfig, "--allow-kubeconfig-exec-in=other")
    assert "--allow-kubeconfig-exec-in" in elsewhere("plan", code=2).stdout
    allowed, file = "--allow-kubeconfig-exec-in=fleet", tmp_path / "snapshot"
    cli = commands(workload.kubeconfig, allowed)
    cli("snapshot", f"--output={file}")
    assert "hunter2" not in file.read_text()
    assert "exec" not in file.read_text().splitlines()[0]
    plan = cli.json("plan", f"--snapshot={file}", code=1)
    assert {each["cluster"] for each in plan["changes"]} == {eks.key}
    assert plan["warnings"][-2:] == [
        f"Secret fleet/misnamed is no cluster: it has the label {CLUSTER}, but is not named "
        "NAME-kubeconfig. Rename it",
        f"Secret fleet/off-kubeconfig is no cluster: its label {CLUSTER} is 'yes'. "
        'Set it to "true", or remove it',
    ]
    relabelled = [
        a_secret("eks-kubeconfig", {CLUSTER: "true"}),
        a_policy("other", labels={"a": "b"}),
    ]
    assert "does not apply Secrets" in cli.json("plan", files=relabelled, code=1)["warnings"][-1]

    manager = launch(workload.kubeconfig, allowed)
    eks.wait_for_labels("a", {TEAM: "ml", NAME: "eks", SITE: "dublin"})
    eks.wait_for_taints("a", {})
    assert "example.com/copy" not in eks.annotations("a")
    assert eks.wait_for_event("NotACluster")["regarding"]["kind"] == "Secret"
    eks.add_node("joins", taints=[GATE])
    eks.wait_for_labels("joins", {TEAM: "ml", ONCE: "1"})
    eks.wait_for_taints("joins", {})
    assert [each["node"] for each in cli.json("nodes", "-l", ONCE)["nodes"]][-1] == "joins"
    assert "fleet/misnamed is no cluster" in cli("status").stderr
    settings = workload.api.get("ConfigMap", "capi-sync-settings", SYSTEM)
    assert "exec" not in settings["data"]["settings.json"]

    eks.annotate("Secret", "eks-kubeconfig", {PAUSED: ""})
    assert "the Cluster is paused" in cli("explain", eks.key, "a").stdout
    with eks.no_writes():
        eks.label("Secret", "eks-kubeconfig", {SITE: None})
        manager.wait_until_idle()
    eks.annotate("Secret", "eks-kubeconfig", {PAUSED: None})
    eks.wait_for_labels("a", {SITE: None, TEAM: "ml"})
    eks.wait_for_labels("joins", {SITE: None})

    # It is never pending, even if it has never connected.
    register(Fleet(workload, None, name="broken"), {"env": "prod"}, "users: 1: 2")
    assert eks.wait_for_policy("team", "Unreachable")["unreachableClusters"] == 1
    event = eks.wait_for_event("Unreachable")
    assert event["regarding"]["name"] == "broken-kubeconfig"
    assert "Secret fleet/broken-kubeconfig" in event["note"]

    with eks.no_writes():
        eks.delete("Secret", "eks-kubeconfig")
        manager.wait_for_log("cluster is no longer served", cluster=eks.key)


@pytest.mark.heavy
def test_cluster_api_may_come_later(workload, other_workload, management, launch):
    workload.kubectl("apply", "--server-side", "-f-", input=capi_sync("crds").stdout)
    workload.kubectl("wait", "--for=condition=Established", "crd", "--all")
    fleet = register(Fleet(workload, other_workload))
    fleet.add_node("a")
    fleet.apply_policy("team", labels={TEAM: "ml"})
    launch(workload.kubeconfig)
    fleet.wait_for_labels("a", {TEAM: "ml"})

    for kind in ("clusters", "machines"):
        crd = management.api.get("CustomResourceDefinition", f"{kind}.cluster.x-k8s.io")
        workload.api.create(crd | {"metadata": {"name": crd["metadata"]["name"]}})
    workload.kubectl("wait", "--for=condition=Established", "crd", "--all")
    fleet.create(secret=False).add_machine("a", {POOL: "gpu"})
    wait_for(lambda: owner(fleet, "a") == "Machine", timeout=90)
    fleet.wait_for_labels("a", {TEAM: "ml", POOL: "gpu"})


def with_plugin(plane, folder):
    """Return a kubeconfig that gets its certificate from a plugin, as EKS's gets a token."""
    version, user = "client.authentication.k8s.io/v1beta1", user_of(plane.kubeconfig)
    status = {
        "clientCertificateData": base64.b64decode(user["client-certificate-data"]).decode(),
        "clientKeyData": base64.b64decode(user["client-key-data"]).decode(),
    }
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": status}
    (file := folder / "credential").write_text(json.dumps(answer))
    plugin = {"apiVersion": version, "command": "cat", "args": [str(file)]}
    return edited(plane.kubeconfig, user={"exec": plugin})


def test_a_cluster_wins_and_a_handover_loses_no_key(management, workload, launch, commands):
    mine = {FILTER: "mine"}
    fleet = register(Fleet(management, workload), {"env": "old", SITE: "dublin", **mine})
    fleet.add_pair("a", {POOL: "gpu"})
    copied = {"from": ["Cluster"], "labelPrefixes": [SITE]}
    fleet.apply_policy("old", clusterSelector=match(env="old"), labels={TEAM: "ml"})
    fleet.apply_policy("new", clusterSelector=match(env="new"), labels={NAME: "new"})
    fleet.apply_policy("site", propagate=copied)
    for name in ("old", "new", "site"):
        fleet.label("NodeLabelPolicy", name, mine)
    manager = launch(management.kubeconfig, "--watch-filter=mine")
    cli = commands(management.kubeconfig, "--watch-filter=mine")
    fleet.wait_for_labels("a", {TEAM: "ml", SITE: "dublin", POOL: None})

    fleet.create(secret=False, labels={"env": "new", **mine})
    everything = {TEAM: "ml", SITE: "dublin", NAME: "new", POOL: "gpu"}
    fleet.wait_for_labels("a", everything)
    for name in ("old", "site"):
        manager.wait_for_log(reason="Stale", source=f"NodeLabelPolicy/fleet/{name}")
    assert len(manager.logged("cluster connected")) == 1

    # Once the Cluster gives all that the Secret gave, the handover is over.
    fleet.label("Cluster", "orchard", {SITE: "dublin"})
    fleet.apply_policy("old", labels={TEAM: "ml"})
    wait_for(lambda: owner(fleet, "a") == "Machine")

    # A Cluster that another manager serves wins too.
    fleet.label("Cluster", "orchard", {FILTER: "theirs"})
    manager.wait_for_log("cluster is no longer served")
    assert cli.json("nodes")["nodes"] == []

    with fleet.no_writes():
        fleet.delete("Cluster", "orchard")
        manager.wait_for_log(reason="Stale", source="NodeLabelPolicy/fleet/new")
        manager.wait_until_idle()
    fleet.wait_for_labels("a", everything)
    cli("prune", "--stale", "--yes")
    fleet.wait_for_labels("a", everything | {NAME: None, POOL: None})
    wait_for(lambda: owner(fleet, "a") == "Secret")


@pytest.mark.heavy
def test_a_secret_has_its_stage_and_its_shard(fleet, other_workload, run, launch):
    staging = Fleet(fleet.management, other_workload, name="staging")
    register(staging, {"env": "staging", SHARD: "b"})
    fleet.add_pair("a")
    staging.add_node("s")
    fleet.apply_policy("team", labels={TEAM: "1"})
    main = run()
    launch(fleet.management.kubeconfig, "--shard=b")
    status = fleet.wait_for_policy("team")
    assert {each["name"]: each["matchedNodes"] for each in status["shards"]} == {"": 1, "b": 1}
    assert main.logged(cluster=staging.key) == []
    wait_for(lambda: "letThrough" in fleet.policy("team")["status"])
    wait_until_calm(fleet)

    def budget(soak):
        stages = [{"name": "canary", "clusterSelector": match(env="staging"), "soak": soak}]
        fleet.apply_budget("order", stages=stages)

    budget("30m")
    fleet.wait_for_budget("order")
    fleet.apply_policy("team", labels={TEAM: "2"})
    wait_for_why(fleet, "it soaks for 30m")
    assert (values(staging, TEAM), values(fleet, TEAM)) == ({"s": "2"}, {"a": "1"})
    budget("1s")
    fleet.wait_for_labels("a", {TEAM: "2"})


def test_our_own_kubeconfig_is_used_while_it_exists(fleet, other_workload, run, cli):
    def servers():
        return {each["cluster"]: each["node"] for each in cli.json("nodes")["nodes"]}

    own = Fleet(fleet.management, other_workload, name="orchard-capi-sync")
    fleet.add_node("a")
    own.add_node("b")
    fleet.apply_policy("name", labelsFrom=[from_field(NAME, "Cluster", "metadata.name")])
    manager = run()
    fleet.wait_for_labels("a", {NAME: "orchard"})

    own.set_kubeconfig("users: 1: 2")
    assert "fleet/orchard-capi-sync-kubeconfig" in fleet.wait_for_event("Unreachable")["note"]
    assert "fleet/orchard-capi-sync-kubeconfig" in cli("plan", code=2).stdout
    own.delete("Secret", "orchard-capi-sync-kubeconfig")
    wait_for(lambda: len(manager.logged("cluster connected", cluster=fleet.key)) == 2)

    # Another server shows which Secret is used.
    own.set_kubeconfig(other_workload.kubeconfig.read_text())
    own.wait_for_labels("b", {NAME: "orchard"})
    assert servers() == {fleet.key: "b"}

    # A cluster that has that name keeps its Secret.
    own.create(secret=False)
    assert servers() == {fleet.key: "a", own.key: "b"}
    fleet.add_node("c")
    fleet.wait_for_labels("c", {NAME: "orchard"})
