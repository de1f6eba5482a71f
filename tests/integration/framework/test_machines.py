"""`reconcile_machines` against Cluster API's contract for an infrastructure machine."""

import asyncio
import json
import threading
from base64 import b64encode
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest
from structlog.testing import capture_logs

from capi_sync import (
    LeaderElection,
    Manager,
    ManagerOptions,
    ObjectKey,
    TerminalError,
    condition,
    custom_resource_definition,
)
from capi_sync import cluster_api as capi
from capi_sync.runtime.failures import LeadershipLost
from envtest import ClusterApi, eventually
from tests.support.nimbus import GROUP, NimbusMachine
from tests.support.waiting import wait_for

KIND = "NimbusMachine"
OURS = {"apiVersion": f"{GROUP}/v1", "kind": KIND, "spec": {}}
ADDRESS = {"type": "InternalIP", "address": "10.0.0.1"}
DATA = b"#cloud-config\ntoken: k7x2ab.0f9e8d7c6b5a4321\n"


@dataclass
class Cloud:
    """It has room for one machine."""

    instance: capi.Instance | None = None
    creates: list = field(default_factory=list)
    error: Exception | None = None
    find_error: Exception | None = None
    goes: threading.Event = field(default_factory=threading.Event)
    deletes: int = 0

    def find(self):
        if self.find_error:
            raise self.find_error
        return self.instance

    def create(self, bootstrap_data, failure_domain):
        self.creates.append((bootstrap_data, failure_domain))
        if self.error:
            raise self.error
        assert self.goes.wait(60)
        self.instance = capi.Instance("nimbus://1", [capi.MachineAddress(**ADDRESS)], "b")

    async def delete(self):
        self.deletes += 1


class Site:
    def __init__(self, plane):
        self.plane, self.api, self.cloud = plane, plane.api, Cloud()
        self.api.apply(custom_resource_definition(NimbusMachine))
        wait_for(lambda: self.api.list(KIND) == [])
        self.cluster_api = ClusterApi(plane)

    @asynccontextmanager
    async def running(self, **options):
        self.manager = Manager("nimbus", self.plane.kubeconfig)
        connect = lambda obj, cluster: self.cloud  # noqa: E731
        capi.reconcile_machines(self.manager, NimbusMachine, connect, **options)
        async with self.manager.running():
            try:
                yield
            finally:
                self.cloud.goes.set()

    def get(self):
        return self.api.get(KIND, "a")

    def condition(self, name="Ready"):
        found = self.get().get("status", {}).get("conditions", [])
        return next((each for each in found if each["type"] == name), {})

    async def says(self, reason, status="False", name="Ready"):
        def check():
            found = self.condition(name)
            assert (found.get("reason"), found.get("status")) == (reason, status)
            return found

        return await eventually(check)

    def wake(self):
        self.manager.controllers["nimbusmachines"].enqueue(ObjectKey("default", "a"))


@pytest.fixture
def site(request, planes):
    return Site(planes.management(getattr(request, "param", "v1beta2")))


@pytest.mark.parametrize("site", ["v1beta2", "v1beta1"], indirect=True)
async def test_a_machine_keeps_the_contract_from_start_to_end(site):
    api, cloud, cluster_api = site.api, site.cloud, site.cluster_api
    api.create(OURS | {"metadata": {"name": "no-owner"}})
    cluster_api.add_cluster()
    api.patch("Cluster", "test", {"status": None}, subresource="status")
    cluster_api.add_machine("a", OURS, bootstrap_data=DATA, failure_domain="b")
    secret = api.get("Secret", "a-bootstrap")
    api.patch("Secret", "a-bootstrap", {"data": None})
    async with site.running():
        await site.says("WaitingForClusterInfrastructure")
        cluster_api.pause()
        await site.says("Paused", "True", "Paused")
        cluster_api.pause(paused=False)
        await site.says("NotPaused", "False", "Paused")
        cluster_api.provision_cluster()
        await site.says("WaitingForBootstrapData")
        assert not cloud.creates
        api.patch("Secret", "a-bootstrap", {"data": secret["data"]})

        await eventually(lambda: cloud.creates)
        assert site.get()["metadata"]["finalizers"] == [f"{GROUP}/instance"]
        assert not site.get()["status"].get("initialization")
        cloud.goes.set()
        await site.says("Ready", "True")
        assert site.get()["spec"]["providerID"] == "nimbus://1"
        provisioned = {"initialization": {"provisioned": True}, "ready": True}
        expected = provisioned | {"addresses": [ADDRESS], "failureDomain": "b"}
        assert expected.items() <= site.get()["status"].items()

        cloud.find_error = OSError("the cloud is down")
        site.wake()
        assert "OSError: the cloud is down" in (await site.says("FindFailed", "Unknown"))["message"]
        instance, cloud.find_error, cloud.instance = cloud.instance, None, None
        await site.says("InstanceGone")
        assert expected.items() <= site.get()["status"].items()

        cloud.instance = instance
        cluster_api.pause()
        await site.says("Paused", "True", "Paused")
        api.delete(KIND, "a")
        assert not cloud.deletes
        cluster_api.pause(paused=False)
        await site.says("Deleting")
        assert cloud.deletes
        cloud.instance = None
        await eventually(lambda: len(api.list(KIND)) == 1)
    assert cloud.creates == [(DATA, "b")]
    [untouched] = api.list(KIND)
    assert untouched["metadata"]["generation"] == 1
    assert "finalizers" not in untouched["metadata"]


async def test_a_create_that_outlasts_every_limit_is_made_once_and_then_deleted(site):
    site.cluster_api.add_cluster()
    site.cluster_api.add_machine("a", OURS)
    async with site.running(create_within=0.01):
        await eventually(lambda: site.cloud.creates)
        site.api.delete(KIND, "a")
        ours = site.manager.watch(NimbusMachine)
        await eventually(lambda: ours.get(ObjectKey("default", "a")).metadata.deletion_timestamp)
        site.cloud.goes.set()
        await eventually(lambda: site.cloud.deletes)
        site.cloud.instance = None
        await eventually(lambda: not site.api.list(KIND))
    assert len(site.cloud.creates) == 1


async def test_a_young_instance_that_one_look_misses_is_still_deleted(site):
    site.cluster_api.add_cluster()
    site.cluster_api.add_machine("a", OURS)
    site.cloud.goes.set()
    async with site.running():
        await site.says("Ready", "True")
        instance, site.cloud.instance = site.cloud.instance, None
        site.api.delete(KIND, "a")
        assert "may still show" in (await site.says("Deleting"))["message"]
        site.cloud.instance = instance
        await eventually(lambda: site.cloud.deletes)
        site.cloud.instance = None
        await eventually(lambda: not site.api.list(KIND))


async def test_an_error_shows_without_the_data_and_only_a_terminal_one_frees_the_machine(site):
    cloud, text = site.cloud, f"bad request: {DATA!r} {b64encode(DATA).decode()}"
    site.cluster_api.add_cluster()
    site.cluster_api.add_machine("a", OURS, bootstrap_data=DATA)
    cloud.error = TerminalError(text)
    with capture_logs() as log:
        async with site.running():
            assert "bad request" in (await site.says("CreateRefused"))["message"]
            assert "capi-sync.io/instance" not in site.get()["metadata"].get("annotations", {})

            cloud.find_error = OSError(text)
            site.wake()
            shown = [await site.says("FindFailed")]
            cloud.find_error = StopIteration()
            await eventually(lambda: "StopIteration" in site.condition()["message"])

            cloud.error, cloud.find_error = RuntimeError(text), None
            site.api.patch(KIND, "a", {"spec": {"size": "large"}})
            shown += [await site.says("CreateFailed")]
            site.api.delete(KIND, "a")
            assert "may still show" in (await site.says("Deleting"))["message"]
    assert len(cloud.creates) == 2
    written = json.dumps([shown, site.api.list("Event", "default")]) + repr(log)
    assert written.count("bad request") >= 3
    assert "0f9e8d7c" not in written
    assert b64encode(DATA).decode()[20:40] not in written


async def test_nothing_is_made_by_a_cloud_that_could_not_delete_it(site, monkeypatch):
    monkeypatch.delattr(Cloud, "delete")
    site.cluster_api.add_cluster()
    site.cluster_api.add_machine("a", OURS, bootstrap_data=DATA)
    async with site.running():
        assert "has no method delete" in (await site.says("ConnectFailed"))["message"]
    assert not site.cloud.creates


async def test_an_authors_own_status_never_takes_provisioned_back(site):
    site.api.create(OURS | {"metadata": {"name": "a"}})
    manager = Manager("nimbus", site.plane.kubeconfig)
    ours = manager.watch(NimbusMachine)
    async with manager.running():
        obj = ours.get(ObjectKey("default", "a"))
        done = capi.MachineStatus(initialization=capi.Initialization(provisioned=True))
        await ours.apply_status(obj, done)
        failed = (condition(obj, "Ready", False, "CloudError"),)
        for status in (capi.MachineStatus(conditions=failed), {"conditions": failed}):
            await ours.apply_status(obj, status)
            assert site.get()["status"]["initialization"] == {"provisioned": True}
            assert site.condition()["reason"] == "CloudError"


async def test_the_lease_is_kept_while_a_thread_of_a_reconcile_runs(site):
    election = LeaderElection("default", "nimbus")
    options = ManagerOptions(election=election, shutdown_timeout=0.1)
    manager, stop = Manager("nimbus", site.plane.kubeconfig, options), asyncio.Event()

    async def reconcile(key):
        await asyncio.to_thread(site.cloud.create, b"", None)

    def holder():
        return site.api.get("Lease", "nimbus")["spec"].get("holderIdentity")

    manager.controller("slow", reconcile).enqueue("a")
    with capture_logs() as log:
        task = asyncio.create_task(manager.run(stop))
        await eventually(lambda: site.cloud.creates)
        stop.set()
        await eventually(lambda: any("keeping the Lease" in each["event"] for each in log))
    renewed = site.api.get("Lease", "nimbus")["spec"]["renewTime"]
    await eventually(lambda: site.api.get("Lease", "nimbus")["spec"]["renewTime"] != renewed)
    assert holder()
    site.cloud.goes.set()
    await task
    assert not holder()


async def test_a_blocked_event_loop_is_named_when_the_lease_is_lost(site):
    options = ManagerOptions(election=LeaderElection("default", "nimbus", 2, 1, 0.2))
    manager = Manager("nimbus", site.plane.kubeconfig, options)

    async def reconcile(key):
        site.cloud.goes.wait(1.1)

    manager.controller("blocking", reconcile).enqueue("a")
    with pytest.raises(LeadershipLost, match=r"event loop was blocked.*to_thread"):
        await asyncio.wait_for(manager.run(asyncio.Event()), 30)
