"""Routes each AdmissionReview to its handler. Whatever arrives, the reply is a review."""

import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import jsonpatch
import structlog
from aiohttp import web

from capi_sync.api.findings import Finding
from capi_sync.api.meta import ObjectT, Resource
from capi_sync.runtime.admission.review import (
    Json,
    Refused,
    Review,
    answer,
    encode,
    patch_fields,
    read_review,
    refusal,
)
from capi_sync.runtime.metrics import Metrics

MAX_BYTES = 7 * 2**20

Validator = Callable[[Review[ObjectT]], Awaitable[Sequence[Finding] | None]]
"""Returns what is wrong. An error denies the write, and a warning reaches the client."""
Mutator = Callable[[Review[ObjectT], Json], Awaitable[Sequence[Finding] | None]]
"""Also edits the object's whole JSON in place, since a model holds only a part of it."""

_Judge = Callable[[Review[Any], bytes], Awaitable[Json]]


def webhook_path(verb: str, resource: Resource, version: str) -> str:
    return f"/{verb}-{resource.group.replace('.', '-')}-{version}-{resource.kind.lower()}"


class AdmissionServer:
    def __init__(self, metrics: Metrics) -> None:
        self.routes: list[web.RouteDef] = []
        self.verbs: set[str] = set()
        self._metrics = metrics
        self._log = structlog.get_logger()

    def validate(self, model: type[ObjectT], handler: "Validator[ObjectT]") -> None:
        async def judge(review: Review[ObjectT], _: bytes) -> Json:
            return _answer(review, model.resource, await handler(review))

        self._add("validate", model, handler, judge)

    def mutate(self, model: type[ObjectT], handler: "Mutator[ObjectT]") -> None:
        async def judge(review: Review[ObjectT], body: bytes) -> Json:
            before, after = (json.loads(body)["request"].get("object") or {} for _ in range(2))
            response = _answer(review, model.resource, await handler(review, after))
            if response["allowed"] and review.object is not None:
                response |= patch_fields(jsonpatch.make_patch(before, after).patch)
            return response

        self._add("mutate", model, handler, judge)

    def _add(self, verb: str, model: type[ObjectT], handler: object, judge: _Judge) -> None:
        resource = model.resource
        if not inspect.iscoroutinefunction(handler):
            raise TypeError(f"the webhook for {resource.kind} must be an `async def` function")
        for version in resource.versions:
            path = webhook_path(verb, resource, version)
            if any(route.path == path for route in self.routes):
                raise ValueError(f"{path} has a handler already: call both from one function")
            respond = partial(self._respond, model, judge)
            self.routes.append(web.post(path, self._measured(path, respond)))
        self.verbs.add(verb)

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

    async def _respond(self, model: type[ObjectT], judge: _Judge, request: web.Request) -> Json:
        try:
            body = await _read_body(request)
            review = read_review(model, body)
        except Refused as refused:
            self._log.warning("refused a review", path=request.path, error=str(refused))
            return refusal(refused.uid, refused.code, str(refused))
        try:
            return await judge(review, body)
        except Exception as error:
            self._log.error("webhook crashed", path=request.path, exc_info=error)
            return refusal(review.uid, 500, f"unexpected {type(error).__name__}: see its log")


def _answer(review: Review[ObjectT], resource: Resource, found: Sequence[Finding] | None) -> Json:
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
