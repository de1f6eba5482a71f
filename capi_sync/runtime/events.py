"""Kubernetes Events, sent in the background so that they never block or fail a reconcile.

Recording puts an Event into a bounded buffer, or drops it if the buffer is full or its object has
had too many. One task sends them. It remembers the latest ones, so that a repeat raises a count and
creates nothing.
"""

import asyncio
import socket
import time
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn, TypeVar

import structlog

from capi_sync.api.cluster_secret import stored_object
from capi_sync.api.core import Event
from capi_sync.api.meta import Identity, Object, ObjectKey, Resource
from capi_sync.api.text import printable
from capi_sync.kube.client import Client
from capi_sync.kube.errors import KubeError, NotFound

BUFFER = 1000
REMEMBERED = 4096
SERIES_WINDOW = 360.0
BURST = 25
REFILL = 300.0
"""After its burst, an object gets one Event in so many seconds."""
MAX_NOTE_BYTES = 1024

_K = TypeVar("_K")
_V = TypeVar("_V")


@dataclass(frozen=True)
class _Occurrence:
    resource: Resource
    key: ObjectKey
    uid: str
    type: str
    reason: str
    note: str


@dataclass(frozen=True)
class _Series:
    event: ObjectKey
    count: int
    last: float


class EventRecorder:
    """Records Events on the objects of one cluster."""

    def __init__(self, client: Client, reporter: str) -> None:
        self._client = client
        self._reporter = reporter
        self._instance = f"{reporter}-{socket.gethostname()}"[:128]
        self._buffer: asyncio.Queue[_Occurrence] = asyncio.Queue(BUFFER)
        self._series: OrderedDict[_Occurrence, _Series] = OrderedDict()
        self._refilled_at: OrderedDict[str, float] = OrderedDict()
        self._last_failure = ""

    def event(self, obj: Object, reason: str, note: str, *, warning: bool = False) -> None:
        obj = stored_object(obj)
        self.record(obj.resource, obj.metadata, "Warning" if warning else "Normal", reason, note)

    def record(
        self, resource: Resource, about: Identity, type_: str, reason: str, note: str
    ) -> None:
        options = self._client.options
        if options.read_only or (options.permit and options.permit.remaining <= 0):
            return
        now = asyncio.get_running_loop().time()
        refilled_at = max(self._refilled_at.get(about.uid, now), now) + REFILL
        if self._buffer.full() or refilled_at - now > BURST * REFILL + 1:
            return
        _remember(self._refilled_at, about.uid, refilled_at)
        # Escaped before it is cut, since escapes make it longer.
        note = printable(note[:MAX_NOTE_BYTES]).encode()[:MAX_NOTE_BYTES].decode(errors="ignore")
        reason = printable(reason)[:128]
        key = ObjectKey(about.namespace, about.name)
        self._buffer.put_nowait(_Occurrence(resource, key, about.uid, type_, reason, note))

    async def run(self) -> NoReturn:
        while True:
            occurrence = await self._buffer.get()
            try:
                await self._send(occurrence)
                self._last_failure = ""
            except KubeError as error:
                if type(error).__name__ != self._last_failure:
                    structlog.get_logger().warning("an Event was dropped", error=str(error))
                self._last_failure = type(error).__name__
            finally:
                self._buffer.task_done()

    async def flush(self) -> None:
        await self._buffer.join()

    async def _send(self, occurrence: _Occurrence) -> None:
        now = asyncio.get_running_loop().time()
        timestamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        series = self._series.get(occurrence)
        if series is not None and now - series.last < SERIES_WINDOW:
            patch = {"series": {"count": series.count + 1, "lastObservedTime": timestamp}}
            try:
                await self._client.patch(Event, series.event, patch, manager=self._reporter)
            except NotFound:
                pass
            else:
                _remember(self._series, occurrence, _Series(series.event, series.count + 1, now))
                return

        namespace, name = occurrence.key
        # Events about a cluster-scoped object live in `default`.
        key = ObjectKey(namespace or "default", f"{name[:230].rstrip('.-')}.{time.time_ns():x}")
        regarding = {
            "apiVersion": await self._client.api_version(occurrence.resource),
            "kind": occurrence.resource.kind,
            "namespace": namespace,
            "name": name,
            "uid": occurrence.uid,
        }
        body = {
            "metadata": key._asdict(),
            "eventTime": timestamp,
            "reportingController": self._reporter,
            "reportingInstance": self._instance,
            "action": "Reconcile",
            "type": occurrence.type,
            "reason": occurrence.reason,
            "note": occurrence.note,
            "regarding": regarding,
        }
        await self._client.create(Event, body)
        _remember(self._series, occurrence, _Series(key, 1, now))


def _remember(recent: OrderedDict[_K, _V], key: _K, value: _V) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > REMEMBERED:
        recent.popitem(last=False)
