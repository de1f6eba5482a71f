import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from capi_sync.kube.errors import TooManyRequests, Unreachable
from capi_sync.runtime.controller import Controller, Requeue, TerminalError
from capi_sync.runtime.metrics import Metrics
from envtest import eventually
from tests.support.clock import now, virtual_time


@asynccontextmanager
async def working(reconcile, keys, metrics=None, **options):
    controller = Controller("test", reconcile, metrics or Metrics(), **options)
    for key in keys:
        controller.queue.add(key)
    stop = asyncio.Event()
    task = asyncio.create_task(controller.run(stop))
    yield controller
    stop.set()
    await task


DOWN = Unreachable("down")
HANG = object()


@pytest.mark.parametrize(
    ("outcomes", "times", "counted"),
    [
        ([DOWN, DOWN], [0, 0.005, 0.015], {"reconcile_errors": 2, "reconcile_panics": 0}),
        ([KeyError()], [0, 0.005], {"reconcile_panics": 1}),
        ([True], [0, 0.005], {"reconcile_panics": 1}),
        ([asyncio.CancelledError()], [0, 0.005], {"reconcile_panics": 1}),
        ([ExceptionGroup("", [DOWN])], [0, 0.005], {"reconcile_panics": 0}),
        ([TerminalError()], [0], {"terminal_reconcile_errors": 1}),
        ([HANG], [0, 60.005], {"reconcile_timeouts": 1}),
        ([TooManyRequests("write", 429, {}, 45)], [0, 45], {"reconcile_errors": 1}),
        ([TooManyRequests("write", 429, {}, 10**8)], [0, 1000], {"reconcile_errors": 1}),
        ([Requeue(), Requeue()], [0, 0.005, 0.015], {"reconcile_errors": 0}),
        ([DOWN, Requeue(7), DOWN], [0, 0.005, 7.005, 7.01], {"reconcile_errors": 2}),
    ],
)
@virtual_time
async def test_each_outcome_sets_the_next_run(outcomes, times, counted):
    metrics, script, runs = Metrics(), iter(outcomes), []

    async def reconcile(_):
        runs.append(now())
        outcome = next(script, None)
        if outcome is HANG:
            await asyncio.Future()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async with working(reconcile, ["a"], metrics) as controller:
        await asyncio.sleep(5000)
    assert runs == pytest.approx(times)
    assert controller.queue.failures("a") == 0
    for name, count in counted.items():
        sample = f"controller_runtime_{name}_total"
        assert metrics.registry.get_sample_value(sample, {"controller": "test"}) == count


@virtual_time
async def test_a_slow_group_delays_no_other():
    started = {}

    async def reconcile(key):
        started[key] = now()
        await asyncio.sleep(50 if key[0] == "slow" else 1)

    keys = [(group, n) for group in ("slow", "fast") for n in range(4)]
    async with working(reconcile, keys, workers=2, group=lambda key: key[0]):
        await asyncio.sleep(200)
    assert [started[key] for key in keys] == [0, 0, 50, 50, 0, 0, 1, 1]


@virtual_time
async def test_stopping_finishes_the_work_in_flight_and_takes_no_more():
    finished = []

    async def reconcile(key):
        await asyncio.sleep(10)
        finished.append(key)

    async with working(reconcile, "abcd", workers=2):
        await asyncio.sleep(1)
    assert (sorted(finished), now()) == (["a", "b"], 10)


async def test_a_key_waits_for_the_thread_of_a_reconcile_that_timed_out():
    goes, runs, metrics = threading.Event(), [], Metrics()

    async def reconcile(key):
        runs.append((key, goes.is_set()))
        if key == "slow":
            await asyncio.to_thread(goes.wait, 30)

    async with working(reconcile, ["slow"], metrics, workers=2, timeout=0.01) as controller:
        name, labels = "controller_runtime_reconcile_timeouts_total", {"controller": "test"}
        await eventually(lambda: metrics.registry.get_sample_value(name, labels))
        controller.enqueue("slow")
        controller.enqueue("other")
        await eventually(lambda: ("other", False) in runs)
        goes.set()
        await eventually(lambda: ("slow", True) in runs)
    assert runs.count(("slow", False)) == 1


async def test_each_worker_has_a_thread():
    everyone, passed = threading.Barrier(50), []

    async def reconcile(key):
        passed.append(await asyncio.to_thread(everyone.wait, 30))

    async with working(reconcile, range(50), workers=50):
        await eventually(lambda: len(passed) == 50)
