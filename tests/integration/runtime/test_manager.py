"""The order of starting and stopping, in process."""

import asyncio
import socket

import pytest

from capi_sync.kube.config.kubeconfig import find_kubeconfig
from capi_sync.runtime import manager as manager_module
from capi_sync.runtime.endpoints import Address
from capi_sync.runtime.failures import StartupError
from capi_sync.runtime.manager import Manager, ManagerOptions


def a_manager(plane, **options):
    return Manager("test", find_kubeconfig(plane.kubeconfig, environ={}), ManagerOptions(**options))


async def test_a_failed_task_stops_the_manager(workload):
    async def fail():
        raise LookupError("broken")

    manager = a_manager(workload)
    manager.add_task(fail)
    with pytest.raises(LookupError, match="broken"):
        await asyncio.wait_for(manager.run(asyncio.Event()), 20)


async def test_past_the_budget_workers_end_then_flushes_then_tasks(workload, monkeypatch):
    monkeypatch.setattr(manager_module, "FLUSH_TIMEOUT", 0.2)
    manager, stop, order = a_manager(workload, shutdown_timeout=0.3), asyncio.Event(), []

    async def hang(name):
        try:
            await asyncio.Future()
        finally:
            order.append(name)

    async def reconcile(_):
        stop.set()
        await hang("worker")

    async def flush():
        order.append("flush")

    manager.controller("test", reconcile).queue.add("a")
    manager.add_task(lambda: hang("task"))
    manager.add_flush(lambda: hang("hung flush"))
    manager.add_flush(flush)
    await asyncio.wait_for(manager.run(stop), 20)
    assert order == ["worker", "flush", "hung flush", "task"]


async def test_a_port_in_use_is_explained(workload):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        manager = a_manager(workload, metrics_address=Address(*taken.getsockname()))
        with pytest.raises(StartupError, match=r"cannot serve metrics .* Choose another"):
            await manager.run(asyncio.Event())
