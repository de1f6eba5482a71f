import asyncio
import json

import pytest

from capi_sync.api.core import Node
from capi_sync.kube.decoding import check_values, decode_event, decode_page, split_lines
from capi_sync.kube.errors import TooLargeAnswer, Unreadable


@pytest.mark.parametrize("depth", [300, 9000])
def test_a_deeply_nested_field_spoils_nothing(depth):
    labels = {"text": '\\"[[{'}
    metadata = json.dumps({"name": "a", "resourceVersion": "1", "labels": labels})
    item = f'{{"status": {"[" * depth}"]"{"]" * depth}, "metadata": {metadata}}}'
    body = f'{{"metadata": {metadata}, "items": [{item}, {item}]}}'.encode()
    line = f'{{"type": "ADDED", "object": {item}}}'.encode()
    nodes = [*decode_page(Node, body, "list").items, decode_event(Node, line, "watch").object]
    assert [node.metadata.labels for node in nodes] == [labels] * 3


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"{}", b"\xff", b"[" * 5000])
def test_an_answer_from_something_else_is_unreadable(body):
    for decode in (decode_page, decode_event):
        with pytest.raises(Unreadable, match="cannot read: "):
            decode(Node, body, "read")


async def test_lines_are_whole_and_an_unfinished_one_is_dropped():
    async def chunks():
        for chunk in (b"on", b"e\n\ntwo\nth", b"ree", b"\nfo"):
            yield chunk

    assert [line async for line in split_lines(chunks(), "watch")] == [b"one", b"two", b"three"]


def test_values_are_counted_outside_strings():
    check_values(b'["' + b',[{\\"' * 600_000 + b'"]', "list")
    for filler in (b"0,", b"]", b'""'):
        with pytest.raises(TooLargeAnswer):
            check_values(b"[" + filler * 1_100_000, "list")


async def test_a_stream_that_never_waits_lets_other_tasks_run():
    async def flood():
        yield b"{}\n" * 200_000

    other = asyncio.ensure_future(asyncio.sleep(0))
    assert {other.done() async for _ in split_lines(flood(), "watch")} == {False, True}
