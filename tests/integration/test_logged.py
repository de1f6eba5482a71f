"""What the log says of each change, and of the API server's warnings."""

from capi_sync.api.policy_crd import policy_crd
from tests.support.fleet import POOL, Fleet
from tests.support.waiting import wait_for

TEAM = "example.com/team"


def test_a_change_says_whether_it_repairs_drift_and_which_generation_caused_it(fleet, run):
    def apply(value):
        taints = [{"key": "t", "value": value, "effect": "NoSchedule"}]
        fleet.apply_policy("team", labels={TEAM: value}, annotations={TEAM: value}, taints=taints)

    def logged(kind, key, count):
        wait_for(lambda: len(manager.logged("changed", type=kind, key=key)) == count)
        lines = manager.logged("changed", type=kind, key=key)
        return [(each["new"], each["sourceGeneration"], each["drift"]) for each in lines]

    keys = ("label", TEAM), ("annotation", TEAM), ("taint", "t:NoSchedule")
    fleet.add_pair("a", {POOL: "gpu"})
    apply("1")
    manager = run()
    fleet.wait_for_policy("team")
    # Whoever edits any taint owns them all, which must not make the next edit look like drift.
    theirs = [*fleet.node("a")["spec"]["taints"], {"key": "theirs", "effect": "NoSchedule"}]
    fleet.edit_node("a", {"spec": {"taints": theirs}})
    apply("2")
    fleet.wait_for_policy("team")
    drift = {"labels": {TEAM: "x"}, "annotations": {TEAM: None}}
    fleet.edit_node("a", {"metadata": drift, "spec": {"taints": None}})
    for key in keys:
        assert logged(*key, 3) == [("1", 1, False), ("2", 2, False), ("2", 2, True)]

    # A label's edit raises no generation, so the version tells one from the next.
    machine = fleet.label("Machine", "a", {POOL: None})["metadata"]
    assert logged("label", POOL, 2) == [("gpu", 1, False), (None, 1, False)]
    assert manager.logged("changed", key=POOL)[1]["sourceVersion"] == machine["resourceVersion"]


def test_a_servers_warning_is_shown_once(planes, workload, launch, commands):
    management = planes.management()
    crd, text = policy_crd(), 'this "version" is old'
    crd["spec"]["versions"][0] |= {"deprecated": True, "deprecationWarning": text}
    management.install_crds(crd)
    try:
        fleet = Fleet(management, workload).create()
        fleet.add_pair("a")
        fleet.apply_policy("team", labels={TEAM: "ml"})
        manager = launch(management.kubeconfig)
        fleet.wait_for_policy("team")
        manager.stop()
        assert len(manager.logged(text, level="warning", reason="ServerWarning")) == 1
        pruned = commands(management.kubeconfig)("prune", "--yes", "-o", "json")
        assert (pruned.stderr.count(text), pruned.stdout.count("version")) == (1, 0)
    finally:
        management.install_crds(policy_crd())
