"""Where a policy's keys come from, and which source wins."""

from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    counts,
    edit,
    from_field,
    match,
    message,
    source,
    taint,
    wait_for_message,
    wait_until_gone,
)
from tests.support.fleet import POOL, labels_of, taints_of


def test_propagate_copies_by_prefix_and_the_earlier_place_wins(fleet, run):
    def each(value, names):
        return {f"p.io/{name}": value for name in names}

    fleet.label("Cluster", "orchard", each("cluster", "abcd"))
    fleet.add_deployment("pickers", each("template", "ab"))
    fleet.label("MachineDeployment", "pickers", each("deployment", "abc"))
    labels = each("machine", "axy") | {"q.io/a": "no"}
    fleet.add_pair("a", labels, annotations={"n.io/a": "a b", "p.io/a": "no"}, deployment="pickers")
    fleet.apply_policy(
        "copy",
        propagate={"labelPrefixes": ["p.io/"], "annotationPrefixes": ["n.io/"]},
        labelsFrom=[from_field(f"p.io/{name}", "Cluster", "metadata.name") for name in "xy"],
        labels={"p.io/y": "fixed"},
    )
    run()
    fleet.wait_for_policy("copy")
    assert fleet.labels("a") == {
        "kubernetes.io/hostname": "a",
        "p.io/a": "machine",
        "p.io/b": "template",
        "p.io/c": "deployment",
        "p.io/x": "orchard",
        "p.io/y": "fixed",
    }
    assert fleet.annotations("a").keys() == {
        "n.io/a",
        "capi-sync.io/applied",
        "capi-sync.io/values",
    }

    edit(fleet, "copy", propagate={"from": ["Cluster", "Machine"]})
    fleet.wait_for_labels("a", each("cluster", "abcd"))
    fleet.label("Cluster", "orchard", each(None, "ab"))
    fleet.wait_for_labels("a", {"p.io/a": "machine", "p.io/b": None})


def test_labels_from_reads_fields_and_a_bad_value_keeps_the_last_good_one(fleet, run):
    fleet.label("Cluster", "orchard", {"cost-center": "42"})
    fleet.add_deployment("pickers")
    fleet.add_pair(
        "a", annotations={"ip": "v4"}, deployment="pickers", failureDomain="z1", version="v1.31.2"
    )
    fields = {
        "zone": ("Machine", "spec.failureDomain", "z1"),
        "version": ("Machine", "spec.version", "v1.31.2"),
        "ip": ("Machine", "metadata.annotations['ip']", "v4"),
        "group": ("MachineDeployment", "metadata.name", "pickers"),
        "cost": ("Cluster", "metadata.labels['cost-center']", "42"),
        "team": ("Cluster", "metadata.namespace", "fleet"),
    }
    name = "n" * 253
    fleet.apply_policy(name, labelsFrom=[from_field(k, *f[:2]) for k, f in fields.items()])
    run()
    fleet.wait_for_policy(name)
    good = {key: field[2] for key, field in fields.items()}
    fleet.wait_for_labels("a", good)

    fleet.label("Cluster", "orchard", {"cost-center": None})
    wait_for_message(fleet, name, "cost: the Cluster has no", "InvalidValue")
    spec = {"version": "v1.31.2+rke2r1", "failureDomain": "z2"}
    fleet.edit("Machine", "a", {"metadata": {"annotations": {"ip": "fd00::1"}}, "spec": spec})
    fleet.wait_for_labels("a", good | {"zone": "z2"})


def test_the_first_source_wins_and_a_key_that_changes_hands_is_never_absent(fleet, run):
    fleet.add_pair("a", {POOL: "machine"})
    for name, priority in [("b", 0), ("a", 0), ("z", 1)]:
        fleet.apply_policy(name, priority=priority, labels={POOL: name}, taints=[taint("t", name)])
    run()
    fleet.wait_for_policy("z", "Conflict")
    assert message(fleet.wait_for_policy("b", "Conflict")) == (
        f"{POOL} belongs to Machine/fleet/a on orchard/a"
    )
    fleet.wait_for_labels("a", {POOL: "machine"})

    with fleet.workload.api.watch("Node") as watch:
        fleet.label("Machine", "a", {POOL: None})
        fleet.wait_for_policy("z")
        assert counts(wait_for_message(fleet, "a", source("z"), "Conflict")) == (1, 0, 1)
        fleet.delete(KIND, "z")
        wait_until_gone(fleet, "z")
        fleet.wait_for_labels("a", {POOL: "a"})
        edit(fleet, "a", machineSelector=match(no="match"))
        fleet.wait_for_labels("a", {POOL: "b"})
        fleet.label("Machine", "a", {POOL: "machine"})
        fleet.wait_for_labels("a", {POOL: "machine"})
    seen = [labels_of(node).get(POOL) for _, node in watch.events]
    assert list(dict.fromkeys(seen)) == ["z", "a", "b", "machine"]
    assert all("t:NoSchedule" in taints_of(node) for _, node in watch.events)

    # A winner with no value to give does not hold up a loser's deletion.
    fleet.apply_policy("old", labels={ZONE: "z1"})
    fleet.wait_for_labels("a", {ZONE: "z1"})
    zone = from_field(ZONE, "Machine", "spec.failureDomain")
    fleet.apply_policy("new", priority=1, labelsFrom=[zone])
    fleet.wait_for_policy("new", "InvalidValue")
    fleet.delete(KIND, "old")
    wait_until_gone(fleet, "old")
    assert fleet.labels("a")[ZONE] == "z1"
    assert fleet.ledger("a")[source("new")] == {"labels": [ZONE]}


def test_protected_keys_are_refused_unless_they_are_allowed(fleet, run):
    role, cordon = "node-role.kubernetes.io/control-plane", "node.kubernetes.io/unschedulable"
    fleet.add_pair("a", {"cluster.x-k8s.io/copied": "x"})
    fleet.apply_policy(
        "bold",
        conflictPolicy="Force",
        labels={"kubernetes.io/hostname": "x", role: "", GPU: "true"},
        annotations={"capi-sync.io/applied": "x", "capi-sync.io/paused": "x"},
        propagate={"labelPrefixes": ["cluster."]},
        taints=[taint(cordon), taint(TIER)],
    )
    manager = run()
    assert "--allow-keys" in message(fleet.wait_for_policy("bold", "InvalidValue"))
    fleet.wait_for_labels("a", {GPU: "true"})
    assert fleet.labels("a") == {"kubernetes.io/hostname": "a", GPU: "true"}
    assert fleet.annotations("a").keys() == {
        f"capi-sync.io/{name}" for name in ("applied", "taints", "values")
    }
    assert fleet.taints("a") == {f"{TIER}:NoSchedule": "v"}
    manager.stop()

    run("--allow-keys=control-plane$,unschedulable,applied")
    fleet.wait_for_labels("a", {role: "", "kubernetes.io/hostname": "a"})
    assert f"{cordon}:NoSchedule" in fleet.taints("a")
    assert fleet.ledger("a") == {source("bold"): {"labels": [GPU, role]}}
