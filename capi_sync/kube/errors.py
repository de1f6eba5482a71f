"""Typed errors. Each names the operation, the cause and, where there is one, the remedy."""

import json
import re
from collections.abc import Mapping
from http.client import responses
from typing import Any, ClassVar

from pydantic import ValidationError

_ADMISSION = re.compile(
    r'admission webhook "|failed calling webhook "|ValidatingAdmissionPolicy '
    # A built-in plugin's refusal begins as RBAC's does, but names no user.
    r'| is forbidden: (?!User ")'
)
_LONGEST_MESSAGE = 4096
_MOST_ERRORS = 10_000


class KubeError(Exception):
    """Anything that kept a request from succeeding."""


class KubeconfigError(KubeError):
    """The kubeconfig is missing, broken or not allowed, or its credentials cannot be had."""


class Unreachable(KubeError):
    """No answer came: connecting, the TLS handshake or reading failed or timed out."""


class TimedOut(Unreachable):
    """The server, or the way to it, went silent."""


class Untrusted(Unreachable):
    """The server's certificate is not signed by the kubeconfig's authority."""


class Unreadable(KubeError):
    """An answer came that does not fit its model."""


class TooLarge(Unreadable):
    """The server has sent more than a stated limit allows."""


class TooLargeAnswer(TooLarge):
    """One answer is too large. A smaller page of the same list may not be."""


class NotServed(KubeError):
    """The server has no such resource, in any version that the model can read."""


class ApiError(KubeError):
    """The API server refused a request."""

    remedy: ClassVar[str] = ""

    def __init__(
        self, operation: str, code: int, status: Mapping[str, Any], retry_after: float | None = None
    ) -> None:
        details = status.get("details")
        details = details if isinstance(details, dict) else {}
        causes = details.get("causes")
        self.code = code
        self.message = str(status.get("message") or f"HTTP {code}")[:_LONGEST_MESSAGE]
        # For a field of the wrong type the server quotes the value, which may be a Secret's.
        if ", got &" in self.message:
            self.message = self.message.partition(", got &")[0]
        self.causes: list[dict[str, Any]] = (
            [cause for cause in causes if isinstance(cause, dict)]
            if isinstance(causes, list)
            else []
        )
        self.retry_after = retry_after or _seconds(details.get("retryAfterSeconds"))
        self.by_admission = bool(_ADMISSION.search(self.message))
        """A webhook, an admission policy or a plugin refused. They may answer with any code."""
        remedy = f". {self.remedy}" if self.remedy and not self.by_admission else ""
        super().__init__(f"cannot {operation}: {self.message.rstrip('.')}{remedy}")


class Unauthorized(ApiError):
    remedy = "The server rejects these credentials: renew them, or choose another kubeconfig"


class Forbidden(ApiError):
    remedy = "Grant this user the permission with RBAC, or use other credentials"


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """A precondition failed, the object exists already, or another manager owns a field."""


class Gone(ApiError):
    """The resourceVersion or continue token is too old: list again."""


class Invalid(ApiError):
    pass


class TooManyRequests(ApiError):
    pass


class ServerError(ApiError):
    pass


_BY_CODE: dict[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


def status_error(
    operation: str, code: int, status: Mapping[str, Any], retry_after: float | None = None
) -> ApiError:
    error = _BY_CODE.get(code, ServerError if code >= 500 else ApiError)
    return error(operation, code, status, retry_after)


def response_error(operation: str, code: int, body: bytes, retry_after: str | None) -> ApiError:
    """Return the error for a failed response, which a proxy may have sent in place of a Status."""
    try:
        status = json.loads(body)
    except (ValueError, RecursionError):
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":
        # Whoever wrote the kubeconfig chose the address, and must not read its pages in an Event.
        status = {"message": f"HTTP {code} {responses.get(code, '')}".strip()}
    return status_error(operation, code, status, _seconds(retry_after))


def retry_after(error: BaseException | None) -> float:
    """Return the seconds that the server asked for, but never so many that nothing retries."""
    return min(error.retry_after or 0, 1000.0) if isinstance(error, ApiError) else 0


def describe(error: ValidationError) -> str:
    """Say where a document is wrong without quoting it, since it may hold a credential."""
    if error.error_count() > _MOST_ERRORS:
        # Pydantic gives all or none, at several hundred bytes each.
        return f"{error.error_count()} fields are wrong"
    first = error.errors(include_input=False, include_url=False)[0]
    path = ".".join(str(part)[:320] for part in first["loc"])
    return f"{path}: {first['msg']}" if path else first["msg"]


def _seconds(value: object) -> float | None:
    text = str(value)
    return float(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


class AlreadyOwned(KubeError):
    """An object that was applied as one owner's child is controlled by another."""
