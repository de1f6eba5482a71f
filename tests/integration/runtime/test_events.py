import pytest

from capi_sync.api.core import Node
from capi_sync.runtime import events
from capi_sync.runtime.events import EventRecorder
from envtest import Proxy
from tests.support.clients import a_node, connect, running


@pytest.fixture
def proxy(workload):
    with Proxy(workload.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
async def recorder(proxy):
    async with connect(proxy.kubeconfig) as client:
        yield EventRecorder(client, "capi-sync")


@pytest.fixture
def sent(workload, recorder):
    async def sent():
        async with running(recorder.run()):
            await recorder.flush()
        found = workload.api.list("events.k8s.io/v1/Event")
        return [event for event in found if event["regarding"]["kind"] == "Node"]

    return sent


def node(name):
    return Node.model_validate(a_node(name, uid=name[:30]))


async def test_repeats_extend_a_series_within_its_window(workload, recorder, sent, monkeypatch):
    for _ in range(3):
        recorder.event(node("a"), "Broken", "note", warning=True)
    [event] = await sent()
    assert (event["type"], event["series"]["count"]) == ("Warning", 3)

    workload.api.delete("events.k8s.io/v1/Event", event["metadata"]["name"])
    recorder.event(node("a"), "Broken", "note", warning=True)
    assert len(await sent()) == 1

    monkeypatch.setattr(events, "SERIES_WINDOW", 0)
    recorder.event(node("a"), "Broken", "note", warning=True)
    assert len(await sent()) == 2


async def test_long_text_is_cut_to_what_the_server_takes(recorder, sent):
    recorder.event(node("a" * 229 + "." + "b" * 23), "R" * 200, "x" + "é" * 1000)
    [event] = await sent()
    assert (event["reason"], event["note"]) == ("R" * 128, "x" + "é" * 511)


async def test_text_is_escaped_and_still_fits(recorder, sent):
    recorder.event(node("a"), "R\x1b", "\r\n\u202e\ud800" + "\x1b" * 1000)
    [event] = await sent()
    assert (event["reason"], event["note"]) == (r"R\x1b", r"\r\n\u202e\ud800" + r"\x1b" * 252)


async def test_each_object_has_its_own_burst(recorder, sent):
    for index in range(40):
        recorder.event(node("a"), "Broken", str(index), warning=True)
    recorder.event(node("b"), "Broken", "note", warning=True)
    assert sorted(event["regarding"]["name"] for event in await sent()) == ["a"] * 25 + ["b"]


async def test_a_refused_event_does_not_stop_the_next(proxy, recorder, sent):
    proxy.answer(403, "create", times=1)
    for note in ("refused", "taken"):
        recorder.event(node("a"), "Broken", note, warning=True)
    assert [event["note"] for event in await sent()] == ["taken"]


async def test_a_full_buffer_drops_instead_of_blocking(workload, monkeypatch):
    monkeypatch.setattr(events, "BUFFER", 2)
    async with connect(workload.kubeconfig) as client:
        recorder = EventRecorder(client, "capi-sync")
        for name in "abc":
            recorder.event(node(name), "Broken", "note", warning=True)
        async with running(recorder.run()):
            await recorder.flush()
    found = workload.api.list("events.k8s.io/v1/Event")
    assert [each["regarding"]["name"] for each in found if each["reason"] == "Broken"] == ["a", "b"]
