"""Reading the API server's audit log."""

import json
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from envtest._transport import Object, Transport
from envtest._wait import wait_for

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}

_MARKER = "envtest-marker-"


@dataclass(frozen=True)
class AuditEvent:
    """One completed request. A part it does not have, such as a Node's namespace, is ""."""

    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    user: str
    user_agent: str
    code: int
    uri: str
    time: datetime
    """When the server received the request, in UTC."""


class AuditLog:
    def __init__(self, path: Path, transport: Transport) -> None:
        self._path = path
        self._transport = transport
        self._lock = threading.Lock()
        self._offset = 0
        self._since = datetime.min.replace(tzinfo=UTC)
        self._events: list[AuditEvent] = []

    def read(self) -> list[AuditEvent]:
        with self._lock:
            for line in self._lines_through_marker():
                record = json.loads(line)
                event = _event(record)
                # A watch is logged when it ends, which can be a test later than it began.
                if not record["auditID"].startswith(_MARKER) and event.time >= self._since:
                    self._events.append(event)
            return list(self._events)

    def clear(self) -> None:
        with self._lock:
            self._since = datetime.now(UTC)
            self._events.clear()
            for _ in self._lines_through_marker():
                pass

    def _lines_through_marker(self) -> Iterator[bytes]:
        """Send a request, and yield the new lines until its own and those beside it are read."""
        marker = f"{_MARKER}{uuid.uuid4()}"
        self._transport.request("GET", "/version", headers={"Audit-ID": marker})
        seen = False
        while not seen:
            wait_for(
                lambda: self._path.stat().st_size > self._offset,
                timeout=10,
                message="the audit log must record GET /version; check the audit policy",
            )
            with self._path.open("rb") as log:
                log.seek(self._offset)
                for line in log:
                    if not line.endswith(b"\n"):  # Still being written.
                        break
                    self._offset += len(line)
                    seen = seen or marker.encode() in line
                    yield line


def _event(record: Object) -> AuditEvent:
    target = record.get("objectRef", {})
    return AuditEvent(
        verb=record["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        user=(record.get("impersonatedUser") or record["user"]).get("username", ""),
        user_agent=record.get("userAgent", ""),
        code=record.get("responseStatus", {}).get("code", 0),
        uri=record["requestURI"],
        time=datetime.fromisoformat(record["requestReceivedTimestamp"]),
    )
