from tests.support.cases import fault
from tests.support.fleet import labels_of, wait_until_equal
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature

GPU, OLD, SLOTS = f"{PREFIX}gpu", "vendor.example/old", f"{PREFIX}slots"
TRACKING = "nfd.node.kubernetes.io/"
POD = {"containers": [{"name": "master", "image": "nfd", "command": ["nfd-master"]}]}
MASTER = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "nfd", "namespace": NAMESPACE},
    "spec": {
        "selector": {"matchLabels": {"app": "nfd"}},
        "template": {"metadata": {"labels": {"app": "nfd"}}, "spec": POD},
    },
}


def test_taking_over_waits_for_nfd_master_loses_no_label_and_never_fights(fleet, api, run, cli):
    def tracking():
        return [name for name in fleet.annotations("a") if name.startswith(TRACKING)]

    fleet.add_node("a", {"team": "ml"})
    annotations = {
        f"{TRACKING}feature-labels": f"gpu,{OLD}",
        f"{TRACKING}taints": f"{GPU}=yes:NoSchedule",
        f"{TRACKING}extended-resources": "slots",
    }
    taints = [{"key": GPU, "value": "yes", "effect": "NoSchedule"}]
    metadata = {"labels": {GPU: "true", OLD: "x"}, "annotations": annotations}
    fleet.edit_node("a", {"metadata": metadata, "spec": {"taints": taints}}, "nfd-master")
    fleet.edit_node("a", {"status": {"capacity": {SLOTS: "2"}}}, "nfd-master", subresource="status")
    api.create(a_node_feature("a"))
    rule = {"labels": {"gpu": "true"}, "taints": taints, "extendedResources": {"slots": "2"}}
    api.create(a_feature_rule("gpu", {"name": "r", **rule}))
    api.create(MASTER)

    with fleet.no_writes():
        manager = run("--features", "--feature-taints")
        assert "Deployment" in fleet.wait_for_event("NfdMasterRunning")["note"]
        assert [each["reason"] for each in cli("status")["problems"]] == ["NfdMasterRunning"]
    with api.watch("Node") as watch:
        api.delete("Deployment", "nfd", NAMESPACE)
        wait_until_equal(tracking, [])
    assert watch.events
    assert all(labels_of(node).keys() == {"team", GPU, OLD} for _, node in watch.events)
    assert fleet.ledger("a")["nfd-master"] == {"labels": [OLD]}

    api.delete("NodeFeatureRule", "gpu")
    wait_until_equal(lambda: fleet.node("a")["status"].get("capacity"), None)
    assert (fleet.labels("a"), fleet.taints("a")) == ({"team": "ml", OLD: "x"}, {})

    # An nfd-master in another namespace shows only by what it writes.
    with fleet.no_writes():
        done = manager.reconciles()
        metadata = {"labels": {GPU: "true"}, "annotations": {f"{TRACKING}feature-labels": "gpu"}}
        fleet.edit_node("a", {"metadata": metadata}, "nfd-master")
        wait_until_equal(lambda: len(manager.logged(reason="NfdMasterRunning")), 2)
        manager.wait_until_idle(after=done)
    manager.stop()

    assert [each["key"] for each in cli("prune", "--stale", "--yes")["changes"]] == [OLD]
    assert fleet.labels("a") == {"team": "ml", GPU: "true"}


def test_an_nfd_master_that_starts_in_a_second_trusted_namespace_keeps_its_nodes(
    fleet, api, run, cli
):
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "gpu-operator"}})
    flags = "--features", f"--feature-namespace={NAMESPACE}", "--feature-namespace=gpu-operator"
    manager = run(*flags)
    manager.wait_for_log("features listed")
    with fleet.no_writes():
        api.create(fault("second-nfd-master"))
        api.create(a_node_feature("a", labels={"gpu": "true"}, namespace="gpu-operator"))
        fleet.add_node("a", {GPU: "true"}, {f"{TRACKING}feature-labels": "gpu"})
        assert "gpu-operator/nfd-master" in fleet.wait_for_event("NfdMasterRunning")["note"]
        problems = cli("status", *flags)["problems"]
    assert [each["reason"] for each in problems] == ["NfdMasterRunning"]

    api.delete("Deployment", "nfd-master", "gpu-operator")
    wait_until_equal(lambda: fleet.ledger("a"), {"NodeFeature/gpu-operator/a": {"labels": [GPU]}})

    # A Node that comes back from a backup has the annotation with no nfd-master behind it.
    fleet.add_node("b", {GPU: "true"}, {f"{TRACKING}feature-labels": "gpu"})
    api.create(a_node_feature("b", labels={"gpu": "true"}))
    wait_until_equal(lambda: fleet.ledger("b"), {f"NodeFeature/{NAMESPACE}/b": {"labels": [GPU]}})


def test_a_rule_overwrites_an_operators_label_only_with_the_setting(fleet, api, run, cli):
    label = "example.com/deploy.validator"
    fleet.add_node("a")
    fleet.label_node("a", {label: "true"}, "gpu-operator")
    features = a_node_feature("a")
    features["spec"]["features"]["instances"] = {
        "pci.device": {"elements": [{"attributes": {"class": "0300"}}]}
    }
    api.create(features)
    api.create(fault("rule-overrides-operator"))
    with fleet.no_writes():
        manager = run("--features")
        manager.wait_for_log(reason="Conflict")
        manager.stop()
    (change,) = cli("plan", "--feature-overwrite", code=1)["changes"]
    assert (change["old"], change["new"]) == ("true", "false")

    run("--features", "--feature-overwrite")
    fleet.wait_for_labels("a", {label: "false"})
    assert fleet.owners("a", label) == {("capi-sync", "Apply")}


def test_a_rule_tidies_a_product_name_with_sprig(fleet, api, run):
    fleet.add_node("a")
    api.create(a_node_feature("a", {"system.dmiid": {"product_name": "Box 9 (rev. B)"}}))
    api.create(fault("sprig-functions"))
    run("--features")
    fleet.wait_for_labels("a", {f"{PREFIX}family": "Box", f"{PREFIX}model": "Box-9-rev-B"})
