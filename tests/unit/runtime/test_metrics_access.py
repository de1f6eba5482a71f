"""What is remembered of the API server's answers. tests/e2e asks a real one."""

import asyncio

from capi_sync.api.access import TokenReview
from capi_sync.kube.errors import Unreachable
from capi_sync.runtime import secure_metrics
from capi_sync.runtime.secure_metrics import MetricsAccess
from tests.support.clock import virtual_time


class Reviews:
    """Knows the token `good`."""

    def __init__(self):
        self.tokens, self.allowed, self.error, self.delay = [], True, None, 0

    async def create(self, model, body):
        if model is not TokenReview:
            return model.model_validate({"status": {"allowed": self.allowed}})
        self.tokens.append(token := body["spec"]["token"])
        await asyncio.sleep(self.delay)
        if self.error:
            raise self.error
        return model.model_validate({"status": {"authenticated": token == "good"}})


@virtual_time
async def test_a_changed_right_takes_effect_once_the_answer_has_lapsed():
    access = MetricsAccess(server := Reviews())
    assert await access.check("Bearer good") == 200
    server.allowed = False
    assert await access.check("bearer good") == 200
    await asyncio.sleep(secure_metrics.ALLOWED_FOR)
    assert await access.check("Bearer good") == 403
    server.allowed = True
    assert await access.check("Bearer good") == 403
    await asyncio.sleep(secure_metrics.REFUSED_FOR)
    assert await access.check("Bearer good") == 200


@virtual_time
async def test_no_answer_refuses_and_is_not_kept():
    access = MetricsAccess(server := Reviews())
    assert await access.check("Bearer good") == 200
    await asyncio.sleep(secure_metrics.ALLOWED_FOR)
    server.error = Unreachable("down")
    assert await access.check("Bearer good") == 500
    server.error, server.delay = None, 3600
    assert await access.check("Bearer good") == 500
    server.delay = 0
    assert await access.check("Bearer good") == 200


@virtual_time
async def test_bad_tokens_push_out_only_each_other():
    access = MetricsAccess(server := Reviews())
    for header in ("", "Bearer", "Bearer ", "Basic good", "Bearer a b", "Bearer \udcff"):
        assert await access.check(header) == 401
    tokens = ["good", *map(str, range(secure_metrics.MOST_KEPT + 1))]
    for token in (*tokens, "good", "1", "0"):
        assert await access.check(f"Bearer {token}") == (200 if token == "good" else 401)
    assert server.tokens == [*tokens, "0"]
