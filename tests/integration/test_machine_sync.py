"""Sources 1 and 2 on separate management and workload servers."""

import json
from itertools import groupby
from pathlib import Path

import pytest
import yaml

from tests.support.fleet import POOL, RACK, Fleet, labels_of, wait_until_equal
from tests.support.sizes import heavy

CASES = Path(__file__).parent.parent / "cases"
both_versions = pytest.mark.parametrize("fleet", ["v1beta2", "v1beta1"], indirect=True)


@pytest.mark.parametrize(
    ("capi", "file"), [("v1beta2", "fleet.yaml"), heavy("v1beta1", "fleet-v1beta1.yaml")]
)
def test_the_sample_fleet_converges(planes, workload, launch, capi, file):
    fleet = Fleet(planes.management(capi), workload, capi)
    for manifest in yaml.safe_load_all((CASES / file).read_text()):
        fleet.management.api.apply(manifest)
    fleet.set_kubeconfig(workload.kubeconfig.read_text())
    fleet.add_node("node-one", {"team": "db"}, providerID="example://orchard/one")
    fleet.add_node("node-two", providerID="example://orchard/two")

    launch(fleet.management.kubeconfig)

    common = {"node-role.kubernetes.io/worker": "", POOL: "pickers"}
    wait_until_equal(lambda: fleet.labels("node-one"), common | {"team": "db"})
    wait_until_equal(
        lambda: fleet.labels("node-two"), common | {"node-restriction.kubernetes.io/tier": "gold"}
    )
    assert fleet.annotations("node-one")["node.cluster.x-k8s.io/contact"] == "team-orchard"
    assert fleet.owners("node-one", POOL) == {("capi-sync", "Apply")}
    assert fleet.taints("node-one") == {}
    always = {"example.com/dedicated:NoSchedule": "pickers"} if capi == "v1beta2" else {}
    assert fleet.taints("node-two") == always


def _cases_by_patterns():
    def patterns(case):
        return case["label_regexes"], case["annotation_regexes"]

    cases = sorted(json.loads((CASES / "managed-keys.json").read_text()), key=patterns)
    return [(*flags, list(group)) for flags, group in groupby(cases, patterns)]


@both_versions
def test_only_managed_keys_reach_the_node(fleet, run):
    for index, (label_patterns, annotation_patterns, cases) in enumerate(_cases_by_patterns()):
        name, keys = f"n{index}", {case["key"]: "x" for case in cases}
        fleet.add_node(name)
        fleet.add_machine(name, keys | {RACK + "-done": "yes"}, keys)
        manager = run(
            *[f"--additional-sync-machine-labels={each}" for each in label_patterns],
            *[f"--additional-sync-machine-annotations={each}" for each in annotation_patterns],
        )
        fleet.wait_for_labels(name, {RACK + "-done": "yes"})
        labels, annotations = fleet.labels(name), fleet.annotations(name)
        for case in cases:
            reached = (case["key"] in labels, case["key"] in annotations)
            assert reached == (case["label"], case["annotation"]), case
        manager.stop()


@both_versions
def test_keys_are_added_changed_and_removed_in_place(fleet, run):
    fleet.add_node("a", {"team": "db"}, {"note": "theirs"})
    fleet.add_machine("a", {POOL: "gpu"}, {RACK: "first"})
    manager = run()
    fleet.wait_for_labels("a", {POOL: "gpu"})
    assert fleet.ledger("a") == {"Machine/fleet/a": {"labels": [POOL], "annotations": [RACK]}}

    fleet.edit("Machine", "a", {"metadata": {"labels": {POOL: "cpu"}, "annotations": {RACK: "2"}}})
    fleet.wait_for_labels("a", {POOL: "cpu"})
    assert fleet.annotations("a")[RACK] == "2"

    fleet.edit("Machine", "a", {"metadata": {"labels": None, "annotations": None}})
    wait_until_equal(lambda: fleet.labels("a"), {"team": "db"})
    assert fleet.annotations("a") == {"note": "theirs"}
    managers = {entry["manager"] for entry in fleet.node("a")["metadata"]["managedFields"]}
    assert managers == {"kubelet"}
    assert len(fleet.node_writes()) == 3

    manager.wait_for_log("changed", type="label", new=None)
    lines = manager.logged("changed", cluster="fleet/orchard", node="a", type="label", key=POOL)
    assert [(line["old"], line["new"], line["source"]) for line in lines] == [
        (None, "gpu", "Machine/fleet/a"),
        ("gpu", "cpu", "Machine/fleet/a"),
        ("cpu", None, "Machine/fleet/a"),
    ]
    for plane in (fleet.management, fleet.workload):
        events = plane.api.list("events.k8s.io/v1/Event")
        assert [each for each in events if each.get("reportingController") == "capi-sync"] == []


def test_any_text_survives_as_an_annotation(fleet, run):
    text = 'yes: "1.30" \\ \t\n\x1b[31m \x7f \x85 \u2028 é 漢 🍏 \ufeff'
    fleet.add_pair("a", {POOL: "true", RACK: "1.30"}, annotations={RACK: text})
    run()
    fleet.wait_for_labels("a", {POOL: "true", RACK: "1.30"})
    assert fleet.annotations("a")[RACK] == text


@both_versions
def test_the_deployment_template_fills_in_what_the_machine_lacks(fleet, run):
    fleet.add_deployment("pickers", {POOL: "template", RACK: "r1", "unmanaged": "x"}, {RACK: "n"})
    fleet.label("MachineDeployment", "pickers", {"node.cluster.x-k8s.io/own": "no"})
    fleet.add_pair("a", {POOL: "machine"}, deployment="pickers")
    fleet.add_pair("b", {POOL: "machine"})
    manager = run()
    wait_until_equal(
        lambda: fleet.labels("a"), {"kubernetes.io/hostname": "a", POOL: "machine", RACK: "r1"}
    )
    assert fleet.annotations("a")[RACK] == "n"
    manager.wait_for_log(reason="Overridden", source="MachineDeployment/fleet/pickers")

    with fleet.workload.api.watch("Node") as watch:
        fleet.label("Machine", "a", {POOL: None})
        fleet.wait_for_labels("a", {POOL: "template"})
    assert all(
        POOL in labels_of(node) for _, node in watch.events if node["metadata"]["name"] == "a"
    )

    fleet.label_template("pickers", {RACK: None})
    fleet.wait_for_labels("a", {RACK: None})
    fleet.wait_for_labels("b", {POOL: "machine", RACK: None})


def test_a_machine_that_leaves_its_deployment_loses_the_templates_keys(fleet, run):
    fleet.add_deployment("pickers", {POOL: "pickers"})
    fleet.add_pair("a", deployment="pickers")
    run()
    fleet.wait_for_labels("a", {POOL: "pickers"})
    fleet.label("Machine", "a", {"cluster.x-k8s.io/deployment-name": None})
    fleet.wait_for_labels("a", {POOL: None})


@both_versions
def test_a_machine_pool_reaches_nodes_with_and_without_machines(fleet, run):
    fleet.add_pool("a" * 64, {POOL: "spot"}, nodes=["listed"])
    fleet.add_node("listed")
    fleet.add_node("later")
    fleet.add_pair("member", {"cluster.x-k8s.io/pool-name": "hash_2W8PhQ_z"})
    run()
    fleet.wait_for_labels("listed", {POOL: "spot"})
    fleet.wait_for_labels("member", {POOL: "spot"})
    assert POOL not in fleet.labels("later")

    fleet.edit("MachinePool", "a" * 64, {"spec": {"providerIDList": [fleet.provider_id("later")]}})
    fleet.wait_for_labels("later", {POOL: "spot"})
    assert fleet.labels("listed") == {POOL: "spot"}


@both_versions
def test_node_ref_decides_only_where_a_provider_id_is_missing(fleet, run):
    fleet.add_node("no-id", providerID="")
    fleet.add_node("has-id")
    fleet.add_node("other-id", providerID="example://elsewhere")
    fleet.add_machine("m1", {POOL: "1"})
    fleet.add_machine("m2", {POOL: "2"}, providerID=None)
    fleet.add_machine("m3", {POOL: "3"})
    run()
    for machine, node in (("m3", "other-id"), ("m1", "no-id"), ("m2", "has-id")):
        fleet.edit(
            "Machine", machine, {"status": {"nodeRef": {"name": node}}}, subresource="status"
        )
    fleet.wait_for_labels("no-id", {POOL: "1"})
    fleet.wait_for_labels("has-id", {POOL: "2"})
    assert fleet.labels("other-id") == {}


def test_two_machines_for_one_node_get_an_event_and_no_write(fleet, run):
    fleet.add_pair("a", {POOL: "one"})
    fleet.add_machine("twin", {POOL: "two"}, providerID=fleet.provider_id("a"))
    run()
    event = fleet.wait_for_event("AmbiguousMatch")
    assert (event["type"], event["regarding"]["kind"]) == ("Warning", "Machine")
    assert "a and twin" in event["note"]
    assert fleet.wait_for_event("AmbiguousMatch", fleet.workload)["regarding"]["name"] == "a"
    assert fleet.node_writes() == []

    fleet.delete("Machine", "twin")
    fleet.wait_for_labels("a", {POOL: "one"})


def test_two_nodes_for_one_machine_get_no_write_until_one_goes(fleet, run):
    fleet.add_pair("a", {POOL: "one"})
    fleet.add_node("twin", providerID=fleet.provider_id("a"))
    run()
    assert "Nodes a and twin" in fleet.wait_for_event("AmbiguousMatch")["note"]
    assert fleet.node_writes() == []

    fleet.workload.api.delete("Node", "twin")
    fleet.wait_for_labels("a", {POOL: "one"})


def test_a_node_that_registers_later_or_again_is_synced(fleet, run):
    fleet.add_machine("a", {POOL: "gpu"})
    run()
    fleet.add_node("a")
    fleet.wait_for_labels("a", {POOL: "gpu"})
    fleet.workload.api.delete("Node", "a")
    fleet.add_node("a")
    fleet.wait_for_labels("a", {POOL: "gpu"})


def test_a_wide_pattern_copies_no_bookkeeping(fleet, run):
    theirs = {
        "cluster.x-k8s.io/machine": "x",
        "capi-sync.io/paused": "",
        "capi-sync.io/taints": "x",
    }
    fleet.add_pair("a", {"any": "1", "cluster.x-k8s.io/interruptible": ""}, annotations=theirs)
    run("--additional-sync-machine-labels=.*", "--additional-sync-machine-annotations=.*")
    wait_until_equal(lambda: fleet.labels("a"), {"kubernetes.io/hostname": "a", "any": "1"})
    assert list(fleet.annotations("a")) == ["capi-sync.io/applied", "capi-sync.io/values"]


def test_a_pattern_can_move_to_stock_cluster_api_with_no_gap(fleet, run):
    fleet.add_pair("a", {"example.com/team": "db", POOL: "gpu"})
    manager = run("--additional-sync-machine-labels=^example")
    fleet.wait_for_labels("a", {"example.com/team": "db"})
    manager.stop()
    fleet.annotate_node("a", {"cluster.x-k8s.io/labels-from-machine": f"example.com/team,{POOL}"})

    run()
    wait_until_equal(lambda: fleet.ledger("a"), {"Machine/fleet/a": {"labels": [POOL]}})
    fleet.label("Machine", "a", {POOL: None})
    fleet.wait_for_labels("a", {POOL: None, "example.com/team": "db"})


def test_a_paused_deployments_template_edit_waits_for_it_to_resume(fleet, run):
    team, new = "example.com/team", "node.cluster.x-k8s.io/new"

    def pause(paused):
        annotations = {"cluster.x-k8s.io/paused": "" if paused else None}
        fleet.annotate("MachineDeployment", "pickers", annotations)

    before = {POOL: "a", RACK: "r1", team: "a", new: None, "example.com/new": None}
    after = {POOL: "b", RACK: None, team: "b", new: "b", "example.com/new": "b"}
    fleet.add_deployment("pickers", {key: value for key, value in before.items() if value})
    fleet.add_pair("a", deployment="pickers")
    fleet.apply_policy("team", propagate={"labelPrefixes": ["example.com/"]})
    run()
    fleet.wait_for_labels("a", before)

    pause(True)
    # This one only stops Machines from being replaced, so it holds nothing back below.
    fleet.edit("MachineDeployment", "pickers", {"spec": {"paused": True}})
    fleet.label_template("pickers", after)
    # The same watch brings this, so by then the manager has seen the template.
    fleet.label("MachineDeployment", "pickers", {"example.com/seen": "yes"})
    fleet.label("Machine", "a", {"node.cluster.x-k8s.io/own": "yes"})
    fleet.wait_for_labels(
        "a", before | {"example.com/seen": "yes", "node.cluster.x-k8s.io/own": "yes"}
    )
    pause(False)
    fleet.wait_for_labels("a", after)


def test_a_machine_that_nearly_matches_is_named_and_fails_the_check(fleet, run, cli):
    fleet.add_node("a", providerID="azure:///subscriptions/s/resourcegroups/rg/a")
    fleet.add_machine("a", {POOL: "db"}, providerID="azure:///subscriptions/s/resourceGroups/RG/a")
    run()
    assert "Machine fleet/a nearly matches" in fleet.wait_for_event("NearMatch")["note"]
    assert "Machine fleet/a nearly matches" in cli("status", "--check", code=1).stderr
    assert "Machine fleet/a nearly matches" in cli("explain", "orchard", "a").stdout
    assert cli.json("status")["clusters"][0]["syncedNodes"] == 0
    assert fleet.labels("a") == {}

    fleet.edit("Machine", "a", {"spec": {"providerID": fleet.node("a")["spec"]["providerID"]}})
    fleet.wait_for_labels("a", {POOL: "db"})
    cli("status", "--check")


def test_a_restart_without_a_pattern_strips_nothing_until_prune_is_asked(fleet, run, cli):
    fleet.add_pair("a", {"team": "db"})
    manager = run("--additional-sync-machine-labels=^team$")
    fleet.wait_for_labels("a", {"team": "db"})
    manager.stop()
    with fleet.no_writes():
        manager = run()
        wait_until_equal(lambda: manager.metric("capi_sync_stale_keys"), 1)
    wait_until_equal(lambda: cli.json("status")["clusters"][0]["staleKeys"], 1)
    cli("prune", "--stale", "--yes")
    assert "team" not in fleet.labels("a")
