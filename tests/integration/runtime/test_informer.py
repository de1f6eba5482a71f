import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar

import pytest
from pydantic import Field

from capi_sync.api.cluster_api import MachinePool
from capi_sync.api.core import Node, NodeMeta
from capi_sync.api.meta import ObjectKey
from capi_sync.api.stand_ins import cluster_api_crds
from capi_sync.kube import client as client_module
from capi_sync.kube.errors import Forbidden, Unreachable
from capi_sync.runtime import informer as informer_module
from capi_sync.runtime.backoff import Backoff
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.informer import Informer, Watch
from capi_sync.runtime.queue import BACKGROUND, FRESH
from envtest import Proxy
from envtest._faults import failure
from tests.support.clients import a_node, connect, running, until

A = ObjectKey("", "a")


class ShortMeta(NodeMeta):
    labels: dict[str, str] = Field(default_factory=dict, max_length=1)


class FussyNode(Node):
    """Does not parse with two labels."""

    resource: ClassVar = Node.resource
    metadata: ShortMeta


def lists(proxy):
    """Without the lists of nothing, which only ask for the server's version."""
    return [each for each in proxy.requests("list") if "fieldSelector" not in each.query]


@pytest.fixture(autouse=True)
def _quick_backoff(monkeypatch):
    monkeypatch.setattr(informer_module, "Backoff", partial(Backoff, first=0.05, limit=0.1))


@pytest.fixture
def proxy(workload):
    workload.api.create(a_node("a"))
    with Proxy(workload.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
async def client(proxy):
    async with connect(proxy.kubeconfig, attempts=1) as client:
        yield client


@pytest.fixture
def label(workload):
    return lambda **labels: workload.api.patch("Node", "a", {"metadata": {"labels": labels}})


@pytest.fixture
def following(proxy, client):
    """Run an informer until it watches. Yields it, and its later changes as (name, old, new)."""

    @asynccontextmanager
    async def following(model=Node, **options):
        informer, changes = Informer(client, Watch(model, **options)), []

        def record(change):
            sides = [each and dict(each.metadata.labels) for each in (change.old, change.new)]
            changes.append((change.versions[0].metadata.name, *sides))

        async with running(informer.run()):
            await until(lambda: proxy.open_watches() or not informer.served)
            informer.subscribe(record)
            yield informer, changes

    return following


async def test_changes_arrive_with_their_priority_and_heartbeats_do_not(
    workload, proxy, client, label
):
    informer, seen = Informer(client, Watch(Node)), []
    informer.subscribe(lambda each: seen.append((bool(each.old), bool(each.new), each.priority)))
    async with running(informer.run()):
        await informer.synced.wait()
        workload.api.patch("Node", "a", {"status": {"phase": "Running"}}, subresource="status")
        label(x="1")
        workload.api.delete("Node", "a")
        await until(lambda: not informer.store)
    assert seen == [(False, True, BACKGROUND), (True, True, FRESH), (True, False, FRESH)]
    assert proxy.requests("list")[0].query == {"limit": "500"}
    query = proxy.requests("watch")[0].query
    assert query["allowWatchBookmarks"] == "true"
    assert 232 <= int(query["timeoutSeconds"]) <= 290


async def test_a_cut_watch_resumes_from_its_bookmark(proxy, following, label):
    async with following() as (_, changes):
        with proxy.stall_watches():
            version = label(x="1")["metadata"]["resourceVersion"]
            bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}
            proxy.cut_watches(last_line=json.dumps(bookmark).encode())
            await until(lambda: len(proxy.requests("watch")) == 2)
        label(x="2")
        await until(lambda: changes)
    assert changes == [("a", {}, {"x": "2"})]
    assert proxy.requests("watch")[1].query["resourceVersion"] == version
    assert len(lists(proxy)) == 1


@pytest.mark.parametrize("form", ["status", "event", "garbage", "forbidden"])
async def test_a_relist_finds_what_was_missed(workload, proxy, following, form):
    for name in ("deleted", "same"):
        workload.api.create(a_node(name))
    async with following() as (informer, changes):
        stores = []
        informer.subscribe(lambda _: stores.append({key.name for key in informer.store.keys()}))  # noqa: SIM118
        proxy.stall_watches()
        for name in ("a", "deleted"):
            workload.api.delete("Node", name)
        workload.api.create(a_node("a", labels={"x": "1"}))
        if form in ("status", "forbidden"):
            proxy.answer(410 if form == "status" else 403, "watch", times=1)
        error = json.dumps({"type": "ERROR", "object": failure(410)}).encode()
        proxy.cut_watches(last_line={"event": error, "garbage": b"<html>"}.get(form, b""))
        await until(lambda: changes)
    assert changes == [("deleted", {}, None), ("a", {}, None), ("a", None, {"x": "1"})]
    assert stores == [{"a", "same"}] * 3


async def test_a_failed_page_discards_the_list(workload, proxy, client):
    workload.api.create(a_node("b"))
    informer = Informer(client, Watch(Node, page_size=1))
    fault = proxy.answer(410, "list", when=lambda request: "continue" in request.query)
    async with running(informer.run()):
        await until(lambda: informer.failure)
        assert (len(informer.store), informer.synced.is_set()) == (0, False)
        workload.api.delete("Node", "a")
        fault.lift()
        await until(informer.synced.is_set)
    assert [node.metadata.name for node in informer.store] == ["b"]


async def test_a_silent_watch_is_replaced(proxy, following, label, monkeypatch):
    monkeypatch.setattr(client_module, "WATCH_GRACE", 0.1)
    stall = proxy.stall_watches()
    async with following(timeout=1) as (_, changes):
        label(x="1")
        await until(lambda: len(proxy.requests("watch")) == 2)
        stall.lift()
        assert await until(lambda: changes) == [("a", {}, {"x": "1"})]
    # Anything may have happened to the server in the silence, a restore too.
    assert len(lists(proxy)) == 2


async def test_a_watch_does_not_resume_from_the_future(proxy, following, label):
    async with following() as (_, changes):
        future = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9" * 12}}}
        proxy.cut_watches(last_line=json.dumps(future).encode())
        await until(lambda: len(proxy.requests("watch")) == 2)
        label(x="1")
        assert await until(lambda: changes) == [("a", {}, {"x": "1"})]


@pytest.mark.parametrize(("code", "listed"), [(503, 2), (429, 1)])
async def test_a_server_that_was_away_is_listed_again_and_a_busy_one_is_not(
    proxy, following, code, listed
):
    async with following():
        proxy.answer(code, times=1)
        proxy.cut_watches()
        await until(lambda: len(proxy.requests("watch")) == 2)
    assert len(lists(proxy)) == listed


@pytest.mark.parametrize(
    ("answer", "least"),
    [({"code": 429, "headers": {"Retry-After": "1"}}, 1), ({"code": 200, "body": b""}, 0.05)],
)
async def test_a_watch_never_retries_at_once(proxy, following, answer, least):
    proxy.answer(**answer, verb="watch", times=1)
    async with following():
        first, second = proxy.requests("watch")
    assert second.time - first.time >= least


async def test_an_unparsable_object_is_quarantined_not_deleted(workload, following, label):
    workload.api.create(a_node("bad", labels={"x": "1", "y": "1"}))
    async with following(FussyNode) as (informer, changes):
        reported = []
        informer.on_unparsable(reported.append)
        assert informer.store.quarantined.keys() == {ObjectKey("", "bad")}
        label(x="1", y="1")
        label(x="2")
        await until(lambda: reported)
        assert informer.store.get(A) is not None
        label(y=None)
        await until(lambda: A not in informer.store.quarantined)
    assert changes == [("a", {}, {}), ("a", {}, {"x": "2"})]
    assert [item.key for item in reported] == [A]


async def test_a_late_reply_does_not_lift_a_quarantine(proxy, following, label):
    async with following(FussyNode) as (informer, _):
        proxy.stall_watches()
        reply = FussyNode.model_validate(label(x="1"))
        label(y="1")
        proxy.cut_watches(last_line=json.dumps({"type": "ERROR", "object": failure(410)}).encode())
        await until(lambda: informer.store.quarantined)
        informer.remember(reply)
        assert A in informer.store.quarantined


@pytest.mark.parametrize("how", ["remember", "refresh"])
async def test_events_older_than_a_reply_are_ignored(proxy, following, label, how):
    async with following() as (informer, changes):
        with proxy.stall_watches():
            older, newer = (Node.model_validate(label(x=value)) for value in "12")
            informer.remember(newer) if how == "remember" else await informer.refresh(A)
            informer.remember(older)
            assert informer.store.get(A) == newer
        label(x="3")
        await until(lambda: len(changes) > 1)
    assert changes == [("a", {}, {"x": "2"}), ("a", {"x": "2"}, {"x": "3"})]


async def test_a_reply_does_not_bring_back_a_deleted_object(workload, following, label):
    async with following() as (informer, _):
        reply = Node.model_validate(label(x="1"))
        workload.api.delete("Node", "a")
        await until(lambda: not informer.store)
        informer.remember(reply)
        assert len(informer.store) == 0


@pytest.mark.parametrize("replaced", [False, True])
async def test_a_deletion_that_the_watch_withholds_causes_a_relist(
    workload, proxy, following, monkeypatch, replaced
):
    async with following() as (informer, changes):
        proxy.stall_watches()
        workload.api.delete("Node", "a")
        if replaced:
            workload.api.create(a_node("a"))
        await informer.refresh(A)
        assert changes == []
        monkeypatch.setattr(informer_module, "WATCH_PATIENCE", 0, raising=False)
        await informer.refresh(A)
        await until(lambda: changes, 10)
    assert changes == [("a", {}, None), ("a", None, {})][: 1 + replaced]


async def test_a_version_that_went_back_causes_a_relist(workload, following):
    async with following() as (informer, _):
        before_restore = workload.api.get("Node", "a")
        before_restore["metadata"] |= {"resourceVersion": "9" * 12, "labels": {"lost": ""}}
        informer.remember(Node.model_validate(before_restore))
        await informer.refresh(A)
        assert await until(lambda: informer.store.get(A).metadata.labels == {})


async def test_resync_replays_without_listing(proxy, following):
    async with following(resync=0.05) as (informer, _):
        replays = []
        informer.subscribe(replays.append)
        await until(lambda: len(replays) >= 2)
    assert all(each.old is each.new and each.priority == BACKGROUND for each in replays)
    assert len(proxy.requests("list")) == 1


async def test_an_optional_resource_is_picked_up(workload, following):
    async with following(MachinePool, optional=True) as (informer, changes):
        assert (informer.synced.is_set(), informer.served) == (True, False)
        [crd] = [each for each in cluster_api_crds() if "machinepools" in each["metadata"]["name"]]
        workload.api.create(crd)
        await until(lambda: informer.served)
        pool = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachinePool"}
        pool |= {"metadata": {"name": "p"}, "spec": {"clusterName": "c"}}
        workload.api.create(pool)
        assert await until(lambda: changes) == [("p", None, {})]


async def test_a_refusal_before_the_first_sync_is_raised(workload):
    async with connect(workload.add_user("nobody")) as client:
        with pytest.raises(Forbidden):
            await asyncio.wait_for(Informer(client, Watch(Node)).run(), 20)


async def test_a_refused_watch_is_announced_and_no_list_hides_it(proxy, client):
    informer, heard = Informer(client, Watch(Node)), []
    async with running(informer.run()):
        await until(lambda: informer.watching)
        informer.on_health(lambda: heard.append(type(informer.failure)))
        with proxy.answer(403, "watch"):
            proxy.cut_watches()
            await until(lambda: len(lists(proxy)) > 2)
            assert set(heard[heard.index(Forbidden) :]) == {Forbidden}
        await until(lambda: heard[-1] is type(None))


async def test_an_unparsable_object_is_announced_when_it_comes_and_goes(workload, following):
    async with following(FussyNode) as (informer, changes):
        await until(lambda: informer.watching)
        heard = []
        informer.on_health(lambda: heard.append(len(informer.store.quarantined)))
        workload.api.create(a_node("bad", labels={"x": "1", "y": "1"}))
        workload.api.delete("Node", "bad")
        await until(lambda: heard == [1, 0])
    assert changes == []


async def test_a_store_is_charged_for_what_it_holds_while_it_runs(workload, proxy, label):
    async with connect(proxy.kubeconfig, memory_limit=2**20) as client:
        informer, allowance = Informer(client, Watch(FussyNode)), client.allowance
        async with running(informer.run()):
            await until(lambda: informer.watching)
            one_node = allowance.used
            informer.remember(FussyNode.model_validate(label(x="1")))
            informer.list_again()
            await until(lambda: informer.watching)
            assert 0 < one_node < allowance.used < 2 * one_node
            good_version = allowance.used
            label(y="1")
            await until(lambda: informer.store.quarantined)
            assert allowance.used > good_version
            workload.api.delete("Node", "a")
            await until(lambda: allowance.used == 0)
            workload.api.create(a_node("b"))
            await until(lambda: allowance.used)
        assert allowance.used == 0
        await client.list(Node)
        listed = allowance.used
        await client.list(Node)
        assert allowance.used == listed > 0


async def test_a_cache_shares_informers_and_says_why_it_did_not_sync(proxy, client):
    proxy.answer(500, "list")
    cache = ClusterCache(client, "test")
    informer = cache.informer(Watch(Node))
    assert cache.informer(Watch(Node)) is informer
    async with running(cache.run()):
        await until(lambda: informer.failure)
        with pytest.raises(Unreachable, match="cannot list nodes: injected 500"):
            await cache.wait_for_sync(0.01)


async def test_the_echo_of_a_write_is_not_decoded(workload, client, monkeypatch):
    decoded, decode = [], client_module.decode_event

    def noting(model, line, operation):
        decoded.append((event := decode(model, line, operation)).resource_version)
        return event

    monkeypatch.setattr(client_module, "decode_event", noting)
    informer = Informer(client, Watch(Node))
    await informer.sync()
    ours = Node.model_validate(
        workload.api.patch("Node", "a", {"metadata": {"labels": {"a": "1"}}})
    )
    informer.remember(ours)
    workload.api.patch("Node", "a", {"metadata": {"labels": {"a": "2"}}})
    async with running(informer.run()):
        await until(lambda: informer.store.get(A).metadata.labels["a"] == "2")
    assert decoded == [informer.store.get(A).metadata.resource_version]
