"""A tenant or a workload cluster sends too much, and nobody else suffers."""

import json
import resource
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from capi_sync.api.policy import FINALIZER
from tests.support.fleet import POOL, SYSTEM, Fleet, a_policy
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, nfd_crds
from tests.support.process import capi_sync
from tests.support.rogue import MIB, rogue_endpoint
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

linux = pytest.mark.skipif(sys.platform != "linux", reason="caps another process's memory")

REFUSALS = {
    "zipped-version": "larger than 16 MiB",
    "zipped-error": "larger than 16 MiB",
    "zipped-list": "larger than 16 MiB",
    "tiny-values": "more than 500,000 values",
    "repeated-page": "repeats itself",
    "empty-pages": "more than 1000 empty pages",
    "long-token": "at most 4096 characters",
    "brackets": "more than 500,000 values",
    "blank-lines": "over 10,000 events with no object",
    "bookmarks": "over 10,000 events with no object",
    "long-line": "larger than 16 MiB",
    "endless-pages": "take more than {} MiB",
    "endless-small-nodes": "take more than {} MiB",
    "endless-events": "take more than {} MiB",
}


def cap_memory(manager, megabytes):
    """Past so much more than it has now, the process gets a MemoryError."""
    status = Path(f"/proc/{manager.process.pid}/status").read_text()
    now = int(status.split("VmData:")[1].split()[0]) * 1024
    resource.prlimit(manager.process.pid, resource.RLIMIT_DATA, (now + megabytes * MIB,) * 2)


def add_rogue(fleet, name, kubeconfig):
    rogue = Fleet(fleet.management, None, name=name)
    rogue.set_kubeconfig(kubeconfig)
    return rogue.create(secret=False)


@linux
@pytest.mark.parametrize(("limit", "step"), [(20, 4), heavy(350, 1)])
def test_a_cluster_that_sends_too_much_is_unreachable_within_500_mb(fleet, run, limit, step):
    fleet.add_pair("a")
    manager = run(f"--cluster-memory-limit={limit}")
    cap_memory(manager, 500)
    failure = "cluster is not connected, and will be retried"
    with rogue_endpoint() as kubeconfig:
        for how, refusal in list(REFUSALS.items())[::step]:
            rogue = add_rogue(fleet, how, kubeconfig(how))
            wait_for(lambda key=rogue.key: manager.logged(failure, cluster=key), timeout=90)
            error = manager.logged(failure, cluster=rogue.key)[0]["error"]
            assert refusal.format(limit) in error, how
            rogue.delete("Cluster", how)
            fleet.label("Machine", "a", {POOL: how})
            fleet.wait_for_labels("a", {POOL: how})


@pytest.mark.heavy
def test_a_command_names_each_cluster_that_hangs_or_sends_too_much(fleet, proxy, other_workload):
    Fleet(fleet.management, other_workload, name="grove").create().add_pair("a")
    flags = "--cluster-timeout=2s", "--cluster-memory-limit=5", "--features", "-o", "json"
    with rogue_endpoint() as kubeconfig, proxy.hold("list") as held:
        add_rogue(fleet, "endless", kubeconfig("endless-small-nodes"))
        result = capi_sync("plan", f"--kubeconfig={fleet.management.kubeconfig}", *flags)
    reasons = {each["cluster"]: each["reason"] for each in json.loads(result.stdout)["unreachable"]}
    assert (result.returncode, sorted(reasons)) == (2, ["fleet/endless", fleet.key])
    assert "raise --cluster-memory-limit" in reasons["fleet/endless"]
    assert "unreachable" in reasons[fleet.key]
    assert len(held.requests) == 1


def test_a_cluster_whose_list_hangs_is_unreachable_to_the_manager(fleet, proxy, launch):
    fleet.apply_policy("team", labels={"example.com/team": "ml"})
    fleet.add_pair("a")
    with proxy.hold("list"):
        launch(fleet.management.kubeconfig, "--cluster-timeout=1s")
        assert fleet.wait_for_policy("team", "Unreachable")["unreachableClusters"] == 1
    fleet.wait_for_labels("a", {"example.com/team": "ml"})


def longest_wait(leases):
    renewals = [datetime.fromisoformat(each["spec"]["renewTime"]) for _, each in leases.events]
    return max((later - earlier).total_seconds() for earlier, later in pairwise(renewals))


@linux
@pytest.mark.parametrize("policies", [45, heavy(450)])
def test_many_policies_on_a_joining_node_cost_no_lease(fleet, run, policies):
    names = [f"p{number}" for number in range(policies)]
    modes = {name: "DryRun" if number % 3 == 0 else "Enforce" for number, name in enumerate(names)}

    def add(name):
        policy = a_policy(name, labels={name: "1"}, mode=modes[name])
        # Without its finalizer a policy waits, and they would reach the Node one by one.
        policy["metadata"]["finalizers"] = [FINALIZER] * (modes[name] == "Enforce")
        fleet.management.api.create(policy)

    fleet.each(add, names)
    manager = run("--leader-elect")
    cap_memory(manager, 200)
    with fleet.management.api.watch("Lease", SYSTEM) as leases:
        fleet.add_pair("a")
        fleet.wait_for_labels("a", {name: "1" for name in names if modes[name] == "Enforce"})
        fleet.wait_for_policy("p1")
        wait_for(lambda: len(leases.events) > 2)
    assert longest_wait(leases) < 10  # The renew deadline.


@linux
def test_a_rule_that_takes_too_long_fails_alone_and_keeps_its_keys(
    management, other_workload, launch
):
    fleet, api = Fleet(management, other_workload).create(), other_workload.api
    other_workload.install_crds(*nfd_crds())
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    fleet.add_pair("a")
    api.create(a_node_feature("a", {"cpu.flags": {f"f{number}": "" for number in range(300)}}))
    api.apply(a_feature_rule("hog", {"name": "hog", "labels": {"hog": "1"}}))
    manager = launch(management.kubeconfig, "--features", "--leader-elect")
    fleet.wait_for_labels("a", {f"{PREFIX}hog": "1"})
    cap_memory(manager, 200)

    every_flag = {"matchFeatures": [{"feature": "cpu.flags", "matchName": {"op": "Exists"}}]}
    template = "{{ range .cpu.flags }}{{ range $.cpu.flags }}{{ end }}{{ end }}"
    hog = {"name": "hog", "labelsTemplate": template, "matchAny": [every_flag] * 60}
    api.apply(a_feature_rule("hog", hog))
    api.apply(a_feature_rule("later", {"name": "later", "labels": {"later": "1"}}))
    assert "more than 100000 steps" in manager.wait_for_log(reason="RuleFailed")["event"]
    fleet.wait_for_labels("a", {f"{PREFIX}hog": "1", f"{PREFIX}later": "1"})
    assert manager.metric("leader_election_master_status") == 1


def test_features_that_fill_the_memory_leave_room_for_nodes(management, other_workload, launch):
    fleet, api = Fleet(management, other_workload).create(), other_workload.api
    other_workload.install_crds(*nfd_crds())
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    manager = launch(management.kubeconfig, "--features", "--cluster-memory-limit=1")
    manager.wait_for_log("features listed")
    for name in range(120):
        api.create(a_node_feature(f"n{name}", {"a.b": {f"{name}-{n}": "1" for n in range(40)}}))
    manager.wait_for_log(reason="FeaturesUnreadable")
    for name in "abcdef":
        fleet.add_pair(name, {POOL: "1"})
    fleet.wait_for_labels("f", {POOL: "1"})
    assert len(manager.logged("cluster connected")) == 1
