import asyncio
from types import SimpleNamespace

from capi_sync.api.core import Node
from capi_sync.kube.transport import ClientOptions
from capi_sync.runtime.events import EventRecorder
from tests.support.clock import virtual_time


@virtual_time
async def test_after_its_burst_an_object_gets_one_event_in_five_minutes():
    # It is never run, so what it accepts stays in its buffer and nothing is sent.
    recorder, accepted = EventRecorder(SimpleNamespace(options=ClientOptions()), "test"), []
    node = Node.model_validate({"metadata": {"name": "a", "uid": "1"}})
    for pause in (0, 290, 10, 600, 10**5):
        await asyncio.sleep(pause)
        for _ in range(100):
            recorder.event(node, "Broken", "note", warning=True)
        accepted.append(recorder._buffer.qsize() - sum(accepted))
    assert accepted == [25, 0, 1, 2, 25]
