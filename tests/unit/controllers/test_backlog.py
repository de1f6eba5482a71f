import asyncio

import pytest

from capi_sync.controllers.backlog import catch_up
from tests.support.clock import now, virtual_time


@pytest.mark.parametrize(
    ("busy_until", "late_until", "waits"),
    [
        pytest.param(0, 0, 0, id="an idle process"),
        pytest.param(1, 0, 1, id="Nodes are queued"),
        pytest.param(0, 2, 2, id="none are queued, but other work blocks the loop"),
        pytest.param(60, 0, 3, id="Nodes are always queued"),
        pytest.param(0, 60, 3, id="the loop is always late"),
    ],
)
@virtual_time
async def test_a_review_waits_for_the_backlog_but_not_for_ever(busy_until, late_until, waits):
    loop = asyncio.get_running_loop()

    def other_work():
        if now() < late_until:
            loop.block(0.01)
            loop.call_soon(other_work)

    loop.call_soon(other_work)
    await catch_up(lambda: now() < busy_until, at_most=3)
    assert now() == pytest.approx(waits, abs=0.05)
