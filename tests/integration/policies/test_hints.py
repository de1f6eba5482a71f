"""Autoscaler hints on MachineDeployments and MachinePools."""

from tests.integration.policies.steps import (
    GPU,
    KIND,
    TIER,
    ZONE,
    edit,
    from_field,
    match,
    taint,
)
from tests.support.cases import fault
from tests.support.fleet import POOL, wait_until_equal
from tests.support.waiting import wait_for

OPT_IN = "capi-sync.io/autoscaler-hints"
LEDGER = "capi-sync.io/autoscaler-hints-applied"
LABELS = "capacity.cluster-autoscaler.kubernetes.io/labels"
TAINTS = "capacity.cluster-autoscaler.kubernetes.io/taints"


def test_hints_hold_what_is_known_without_a_node_and_keep_other_entries(fleet, run):
    def annotations(name="gpu"):
        deployment = fleet.management.api.get("MachineDeployment", name, "fleet")
        return deployment["metadata"].get("annotations", {})

    def wait_for_hints(labels, taints):
        wait_until_equal(lambda: [annotations().get(k) for k in (LABELS, TAINTS)], [labels, taints])

    theirs = f"arch=arm,{TIER}=by-hand"
    for name in ("gpu", "silent"):
        fleet.add_deployment(name, {"pool": "gpu"}, failureDomain="z1")
    fleet.annotate("MachineDeployment", "gpu", {OPT_IN: "true", LABELS: theirs})
    fleet.apply_policy(
        "gpu",
        machineSelector=match(pool="gpu"),
        labels={GPU: "1", TIER: "policy"},
        labelsFrom=[
            from_field(ZONE, "Machine", "spec.failureDomain"),
            from_field("machine", "Machine", "metadata.name"),
        ],
    )
    fleet.apply_policy("init", propagation="OnInitialization", taints=[taint("starting")])
    fleet.apply_policy("tainted", taints=[taint("t")])
    fleet.apply_policy("arm", nodeSelector=match(arch="arm"), labels={"arm": "1"})
    fleet.apply_policy("unknown", nodeSelector=match(disk="ssd"), labels={"no": "1"})
    fleet.apply_policy("elsewhere", machineSelector=match(pool="cpu"), labels={"no": "2"})
    fleet.apply_policy("trial", mode="DryRun", labels={"no": "3"})
    run()
    wait_for_hints(f"{theirs},arm=1,{GPU}=1,{ZONE}=z1", "t=v:NoSchedule")
    assert annotations()[LEDGER] == (
        f'{{"version":1,"labels":["arm=1","{GPU}=1","{ZONE}=z1"],"taints":["t=v:NoSchedule"]}}'
    )
    assert annotations("silent") == {}

    edit(fleet, "arm", mode="Paused", labels={"arm": "2"})
    edit(fleet, "gpu", labels={GPU: "2"})
    fleet.delete(KIND, "tainted")
    wait_for_hints(f"{theirs},arm=1,{GPU}=2,{ZONE}=z1", None)

    fleet.annotate("MachineDeployment", "gpu", {OPT_IN: None})
    wait_until_equal(annotations, {LABELS: theirs})


def annotations_of(fleet, name, kind="MachineDeployment"):
    return fleet.management.api.get(kind, name, "fleet")["metadata"].get("annotations", {})


def test_an_annotation_that_another_tool_applies_is_left_to_it(fleet, run):
    classy = fault("classy-deployment")
    classy["spec"]["clusterName"] = classy["spec"]["template"]["spec"]["clusterName"] = fleet.name
    declared = classy["metadata"]["annotations"]

    def apply():
        return fleet.management.api.apply(classy, manager="capi-topology")

    apply()
    fleet.apply_policy("gpu", labels={GPU: "1"}, taints=[taint("t")])
    manager = run()
    event = fleet.wait_for_event("HintsNotWritten")
    assert event["regarding"]["name"] == "classy"
    assert (
        event["note"] == f"capi-topology sets {LABELS}, so capi-sync leaves it alone. Add {GPU}=1"
    )
    # The other annotation is nobody's, and the owner has nothing to undo.
    assert annotations_of(fleet, "classy")[TAINTS] == "t=v:NoSchedule"
    assert annotations_of(fleet, "classy")[LABELS] == declared[LABELS]

    declared[LABELS] += f",{GPU}=1"
    apply()
    edit(fleet, "gpu", labels={GPU: "2"})
    wait_for(lambda: f"Add {GPU}=2 in place of {GPU}=1" in str(manager.logged(level="warning")))
    assert annotations_of(fleet, "classy")[LABELS] == declared[LABELS]
    assert len(manager.logged("autoscaler hints changed")) == 1

    del declared[LABELS]
    apply()
    wait_until_equal(lambda: annotations_of(fleet, "classy").get(LABELS), f"{GPU}=2")
    assert len(manager.logged(reason="HintsNotWritten")) == 2


def test_a_tool_that_keeps_putting_its_text_back_gets_to_keep_it(fleet, run):
    def put(text):
        patch = {"metadata": {"annotations": {OPT_IN: "true", LABELS: text}}}
        fleet.edit("MachineDeployment", "gpu", patch, manager="argocd-controller")

    fleet.add_deployment("gpu")
    fleet.apply_policy("gpu", labels={GPU: "1"})
    manager = run()
    for text in ("by=hand", "by=git", "by=git"):
        put(text)
        wait_until_equal(lambda: annotations_of(fleet, "gpu")[LABELS], f"{text},{GPU}=1")
    put("by=git")
    assert fleet.wait_for_event("HintsNotWritten")["note"].startswith("argocd-controller sets")
    assert annotations_of(fleet, "gpu") == {OPT_IN: "true", LABELS: "by=git"}
    assert len(manager.logged(reason="HintsNotWritten")) == 1


def test_a_templates_managed_labels_are_hinted_for_pools_too_until_prune(fleet, run, cli):
    labels = {POOL: "gpu", "node-role.kubernetes.io/worker": "", "not-managed": "x"}
    fleet.add_deployment("gpu", labels)
    fleet.add_pool("gpu", labels)
    fleet.apply_policy("gpu", machineSelector=match(**{POOL: "gpu"}), labels={GPU: "1"})
    kinds = "MachineDeployment", "MachinePool"
    for kind in kinds:
        fleet.annotate(kind, "gpu", {OPT_IN: "true"})
    manager = run()

    def hints():
        return [annotations_of(fleet, "gpu", kind).get(LABELS) for kind in kinds]

    wait_until_equal(hints, [f"{GPU}=1,node-role.kubernetes.io/worker=,{POOL}=gpu"] * 2)
    for kind in kinds:
        fleet.label_template("gpu", {POOL: "cpu", "node-role.kubernetes.io/worker": None}, kind)
    wait_until_equal(hints, [f"{POOL}=cpu"] * 2)

    manager.stop()
    pruned = cli.json("prune", "--yes")
    assert (pruned["hints"], pruned["poolHints"]) == (["fleet/gpu"], ["fleet/gpu"])
    assert hints() == [None, None]


def test_an_annotation_that_is_removed_comes_back_unless_that_goes_on(fleet, run):
    fleet.add_deployment("gpu", {POOL: "gpu"})
    fleet.annotate("MachineDeployment", "gpu", {OPT_IN: "true"})
    run()
    for _ in range(5):
        wait_until_equal(lambda: annotations_of(fleet, "gpu").get(LABELS), f"{POOL}=gpu")
        fleet.annotate("MachineDeployment", "gpu", {LABELS: None, LEDGER: None})
    assert "Another writer keeps removing" in fleet.wait_for_event("HintsNotWritten")["note"]
