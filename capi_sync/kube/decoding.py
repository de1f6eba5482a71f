"""Turning the API server's JSON into models, so that one bad object spoils only itself."""

import asyncio
import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, Literal, TypeVar, cast

from pydantic import Field, ValidationError

from capi_sync.api.meta import Model, Object, ObjectKey, ObjectT
from capi_sync.api.store import Unparsable
from capi_sync.kube.errors import TooLarge, TooLargeAnswer, Unreadable, describe, status_error

MAX_ANSWER_BYTES = 64 * 2**20
MAX_WORKLOAD_ANSWER_BYTES = 16 * 2**20
MAX_WORKLOAD_VALUES = 500_000
"""Parsing takes memory and time by the number of values, and a value can be two bytes."""
MAX_DEPTH = 100
MAX_TOKEN = 4096
"""Characters of a resourceVersion or a continue token, which go into our next request."""
MAX_EMPTY_EVENTS = 10_000
"""Blank lines or bookmarks in one watch. A server sends about one a minute."""

_TURN_BYTES = 128 * 1024
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STRING_OR_BRACKET = re.compile(_STRING.pattern + rb"|[][{}]", re.DOTALL)

_HEADER = re.compile(
    rb'{"type":"MODIFIED","object":{"kind":"\w+","apiVersion":"[\w./-]+","metadata":'
    rb'{"name":"([\w.-]+)",(?:"namespace":"([\w-]+)",)?"uid":"[\w-]+","resourceVersion":"(\d{1,20})"'
)

_T = TypeVar("_T")


@dataclass(frozen=True)
class Page(Generic[ObjectT]):
    items: list[ObjectT | Unparsable]
    resource_version: str
    continue_token: str


@dataclass(frozen=True, slots=True)
class WatchEvent(Generic[ObjectT]):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    resource_version: str
    object: ObjectT | Unparsable | None
    """None for a bookmark, or for a version that the watcher has already."""


class _ListMeta(Model):
    resource_version: str = Field(max_length=MAX_TOKEN)
    continue_token: str = Field(default="", alias="continue", max_length=MAX_TOKEN)


class _List(Model, Generic[_T]):
    metadata: _ListMeta
    items: list[_T] | None = None


class _Event(Model, Generic[_T]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: _T


class _Notice(Model):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: dict[str, Any]


@lru_cache(maxsize=256)  # Some models are made at run time.
def _of(container: Any, item: object) -> Any:
    return container[item]


def decode_object(model: type[ObjectT], body: bytes, operation: str) -> ObjectT:
    try:
        return cast(ObjectT, model.model_validate_json(body))
    except ValidationError as error:
        raise _unreadable(operation, error) from None


def decode_page(model: type[ObjectT], body: bytes, operation: str) -> Page[ObjectT]:
    try:
        page = _of(_List, cast(type, model)).model_validate_json(body)
        items = page.items or []
    except ValidationError:
        try:
            page = _List[Any].model_validate(_loads(body, operation))
            items = [_item(model, item) for item in page.items or ()]
        except ValidationError as error:
            raise _unreadable(operation, error) from None
    return Page(items, page.metadata.resource_version, page.metadata.continue_token)


def peek_event(line: bytes) -> tuple[ObjectKey, str] | None:
    """Return a modified object's key and version, if the line begins as a built-in kind's does."""
    if found := _HEADER.match(line):
        name, namespace, version = (each.decode() for each in found.groups(b""))
        return ObjectKey(namespace, name), version
    return None


def decode_event(model: type[ObjectT], line: bytes, operation: str) -> WatchEvent[ObjectT]:
    """Return a watch line's event. An `ERROR` event raises its Status."""
    try:
        event = _of(_Event, cast(type, model)).model_validate_json(line)
    except ValidationError:
        pass
    else:
        if len(version := event.object.metadata.resource_version) <= MAX_TOKEN:
            return WatchEvent(event.type, version, event.object)

    try:
        notice = _Notice.model_validate(_loads(line, operation))
        if notice.type == "ERROR":
            code = notice.object.get("code")
            raise status_error(operation, code if isinstance(code, int) else 500, notice.object)
        version = _ListMeta.model_validate(notice.object.get("metadata")).resource_version
        item = None if notice.type == "BOOKMARK" else _item(model, notice.object)
    except ValidationError as error:
        raise _unreadable(operation, error) from None
    return WatchEvent(notice.type, version, item)


def too_large(operation: str, limit: int) -> TooLargeAnswer:
    return TooLargeAnswer(f"cannot {operation}: the answer is larger than {limit >> 20} MiB")


def check_values(body: bytes, operation: str) -> None:
    def too_many(text: bytes) -> bool:
        counts = sum(map(text.count, b",[{")), sum(map(text.count, b"]}")), text.count(b'"') // 4
        return max(counts) > MAX_WORKLOAD_VALUES

    # The first count is quick, and takes a comma inside a string for a value too.
    if len(body) > MAX_WORKLOAD_VALUES and too_many(body):
        bare, strings = _STRING.subn(b"", body, count=2 * MAX_WORKLOAD_VALUES)
        if strings == 2 * MAX_WORKLOAD_VALUES or too_many(bare):
            raise TooLargeAnswer(
                f"cannot {operation}: the answer has more than {MAX_WORKLOAD_VALUES:,} values"
            )


async def split_lines(
    chunks: AsyncIterable[bytes], operation: str, limit: int = MAX_ANSWER_BYTES
) -> AsyncIterator[bytes]:
    """Yield whole lines. aiohttp's own splitting refuses lines as long as a large object."""
    pending, unbroken, blank = bytearray(), 0, 0
    async for chunk in chunks:
        for start in range(0, len(chunk), _TURN_BYTES):
            piece = chunk[start : start + _TURN_BYTES]
            *ends, rest = piece.split(b"\n")
            for end in ends:
                line = bytes(pending) + end if pending else end
                pending.clear()
                if line and not line.isspace():
                    yield line
                elif (blank := blank + 1) > MAX_EMPTY_EVENTS:
                    raise nothing_but_noise(operation)
            pending += rest
            if len(pending) > limit:
                raise too_large(operation, limit)
            # While data is at hand, reading never waits, and nothing else would get to run.
            if (unbroken := unbroken + len(piece)) >= _TURN_BYTES:
                unbroken = 0
                await asyncio.sleep(0)


def nothing_but_noise(operation: str) -> TooLarge:
    return TooLarge(f"cannot {operation}: it sent over {MAX_EMPTY_EVENTS:,} events with no object")


def _item(model: type[ObjectT], item: object) -> ObjectT | Unparsable:
    try:
        return cast(ObjectT, model.model_validate(item))
    except ValidationError as error:
        return Unparsable(Object.model_validate(item).metadata, describe(error))


def _loads(body: bytes, operation: str) -> object:
    try:
        try:
            return json.loads(body)
        except RecursionError:
            return json.loads(_shallow(body))
    except (ValueError, RecursionError):
        raise Unreadable(f"cannot {operation}: the answer is not readable JSON") from None


def _shallow(body: bytes) -> bytes:
    """Replace with null whatever is nested too deep for any model to read.

    The server stores free-form fields ten times deeper than Python parses.
    """
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH:
                kept += [body[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]])


def _unreadable(operation: str, error: ValidationError) -> Unreadable:
    why = describe(error)
    kind = TooLarge if why.endswith(f"at most {MAX_TOKEN} characters") else Unreadable
    return kind(f"cannot {operation}: unexpected answer ({why})")
