"""A right to write that runs out, such as a leader's."""

import asyncio
import math
from typing import Any

import aiohttp

from capi_sync.kube.errors import KubeError


class NotPermitted(KubeError):
    """This process may not write now."""


class WritePermit:
    def __init__(self) -> None:
        self.until = -math.inf
        """On the event loop's clock."""

    @property
    def remaining(self) -> float:
        return self.until - asyncio.get_running_loop().time()

    def check(self, operation: str) -> None:
        if self.remaining <= 0:
            raise NotPermitted(f"cannot {operation}: this process is not the leader")

    async def middleware(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Check again as the bytes leave: a process can freeze while a request is on its way."""
        if isinstance(body := request.body, aiohttp.BytesPayload):
            await request.update_body(_PermittedBody(await body.as_bytes(), self))
        return await send(request)


class _PermittedBody(aiohttp.BytesPayload):
    def __init__(self, content: bytes, permit: WritePermit) -> None:
        super().__init__(content)
        self._permit = permit

    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        self._permit.check("send a request")
        await super().write_with_length(writer, content_length)
