"""Plain HTTP to a control plane. It imports nothing of capi-sync, so that floors stay floors."""

import asyncio
import base64
import json
import ssl
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import yaml

IN_FLIGHT = 16
TIMEOUT = 400
"""The longest wait for anything, in seconds."""
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_T = TypeVar("_T")


def open_session(kubeconfig: Path) -> aiohttp.ClientSession:
    """Connect by a kubeconfig that an Environment wrote. Replies hold metadata only."""
    config = yaml.safe_load(kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    tls = ssl.create_default_context(cadata=authority)
    with tempfile.NamedTemporaryFile(buffering=0) as pair:
        for part in ("certificate", "key"):
            pair.write(base64.b64decode(user[f"client-{part}-data"]))
        tls.load_cert_chain(pair.name)
    return aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Accept": METADATA},
        timeout=aiohttp.ClientTimeout(total=TIMEOUT),
        raise_for_status=True,
    )


async def patch(session: aiohttp.ClientSession, path: str, body: object, content_type: str) -> None:
    headers = {"Content-Type": f"application/{content_type}"}
    async with session.patch(path, data=json.dumps(body), headers=headers) as response:
        await response.read()


async def apply_node(session: aiohttp.ClientSession, body: Mapping[str, Any]) -> None:
    path = f"/api/v1/nodes/{body['metadata']['name']}?fieldManager=capi-sync&force=true"
    await patch(session, path, body, "apply-patch+yaml")


async def each(items: Iterable[_T], send: Callable[[_T], Awaitable[object]]) -> None:
    """Call `send` for every item, `IN_FLIGHT` at a time."""

    async def work(pending: Iterator[_T]) -> None:
        for item in pending:
            await send(item)

    pending = iter(items)
    async with asyncio.TaskGroup() as tasks:
        for _ in range(IN_FLIGHT):
            tasks.create_task(work(pending))
