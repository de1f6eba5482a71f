"""The floor to compare with: plain HTTP to the API server, with no reads and no decisions."""

import asyncio
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import aiohttp

from capi_sync.kube.credentials import Credentials
from capi_sync.kube.decoding import split_lines
from capi_sync.kube.kubeconfig import find_kubeconfig
from capi_sync.kube.tls import ssl_context
from envtest import Environment

_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


async def open_session(plane: Environment) -> aiohttp.ClientSession:
    config = find_kubeconfig(plane.kubeconfig)
    context = ssl_context(config, (await Credentials(config).get()).certificate_and_key)
    return aiohttp.ClientSession(
        plane.url,
        connector=aiohttp.TCPConnector(ssl=context),
        headers={"Accept": _METADATA},
        raise_for_status=True,
    )


async def apply_all(
    session: aiohttp.ClientSession, bodies: Sequence[Mapping[str, Any]], in_flight: int
) -> None:
    async def work(pending: Iterator[Mapping[str, Any]]) -> None:
        for body in pending:
            async with session.patch(
                f"/api/v1/nodes/{body['metadata']['name']}?fieldManager=capi-sync&force=true",
                data=json.dumps(body),
                headers={"Content-Type": "application/apply-patch+yaml"},
            ) as response:
                await response.read()

    pending = iter(bodies)
    await asyncio.gather(*(work(pending) for _ in range(in_flight)))


async def wait_for_labels(
    session: aiohttp.ClientSession, since: int, labels: Mapping[str, str], count: int
) -> None:
    """Return once a watch has shown `count` Nodes with these labels."""
    labelled = set()
    async with session.get(f"/api/v1/nodes?watch=true&resourceVersion={since}") as response:
        async for line in split_lines(response.content.iter_any(), "watch nodes"):
            metadata = json.loads(line)["object"]["metadata"]
            if labels.items() <= metadata.get("labels", {}).items():
                labelled.add(metadata["name"])
            if len(labelled) == count:
                return
    raise RuntimeError(f"the watch ended with {len(labelled)} of {count} Nodes labelled")
