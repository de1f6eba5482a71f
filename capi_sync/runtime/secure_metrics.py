"""Keeps `/metrics` to the callers that the API server knows and allows, over TLS.

A TokenReview says whose the bearer token is, and a SubjectAccessReview whether they may `get` the
path. Answers are kept for a short while. With no answer, the caller is refused.
"""

import asyncio
import hashlib
import re
import ssl
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import structlog

from capi_sync.api.access import SubjectAccessReview, TokenReview
from capi_sync.kube.client import Client
from capi_sync.kube.config.pem import load_key_pair
from capi_sync.kube.errors import KubeError
from capi_sync.runtime.issuing import Certificates, advance

ALLOWED_FOR, REFUSED_FOR = 60.0, 10.0
MOST_KEPT = 256
"""Of each kind of answer, so that a stream of bad tokens cannot push the good ones out."""
MOST_AT_ONCE = 4
"""Anyone can cause a review, and reviews share the manager's seats in the API server."""
TIMEOUT = 10.0

_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE | re.ASCII)


def own_certificate() -> ssl.SSLContext:
    """Return a context whose key is never stored, and whose certificate outlasts the process."""
    now, lifetime = datetime.now(UTC), timedelta(days=3650)
    pair = advance(Certificates(), {"localhost"}, lifetime, now, trusted=True).current
    assert pair is not None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_key_pair(context, pair.pem, pair.key)
    return context


class MetricsAccess:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._kept: dict[HTTPStatus, dict[bytes, float]] = {}
        """By answer, when it ends for each token's digest. The oldest comes first."""
        self._reported = ""

    async def check(self, authorization: str) -> HTTPStatus:
        """Return the status for a request that has this `Authorization` header."""
        if (bearer := _BEARER.fullmatch(authorization)) is None:
            return HTTPStatus.UNAUTHORIZED
        digest = hashlib.sha256(bearer[1].encode()).digest()
        if known := self._recall(digest):
            return known
        try:
            async with asyncio.timeout(TIMEOUT), self._turns:
                answer = await self._review(bearer[1])
        except (KubeError, TimeoutError) as error:
            why = str(error) or f"no review ended within {TIMEOUT:g}s"
            if why != self._reported:
                structlog.get_logger().warning("cannot tell who may read the metrics", error=why)
            self._reported = why
            return HTTPStatus.INTERNAL_SERVER_ERROR
        self._reported = ""
        self._keep(digest, answer)
        return answer

    async def _review(self, token: str) -> HTTPStatus:
        unnamed = {"metadata": {"name": ""}}
        who = (await self._client.create(TokenReview, unnamed | {"spec": {"token": token}})).status
        if not who.authenticated:
            return HTTPStatus.UNAUTHORIZED
        spec = {
            "user": who.user.username,
            **who.user.model_dump(mode="json", exclude={"username"}),
            "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
        }
        review = await self._client.create(SubjectAccessReview, unnamed | {"spec": spec})
        return HTTPStatus.OK if review.status.allowed else HTTPStatus.FORBIDDEN

    def _recall(self, digest: bytes) -> HTTPStatus | None:
        now = asyncio.get_running_loop().time()
        return next((each for each, ends in self._kept.items() if now < ends.get(digest, 0)), None)

    def _keep(self, digest: bytes, answer: HTTPStatus) -> None:
        for ends in self._kept.values():
            ends.pop(digest, None)
        ends = self._kept.setdefault(answer, {})
        lifetime = ALLOWED_FOR if answer is HTTPStatus.OK else REFUSED_FOR
        ends[digest] = asyncio.get_running_loop().time() + lifetime
        if len(ends) > MOST_KEPT:
            del ends[next(iter(ends))]
