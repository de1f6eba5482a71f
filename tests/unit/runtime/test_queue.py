import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_sync.runtime.metrics import Metrics
from capi_sync.runtime.queue import BACKGROUND, FAVOUR_LASTS, FRESH, WorkQueue
from tests.support.clock import now, virtual_time


def a_queue(workers=100, metrics=None):
    """A key's first letter is its group."""
    return WorkQueue((metrics or Metrics()).queue("test"), workers=workers, group=lambda k: k[0])


async def take(queue):
    """The key and priority that are ready now, or None."""
    try:
        async with asyncio.timeout(0):
            return await queue.get()
    except TimeoutError:
        return None


async def drain(queue):
    keys = []
    while item := await take(queue):
        keys.append(item[0])
    return keys


@virtual_time
async def test_a_duplicate_keeps_the_highest_priority_and_the_earliest_time():
    queue = a_queue()
    queue.add("a", priority=FRESH, after=30)
    queue.add("a", priority=BACKGROUND, after=10)
    queue.add("a", priority=BACKGROUND, after=20)
    assert (await queue.get(), now()) == (("a", FRESH), 10)
    queue.done("a")
    await asyncio.sleep(60)
    assert await take(queue) is None


@virtual_time
async def test_a_running_key_runs_once_more_afterwards():
    queue = a_queue()
    queue.add("a")
    await queue.get()
    queue.add("a")
    queue.add("a")
    assert await drain(queue) == []
    queue.done("a")
    assert await drain(queue) == ["a"]
    queue.done("a")
    assert "a" not in queue


@virtual_time
async def test_retries_double_up_to_a_limit_and_keep_their_priority():
    queue, delays = a_queue(), []
    for attempt in range(21):
        if attempt == 20:
            queue.forget("a")
        started = now()
        queue.retry("a", priority=BACKGROUND)
        assert await queue.get() == ("a", BACKGROUND)
        queue.done("a")
        delays.append(now() - started)
    assert delays == pytest.approx([0.005 * 2**n for n in range(18)] + [1000, 1000, 0.005])


@virtual_time
async def test_fresh_keys_go_first_in_order_but_leave_a_share():
    queue = a_queue()
    old, fresh = ["a-old", "a-older"], [f"a{n}" for n in range(12)]
    for key in old:
        queue.add(key, priority=BACKGROUND)
    for key in fresh:
        queue.add(key)
    assert await drain(queue) == [*fresh[:9], old[0], *fresh[9:], old[1]]


@virtual_time
async def test_groups_take_turns_and_each_has_its_own_workers():
    queue = a_queue(workers=2)
    for key in ("a1", "a2", "a3", "b1", "b2", "b3"):
        queue.add(key)
    assert await drain(queue) == ["a1", "b1", "a2", "b2"]
    queue.done("b1")
    assert await drain(queue) == ["b3"]


@pytest.mark.parametrize(("workers", "share"), [(1, 1), (2, 1), (5, 3), (16, 8)])
@virtual_time
async def test_a_favour_halves_only_its_groups_background_work_and_only_for_a_while(workers, share):
    queue = a_queue(workers)
    queue.add("a")
    await queue.get()
    for key in (f"{group}{number}" for group in "ab" for number in range(40)):
        queue.add(key, priority=BACKGROUND)
    with queue.favouring_fresh("a"):
        await asyncio.sleep(10)
        assert Counter(key[0] for key in await drain(queue)) == Counter(a=share - 1, b=workers)
    queue.done("a")
    await asyncio.sleep(FAVOUR_LASTS * 0.9)
    assert len(await drain(queue)) == 1
    await asyncio.sleep(FAVOUR_LASTS * 0.2)
    assert len(await drain(queue)) == workers - share


@virtual_time
async def test_fresh_keys_take_every_worker_during_a_favour():
    queue = a_queue(4)
    for key in ("a1", "a2", "a3", "a4", "a5"):
        queue.add(key)
    await queue.get()
    with queue.favouring_fresh("a1"):
        assert await drain(queue) == ["a2", "a3", "a4"]


@virtual_time
async def test_running_time_is_measured():
    metrics = Metrics()
    queue = a_queue(metrics=metrics)
    for key in "ab":
        queue.add(key)
        await queue.get()
        await asyncio.sleep(2)
    labels = {"name": "test", "controller": "test"}
    value = metrics.registry.get_sample_value
    assert value("workqueue_unfinished_work_seconds", labels) == 6
    assert value("workqueue_longest_running_processor_seconds", labels) == 4


def test_no_workers_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        a_queue(workers=0)


_KEYS = st.sampled_from(["a1", "a2", "a3", "b1", "b2"])
_STEPS = st.one_of(
    st.tuples(st.just("add"), _KEYS, st.sampled_from([0, -50, -100]), st.integers(0, 3)),
    st.tuples(st.just("done"), _KEYS),
    st.tuples(st.sampled_from(["get", "tick"])),
)


@given(st.lists(_STEPS, min_size=20, max_size=60))
@virtual_time
async def test_the_queue_agrees_with_a_model(steps):
    metrics = Metrics()
    queue, wanted, running = a_queue(2, metrics), {}, set()

    def ready():
        return {key for key, (_, due) in wanted.items() if due <= now()} - running

    for step in steps:
        match step:
            case ("add", key, priority, after):
                # Half seconds, so that no timer is due in the very instant of a step.
                after = max(after - 0.5, 0)
                queue.add(key, priority=priority, after=after)
                known = wanted.get(key, (priority, now() + after))
                wanted[key] = max(known[0], priority), min(known[1], now() + after)
            case ("done", key) if key in running:
                queue.done(key)
                running.remove(key)
            case ("tick",):
                await asyncio.sleep(1)
            case ("get",):
                free = {key for key in ready() if sum(k[0] == key[0] for k in running) < 2}
                item = await take(queue)
                assert (item is None) == (not free)
                if item:
                    key, priority = item
                    rivals = [wanted[other][0] for other in free if other[0] == key[0]]
                    assert key in free
                    assert priority == wanted.pop(key)[0]
                    assert priority in (max(rivals), min(rivals))
                    running.add(key)
        families = metrics.registry.restricted_registry(["workqueue_depth"]).collect()
        assert sum(each.value for family in families for each in family.samples) == len(ready())
