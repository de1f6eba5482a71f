"""What a reconciler's writes do, and what its mistakes do not."""

import asyncio
import json
import subprocess
import sys

import pytest
from kubernetes import client as models
from kubernetes.client import V1ConfigMap, V1Deployment, V1Namespace
from structlog.testing import capture_logs

from capi_sync import (
    ApiObject,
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
from capi_sync.api.built_in import as_kind
from envtest import Proxy, eventually
from tests.support.process import environment
from tests.support.waiting import wait_for

A, B = ObjectKey("default", "a"), ObjectKey("default", "b")


class Status(Model):
    size: int | None = None
    conditions: Conditions = ()


class Widget(ApiObject):
    resource = Resource("example.com", ("v1",), "Widget", "widgets")
    status: Status | None = None


class Service(ApiObject):
    resource = Resource("", ("v1",), "Service", "services")


@pytest.fixture
def api(workload):
    workload.api.create(custom_resource_definition(Widget))
    for name in "ab":
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}}
        wait_for(lambda widget=widget: workload.api.create(widget))
    return workload.api


@pytest.fixture
def manager(workload, api):
    return Manager("example", workload.kubeconfig)


def writes(plane):
    ours = (each for each in plane.audit_log() if each.user_agent.startswith("capi-sync"))
    return len([each for each in ours if each.verb in ("patch", "delete")])


@pytest.mark.parametrize("viewed", [False, True], ids=["the cache", "a view"])
async def test_a_field_that_the_model_lacks_is_repaired(api, manager, workload, viewed):
    async def run(manager, test):
        widgets, services = manager.watch(Widget), manager.watch(Service)
        services, ran = services.where(lambda _: True) if viewed else services, []

        async def reconcile(key):
            spec = {"selector": {"app": "a"}, "ports": [{"port": 80}]}
            await services.apply(key, {"spec": spec}, owner=widgets.get(key))
            await widgets.apply_status(widgets.get(key), Status(size=1))
            ran.append(key)

        manager.controller("widgets", reconcile).watches(widgets).owns(services, by=Widget)
        async with manager.running():
            await eventually(lambda: {A, B} <= set(ran) and services.get(A))
            await test()

    async def drift():
        for _ in range(2):
            api.patch("Service", "a", {"spec": {"selector": {"app": "drift"}}})
            await eventually(lambda: api.get("Service", "a")["spec"]["selector"] == {"app": "a"})

    await run(manager, drift)
    before = writes(workload)
    await run(Manager("example", workload.kubeconfig), lambda: asyncio.sleep(0))
    assert writes(workload) == before


@pytest.mark.parametrize("how", ["field_manager", "set_condition", "shared"])
async def test_two_controllers_with_a_condition_each(api, manager, workload, how):
    def types():
        return sorted(e["type"] for e in api.get("Widget", "a")["status"]["conditions"])

    async def write(name):
        obj = widgets.get(A)
        new = condition(obj, name, True, "Done")
        if how == "set_condition":
            return await widgets.set_condition(obj, new)
        field_manager = name if how == "field_manager" else None
        return await widgets.apply_status(
            obj, Status(conditions=[new]), field_manager=field_manager
        )

    widgets, ran = manager.watch(Widget), set()
    for name in ("One", "Two"):

        async def reconcile(_, name=name):
            await write(name)
            ran.add(name)

        manager.controller(name, reconcile).watches(widgets, lambda _: [A])
    with capture_logs() as logs:
        async with manager.running():
            await eventually(lambda: len(ran) == 2)
            if how != "shared":
                await eventually(lambda: types() == ["One", "Two"])
                await write("One"), await write("Two")
                before = writes(workload)
                await write("One"), await write("Two")
                assert writes(workload) == before
    warnings = [each["controllers"] for each in logs if "field_manager=" in each["event"]]
    assert warnings == ["One,Two"] * (how == "shared")


async def test_owners_and_children(api, manager):
    widgets, maps = manager.watch(Widget), manager.watch(V1ConfigMap)
    async with manager.running():
        a, b = widgets.get(A), widgets.get(B)
        with pytest.raises(ValueError, match="outside its namespace"):
            await maps.apply(ObjectKey("kube-public", "x"), {}, owner=a)
        other = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "b"}
        fields = {"metadata": {"ownerReferences": [other | {"uid": b.metadata.uid}]}}
        both = [maps.apply(A, fields, owner=a), maps.apply(A, {}, owner=b)]
        child, refused = await asyncio.gather(*both, return_exceptions=True)
        assert isinstance(refused, KubeError)
        assert "belongs to Widget a" in str(refused)
        owners = {each.name: each.controller for each in child.metadata.owner_references}
        assert owners == {"a": True, "b": None}

        await maps.apply_children(b, {"theirs": {}})
        await maps.apply_children(a, {"one": V1ConfigMap(data={"k": "1"}), "a": {}, "two": {}})
        await eventually(lambda: maps.get(ObjectKey("default", "two")))
        assert widgets.owner_of(maps.get(A)) == a
        await maps.apply_children(a, {"one": {}})
        names = {each.metadata.name for each in maps if each.metadata.namespace == "default"}
        assert names == {"one", "theirs"}
    assert {each["metadata"]["name"] for each in api.list("ConfigMap", "default")} == names


async def test_a_lagging_watch_costs_no_object_and_no_write(api, workload):
    def names():
        return {each["metadata"]["name"] for each in api.list("ConfigMap", "default")}

    api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "by-hand"}})
    with Proxy(workload.kubeconfig) as proxy:
        manager = Manager("example", proxy.kubeconfig)
        widgets, maps = manager.watch(Widget), manager.watch(V1ConfigMap)
        async with manager.running():
            with proxy.stall_watches("configmaps"):
                a = widgets.get(A)
                with pytest.raises(KubeError, match="made by someone else"):
                    await maps.apply_children(a, {"by-hand": {}})
                await maps.apply_children(a, {"released": {}, "new": {}})
                api.patch("ConfigMap", "released", {"metadata": {"ownerReferences": None}})
                await maps.apply_children(a, {})
                assert names() == {"by-hand", "released"}

                await maps.apply(A, {"data": {"k": "1"}})
                with proxy.lose_reply(403, "patch", "configmaps"), pytest.raises(KubeError):
                    await maps.apply(A, {"data": {"k": "2"}})
                await maps.apply(A, {"data": {"k": "1"}})
                assert api.get("ConfigMap", "a")["data"] == {"k": "1"}

            await widgets.delete(a)
            await maps.apply(B, {}, owner=await widgets.apply(A, {}))
            with pytest.raises(KubeError, match="a later Widget"):
                await maps.apply(B, {}, owner=a)


async def test_ones_own_patch_is_no_drift_and_a_refusal_quotes_no_value(api, manager):
    services, secrets, changes = manager.watch(Service), manager.watch(models.V1Secret), []
    async with manager.running():
        await services.apply(A, {"spec": {"ports": [{"port": 80}]}})
        services.subscribe(changes.append)
        await services.patch(A, {"spec": {"selector": {"a": "b"}}})
        api.patch("Service", "a", {"metadata": {"labels": {"seen": ""}}})
        await eventually(lambda: services.get(A).metadata.labels)
        assert len(changes) == 1
        for wrong in ({"config": {"password": "hunter2"}}, "hunter2", ["hunter2"]):
            with pytest.raises(KubeError, match="stringData") as raised:
                await secrets.apply(A, {"stringData": wrong})
            assert "hunter2" not in str(raised.value)


async def test_string_data_that_an_apply_leaves_out_is_removed(api, manager):
    secrets = manager.watch(models.V1Secret)
    async with manager.running():
        await secrets.apply(A, {"data": {"a": "eA=="}, "stringData": {"a": "1", "b": "2"}})
        assert api.get("Secret", "a")["data"] == {"a": "MQ==", "b": "Mg=="}
        await secrets.apply(A, {"stringData": {"a": "1"}})
        assert api.get("Secret", "a")["data"] == {"a": "MQ=="}


async def test_the_last_finalizer_ends_the_object_even_if_the_watch_is_behind(api, workload):
    with Proxy(workload.kubeconfig) as proxy:
        manager = Manager("example", proxy.kubeconfig)
        widgets, added = manager.watch(Widget), []
        widgets.subscribe(lambda change: added.extend([change.key] * (change.old is None)))
        async with manager.running():
            with proxy.stall_watches():
                obj = await widgets.set_finalizer(widgets.get(A), "example.com/1", present=True)
                obj = await widgets.set_finalizer(obj, "example.com/2", present=True)
                await widgets.delete(obj)
                obj = await widgets.set_finalizer(widgets.get(A), "example.com/1", present=False)
                assert obj.metadata.finalizers == ("example.com/2",)
                assert await widgets.set_finalizer(obj, "example.com/2", present=False) is None
                assert widgets.get(A) is None
            api.patch("Widget", "b", {"metadata": {"labels": {"seen": ""}}})
            await eventually(lambda: widgets.get(B).metadata.labels)
    assert added.count(A) == 1


async def test_a_function_that_raises_for_one_object_spoils_no_other(api, manager):
    def fussy(obj):
        if obj.metadata.name == "a":
            raise KeyError("no")
        return [obj.key]

    async def reconcile(key):
        seen.append(key)

    with capture_logs() as logs:
        widgets, seen = manager.watch(Widget), []
        view = widgets.where(fussy)
        manager.controller("keys", reconcile).watches(widgets, fussy)
        manager.controller("groups", reconcile, group=lambda key: {B: 1}[key]).watches(widgets)
        manager.controller("no list", reconcile).watches(widgets, lambda obj: obj.key)
        async with manager.running():
            await eventually(lambda: seen == [B, B])
            index = Index(fussy)
            assert [each.key for each in (*view, *widgets.find(index, B))] == [B, B]
            api.delete("Widget", "a")
            await eventually(lambda: not widgets.get(A))
    assert any("return a list" in each.get("exception", "") for each in logs)


async def test_typed_kinds(api, manager):
    deployments, namespaces = manager.watch(V1Deployment), manager.watch(V1Namespace)
    template = {"metadata": {"labels": {"a": "1"}}, "spec": {"containers": []}}
    template["spec"]["containers"] = [models.V1Container(name="a", image="a")]
    spec = models.V1DeploymentSpec(selector={"matchLabels": {"a": "1"}}, template=template)
    async with manager.running():
        made = await deployments.apply(A, V1Deployment(spec=spec))
        assert (isinstance(made, V1Deployment), made.key, made.spec.replicas) == (True, A, 1)
        assert set(made.metadata.managed_fields[0].fields_v1["f:spec"]) == {
            "f:selector",
            "f:template",
        }
        assert namespaces.get(ObjectKey("", "default")).metadata.finalizers == []
        for mistake, advice in [
            (lambda: deployments.apply(A, V1ConfigMap()), "is no Deployment"),
            (lambda: deployments.apply(A, made), "only your own fields"),
            (lambda: deployments.apply(made, {}), "pass its `.key`"),
            (lambda: deployments.apply(ObjectKey("", "a"), {}), "needs a namespace"),
            (lambda: deployments.apply_status(A, {}), "what `get"),
            (lambda: deployments.get("a"), "ObjectKey"),
            (lambda: manager.watch(models.V1PodSpec), "model of a whole object"),
        ]:
            with pytest.raises((TypeError, ValueError), match=advice):
                await mistake()
    newer = api.get("Deployment", "a") | {"future": 1}
    newer["spec"]["future"] = 1
    assert as_kind(V1Deployment).model_validate_json(json.dumps(newer)).key == A


def test_every_served_kind_of_the_package_is_known(workload):
    groups = workload.api.request("GET", "/apis")["groups"]
    groups = [each for each in groups if each["name"].endswith("k8s.io") or "." not in each["name"]]
    paths = [f"/apis/{v['groupVersion']}" for group in groups for v in group["versions"]]
    served = set()
    for path in ("/api/v1", *paths):
        found = workload.api.request("GET", path)
        group, _, version = found["groupVersion"].rpartition("/")
        served |= {
            Resource(group, (version,), each["kind"], each["name"], each["namespaced"])
            for each in found["resources"]
            if "list" in each["verbs"]
        }
    kinds, known = tuple({each.kind for each in served}), set()
    for name in (each for each in dir(models) if each.endswith(kinds)):
        try:
            known.add(as_kind(getattr(models, name)).resource)
        except TypeError:
            continue
    assert len(served) > 50
    assert served <= known


async def test_a_deleted_cluster_can_be_cleaned_up_and_owns_nothing_in_itself(fleet):
    fleet.edit("Cluster", "orchard", {"metadata": {"finalizers": ["example.com/a"]}})
    fleet.management.api.delete("Cluster", "orchard", "fleet")
    manager, key = Manager("example", fleet.management.kubeconfig), ObjectKey("fleet", "orchard")
    clusters, namespaces = WorkloadClusters(manager, keep_deleting=True), manager.watch(V1Namespace)
    maps = clusters.watch(V1ConfigMap)
    async with manager.running():
        there = await eventually(lambda: maps.of(key))
        with pytest.raises(ValueError, match="not in this workload cluster"):
            await there.apply(A, {}, owner=namespaces.get(ObjectKey("", "default")))
        fleet.edit("Cluster", "orchard", {"metadata": {"finalizers": None}})
        await eventually(lambda: not clusters.connected(key))


CRASHES = """
import asyncio, sys
from kubernetes.client import V1Secret
from capi_sync import Manager, ObjectKey, main

def setup(manager):
    secrets = manager.watch(V1Secret)

    async def reconcile(key):
        data = secrets.get(key).data
        raise RuntimeError(len(data))

    manager.controller("crashes", reconcile).watches(secrets)
    return manager

main("a", setup) if sys.argv[1:] else setup(Manager("a")).main()
"""


@pytest.mark.parametrize("flags", [[], ["--log-format=text"], ["--log-format=json"]])
def test_a_traceback_shows_no_variables(workload, flags):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}
    workload.api.create(secret | {"data": {"password": "aHVudGVy"}})
    variables = environment(KUBECONFIG=str(workload.kubeconfig), PYTHONUNBUFFERED="1")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command, output = [sys.executable, "-c", CRASHES, *flags], ""
    with subprocess.Popen(command, env=variables, **options) as program:
        for line in program.stdout:
            output += line
            if "RuntimeError: 1" in line:
                program.terminate()
    assert "in reconcile" in output
    assert "aHVudGVy" not in output


async def test_a_view_can_write_after_a_change_that_its_model_does_not_read(api, manager):
    widgets = manager.watch(Widget)
    view = widgets.where(lambda _: True).where(lambda _: True)
    async with manager.running():
        disown = [{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}]
        api.apply(
            {
                "apiVersion": "example.com/v1",
                "kind": "Widget",
                "metadata": {"name": "a", "labels": {"a": "b"}},
            }
        )
        await eventually(lambda: view.get(A).metadata.labels)
        version = api.patch("Widget", "a", disown)["metadata"]["resourceVersion"]
        await eventually(lambda: widgets.get(A).metadata.resource_version == version)
        guarded = await view.set_finalizer(view.get(A), "example.com/guard", present=True)
    assert guarded.metadata.finalizers == ("example.com/guard",)
