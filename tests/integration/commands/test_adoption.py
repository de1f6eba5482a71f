"""Keys that were left on the Nodes on purpose are ours again once a source wants them."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.integration.policies.steps import KIND, message, source, taint, wait_until_gone
from tests.support.fleet import Fleet, wait_until_equal
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, nfd_crds
from tests.support.waiting import wait_for

TEAM, ZONE = "example.com/team", "example.com/zone"
SPEC = {"labels": {TEAM: "ml"}, "taints": [taint(TEAM), taint(ZONE)]}


@pytest.mark.parametrize("how", ["prune", "orphan"])
def test_labels_and_taints_are_adopted_again(fleet, run, cli, how):
    foreign = taint("example.com/foreign")
    fleet.add_node("a", annotations={"example.com/note": "theirs"}, taints=[foreign])
    spec = SPEC | {"taints": [*SPEC["taints"], foreign]}
    fleet.apply_policy("team", **spec, deletionPolicy="Orphan")
    manager = run()
    fleet.wait_for_policy("team")
    if how == "orphan":
        fleet.delete(KIND, "team")
        wait_until_gone(fleet, "team")
    manager.stop()
    cli("prune", "--keep-keys", "--yes")
    assert fleet.annotations("a") == {"example.com/note": "theirs"}

    # Meanwhile others write to the Node, and one of them gives a taint a value of its own.
    taints = [
        each | {"value": "theirs"} if each["key"] == ZONE else each
        for each in fleet.node("a")["spec"]["taints"]
    ]
    fleet.edit_node("a", {"spec": {"taints": [*taints, taint("example.com/later")]}})
    metadata = {"name": "a", "annotations": {"example.com/applied": "yes"}}
    fleet.workload.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})

    fleet.apply_policy("team", **spec)
    run()
    fleet.wait_for_labels("a", {TEAM: "ml"})
    assert f"{ZONE}:NoSchedule belongs to" in message(fleet.wait_for_policy("team", "Conflict"))
    wait_until_equal(
        lambda: fleet.ledger("a", "taints"), {source("team"): {"taints": [f"{TEAM}:NoSchedule"]}}
    )
    fleet.delete(KIND, "team")
    wait_until_gone(fleet, "team")
    assert TEAM not in fleet.labels("a")
    theirs = {
        "example.com/foreign:NoSchedule": "v",
        "example.com/later:NoSchedule": "v",
        f"{ZONE}:NoSchedule": "theirs",
    }
    assert fleet.taints("a") == theirs

    # The mark is spent, so the same taint from another hand stays theirs.
    fleet.edit_node("a", {"spec": {"taints": [taint(TEAM)]}})
    fleet.apply_policy("team", taints=[taint(TEAM)])
    assert "belongs to another writer" in message(fleet.wait_for_policy("team"))


def test_an_extended_resource_is_adopted_again(management, other_workload, launch, commands):
    other_workload.install_crds(*nfd_crds())
    api, fleet = other_workload.api, Fleet(management, other_workload).create()
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    fleet.add_node("a")
    api.create(a_node_feature("a"))
    api.create(a_feature_rule("gpu", {"name": "count", "extendedResources": {"gpus": "1000"}}))
    for _ in range(2):
        manager = launch(management.kubeconfig, "--features")
        wait_until_equal(
            lambda: list(fleet.ledger("a", "resources")), ["NodeFeatureRule/gpu/count"]
        )
        manager.wait_until_idle()
        manager.stop()
        assert not manager.logged(reason="Contested")
        commands(management.kubeconfig)("prune", "--keep-keys", "--yes")
        assert (fleet.annotations("a"), fleet.node("a")["status"]["capacity"]) == (
            {},
            {f"{PREFIX}gpus": "1k"},
        )


@pytest.mark.parametrize("flags", [["--keep-keys"], []])
def test_a_set_once_key_that_was_lifted_does_not_return_after_prune(fleet, run, cli, flags):
    startup = taint("example.com/startup", effect="NoExecute")
    spec = {"labels": {TEAM: "ml", ZONE: "z"}, "taints": [startup]}
    fleet.apply_policy("once", **spec, propagation="OnInitialization")
    manager = run()
    fleet.wait_for_policy("once")
    made = fleet.policy("once")["metadata"]["creationTimestamp"]
    # Timestamps have whole seconds, and the next manager has only them to go by.
    wait_for(lambda: datetime.now(UTC) - datetime.fromisoformat(made) > timedelta(seconds=1))
    fleet.add_node("a")
    fleet.wait_for_labels("a", {TEAM: "ml"})
    entry = fleet.ledger("a", "once")
    others = [each for each in fleet.node("a")["spec"]["taints"] if each["key"] != startup["key"]]
    fleet.edit_node(
        "a", {"metadata": {"labels": {TEAM: None}}, "spec": {"taints": others}}, "kubelet"
    )
    manager.stop()
    cli("prune", *flags, "--yes")
    assert fleet.annotations("a") == {}

    run()
    wait_until_equal(lambda: fleet.ledger("a", "once"), entry)
    assert (fleet.labels("a"), fleet.taints("a")) == ({ZONE: "z"} if flags else {}, {})
