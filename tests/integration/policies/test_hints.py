"""Autoscaler hints on MachineDeployments."""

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
from tests.support.fleet import wait_until_equal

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
