"""Stages and health, with the test as the kubelet."""

import json
import re
import time

import pytest
import yaml

from envtest import Proxy
from tests.integration.limits.steps import (
    BUDGET,
    BUILT_IN,
    add_workload,
    edit_built_in,
    recreate,
    relabel,
    set_ready,
    wait_for_change,
    wait_for_why,
    wait_until_calm,
)
from tests.integration.policies.steps import KIND, match, message, values, wait_for_values
from tests.support.docs import section
from tests.support.fleet import POOL, SYSTEM, Fleet, a_policy
from tests.support.waiting import wait_for

SHARD, TEAM = "capi-sync.io/shard", "example.com/team"


def canary(soak):
    return [{"name": "canary", "clusterSelector": match(env="staging"), "soak": soak}]


@pytest.fixture
def staging(fleet, other_workload):
    """Beside `fleet`, which is production. Each has a web server on its two Nodes."""
    staging = Fleet(fleet.management, other_workload, name="staging")
    staging.create(labels={"env": "staging"})
    for each, nodes in ((fleet, "ab"), (staging, "st")):
        for name in nodes:
            each.add_pair(name, {POOL: "old"})
        add_workload(each, "StatefulSet", "web", nodes, replicas=2)
        set_ready(each, "Pod", [f"web-{name}" for name in nodes])
        set_ready(each, "Node", nodes)
    return staging


def start(fleet, staging, run):
    fleet.apply_policy("team", labels={TEAM: "1"})
    manager = run()
    fleet.wait_for_policy("team")
    wait_for(lambda: "letThrough" in fleet.policy("team")["status"])
    wait_until_calm(fleet)
    return manager


def test_the_how_to_for_staging_first(fleet, staging, run, cli):
    how_to = section("how-to.md", "Roll a change out to staging first")
    budget = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", how_to)[1])
    start(fleet, staging, run)
    fleet.management.api.apply(budget)
    name = budget["metadata"]["name"]
    fleet.wait_for_budget(name)

    edited = a_policy("team", labels={TEAM: "2"})
    plan = cli("plan", files=[edited], code=1).stdout
    for line in re.search(r"(?s)```text\n(.*?)```", how_to)[1].splitlines():
        words = line.replace("fleet/prod", fleet.key).split()
        assert words in [each.split() for each in plan.splitlines()], plan

    fleet.management.api.apply(edited)
    record = wait_for_why(fleet, "it soaks for 30m")
    assert "approve" in record["status"]["message"]
    wait_for(lambda: "it soaks for 30m" in message(fleet.policy("team")["status"]))
    assert (values(staging, TEAM), values(fleet, TEAM)) == (
        {"s": "2", "t": "2"},
        {"a": "1", "b": "1"},
    )
    fleet.add_pair("joins")
    fleet.wait_for_labels("joins", {TEAM: "1"})

    with cli.started("status", "--watch") as watch:
        assert "stage canary: Done, 2 of 2 Nodes, soaks until 20" in watch.stdout.readline()
        assert "stage the rest: Progressing, 0 of " in watch.stdout.readline()
        budget["spec"]["stages"][0]["soak"] = "1s"
        fleet.management.api.apply(budget)
        rest = watch.stdout.read()
    assert "stage the rest: Done, 3 of 3 Nodes\n" in rest
    assert rest.endswith(f"{record['metadata']['name']} is Done.\n")
    assert set(values(fleet, TEAM).values()) == {"2"}


def test_an_unhealthy_stage_holds_the_change_through_a_move_until_it_is_decided(
    fleet, staging, run, cli
):
    manager = start(fleet, staging, run)
    fleet.apply_budget("order", stages=canary("1h"), healthTimeout="1s")
    fleet.wait_for_budget("order")
    with fleet.no_writes():
        fleet.apply_policy("team", labels={TEAM: "2"})
        wait_for_why(fleet, "it soaks")
        manager.stop()
        set_ready(staging, "Pod", ["web-s"], ready=False)
        recreate(fleet, BUDGET, "order")
        recreate(fleet, KIND, "team")
        manager = run()
        why = "in fleet/staging, StatefulSet default/web has 1 of 2 Pods Ready"
        name = wait_for_change(fleet, "Held", why=f"Unhealthy: {why}")["metadata"]["name"]
        assert why in message(fleet.wait_for_policy("team", "Unhealthy"))
        assert message(fleet.wait_for_budget("order", "Unhealthy")).endswith(f"approve {name}")
        assert [e.labels["change"] for e in manager.samples("capi_sync_change_held")] == [name]

        cli("undo", name, "--yes")
        wait_for_values(staging, TEAM, {"s": "1", "t": "1"})
        wait_until_calm(fleet)
        fleet.wait_for_budget("order")

        # The workload was unhealthy before this change, but the Node was not.
        fleet.apply_policy("team", labels={TEAM: "3"})
        wait_for_why(fleet, "it soaks")
        staging.label("Cluster", "staging", {"env": "broken"})
        wait_for(lambda: "no Cluster belongs to" in message(fleet.budget("order")["status"]))
        set_ready(staging, "Node", "t", ready=False)
        why = "Unhealthy: in fleet/staging, Node t stopped being Ready"
        name = wait_for_change(fleet, "Held", why=why)["metadata"]["name"]
        assert why in cli("approve", name, "--yes").stdout
        wait_for_why(fleet, "it soaks")
        assert "That soaks until" in cli("plan", code=1).stdout
        assert f"approve {name} --now" in cli("approve", name).stdout
    assert "skips its stages" in cli("approve", name, "--now", input="y\n").stdout
    wait_for_values(fleet, TEAM, {"a": "3", "b": "3"})
    wait_until_calm(fleet)


def test_a_policy_that_takes_a_key_over_waits_for_its_unhealthy_stage(fleet, staging, run, cli):
    start(fleet, staging, run)
    fleet.apply_budget("order", stages=canary("1h"), healthTimeout="1s")
    fleet.wait_for_budget("order")
    with fleet.no_writes():
        fleet.apply_policy("team", labels={TEAM: "2"})
        wait_for_why(fleet, "it soaks")
        set_ready(staging, "Pod", ["web-s"], ready=False)
        name = wait_for_change(fleet, "Held")["metadata"]["name"]
        fleet.apply_policy("heir", labels={TEAM: "2"}, priority=5)
        fleet.wait_for_policy("heir", "Progressing")
        wait_for(lambda: "1 of 2 Pods Ready" in message(fleet.policy("heir")["status"]))
    cli("undo", name, "--yes")
    wait_until_calm(fleet)


def test_a_stage_waits_for_another_shard_and_names_what_holds_it(fleet, staging, run, launch):
    start(fleet, staging, run)
    fleet.apply_budget("order", stages=canary("1s"))
    Fleet(fleet.management, fleet.workload, name="new").create(
        labels={"env": "staging"}, secret=False, initialized=False
    )
    staging.label("Cluster", "staging", {SHARD: "b"})
    fleet.wait_for_budget("order")
    with fleet.no_writes():
        relabel(fleet, "abst", {POOL: "new"})
        wait_for_why(fleet, "fleet/staging has not answered yet")
        staging.edit("Cluster", "staging", {"spec": {"paused": True}})
        launch(fleet.management.kubeconfig, "--shard=b")
        wait_for_why(fleet, "fleet/staging is paused")
    staging.edit("Cluster", "staging", {"spec": {"paused": False}})
    wait_for_values(fleet, POOL, {"a": "new", "b": "new"})
    soak = fleet.node_writes()[-2].time - staging.node_writes()[-1].time
    assert soak.total_seconds() >= 1
    wait_until_calm(fleet)
    wait_for(lambda: "steps" not in json.dumps(fleet.budget("order")["metadata"]["annotations"]))


def test_batches_stop_when_a_workload_suffers_and_go_on_when_approved(fleet, run, cli):
    nodes = "abcd"
    for name in nodes:
        fleet.add_pair(name)
    for workload in ("web", "sick", "scaled"):
        add_workload(fleet, "StatefulSet", workload, nodes, replicas=4)
        set_ready(fleet, "Pod", [f"{workload}-{name}" for name in nodes[workload == "sick" :]])
    fleet.apply_policy("team", labels={TEAM: "1"})
    manager = run()
    fleet.wait_for_policy("team")
    wait_until_calm(fleet)
    edit_built_in(fleet, {"spec": {"healthTimeout": "1s"}})

    fleet.apply_policy("team", labels={TEAM: "2"}, rollout={"batchSize": 1, "interval": "1h"})
    wait_for(lambda: "2" in values(fleet, TEAM).values())
    fleet.workload.api.patch("StatefulSet", "scaled", {"spec": {"replicas": 9}}, "default")
    set_ready(fleet, "Pod", ["web-a"], ready=False)
    fleet.apply_policy("team", labels={TEAM: "2"}, rollout={"batchSize": 1, "interval": "200ms"})
    why = "Unhealthy: in fleet/orchard, StatefulSet default/web has 3 of 4 Pods Ready"
    wait_for_change(fleet, "Held", why=why, nodes="1/4")
    assert fleet.wait_for_policy("team", "Unhealthy")["hold"]["nodes"] == 3
    assert len(manager.logged(reason="Unhealthy")) == 1
    assert why in cli("plan", "--fail-on=held", code=3).stdout

    cli("approve", "--yes")
    fleet.wait_for_policy("team")
    wait_for(lambda: "capi-sync.io/approved" not in fleet.policy("team")["metadata"]["annotations"])
    fleet.wait_for_budget(BUILT_IN, namespace=SYSTEM)


@pytest.mark.heavy
def test_a_terminal_gets_a_bar_for_each_stage(fleet, staging, run, cli):
    start(fleet, staging, run)
    fleet.apply_budget("order", stages=canary("4s"))
    fleet.wait_for_budget("order")
    fleet.apply_policy("team", labels={TEAM: "2"})
    shown = cli("status", "--watch", env={"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}).stdout
    assert re.search(r"canary.*━.*2/2", shown)
    assert re.search(r"the rest.*━.*2/2", shown)


@pytest.fixture
def canary_proxy(staging):
    with Proxy(staging.workload.kubeconfig) as proxy:
        staging.set_kubeconfig(proxy.kubeconfig.read_text())
        yield proxy


def start_staged(fleet, staging, run, soak):
    start(fleet, staging, run)
    fleet.apply_budget("order", stages=canary(soak))
    fleet.wait_for_budget("order")


def test_a_soak_counts_from_when_a_hanging_write_lands(fleet, staging, canary_proxy, run):
    start_staged(fleet, staging, run, "2s")
    with canary_proxy.hold("patch", "nodes") as hung:
        fleet.apply_policy("team", labels={TEAM: "2"})
        wait_for(lambda: len(hung.requests) == 2)
        wait_for(lambda: time.monotonic() > hung.requests[-1].time + 2)
        lifted = time.monotonic()
    wait_for(lambda: "2" in values(fleet, TEAM).values())
    assert time.monotonic() >= lifted + 2


def test_a_canary_that_is_relabelled_during_its_first_write_keeps_its_stage(
    fleet, staging, canary_proxy, run
):
    start_staged(fleet, staging, run, "1h")
    with canary_proxy.hold("patch", "nodes") as hung:
        fleet.apply_policy("team", labels={TEAM: "2"})
        wait_for(lambda: hung.requests)
        fleet.label("Cluster", "staging", {"env": "prod"})
        wait_for(lambda: "no Cluster belongs" in message(fleet.budget("order")["status"]))
    wait_for_why(fleet, "it soaks for 1h")
    assert values(fleet, TEAM) == dict.fromkeys("ab", "1")


def test_an_edit_is_not_done_while_a_cluster_that_it_selects_is_down(fleet, staging, run):
    manager = start(fleet, staging, run)
    staging.set_kubeconfig("broken")
    wait_for(lambda: manager.metric("capi_sync_cluster_connected") == 1)
    fleet.apply_policy("team", labels={TEAM: "2"})
    wait_for_change(fleet, "Progressing", nodes="2/2", why="it has not reached fleet/staging")
    staging.set_kubeconfig(staging.workload.kubeconfig.read_text())
    wait_until_calm(fleet)
    assert values(staging, TEAM) == dict.fromkeys("st", "2")
