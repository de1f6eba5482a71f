"""What the fault proxy records, and a fault that it applies."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from aiohttp import web

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass
class Request:
    verb: str
    """As in RBAC: get, list, watch, create, update, patch or delete."""
    resource: str
    """The plural, or the whole path (such as /version) if it names no resource."""
    name: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    time: float
    """Of receipt, on the monotonic clock."""
    status: int | None = None
    """Set once the answer has begun."""
    done: bool = False


Test = Callable[[Request], object]
Action = Callable[["Fault", web.Request], Awaitable[web.StreamResponse | None]]


@dataclass(eq=False)
class Fault:
    """Applies to matching requests until it is lifted, or has been used `times` times."""

    _loop: asyncio.AbstractEventLoop
    _action: Action
    _verb: str = ""
    _resource: str = ""
    _name: str = ""
    _when: Test | None = None
    _times: int | None = None
    _active: bool = True
    _lifted: asyncio.Event = field(default_factory=asyncio.Event)
    requests: list[Request] = field(default_factory=list)
    """Those that it has applied to."""
    waiting: int = 0
    """How many requests it is holding up now."""
    most_waiting: int = 0

    def lift(self) -> None:
        """End the fault, and let go of whatever it holds."""
        self._active = False
        with suppress(RuntimeError):  # The proxy has closed.
            self._loop.call_soon_threadsafe(self._lifted.set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()

    def _matches(self, request: Request) -> bool:
        return (
            self._active
            and (self._times is None or len(self.requests) < self._times)
            and self._verb in ("", request.verb)
            and self._resource in ("", request.resource)
            and self._name in ("", request.name)
            and (self._when is None or bool(self._when(request)))
        )

    async def _wait(self, seconds: float | None = None) -> None:
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._lifted.wait()
        finally:
            self.waiting -= 1


def describe(incoming: web.Request, body: bytes) -> Request:
    parts = incoming.path.strip("/").split("/")
    parts = parts[{"api": 2, "apis": 3}.get(parts[0], len(parts)) :]
    if parts[:1] == ["namespaces"] and len(parts) > 2:
        parts = parts[2:]
    resource, name = [*parts, ""][:2] if parts else (incoming.path, "")
    watching = incoming.query.get("watch", "").lower() in ("true", "1")
    reading = "watch" if watching else "get" if name or not parts else "list"
    verb = _VERBS.get(incoming.method, reading)
    return Request(
        verb, resource, name, dict(incoming.query), incoming.headers, body, time.monotonic()
    )


def failure(code: int) -> dict[str, object]:
    """Return the body with which an API server refuses a request."""
    fields = {"status": "Failure", "code": code, "message": f"injected {code}"}
    return {"apiVersion": "v1", "kind": "Status", **fields}
