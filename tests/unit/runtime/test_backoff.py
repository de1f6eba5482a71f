import asyncio

from capi_sync.runtime.backoff import Backoff
from tests.support.clock import virtual_time


@virtual_time
async def test_delays_double_to_the_limit_and_start_over_after_a_healthy_spell():
    backoff = Backoff()
    for least in (0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30):
        delay = backoff.next()
        assert least <= delay <= min(least * 1.25, 30)
        await asyncio.sleep(delay + 119)
    await asyncio.sleep(2)
    assert 0.8 <= backoff.next() <= 1


@virtual_time
async def test_clients_do_not_retry_in_step():
    assert len({Backoff().next() for _ in range(5)}) > 1
