"""Faults that made other tools remove what should have stayed."""

import pytest

from tests.support.fleet import POOL, RACK, labels_of
from tests.support.process import http_get, http_status
from tests.support.waiting import wait_for

TEAM = "example.com/team"


@pytest.mark.heavy
def test_nothing_is_written_until_every_source_is_listed(fleet, management_proxy, launch):
    names = [f"n{number}" for number in range(20)]
    fleet.each(fleet.add_node, names)
    # The policy that matters is on the second page.
    idle = {"clusterSelector": {"matchLabels": {"no": "match"}}, "mode": "DryRun"}
    fleet.each(lambda number: fleet.apply_policy(f"idle-{number}", **idle), range(500))
    fleet.apply_policy("team", labels={TEAM: "ml"})
    first = launch(fleet.management.kubeconfig)
    wait_for(lambda: len(fleet.workload.api.list("Node", selector=TEAM)) == len(names))
    first.stop()

    with fleet.no_writes():
        stalled = management_proxy.hold("list", "nodelabelpolicies")
        expired = management_proxy.answer(
            410, "list", "nodelabelpolicies", when=lambda request: "continue" in request.query
        )
        manager = launch(management_proxy.kubeconfig, "--health-probe-bind-address=127.0.0.1:0")
        readyz = f"http://127.0.0.1:{manager.port('health probes')}/readyz"
        wait_for(lambda: stalled.waiting)
        stalled.lift()
        wait_for(lambda: len(expired.requests) == 2)
        status, text = http_status(readyz)
        assert (status, "not synced: nodelabelpolicies" in text) == (500, True)
        assert manager.reconciles() == 0

        expired.lift()
        manager.wait_until_idle(after=len(names) - 1)
        assert http_get(readyz) == "ok"


def test_a_machine_that_vanishes_briefly_costs_no_label(fleet, run):
    fleet.add_pair("a", {POOL: "gpu", "team": "ml"})
    fleet.apply_policy("team", machineSelector={"matchLabels": {"team": "ml"}}, labels={TEAM: "ml"})
    manager = run()
    fleet.wait_for_labels("a", {POOL: "gpu", TEAM: "ml"})
    with fleet.workload.api.watch("Node") as watch:
        fleet.delete("Machine", "a")
        manager.wait_for_log(reason="Stale")
        fleet.add_machine("a", {POOL: "gpu", "team": "ml", RACK: "r1"})
        fleet.wait_for_labels("a", {RACK: "r1"})
    assert [{POOL, TEAM} <= set(labels_of(node)) for _, node in watch.events] == [True]


def test_a_key_that_moves_is_never_absent_while_its_new_sources_watch_is_behind(
    fleet, management_proxy, launch
):
    fleet.add_deployment("pickers")
    fleet.add_pair("a", {POOL: "gpu"}, deployment="pickers")
    fleet.apply_policy("pool")
    launch(management_proxy.kubeconfig)
    fleet.wait_for_policy("pool")
    give = {
        "machines": lambda labels: fleet.label("Machine", "a", labels),
        "machinedeployments": lambda labels: fleet.label_template("pickers", labels),
        "nodelabelpolicies": lambda labels: fleet.edit(
            "NodeLabelPolicy", "pool", {"spec": {"labels": labels}}
        ),
    }
    with fleet.workload.api.watch("Node") as watch:
        for old, new, source in [
            ("machines", "nodelabelpolicies", "NodeLabelPolicy/fleet/pool"),
            ("nodelabelpolicies", "machinedeployments", "MachineDeployment/fleet/pickers"),
            ("machinedeployments", "machines", "Machine/fleet/a"),
        ]:
            wait_for(lambda new=new: management_proxy.open_watches(new))
            with management_proxy.stall_watches(new):
                give[new]({POOL: "gpu"})
                give[old]({POOL: None})
                wait_for(lambda source=source: list(fleet.ledger("a")) == [source])
    assert [labels_of(node).get(POOL) for _, node in watch.events] == ["gpu"] * 3


@pytest.mark.parametrize("form", ["status", "event"])
def test_a_deletion_is_noticed_across_an_expired_watch(fleet, management_proxy, launch, form):
    fleet.add_pair("a")
    fleet.apply_policy("team", labels={TEAM: "ml"})
    launch(management_proxy.kubeconfig)
    fleet.wait_for_policy("team")

    policies = "nodelabelpolicies"
    with management_proxy.stall_watches(policies):
        fleet.delete("NodeLabelPolicy", "team")
        if form == "status":
            management_proxy.answer(410, "watch", policies, times=1)
            management_proxy.cut_watches(policies)
        else:
            management_proxy.expire_watches(policies)
        fleet.wait_for_labels("a", {TEAM: None})
    wait_for(lambda: not fleet.management.api.list("NodeLabelPolicy"))


def test_a_relabelled_node_keeps_a_key_that_a_policy_not_yet_seen_wants(
    fleet, management_proxy, launch
):
    def zone(name):
        fleet.apply_policy(name, nodeSelector={"matchLabels": {"zone": name}}, labels={TEAM: name})

    for name in "ab":
        fleet.add_node(name, {"zone": "east"})
    zone("east")
    launch(management_proxy.kubeconfig)
    fleet.wait_for_policy("east")
    # The reads that let this key go must not vouch for a later removal.
    fleet.label_node("b", {"zone": None})
    fleet.wait_for_labels("b", {TEAM: None})

    with fleet.workload.api.watch("Node") as watch:
        with management_proxy.stall_watches("nodelabelpolicies"):
            lists = len(management_proxy.requests("list", "nodelabelpolicies"))
            zone("west")
            fleet.label_node("a", {"zone": "west"})
            wait_for(lambda: management_proxy.requests("list", "nodelabelpolicies")[lists:])
        fleet.wait_for_labels("a", {TEAM: "west"})
    assert all(TEAM in labels_of(node) for _, node in watch.events)
