"""Routes each AdmissionReview to its handler. Whatever arrives, the reply is a review."""

import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter

import jsonpatch
import structlog
from aiohttp import web
from pydantic import ValidationError

from capi_sync.api.built_in import as_kind
from capi_sync.api.findings import Finding
from capi_sync.api.meta import Object, ObjectT, Resource
from capi_sync.runtime.admission.conversion import Conversion, Edit
from capi_sync.runtime.admission.review import (
    Json,
    Refused,
    Review,
    answer,
    encode,
    patch_fields,
    read_incomplete_review,
    read_review,
    refusal,
    uid_of,
)
from capi_sync.runtime.failures import traceback_of
from capi_sync.runtime.metrics import Metrics

MAX_BYTES = 7 * 2**20

Validator = Callable[[Review[ObjectT]], Awaitable[Sequence[Finding] | None]]
"""Returns what is wrong. An error denies the write, and a warning reaches the client."""
Mutator = Callable[[Review[ObjectT], Json], Awaitable[Sequence[Finding] | None]]
"""Also edits the object's whole JSON in place, since a model holds only a part of it."""

_Judge = Callable[[bytes], Awaitable[Json]]


def webhook_path(verb: str, resource: Resource, version: str) -> str:
    return f"/{verb}-{resource.group.replace('.', '-')}-{version}-{resource.kind.lower()}"


class AdmissionServer:
    def __init__(self, metrics: Metrics) -> None:
        self.routes: list[web.RouteDef] = []
        self.verbs: dict[str, list[Resource]] = {}
        """The kinds that it validates, and those that it mutates."""
        self.conversions: dict[str, Conversion] = {}
        """By the name of the CRD."""
        self._metrics = metrics
        self._log = structlog.get_logger()

    def validate(self, model: type[ObjectT], handler: "Validator[ObjectT]") -> None:
        model = as_kind(model)

        async def judge(body: bytes) -> Json:
            review = read_review(model, body)
            return _answer(review, model.resource, await handler(review))

        self._add("validate", model, handler, judge)

    def mutate(self, model: type[ObjectT], handler: "Mutator[ObjectT]") -> None:
        model = as_kind(model)

        async def edit(review: Review[ObjectT], body: bytes) -> tuple[Json, Json]:
            before, after = (json.loads(body)["request"].get("object") or {} for _ in range(2))
            response = _answer(review, model.resource, await handler(review, after))
            if response["allowed"] and before:
                response |= patch_fields(jsonpatch.make_patch(before, after).patch)
            return response, after

        async def judge(body: bytes) -> Json:
            try:
                review = read_review(model, body)
            except Refused as refused:
                if not refused.incomplete:
                    raise
                # The handler may fill in what is missing. If it does not, the refusal stands.
                with suppress(AttributeError, ValidationError):
                    response, after = await edit(read_incomplete_review(model, body), body)
                    if not response["allowed"] or model.model_validate_json(json.dumps(after)):
                        return response
                raise
            return (await edit(review, body))[0]

        self._add("mutate", model, handler, judge)

    def convert(self, other: type[Object], stored: type[Object], *, up: Edit, down: Edit) -> None:
        """Serve another version of a kind. `up` edits its JSON into that of `stored`."""
        name = str(stored.resource)
        conversion = self.conversions.get(name) or Conversion(stored.resource)
        conversion.add(other.resource, stored.resource, up, down)
        if name not in self.conversions:
            self.conversions[name] = conversion
            self.routes.append(web.post(conversion.path, conversion.handle))

    def _add(self, verb: str, model: type[ObjectT], handler: object, judge: _Judge) -> None:
        resource = model.resource
        if not inspect.iscoroutinefunction(handler):
            raise TypeError(f"the webhook for {resource.kind} must be an `async def` function")
        for version in resource.versions:
            path = webhook_path(verb, resource, version)
            if any(route.path == path for route in self.routes):
                raise ValueError(f"{path} has a handler already: call both from one function")
            self.routes.append(web.post(path, self._measured(path, partial(self._respond, judge))))
        self.verbs.setdefault(verb, []).append(resource)

    def _measured(
        self, path: str, respond: Callable[[web.Request], Awaitable[Json]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        metrics, prefix = self._metrics, "controller_runtime_webhook"
        total = metrics.counter(f"{prefix}_requests_total", "Reviews", "webhook", "code")
        latency = metrics.histogram(f"{prefix}_latency_seconds", "Time in a review", "webhook")
        gauge = metrics.gauge(f"{prefix}_requests_in_flight", "Reviews now", "webhook")
        denials = metrics.counter("capi_sync_webhook_denials_total", "Writes refused", "webhook")
        count, observe = total.labels(path, "200").inc, latency.labels(path).observe
        deny, in_flight = denials.labels(path).inc, 0
        gauge.labels(path).set_function(lambda: in_flight)

        async def handle(request: web.Request) -> web.Response:
            nonlocal in_flight
            started = perf_counter()
            in_flight += 1
            try:
                response = await respond(request)
            finally:
                in_flight -= 1
            count()
            observe(perf_counter() - started)
            if not response["allowed"]:
                deny()
            return web.Response(body=encode(response), content_type="application/json")

        return handle

    async def _respond(self, judge: _Judge, request: web.Request) -> Json:
        body = b""
        try:
            return await judge(body := await _read_body(request))
        except Refused as refused:
            self._log.warning("refused a review", path=request.path, error=str(refused))
            return refusal(refused.uid, refused.code, str(refused))
        except Exception as error:
            self._log.error("webhook crashed", path=request.path, exception=traceback_of(error))
            return refusal(uid_of(body), 500, f"unexpected {type(error).__name__}: see its log")


def _answer(review: Review[ObjectT], resource: Resource, found: Sequence[Finding] | None) -> Json:
    if found and isinstance(found, Finding | str | dict | bool):
        raise TypeError(f"it returned a {type(found).__name__}: return a list of Finding, or None")
    obj = review.object or review.old_object
    return answer(review.uid, resource, obj.metadata.name if obj else "", found or ())


async def _read_body(request: web.Request) -> bytes:
    body = bytearray()
    try:
        while chunk := await request.content.readany():
            body += chunk
            # A declared length is believed as soon as the first bytes have given the UID.
            if max(len(body), request.content_length or 0) > MAX_BYTES:
                problem = f"the review is larger than the limit of {MAX_BYTES >> 20} MiB"
                raise Refused(413, problem, bytes(body[:4096]))
    except (web.RequestPayloadError, ConnectionError):
        raise Refused(400, "the request's body is cut short or badly encoded") from None
    if request.headers.get("Content-Type", "").partition(";")[0].strip() != "application/json":
        raise Refused(400, "the Content-Type must be application/json", bytes(body[:4096]))
    return bytes(body)
