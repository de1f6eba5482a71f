"""What counts as unhealthy, from the objects of a cluster before and after a change to Node a."""

import asyncio
import json

import pytest

from capi_sync import Forbidden
from capi_sync.disruption.steps import UNREAD, listed, node_symptom, unexcused
from capi_sync.fleet.health import read_health
from capi_sync.kube.decoding import Page
from tests.support.limits import a_change
from tests.support.pods import owned


def node(name, ready="True", **spec):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"kind": "Node", "metadata": {"name": name}, "spec": spec, "status": status}


def pods(owner, ready="", unready="", *, revision="1", phase="Running", **metadata):
    """One on each of the named Nodes. A dot is no Node."""
    for state, nodes in (("True", ready), ("False", unready)):
        for name in nodes:
            pod = owned("Pod", name, owner) | {"spec": {"nodeName": name.strip(".")}}
            pod["metadata"] |= {"labels": {"controller-revision-hash": revision}, **metadata}
            conditions = [{"type": "Ready", "status": state}]
            yield pod | {"status": {"phase": phase, "conditions": conditions}}


def workload(kind, name="w", owner=None, status=None, **spec):
    return owned(kind, name, owner) | {"spec": spec, "status": status or {}}


def stateful(replicas, *args, **options):
    return [workload("StatefulSet", replicas=replicas), *pods("StatefulSet/w", *args, **options)]


def deployed(ready, unready="", reason="NewReplicaSetAvailable", **strategy):
    status = {"conditions": [{"type": "Progressing", "reason": reason}]}
    return [
        workload("Deployment", replicas=3, status=status, strategy=strategy),
        workload("ReplicaSet", "w-1", "Deployment/w", replicas=4),
        *pods("ReplicaSet/w-1", ready, unready),
    ]


def daemons(desired, *args):
    status = {"desiredNumberScheduled": desired}
    return [workload("DaemonSet", status=status), *pods("DaemonSet/w", *args)]


def rollout(*args):
    return [workload("ReplicaSet", "r", "Rollout/w", replicas=3), *pods("ReplicaSet/r", *args)]


def cron(job, *args, **options):
    return [workload("Job", job, "CronJob/w"), *pods(f"Job/{job}", *args, **options)]


class Server:
    def __init__(self, objects):
        self._objects = objects

    async def pages(self, model, selection, size):
        if self._objects is None:
            raise Forbidden("list", 403, {})
        given = {(e["kind"], e["metadata"]["name"]) for e in self._objects}
        nodes = [node(name) for name in "abc" if ("Node", name) not in given]
        found = (e for e in [*nodes, *self._objects] if e["kind"] == model.resource.kind)
        yield Page([model.model_validate_json(json.dumps(each)) for each in found], "", "")


def symptoms(before, after, leaving=()):
    def read(objects, leaving):
        return asyncio.run(read_health(Server(objects), set(leaving), lambda: 0))

    baseline = read(before, ()).baseline("a", a_change("key"), 0)
    return "; ".join(read(after, leaving).symptoms("eu", [("a", baseline)]).values())


WELL, GOING = stateful(3, "abc"), {"deletionTimestamp": "2026-01-01T00:00:00Z"}
LACKS_ONE = "StatefulSet default/w has 2 of 3 Pods Ready"
SCALED_DOWN = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
CASES = {
    "nothing happens": (WELL, WELL, ""),
    "a Pod is unready": (WELL, stateful(3, "bc", "a"), LACKS_ONE),
    "a Pod is Pending": (WELL, stateful(3, "bc", "."), LACKS_ONE),
    "a Pod is gone": (WELL, stateful(3, "bc"), LACKS_ONE),
    "a Pod is going": (WELL, [*stateful(3, "bc"), *pods("StatefulSet/w", "a", **GOING)], LACKS_ONE),
    "a Pod has moved": (WELL, stateful(3, "bbc"), ""),
    "it had no Pod there": (stateful(2, "bc"), stateful(2, "", "bc"), ""),
    "it was unhealthy before": (stateful(3, "ab", "c"), stateful(3, "ab", "c"), ""),
    "and gets worse": (stateful(3, "ab", "c"), stateful(3, "b", "ac"), "Ready, and had 2"),
    "it is scaled up": (WELL, stateful(9, "abc", "......"), ""),
    "it is scaled down": (WELL, stateful(1, "a"), ""),
    "it is deleted": (WELL, [], ""),
    "a Deployment lacks one": (deployed("abc"), deployed("bc", "."), "Deployment default/w has 2"),
    "it is being updated": (deployed("abc"), deployed("ab", "c", "ReplicaSetUpdated"), ""),
    "and lacks more than that takes": (
        deployed("abc"), deployed("b", "ac", "ReplicaSetUpdated"), "has 1 of 3"),
    "its update is stuck": (deployed("abc"), deployed("ab", "c", "ProgressDeadlineExceeded"), ""),
    "it is being recreated": (
        deployed("abc"), deployed("", "abc", "ReplicaSetUpdated", type="Recreate"), ""),
    "a DaemonSet lacks one": (daemons(3, "abc"), daemons(3, "bc", "a"), "DaemonSet default/w"),
    "it wants fewer Nodes": (daemons(3, "abc"), daemons(2, "bc"), ""),
    "a custom controller's": (rollout("abc"), rollout("bc"), "Rollout default/w has 2 of 3"),
    "an operator's own": (
        list(pods("Db/w", "ab")), list(pods("Db/w", "b", ".")), "Db default/w has 1 of 2"),
    "a bare Pod is unready": (list(pods(None, "a")), list(pods(None, "", "a")), "Pod default/a"),
    "a Job has ended": (cron("one", "a"), cron("one", "", "a", phase="Succeeded"), ""),
    "the next is Pending": (cron("one", "a"), cron("two", "", "."), "CronJob default/w has 0 of 1"),
    "the Node is unready": ([], [node("a", "Unknown")], "Node a stopped being Ready"),
    "it was before": ([node("a", "False")], [node("a", "False")], ""),
    "another Node is": ([], [node("b", "False")], ""),
    "it is cordoned": (WELL, [node("a", "False", unschedulable=True), *stateful(3, "bc")], ""),
    "it is scaled away": (WELL, [node("a", "False", taints=[SCALED_DOWN]), *stateful(3, "bc")], ""),
    "another is drained": (WELL, [node("b", unschedulable=True), *stateful(3, "ac", "b")], ""),
    "nothing can be read": (WELL, None, "cannot be read: its kubeconfig may not list Nodes"),
    "nothing could before": (None, stateful(3, "ab", "c"), LACKS_ONE),
    "and all is well": (None, WELL, ""),
}  # fmt: skip


@pytest.mark.parametrize(("before", "after", "words"), CASES.values(), ids=CASES)
def test_symptoms(before, after, words):
    found = symptoms(before, after)
    assert words in found if words else found == ""


def test_a_node_whose_machine_is_being_deleted_is_left_out():
    assert symptoms(WELL, [node("a", "False"), *stateful(3, "bc")], leaving="a") == ""


EU_A, EU_B, US_A = node_symptom("eu", "a"), node_symptom("eu", "b"), node_symptom("us", "a")
MANY_NODES = [node_symptom("eu", str(each)) for each in range(65)]
MANY_WORKLOADS = [str(each) for each in range(65)]


@pytest.mark.parametrize(
    ("approved", "found", "left"),
    [
        ([EU_A], [EU_A, EU_B, US_A, "web", UNREAD], [EU_B, US_A, "web", UNREAD]),
        (["web"], [EU_A, "web", "db"], [EU_A, "db"]),
        (MANY_NODES[:64], [EU_A], [EU_A]),
        (MANY_NODES, [*MANY_NODES, US_A, "web"], [US_A, "web"]),
        (MANY_NODES, [*MANY_NODES, EU_A], [*MANY_NODES, EU_A]),
        (MANY_WORKLOADS, [*MANY_WORKLOADS, UNREAD], [UNREAD]),
        (MANY_WORKLOADS, [*MANY_WORKLOADS, "web"], [*MANY_WORKLOADS, "web"]),
        ([*listed(MANY_WORKLOADS), "web", UNREAD], [*MANY_WORKLOADS, "web", UNREAD], []),
        (["*", "*x"], ["web"], ["web"]),
    ],
)
def test_an_approval_excuses_no_more_than_was_unhealthy(approved, found, left):
    assert unexcused(set(found), set(listed(approved))) == set(left)


def test_symptoms_take_little_room_however_many_they_are():
    assert listed([*map(str, range(5000)), *listed(MANY_WORKLOADS)]) == ("*5000",)
