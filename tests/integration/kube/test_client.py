import asyncio
import re
import socket
import sys
import time
from contextlib import closing
from dataclasses import replace
from typing import ClassVar
from urllib.parse import urlsplit

import pytest
from aiohttp import ClientTimeout

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import ConfigMap, Node
from capi_sync.api.meta import ObjectKey
from capi_sync.kube import errors, transport
from capi_sync.kube.client import Selection
from capi_sync.kube.transport import Request
from envtest import Proxy
from tests.support.clients import a_node, connect, edited, until

A = ObjectKey("", "a")
ADD_LABEL = [{"op": "add", "path": "/metadata/labels", "value": {"x": "1"}}]


@pytest.fixture
def proxy(workload):
    with Proxy(workload.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
async def client(proxy):
    async with connect(proxy.kubeconfig) as client:
        yield client


@pytest.fixture
def version(workload):
    """Of Node a, which this creates."""
    node = workload.api.create(a_node("a") | {"spec": {"providerID": "example://a"}})
    return node["metadata"]["resourceVersion"]


async def test_pages_are_one_snapshot(workload, client):
    for name in "abcde":
        workload.api.create(a_node(name, labels={"kept": str(name != "c")}))
    pages = []
    async for page in client.pages(Node, Selection(label_selector="kept in (True)"), size=2):
        pages.append(page)
        workload.api.apply(a_node("later", labels={"kept": "True"}))
    assert [node.metadata.name for page in pages for node in page.items] == list("abde")
    assert [len(page.items) for page in pages] == [2, 2]
    assert len({page.resource_version for page in pages}) == 1


async def test_the_current_version_costs_the_server_no_search(workload, client):
    def objects_read():
        pattern = r'(?m)^apiserver_storage_list_fetched_objects_total{.*"configmaps"} (\d+)'
        return int(re.search(pattern, workload.api.request("GET", "/metrics"))[1])

    metadata = {"name": "a", "namespace": "kube-public"}
    made = workload.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    before = objects_read()

    assert int(await client.current_version(ConfigMap)) >= int(made["metadata"]["resourceVersion"])
    assert objects_read() == before


async def test_metadata_only(client, version):
    only = Selection(metadata_only=True)
    assert (await client.get(Node, A)).spec.provider_id == "example://a"
    replies = [
        await client.get(Node, A, metadata_only=True),
        await client.apply(Node, a_node("a"), manager="m", metadata_only=True),
        await client.patch(Node, A, ADD_LABEL, manager="m", metadata_only=True),
        (await anext(client.pages(Node, only))).items[0],
        (await anext(client.watch(Node, version, only))).object,
    ]
    assert {(node.key, node.spec.provider_id) for node in replies} == {(A, "")}
    assert (await anext(client.pages(Node, replace(only, label_selector="no")))).items == []


async def test_apply_owns_its_fields_and_keeps_any_text(client, version):
    text = 'é 🎉 \x7f\x85\u2028\ufeff "\\/ \t\n: #'
    node = await client.apply(Node, a_node("a", annotations={"x": text}), manager="one")
    assert node.metadata.annotations == {"x": text}
    rival = a_node("a", annotations={"x": "2"})
    with pytest.raises(errors.Conflict, match='"one"'):
        await client.apply(Node, rival, manager="two")
    await client.apply(Node, rival, manager="two", force=True)
    assert (await client.apply(Node, a_node("a"), manager="two")).metadata.annotations == {}


async def test_a_field_manager_is_at_most_128_bytes(proxy, client):
    await client.apply(Node, a_node("a"), manager="é" * 64)
    for manager in ("é" * 65, "", "a\n"):
        with pytest.raises(ValueError, match="128"):
            await client.apply(Node, a_node("a"), manager=manager)
    assert len(proxy.requests()) == 1


async def test_errors_are_typed_and_not_retried(workload, proxy, client, version):
    with pytest.raises(errors.NotFound, match="cannot get Node b"):
        await client.get(Node, ObjectKey("", "b"))
    with pytest.raises(errors.Conflict):
        await client.create(Node, a_node("a"))
    with pytest.raises(errors.Conflict):
        await client.apply(Node, a_node("deleted", uid="1"), manager="m")
    with pytest.raises(errors.Invalid) as invalid:
        await client.apply(Node, a_node("a", labels={"x": "!"}), manager="m")
    assert invalid.value.causes[0]["field"] == "metadata.labels"
    assert len(proxy.requests()) == 4
    async with connect(workload.add_user("nobody")) as nobody:
        with pytest.raises(errors.Forbidden, match="RBAC"):
            await nobody.get(Node, A)


async def test_a_closed_port_is_unreachable(workload, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "config").write_text(edited(workload.kubeconfig, server=server))
        async with connect(tmp_path / "config") as client:
            with pytest.raises(errors.Unreachable, match=f"{server} .*connection refused"):
                await client.probe(5)


async def test_a_burst_of_requests_opens_one_connection_at_a_time(workload, tmp_path):
    hellos, most = [], 0

    async def refuse_after_hello(reader, writer):
        nonlocal most
        hellos.append(writer)
        most = max(most, len(hellos))
        await reader.read(1)
        hellos.remove(writer)
        writer.close()

    async with await asyncio.start_server(refuse_after_hello, "127.0.0.1") as listener:
        server = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        (tmp_path / "config").write_text(edited(workload.kubeconfig, server=server))
        async with connect(tmp_path / "config") as client:
            probes = [client.probe(30) for _ in range(10)]
            failures = await asyncio.gather(*probes, return_exceptions=True)
    assert (most, {type(each) for each in failures}) == (1, {errors.Unreachable})


async def test_a_handshake_that_hangs_keeps_no_request_from_an_open_connection(workload, tmp_path):
    """A load balancer with one dead server behind it must not cost the leader its Lease."""
    accepted, relays = [], []

    async def pipe(reader, writer):
        with closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def relay_only_the_first(reader, writer):
        accepted.append(writer)
        if len(accepted) == 1:
            answers, requests = await asyncio.open_connection(real.hostname, real.port)
            relays.extend(map(asyncio.create_task, (pipe(reader, requests), pipe(answers, writer))))

    real = urlsplit(workload.url)
    async with await asyncio.start_server(relay_only_the_first, "127.0.0.1") as listener:
        server = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        (tmp_path / "config").write_text(edited(workload.kubeconfig, server=server))
        async with connect(tmp_path / "config", timeout=600) as client:
            await client.probe(600)
            first, hanging, *waiting = (asyncio.create_task(client.probe(600)) for _ in range(5))
            async with asyncio.timeout(30):
                await asyncio.gather(first, *waiting)
                await client.probe(600)
            assert (hanging.done(), len(accepted)) == (False, 2)
            hanging.cancel()
        for writer in accepted:
            writer.close()
        await asyncio.gather(hanging, *relays, return_exceptions=True)


async def test_retry_after_is_honoured(proxy, client, version):
    proxy.answer(429, headers={"Retry-After": "1"}, times=1)
    await client.get(Node, A)
    refused, served = proxy.requests()
    assert served.time - refused.time >= 1


async def test_a_long_retry_after_is_left_to_the_caller(proxy, client):
    proxy.answer(429, headers={"Retry-After": "120"})
    with pytest.raises(errors.TooManyRequests) as raised:
        await asyncio.wait_for(client.get(Node, A), 10)
    assert (raised.value.retry_after, len(proxy.requests())) == (120, 1)


@pytest.mark.parametrize("fault", ["gateway", "drop"])
async def test_only_what_is_safe_to_repeat_is_retried(proxy, fault):
    proxy.answer(504, body=b"<h1>Timeout</h1>") if fault == "gateway" else proxy.drop()
    async with connect(proxy.kubeconfig, attempts=2) as client:
        for send, attempts in (
            (lambda: client.apply(Node, a_node("a"), manager="m"), 2),
            (lambda: client.create(Node, a_node("a")), 1),
            (lambda: client.patch(Node, A, ADD_LABEL, manager="m"), 1),
        ):
            before = len(proxy.requests())
            with pytest.raises(errors.ServerError if fault == "gateway" else errors.Unreachable):
                await send()
            assert len(proxy.requests()) - before == attempts


async def test_a_hung_request_times_out(proxy):
    proxy.hold()
    async with connect(proxy.kubeconfig, timeout=0.1, attempts=1) as client:
        with pytest.raises(errors.Unreachable, match="timed out"):
            await client.get(Node, A)


async def test_a_redirect_is_not_followed(proxy, client):
    proxy.answer(307, "get", "nodes", headers={"Location": f"{proxy.url}/version"})
    with pytest.raises(errors.ApiError, match="redirect"):
        await client.get(Node, A)
    assert len(proxy.requests()) == 1


async def test_closing_fails_the_requests_in_flight(proxy, version):
    held, opened = proxy.hold("patch"), asyncio.Event()
    async with connect(proxy.kubeconfig, timeout=60) as client:
        pending = asyncio.gather(
            client.apply(Node, a_node("a"), manager="m"),
            anext(client.watch(Node, version, on_open=opened.set)),
            return_exceptions=True,
        )
        await until(lambda: held.waiting and opened.is_set())
    assert [type(each) for each in await asyncio.wait_for(pending, 10)] == [errors.Unreachable] * 2


async def test_requests_past_the_burst_are_paced(proxy):
    async with connect(proxy.kubeconfig, qps=20, burst=3) as client:
        started = time.monotonic()
        await asyncio.gather(*(client.probe(5) for _ in range(7)))
    assert proxy.requests()[-1].time - started >= 4 / 20 - 0.001


async def test_a_watch_line_may_be_many_megabytes(workload, client, version):
    # Nodes are stored as protobuf, and JSON spells each of these characters in six bytes.
    status = {"status": {"images": [{"names": ["<" * 1_000_000]}]}}
    workload.api.patch("Node", "a", status, subresource="status")
    event = await anext(client.watch(Node, version))
    assert (event.type, event.object.key) == ("MODIFIED", A)


async def test_many_watches_do_not_block_a_write(workload, version):
    opened = []
    async with connect(workload.kubeconfig) as client:
        watches = [
            client.watch(Node, version, on_open=lambda: opened.append(1)) for _ in range(110)
        ]
        events = asyncio.gather(*map(anext, watches))
        await until(lambda: len(opened) == 110)
        await client.patch(Node, A, ADD_LABEL, manager="m")
        assert [event.object.metadata.labels for event in await events] == [{"x": "1"}] * 110


async def test_discovery_finds_a_version_that_both_know(management, workload):
    class Old(Cluster):
        resource: ClassVar = replace(Cluster.resource, versions=("v1alpha1", "v1alpha2"))

    async with connect(management.kubeconfig) as client:
        backwards = replace(Cluster.resource, versions=("v1alpha1", "v1beta2"))
        assert await client.api_version(backwards) == "cluster.x-k8s.io/v1beta2"
        with pytest.raises(errors.NotServed, match="v1alpha1 or v1alpha2"):
            await anext(client.pages(Old))
    async with connect(workload.kubeconfig) as client:
        with pytest.raises(errors.NotServed, match=r"clusters\.cluster\.x-k8s\.io"):
            await anext(client.pages(Cluster))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's socket options")
async def test_the_kernel_gives_up_a_silent_connection_within_45_seconds(workload):
    async with connect(workload.kubeconfig) as client:
        request = Request("watch", "GET", "/api/v1/nodes?watch=true&resourceVersion=0")
        async with client._transport.open(request, ClientTimeout(10)) as response:
            option = response.connection.transport.get_extra_info("socket").getsockopt
            names = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT
            idle, interval, probes = (option(socket.IPPROTO_TCP, name) for name in names)
            assert option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert idle + interval * probes <= 45


async def test_a_page_that_is_too_large_is_read_in_smaller_ones(workload, proxy, monkeypatch):
    monkeypatch.setattr(transport, "MAX_WORKLOAD_ANSWER_BYTES", 250_000)
    for name in "abcde":
        workload.api.create(a_node(name, annotations={"large": "x" * 100_000}))
    async with connect(proxy.kubeconfig, memory_limit=2**30) as client:
        assert len(await client.list(Node)) == 5
    assert proxy.requests("list")[-1].query["limit"] == "1"
