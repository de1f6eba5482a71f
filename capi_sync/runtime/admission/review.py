"""The AdmissionReview protocol: reading a request, and wording an answer."""

import base64
import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, Generic, Literal, TypeVar, cast

from pydantic import Field, ValidationError

from capi_sync.api.findings import Finding
from capi_sync.api.meta import Model, ObjectT, Resource
from capi_sync.api.text import printable
from capi_sync.kube.errors import describe

API_VERSION = "admission.k8s.io/v1"
MAX_WARNING = 256

Json = dict[str, Any]
_T = TypeVar("_T")

# The API server sends the request's own UID before any other.
_UID = re.compile(rb'"uid"\s*:\s*"([-\w.]{1,128})"')


class GroupVersionKind(Model):
    group: str = ""
    version: str = ""
    kind: str


class UserInfo(Model):
    username: str = ""
    groups: tuple[str, ...] = ()


class Review(Model, Generic[_T]):
    """A write that waits for admission. A CREATE has no `old_object`, and a DELETE no `object`."""

    uid: str = Field(min_length=1)
    kind: GroupVersionKind
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    user_info: UserInfo = UserInfo()
    object: _T | None = None
    old_object: _T | None = None
    dry_run: bool | None = False
    """Nothing will be stored, so a handler must have no side effects."""


class _Envelope(Model, Generic[_T]):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Review[_T]


class Refused(Exception):
    """The request is no review that a handler can judge."""

    incomplete = False
    """Only its object is at fault, which a mutating webhook may yet mend."""

    def __init__(self, code: int, message: str, body: bytes = b"") -> None:
        super().__init__(message)
        self.code = code
        self.uid = uid_of(body)


def uid_of(body: bytes) -> str:
    return match[1].decode() if (match := _UID.search(body, 0, 4096)) else ""


@cache
def _envelope(model: Any) -> type[_Envelope[Any]]:
    return _Envelope[model]


def read_review(model: type[ObjectT], body: bytes) -> Review[ObjectT]:
    try:
        review = _envelope(cast(type, model)).model_validate_json(body).request
    except ValidationError as error:
        # An object of another kind seldom fits the model, and its kind is the better message.
        _check_kind(untyped := _read_untyped(body), model.resource)
        problem = f"not a readable {model.resource.kind}: {describe(error)}"
        refused = _refusal(problem, untyped)
        refused.incomplete = untyped.object is not None
        raise refused from None
    _check_kind(review, model.resource)
    if review.operation in ("CREATE", "UPDATE") and review.object is None:
        raise _refusal(f"a review of {review.operation} needs request.object", review)
    if review.operation in ("UPDATE", "DELETE") and review.old_object is None:
        raise _refusal(f"a review of {review.operation} needs request.oldObject", review)
    return review


def read_incomplete_review(model: type[ObjectT], body: bytes) -> Review[ObjectT]:
    """Read a review in which an object that does not fit the model is None."""
    request, objects = json.loads(body)["request"], dict[str, Any]()
    for field, name in (("object", "object"), ("old_object", "oldObject")):
        try:
            objects[field] = model.model_validate_json(json.dumps(request.get(name)))
        except ValidationError:
            objects[field] = None
    review: Review[Any] = _read_untyped(body).model_copy(update=objects)
    return review


def answer(uid: str, resource: Resource, name: str, findings: Sequence[Finding]) -> Json:
    errors = [each for each in findings if each.severity == "error"]
    response: Json = {"uid": uid, "allowed": not errors}
    if errors:
        causes = [
            {"reason": e.reason, "message": printable(e.message), "field": printable(e.field)}
            for e in errors
        ]
        response["status"] = _status(403, "; ".join(map(str, errors))) | {
            "details": {
                "group": resource.group,
                "kind": resource.kind,
                "name": printable(name),
                "causes": causes,
            }
        }
    if warnings := [_warning(str(each)) for each in findings if each.severity == "warning"]:
        response["warnings"] = warnings
    return response


def refusal(uid: str, code: int, message: str) -> Json:
    return {"uid": uid, "allowed": False, "status": _status(code, message)}


def patch_fields(operations: Sequence[Json]) -> Json:
    patch = base64.b64encode(json.dumps(operations).encode()).decode()
    return {"patchType": "JSONPatch", "patch": patch} if operations else {}


def encode(response: Json) -> bytes:
    document = {"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response}
    return json.dumps(document).encode()


def _read_untyped(body: bytes) -> Review[Model]:
    try:
        return _envelope(Model).model_validate_json(body).request
    except ValidationError as error:
        raise Refused(400, f"not an AdmissionReview of v1: {describe(error)}", body) from None


def _check_kind(review: Review[Any], resource: Resource) -> None:
    kind = review.kind
    if (kind.group, kind.kind) != (resource.group, resource.kind) or (
        kind.version not in resource.versions
    ):
        given = f"{kind.kind[:64]} of {kind.group[:253]}/{kind.version[:64]}"
        problem = f"this path reviews {resource.kind} of {resource.api_version()}, not {given}"
        raise _refusal(f"{problem}. Check the webhook configuration", review)


def _refusal(problem: str, review: Review[Any]) -> Refused:
    refused = Refused(400, problem)
    refused.uid = review.uid
    return refused


def _status(code: int, message: str) -> Json:
    reasons = {400: "BadRequest", 403: "Forbidden", 413: "RequestEntityTooLarge"}
    reason = reasons.get(code, "InternalError")
    return {"status": "Failure", "code": code, "reason": reason, "message": printable(message)}


def _warning(text: str) -> str:
    # The API server drops a warning that holds a control character.
    text = printable(text)
    return text if len(text) <= MAX_WARNING else text[: MAX_WARNING - 3] + "..."
