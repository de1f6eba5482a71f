"""Workload clusters, workers, shutdown and endpoints, seen from outside `capi-sync run`."""

import json
import signal
import sys
from urllib.error import HTTPError

import pytest

from envtest import Proxy
from tests.support.clients import EXEC_VERSION, edited, issue_token
from tests.support.fleet import POOL, Fleet, wait_until_equal
from tests.support.process import http_get
from tests.support.waiting import wait_for


def relabel(fleet, value):
    fleet.label("Machine", "a", {POOL: value})
    fleet.wait_for_labels("a", {POOL: value})


def wait_for_error(manager, text):
    wait_for(lambda: any(text in line.get("error", "") for line in manager.logged()), message=text)


def connected(manager, fleet):
    return manager.metric("capi_sync_cluster_connected", cluster=fleet.key)


def test_a_secret_comes_late_breaks_is_mended_and_goes(fleet, launch, tmp_path):
    good = fleet.workload.kubeconfig
    fleet.delete("Secret", "orchard-kubeconfig")
    fleet.add_pair("a", {POOL: "late"})
    manager = launch(fleet.management.kubeconfig)
    assert "fleet/orchard-kubeconfig" in fleet.wait_for_event("KubeconfigMissing")["note"]
    fleet.set_kubeconfig(good.read_text(), key="config")
    wait_for_error(manager, "has no key 'value'")
    fleet.set_kubeconfig(good.read_text())
    fleet.wait_for_labels("a", {POOL: "late"})

    plugin = {"command": "touch", "args": [str(tmp_path / "ran")]}
    for index, (broken, cause) in enumerate(
        [
            ("token: hunter2: x", "not valid YAML"),
            (edited(good, user={"token": "hunter2"}), "rejects these credentials"),
            (edited(good, user={"exec": plugin}), "--allow-kubeconfig-exec"),
            (edited(good, certificate_authority_data="hunter2="), "not a PEM certificate"),
        ]
    ):
        fleet.set_kubeconfig(broken)
        wait_for_error(manager, cause)
        assert connected(manager, fleet) == 0
        fleet.label("Machine", "a", {POOL: str(index)})
        fleet.set_kubeconfig(good.read_text())
        fleet.wait_for_labels("a", {POOL: str(index)})
    assert not (tmp_path / "ran").exists()
    assert "hunter2" not in str([manager.log, fleet.management.api.list("Event")])

    fleet.delete("Secret", "orchard-kubeconfig")
    wait_until_equal(lambda: connected(manager, fleet), 0)


def test_rotation_lists_again_only_for_another_server(fleet, run, other_workload):
    plane = fleet.workload
    fleet.add_pair("a")
    manager = run("--allow-kubeconfig-exec")
    answer = json.dumps(
        {"apiVersion": EXEC_VERSION, "status": {"token": issue_token(plane, "plugin")}}
    )
    plugin = {
        "command": sys.executable,
        "args": ["-c", f"print({answer!r})"],
        "apiVersion": EXEC_VERSION,
    }
    users = {
        "ann": plane.add_user("ann", ["system:masters"]).read_text(),
        "bob": edited(plane.kubeconfig, user={"token": issue_token(plane, "bob")}),
        "plugin": edited(plane.kubeconfig, user={"exec": plugin}),
    }
    for name, kubeconfig in users.items():
        fleet.set_kubeconfig(kubeconfig)
        wait_for(lambda name=name: any(each.user.endswith(name) for each in plane.audit_log()))
        relabel(fleet, name)
        wait_for(lambda name=name: fleet.node_writes()[-1].user.endswith(name))
        # Only a watch that is still alive can see this.
        fleet.label_node("a", {POOL: None})
        fleet.wait_for_labels("a", {POOL: name})
    ours = [each for each in plane.audit_log() if each.user_agent.startswith("capi-sync")]
    assert [each.resource for each in ours if each.verb == "list"].count("nodes") == 1
    assert len(manager.logged("cluster connected")) == 1

    moved = Fleet(fleet.management, other_workload)
    moved.add_node("a")
    with fleet.no_writes():
        fleet.set_kubeconfig(other_workload.kubeconfig.read_text())
        moved.wait_for_labels("a", {POOL: "plugin"})
        relabel(moved, "moved")


def test_a_hanging_cluster_delays_no_other(fleet, proxy, run, other_workload):
    names = [f"n{index}" for index in range(20)]
    for name in names:
        fleet.add_pair(name, {POOL: "slow"})
    held = proxy.hold("patch", "nodes")
    manager = run("--workers=3")
    wait_for(lambda: held.waiting == 3)

    grove = Fleet(fleet.management, other_workload, name="grove").create()
    grove.add_pair("a")
    relabel(grove, "quick")
    assert manager.metric("controller_runtime_reconcile_errors_total") == 0
    assert fleet.node_writes() == []

    busy = {request.name for request in held.requests}
    for name in busy:
        fleet.label("Machine", name, {POOL: "again"})
    relabel(grove, "quicker")
    assert len(busy) == held.most_waiting == 3
    held.lift()
    for name in names:
        fleet.wait_for_labels(name, {POOL: "again" if name in busy else "slow"})

    fleet.delete("Cluster", fleet.name)
    manager.wait_for_log("cluster is no longer served", cluster=fleet.key)
    wait_for(lambda: not proxy.open_watches())
    gauges = [each for each in manager.samples() if each.name == "capi_sync_cluster_connected"]
    assert [(each.labels, each.value) for each in gauges] == [({"cluster": grove.key}, 1)]


def test_a_rollout_takes_half_the_workers_while_a_single_change_is_written(fleet, proxy, run):
    names = [f"n{index}" for index in range(12)]
    for name in ["single", *names]:
        fleet.add_pair(name, {POOL: "old"})
    manager = run("--workers=6")
    for name in ["single", *names]:
        fleet.wait_for_labels(name, {POOL: "old"})
    single = proxy.hold("patch", "nodes", name="single")
    fleet.label("Machine", "single", {POOL: "new"})
    wait_for(lambda: single.waiting)

    with proxy.hold("patch", "nodes") as rollout:
        fleet.apply_policy("team", labels={"example.com/team": "ml"})
        wait_for(lambda: rollout.waiting >= 2)
        assert manager.metric("controller_runtime_active_workers", controller="nodes") == 3
        single.lift()
        wait_for(lambda: rollout.waiting == 6)
    for name in ["single", *names]:
        fleet.wait_for_labels(name, {"example.com/team": "ml"})


def test_one_failing_node_is_retried_while_the_rest_go_on(fleet, proxy, run):
    for name in "ab":
        fleet.add_pair(name, {POOL: "gpu"})
    with proxy.answer(500, "patch", "nodes", name="a") as fault:
        run("--workers=1")
        fleet.wait_for_labels("b", {POOL: "gpu"})
        wait_for(lambda: len(fault.requests) > 2)
        assert "injected 500" in fleet.wait_for_event("WriteFailed")["note"]
    fleet.wait_for_labels("a", {POOL: "gpu"})


@pytest.mark.parametrize("signals", [1, 2])
def test_a_signal_drains_and_a_second_exits_at_once(fleet, proxy, run, signals):
    for name in "abcd":
        fleet.add_pair(name, {POOL: "gpu"})
    held = proxy.hold("patch", "nodes")
    manager = run("--workers=2")
    wait_for(lambda: held.waiting == 2)
    manager.process.send_signal(signal.SIGTERM)
    manager.wait_for_log("stopping")
    if signals == 2:
        assert manager.stop(signal.SIGINT) == 1
        assert fleet.node_writes() == []
    else:
        held.lift()
        assert manager.process.wait(20) == 0
        written = {name for name in "abcd" if POOL in fleet.labels(name)}
        assert written == {request.name for request in held.requests}


def test_probes_and_metrics(fleet, launch):
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.set_kubeconfig("broken")
    with Proxy(fleet.management.kubeconfig) as proxy:
        held = proxy.hold("list", "machines")
        manager = launch(proxy.kubeconfig, "--health-probe-bind-address=127.0.0.1:0")
        url = f"http://{manager.wait_for_log('serving health probes')['address']}"
        wait_for(lambda: held.waiting)
        assert http_get(f"{url}/healthz?verbose") == "[+]ping ok\nhealthz check passed\n"
        with pytest.raises(HTTPError, match="500") as unready:
            http_get(f"{url}/readyz")
        assert "machines.cluster.x-k8s.io" in unready.value.read().decode()
        assert http_get(f"{url}/readyz?exclude=informers") == "ok"
        assert manager.logged("started") == []

        held.lift()
        wait_for_error(manager, "is not a kubeconfig")
        assert http_get(f"{url}/readyz") == "ok"
        fleet.set_kubeconfig(fleet.workload.kubeconfig.read_text())
        manager.wait_until_idle()
        found = {each.name: set(each.labels) for each in manager.samples()}
        assert manager.stop() == 0

    controller = (
        "reconcile_errors_total terminal_reconcile_errors_total reconcile_panics_total "
        "reconcile_timeouts_total reconcile_time_seconds_count active_workers "
        "max_concurrent_reconciles"
    )
    queue = (
        "adds_total retries_total queue_duration_seconds_count work_duration_seconds_count "
        "unfinished_work_seconds longest_running_processor_seconds"
    )
    wanted = {
        **{f"controller_runtime_{name}": {"controller"} for name in controller.split()},
        **{f"workqueue_{name}": {"name", "controller"} for name in queue.split()},
        "controller_runtime_reconcile_total": {"controller", "result"},
        "workqueue_depth": {"name", "controller", "priority"},
        "rest_client_requests_total": {"code", "method", "host"},
    }
    assert {name: found.get(name) for name in wanted} == wanted
