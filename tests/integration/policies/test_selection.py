"""Which Nodes a policy reaches."""

from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    counts,
    edit,
    expression,
    match,
    message,
    source,
    values,
    wait_for_values,
)
from tests.support.fleet import POOL, SYSTEM, Fleet


def test_all_three_selectors_must_match_and_are_followed(fleet, run):
    fleet.label("Cluster", "orchard", {"env": "prod"})
    for name, pool, arch in [("a", "gpu", "x86"), ("b", "gpu", "arm"), ("c", "cpu", "x86")]:
        fleet.add_node(name, {"arch": arch})
        fleet.add_machine(name, {"pool": pool})
    fleet.add_node("bare", {"arch": "x86"})
    fleet.apply_policy(
        "gpu",
        clusterSelector=expression("env", "In", "prod", "staging"),
        machineSelector=expression("pool", "NotIn", "cpu"),
        nodeSelector=match(arch="x86") | expression("retired", "DoesNotExist"),
        labels={GPU: "true"},
        annotations={TIER: "any text"},
    )
    run()
    assert counts(fleet.wait_for_policy("gpu")) == (1, 1, 0)
    assert values(fleet, GPU) == {"a": "true"}
    assert fleet.annotations("a")[TIER] == "any text"
    assert fleet.ledger("a") == {source("gpu"): {"labels": [GPU], "annotations": [TIER]}}
    assert len(fleet.node_writes()) == 1

    fleet.label("Machine", "c", {"pool": None})
    fleet.label_node("b", {"arch": "x86"})
    fleet.label_node("a", {"retired": ""})
    wait_for_values(fleet, GPU, {"b": "true", "c": "true"})
    assert fleet.annotations("a") == {}

    fleet.label("Cluster", "orchard", {"env": "dev"})
    wait_for_values(fleet, GPU, {})


def test_a_node_selector_sees_every_label_but_those_of_policies(fleet, run):
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.add_node("b", {TIER: "gold"})
    fleet.apply_policy("first", labels={TIER: "gold"})
    fleet.apply_policy("second", nodeSelector=expression(TIER, "Exists"), labels={ZONE: "z"})
    fleet.apply_policy("third", nodeSelector={"matchLabels": {POOL: "gpu"}}, labels={GPU: "true"})
    manager = run()
    for name in ("first", "second", "third"):
        fleet.wait_for_policy(name)
    manager.wait_until_idle()
    assert values(fleet, TIER) == {"a": "gold", "b": "gold"}
    assert values(fleet, ZONE) == {"b": "z"}
    assert values(fleet, GPU) == {"a": "true"}


def test_an_edit_reconciles_only_the_nodes_it_can_affect_and_a_filtered_one_none(fleet, run):
    fleet.add_pair("a", {"pool": "gpu"})
    for index in range(12):
        fleet.add_pair(f"other-{index}")
    fleet.apply_policy("gpu", machineSelector=match(pool="gpu"), labels={GPU: "1"})
    for kind, name in [("Cluster", "orchard"), (KIND, "gpu")]:
        fleet.label(kind, name, {"cluster.x-k8s.io/watch-filter": "ours"})
    manager = run("--watch-filter=ours")
    fleet.wait_for_policy("gpu")
    manager.wait_until_idle()

    before = manager.reconciles()
    fleet.apply_policy("filtered", labels={GPU: "3"})
    edit(fleet, "gpu", labels={GPU: "2"})
    fleet.wait_for_policy("gpu")
    manager.wait_until_idle()
    # Once to ask, and once to be written. That went as it was sent, and needs no third decision.
    assert manager.reconciles() - before == 2
    assert values(fleet, GPU) == {"a": "2"}


def test_only_the_system_namespace_reaches_other_namespaces(fleet, other_workload, run):
    team = Fleet(fleet.management, other_workload, name="grove", namespace="team").create()
    fleet.add_pair("a")
    team.add_pair("b")
    fleet.apply_policy("greedy", allNamespaces=True, priority=9, labels={GPU: "x", TIER: "own"})
    fleet.apply_policy("wide", SYSTEM, allNamespaces=True, priority=-9, labels={ZONE: "wide"})
    fleet.apply_policy("narrow", SYSTEM, labels={TIER: "narrow"})
    team.apply_policy("zone", priority=9, labels={ZONE: "team"})
    manager = run()
    assert "system namespace" in message(fleet.wait_for_policy("greedy", "InvalidValue"))
    assert counts(fleet.wait_for_policy("wide", namespace=SYSTEM)) == (2, 2, 0)
    assert message(fleet.wait_for_policy("narrow", namespace=SYSTEM)) == "matches no Node"
    assert source("wide", SYSTEM) in message(team.wait_for_policy("zone", "Conflict"))
    fleet.wait_for_labels("a", {GPU: "x", TIER: "own", ZONE: "wide"})
    team.wait_for_labels("b", {GPU: None, TIER: None, ZONE: "wide"})

    fleet.apply_policy("wide", SYSTEM, labels={ZONE: "wide"})
    fleet.wait_for_labels("a", {ZONE: None})
    team.wait_for_labels("b", {ZONE: "team"})

    # Nor does a policy remove its keys through another namespace's Cluster.
    with fleet.no_writes():
        fleet.delete("Cluster", "orchard")
        manager.wait_for_log("cluster is no longer served")
        Fleet(fleet.management, fleet.workload, namespace="moved").create()
        manager.wait_for_log(reason="Stale", cluster="moved/orchard", source=source("greedy"))
