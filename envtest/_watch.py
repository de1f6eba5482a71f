"""Recording the events of a collection."""

import contextlib
import http.client
import json
import socket
import threading
from typing import Self

from envtest._errors import ApiError, EnvtestError
from envtest._transport import HEADERS, Object, Transport, decode
from envtest._wait import wait_for

_CATCH_UP_TIMEOUT = 30.0
_RETRY_PAUSE = 0.05


class Watch:
    """Appends each change to `events`. Leaving the block waits for those still on their way."""

    def __init__(self, transport: Transport, path: str) -> None:
        self.events: list[tuple[str, Object]] = []
        self._transport = transport
        self._path = path
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._socket: socket.socket | None = None
        self._failure: Exception | None = None
        self._revision = 0
        self._live: set[str] = set()

    def __enter__(self) -> Self:
        wait_for(self._cache_is_ready, message=f"{self._path} must accept a watch")
        self._revision, objects = self._list()
        self._live = set(objects)
        self._thread.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None and not self._transport.closed:
                self._catch_up()
        finally:
            with self._changed:
                self._stopping.set()
                if self._socket is not None:
                    # Closing would not wake the reader, and SSLSocket.shutdown would drop the
                    # TLS state under it.
                    with contextlib.suppress(OSError):
                        socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
            self._thread.join()

    def _cache_is_ready(self) -> bool:
        # A CRD's watch cache fills on first use, and refuses to resume from a list older than that.
        with contextlib.closing(self._transport.connection()) as connection:
            connection.request("GET", f"{self._path}?watch=true&resourceVersion=0", headers=HEADERS)
            with connection.getresponse() as response:
                if response.status not in (200, 429):
                    decode(response, response.read(), f"watch {self._path}")
                return response.status == 200

    def _list(self) -> tuple[int, dict[str, int]]:
        # Resource versions can be compared here: they are revisions of our own etcd.
        listed = self._transport.request("GET", self._path)
        objects = {item["metadata"]["uid"]: _revision(item) for item in listed["items"] or ()}
        return _revision(listed), objects

    def _catch_up(self) -> None:
        try:
            revision, objects = self._list()
        except ApiError as error:
            if error.status == 404:  # The CRD is gone, and the stream with it.
                return
            raise
        newest = max(objects.values(), default=0)

        def caught_up() -> bool:
            return self._revision >= revision or (
                self._revision >= newest and self._live == objects.keys()
            )

        with self._changed:
            self._changed.wait_for(lambda: self._failure or caught_up(), _CATCH_UP_TIMEOUT)
            if not caught_up():
                cause = self._failure or "the server did not send them in time"
                raise EnvtestError(f"The watch of {self._path} missed events: {cause}")

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                try:
                    self._stream()
                except ApiError as error:
                    if error.status != 429:  # The watch cache is refilling.
                        raise
                self._stopping.wait(_RETRY_PAUSE)
        except (EnvtestError, OSError, ValueError, http.client.HTTPException) as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _stream(self) -> None:
        path = f"{self._path}?watch=true&resourceVersion={self._revision}"
        with contextlib.closing(self._transport.connection()) as connection:
            connection.connect()
            connection.sock.settimeout(None)
            with self._changed:
                if self._stopping.is_set():
                    return
                self._socket = connection.sock
            connection.request("GET", path, headers=HEADERS)
            with connection.getresponse() as response:
                if response.status >= 400:
                    decode(response, response.read(), f"GET {path}")
                for line in response:
                    event = json.loads(line)
                    self._record(event["type"], event["object"])

    def _record(self, event_type: str, obj: Object) -> None:
        if event_type == "ERROR":
            raise ApiError(obj.get("code", 500), obj, f"watch {self._path}")
        with self._changed:
            self.events.append((event_type, obj))
            self._revision = _revision(obj)
            if event_type == "DELETED":
                self._live.discard(obj["metadata"]["uid"])
            else:
                self._live.add(obj["metadata"]["uid"])
            self._changed.notify_all()


def _revision(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])
