"""The conversion webhook of a kind that has several versions."""

import inspect
import json
from collections.abc import Callable
from typing import Any

import structlog
from aiohttp import web

from capi_sync.api.meta import Resource
from capi_sync.runtime.failures import traceback_of

MAX_BYTES = 64 * 2**20
"""One review holds every object of a list."""

Json = dict[str, Any]
Edit = Callable[[Json], object]


class Conversion:
    """Every conversion goes through the stored version, so each other one needs two functions."""

    def __init__(self, stored: Resource) -> None:
        self.stored = stored
        self.path = f"/convert-{stored.group.replace('.', '-')}-{stored.kind.lower()}"
        self._steps: dict[str, tuple[Edit, Edit]] = {}

    def add(self, other: Resource, stored: Resource, up: Edit, down: Edit) -> None:
        if stored != self.stored:
            raise ValueError(f"convert every version of {stored.kind} to the one that is stored")
        if str(other) != str(stored) or set(other.versions) & set(stored.versions):
            raise ValueError("convert takes two models of one kind, each with its own versions")
        if any(not callable(each) or inspect.iscoroutinefunction(each) for each in (up, down)):
            raise TypeError("`up` and `down` are plain functions that edit a dict in place")
        self._steps |= dict.fromkeys(other.versions, (up, down))

    def serves(self, version: str) -> bool:
        return version in self._steps or version in self.stored.versions

    async def handle(self, request: web.Request) -> web.Response:
        try:
            review = json.loads(await request.clone(client_max_size=MAX_BYTES).read())["request"]
            response = {"uid": review["uid"], "result": {"status": "Success"}}
            wanted, objects = review["desiredAPIVersion"], list(review["objects"])
        except (ValueError, LookupError, TypeError, RecursionError):
            return web.Response(status=400, text="not a ConversionReview of v1")
        try:
            response["convertedObjects"] = [self._convert(each, wanted) for each in objects]
            text = _encode(response)
        except Exception as error:
            log = structlog.get_logger()
            log.error("conversion crashed", path=self.path, exception=traceback_of(error))
            message = f"cannot convert a {self.stored.kind}: see the webhook's log"
            failure = {"status": "Failure", "message": message}
            text = _encode({"uid": response["uid"], "result": failure})
        return web.json_response(text=text)

    def _convert(self, document: Json, wanted: str) -> Json:
        for direction, api_version in enumerate((document["apiVersion"], wanted)):
            version = api_version.rpartition("/")[2]
            if not self.serves(version):
                raise ValueError(f"no model has {version}: add it with `webhooks.convert`")
            result = self._steps[version][direction](document) if version in self._steps else None
            if result is not None and result is not document:
                raise TypeError("`up` and `down` edit the dict in place, and return nothing")
        return document | {"apiVersion": wanted}


def _encode(response: Json) -> str:
    envelope = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}
    return json.dumps(envelope | {"response": response})
