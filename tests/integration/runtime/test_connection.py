"""Probes and reconnects, in process so that their intervals can be short."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from capi_sync.api.core import Node
from capi_sync.kube.client import Client
from capi_sync.kube.config.kubeconfig import find_kubeconfig, parse_kubeconfig
from capi_sync.kube.errors import Forbidden, ServerError, Unauthorized
from capi_sync.kube.transport import Request
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.connection import Connection, ConnectionOptions
from capi_sync.runtime.informer import Watch
from envtest import Proxy
from tests.support.clients import a_node, edited, issue_token, running, until


@pytest.fixture
def proxy(workload):
    with Proxy(workload.kubeconfig) as proxy:
        yield proxy


@asynccontextmanager
async def connecting(proxy, answers=None, probe_interval=0.02, **more):
    """Yield a connection and its states. Kubeconfigs or errors in `answers` are read first."""
    states = []

    async def read():
        answer = answers.pop(0) if answers else find_kubeconfig(proxy.kubeconfig, environ={})
        if isinstance(answer, Exception):
            raise answer
        return answer

    def open_cache(config):
        cache = ClusterCache(Client(config), "test")
        cache.informer(Watch(Node))
        return cache

    def notify():
        states.append("up" if connection.cache else type(connection.failure))

    options = ConnectionOptions(probe_interval=probe_interval, retry=0.05, **more)
    connection = Connection(read, open_cache, notify, options)
    async with running(connection.run()):
        yield connection, states


@pytest.mark.parametrize(
    ("code", "times", "between"),
    [(500, 4, []), (500, 5, [ServerError, "up"]), (401, 1, [Unauthorized, "up"])],
)
async def test_five_failed_probes_or_one_401_disconnect(proxy, code, times, between):
    async with connecting(proxy) as (connection, states):
        await until(lambda: states)
        for _ in range(2):
            fault = proxy.answer(code, "get", "/version", times=times)
            await until(lambda fault=fault: len(fault.requests) == times)
            probes = len(proxy.requests("get"))
            await until(lambda probes=probes: len(proxy.requests("get")) > probes + 1)
            await until(lambda: connection.cache)
    assert states == ["up", *between, *between]


async def test_watches_are_replaced_when_a_probe_shows_that_old_connections_are_dead(
    workload, proxy
):
    async with connecting(proxy, probe_timeout=1) as (connection, states):
        (old,) = await until(proxy.open_watches)
        proxy.stall_watches(when=lambda request: request.time <= old.time)
        workload.api.create(a_node("a"))
        proxy.hold("get", "/version", times=1)
        await until(lambda: len(connection.cache.informer(Watch(Node)).store) == 1)
    assert states == ["up"]


async def test_a_write_that_times_out_also_has_a_silent_watch_replaced(workload, proxy):
    async with connecting(proxy) as (connection, states):
        (old,) = await until(proxy.open_watches)
        proxy.stall_watches(when=lambda request: request.time <= old.time)
        workload.api.create(a_node("a"))
        proxy.hold("patch", "nodes", times=1)
        write = Request("patch", "PATCH", "/api/v1/nodes/a", {}, "application/merge-patch+json")
        await until(lambda: connection.cache)
        client = connection.cache.client
        client._transport.options = replace(client.options, timeout=0.5)
        await client._transport.send(write)
        await until(lambda: len(connection.cache.informer(Watch(Node)).store) == 1)
    assert states == ["up"]


async def test_losing_the_right_to_watch_disconnects(proxy):
    async with connecting(proxy) as (_, states):
        await until(proxy.open_watches)
        proxy.answer(403, resource="nodes")
        proxy.cut_watches()
        await until(lambda: len(states) > 1, 10)
    assert states[:2] == ["up", Forbidden]


async def test_a_rotation_outlasts_a_moment_of_trouble_in_either_cluster(workload, proxy):
    token, answers = issue_token(workload, "next"), []
    rotated = edited(proxy.kubeconfig, user={"token": token}).encode()
    async with connecting(proxy, answers, probe_interval=60) as (connection, states):
        await until(lambda: states)
        fault = proxy.answer(503, "get", "/version", times=1)
        config = parse_kubeconfig(rotated, "Secret", trusted=False)
        answers += [ServerError("get Secret", 500, {}), config]
        connection.kubeconfig_changed.set()
        await until(lambda: fault.requests)
        assert fault.requests[0].headers["Authorization"] == f"Bearer {token}"

        connection.kubeconfig_changed.set()
        await until(lambda: len(proxy.requests("get")) == 3)
    assert states == ["up"]


async def test_touching_the_secret_does_not_restart_the_first_list(proxy):
    held = proxy.hold("list")
    async with connecting(proxy) as (connection, states):
        await until(lambda: held.waiting)
        connection.kubeconfig_changed.set()
        await until(lambda: not connection.kubeconfig_changed.is_set())
        held.lift()
        await until(lambda: connection.cache)
    assert (states, len(proxy.requests("list"))) == (["up"], 1)


async def test_a_crash_is_retried_like_any_failure(proxy):
    async with connecting(proxy, [KeyError()]) as (connection, states):
        await until(lambda: connection.cache)
    assert states == [KeyError, "up"]
