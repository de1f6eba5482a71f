"""JSON over keep-alive HTTP to a loopback port. http.client reads no proxy variables."""

import http.client
import json
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envtest._errors import ApiError, EnvtestError

Object = dict[str, Any]

HEADERS = {"User-Agent": "envtest", "Accept": "application/json, */*"}

# Longer than the API server's own 60 s, so that its error arrives first.
_TIMEOUT = 70.0
# Shorter than the 90 s after which the API server closes an idle connection.
_LONGEST_IDLE = 30.0


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost", timeout=_TIMEOUT)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self._path))


class Transport:
    """Thread-safe: each request in flight has a connection to itself."""

    def __init__(self, port: int | Path, tls: ssl.SSLContext | None = None) -> None:
        """`port` may be the path of a Unix socket."""
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        self._port = port
        self._tls = tls
        self._lock = threading.Lock()
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self.closed = False

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = _TIMEOUT,
    ) -> Any:
        """Return the decoded answer, or its text if it is not JSON."""
        sent = dict(HEADERS)
        data = None
        if body is not None:
            sent["Content-Type"] = _content_type(method, body)
            text = body if isinstance(body, str | bytes) else json.dumps(body, ensure_ascii=False)
            data = text.encode() if isinstance(text, str) else text
        sent.update({name.title(): value for name, value in (headers or {}).items()})

        connection = self._take()
        try:
            connection.timeout = timeout
            if connection.sock is not None:
                connection.sock.settimeout(timeout)
            connection.request(method, path, data, sent)
            response = connection.getresponse()
            content = response.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, http.client.InvalidURL):
                raise EnvtestError(f"{method} {path}: {error}. Percent-encode it.") from error
            if isinstance(error, OSError | http.client.HTTPException):
                raise EnvtestError(f"{method} {self.url}{path} got no answer: {error}") from error
            raise
        self._give_back(connection)
        answer = decode(response, content, f"{method} {path}")
        self._answered(method, path, response.status, answer)
        return answer

    def _answered(self, method: str, path: str, status: int, body: Any) -> None:
        """For a subclass that keeps a record."""

    def connection(self) -> http.client.HTTPConnection:
        """Return a new connection, which the caller closes."""
        if self.closed:
            raise EnvtestError("The control plane has stopped. Use it between start() and stop().")
        if isinstance(self._port, Path):
            return _UnixConnection(self._port)
        if self._tls:
            return http.client.HTTPSConnection(
                "127.0.0.1", self._port, timeout=_TIMEOUT, context=self._tls
            )
        return http.client.HTTPConnection("127.0.0.1", self._port, timeout=_TIMEOUT)

    def close(self) -> None:
        self.closed = True
        self.disconnect()

    def disconnect(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[0].close()

    def _take(self) -> http.client.HTTPConnection:
        with self._lock:
            while self._idle:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE:
                    return connection
                connection.close()
        return self.connection()

    def _give_back(self, connection: http.client.HTTPConnection) -> None:
        with self._lock:
            if self.closed:
                connection.close()
            else:
                self._idle.append((connection, time.monotonic()))


def decode(response: http.client.HTTPResponse, content: bytes, request: str) -> Any:
    """Return a response's body, or raise ApiError if it reports a failure."""
    is_json = bool(content) and "json" in response.getheader("Content-Type", "")
    body = json.loads(content) if is_json else content.decode(errors="replace")
    if response.status < 400:
        return body
    if not isinstance(body, dict):
        body = {"reason": response.reason.replace(" ", ""), "message": str(body).strip()}
    raise ApiError(response.status, body, request)


def _content_type(method: str, body: object) -> str:
    if method != "PATCH":
        return "application/json"
    return f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json"
