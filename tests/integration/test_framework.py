"""The public API, beyond what the examples show."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from prometheus_client import Counter

from capi_sync import (
    ApiObject,
    ClusterKey,
    Conditions,
    Index,
    KubeError,
    Manager,
    Model,
    ObjectKey,
    Resource,
    WorkloadClusters,
    condition,
    custom_resource_definition,
)
from charts.tools import ROOT, tool
from envtest import Proxy, eventually
from tests.support.process import environment
from tests.support.waiting import wait_for

KEY = ObjectKey("default", "a")


class Status(Model):
    conditions: Conditions = ()


class Widget(ApiObject):
    resource = Resource("example.com", ("v1",), "Widget", "widgets")
    status: Status | None = None


class Service(ApiObject):
    resource = Resource("", ("v1",), "Service", "services")


class Node(ApiObject):
    resource = Resource("", ("v1",), "Node", "nodes", namespaced=False)


def writes(plane):
    ours = (each for each in plane.audit_log() if each.user_agent.startswith("capi-sync"))
    return [each.resource for each in ours if each.verb in ("patch", "delete")]


async def test_an_apply_is_sent_only_if_it_changes_something_even_after_a_restart(workload):
    def service(*ports, **labels):
        ports = [{"name": f"p{port}", "port": port, "protocol": "TCP"} for port in ports]
        metadata = {"labels": labels, "finalizers": ["example.com/a"]}
        return {"metadata": metadata, "spec": {"ports": ports, "selector": {"app": "a"}}}

    async def sent(*bodies):
        before = len(writes(workload))
        manager = Manager("example", workload.kubeconfig)
        services = manager.watch(Service)
        async with manager.running():
            for body in bodies:
                await services.apply(KEY, body)
                await eventually(lambda: services.get(KEY))
        return len(writes(workload)) - before

    full = service(80, 443, a="1", b="2")
    assert await sent(full, full) == 1
    workload.api.patch("Service", "a", {"metadata": {"labels": {"theirs": "x"}}})
    assert await sent(full, full) == 0
    workload.api.patch("Service", "a", {"metadata": {"labels": {"a": "drift"}}})
    assert await sent(full) == 1
    # What is left out must go, although all that is asked for is there.
    assert await sent(service(80, 443, a="1")) == await sent(service(80, a="1")) == 1
    stored = workload.api.get("Service", "a")
    assert (stored["metadata"]["labels"], len(stored["spec"]["ports"])) == (
        {"a": "1", "theirs": "x"},
        1,
    )


async def test_status_finalizers_events_and_a_mapped_watch(workload):
    workload.api.create(custom_resource_definition(Widget))
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}
    wait_for(lambda: workload.api.create(widget))
    manager = Manager("example", workload.kubeconfig)
    widgets, nodes = manager.watch(Widget), manager.watch(Node)

    async def reconcile(key):
        if (obj := widgets.get(key)) is None:
            return
        if obj.metadata.deletion_timestamp:
            for node in nodes:
                await nodes.delete(node)
            widgets.event(obj, "CleanedUp", "its Nodes are gone")
        else:
            ready = condition(obj, "Ready", True, "Counted", f"{len(list(nodes))} Nodes")
            obj = await widgets.apply_status(obj, Status(conditions=(ready,)))
        await widgets.set_finalizer(
            obj, "example.com/a", present=not obj.metadata.deletion_timestamp
        )

    manager.controller("widgets", reconcile).watches(widgets).watches(nodes, lambda _: [KEY])

    def ready(message):
        conditions = workload.api.get("Widget", "a").get("status", {}).get("conditions", [])
        return next((each for each in conditions if each["message"] == message), None)

    async with manager.running():
        first = await eventually(lambda: ready("0 Nodes"))
        workload.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}})
        assert await eventually(lambda: ready("1 Nodes")) == first | {"message": "1 Nodes"}
        await eventually(lambda: widgets.get(KEY).metadata.finalizers)
        workload.api.delete("Widget", "a")
        await eventually(lambda: not workload.api.list("Widget"))
    assert workload.api.list("Node") == []
    assert {each["reason"] for each in workload.api.list("v1/Event")} == {"CleanedUp"}


async def test_an_index_a_live_read_a_task_and_a_metric_of_ones_own(workload):
    metadata = {"name": "n", "labels": {"zone": "east"}}
    workload.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    by_zone = Index(lambda node: [node.metadata.labels.get("zone")])
    with Proxy(workload.kubeconfig) as proxy, proxy.stall_watches():
        manager, zones = Manager("example", proxy.kubeconfig), []
        nodes = manager.watch(Node)
        runs = Counter("runs", "Reconciles", registry=manager.metrics.registry)

        async def reconcile(zone):
            for node in nodes.find(by_zone, zone):
                workload.api.patch("Node", "n", {"metadata": {"labels": {"zone": "west"}}})
                assert await nodes.refresh(node.key)
            zones.append([len(nodes.find(by_zone, each)) for each in ("east", "west")])
            runs.inc()

        async def poll():
            controller.enqueue("east")

        controller = manager.controller("zones", reconcile)
        manager.add_task(poll)
        async with manager.running():
            assert await eventually(lambda: zones) == [[0, 1]]
    assert manager.metrics.registry.get_sample_value("runs_total") == 1


async def test_a_paused_clusters_keys_come_when_it_resumes(fleet):
    fleet.add_node("a")
    fleet.edit("Cluster", "orchard", {"spec": {"paused": True}})
    manager, seen = Manager("example", fleet.management.kubeconfig), []
    clusters = WorkloadClusters(manager)
    nodes, cluster = clusters.watch(Node), ObjectKey("fleet", "orchard")

    async def reconcile(key):
        seen.append(key)

    manager.controller("nodes", reconcile).watches(nodes)
    async with manager.running():
        await eventually(lambda: clusters.connected(cluster))
        assert (nodes.of(cluster), seen) == (None, [])
        fleet.edit("Cluster", "orchard", {"spec": {"paused": False}})
        assert await eventually(lambda: seen) == [ClusterKey(cluster, "", "a")]


async def test_misuse_fails_at_start_up_and_names_the_fix(workload):
    async def reconcile(key):
        raise AssertionError("never started")

    manager = Manager("example", workload.kubeconfig)
    with pytest.raises(TypeError, match="give it `resource = Resource"):
        manager.watch(Status)
    with pytest.raises(TypeError, match='such as \\("v1",\\)'):
        Resource("example.com", "v1", "Widget", "widgets")
    with pytest.raises(TypeError, match="write `async def`"):
        manager.controller("sync", lambda key: None)
    with pytest.raises(TypeError, match=r"pass `manager.watch\(Widget\)`"):
        manager.controller("unwatched", reconcile).watches(Widget)

    class Either(Widget):
        size: int | list[str]

    with pytest.raises(TypeError, match=r"union in Either\.size: give it one type"):
        custom_resource_definition(Either)
    manager.controller("twice", reconcile).watches(manager.watch(Widget))
    with pytest.raises(ValueError, match="choose another name"):
        manager.controller("twice", reconcile)
    with pytest.raises(KubeError, match=r"widgets\.example\.com in v1\. Install its CRD"):
        async with manager.running():
            pass


def test_main_ends_with_one_message(workload):
    variables = environment(KUBECONFIG=str(workload.kubeconfig))
    command = [sys.executable, ROOT / "examples/greeting/greeting.py"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Install its CRD" in result.stderr


def test_the_plain_controllers_two_replicas_hand_over(workload, tmp_path):
    page = (ROOT / "docs/controller.md").read_text().partition("In it, install the CRD")[2]
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    programs = [Path(sys.executable).parent, tool("kubectl").parent, os.environ["PATH"]]
    variables = environment(
        KUBECONFIG=str(workload.kubeconfig),
        KUBECACHEDIR=str(tmp_path),
        PATH=os.pathsep.join(map(str, programs)),
    )
    options = {"cwd": ROOT / "examples/greeting", "env": variables, "start_new_session": True}
    with subprocess.Popen(["bash", "-e", "-c", script], **options) as shell:
        try:
            assert shell.wait(90) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert workload.api.get("ConfigMap", "ada")["data"] == {"text": "Hello, Ada!"}
    assert workload.api.get("Lease", "greeter")["spec"]["leaseTransitions"] == 1
