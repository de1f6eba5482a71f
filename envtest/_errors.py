"""What envtest raises."""

from typing import Any


class EnvtestError(Exception):
    """envtest could not do what was asked. The message gives the cause and the remedy."""


class NotAvailable(EnvtestError):
    """Nobody publishes the program for this platform, and the user has supplied none."""


class UnknownKind(EnvtestError):
    """Discovery does not list the kind."""


class WaitTimeout(EnvtestError, TimeoutError):
    """A condition did not come true in time."""


class ApiError(EnvtestError):
    """The API server refused a request. `body` is the Status object it answered with."""

    def __init__(self, status: int, body: dict[str, Any], request: str = "") -> None:
        super().__init__(status, body, request)
        self.status = status
        self.reason: str = body.get("reason", "")
        self.body = body
        self._request = request

    def __str__(self) -> str:
        parts = (self._request, f"{self.status} {self.reason}".strip(), self.body.get("message"))
        return ": ".join(part for part in parts if part)
