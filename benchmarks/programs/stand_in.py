"""A light stand-in for many workload API servers, one a port. It lists, watches and applies Nodes.

Arguments: a directory of certificates, the number of clusters, and the Nodes in each.
"""

import asyncio
import json
import sys
import uuid
from pathlib import Path

from aiohttp import web

from benchmarks import objects
from benchmarks.objects import Json
from benchmarks.programs.serving import serve


class _Cluster:
    def __init__(self, indexes: range) -> None:
        self.nodes = {objects.node_name(index): objects.node(index) for index in indexes}
        for node in self.nodes.values():
            node["metadata"] |= {"uid": str(uuid.uuid4()), "resourceVersion": "1"}
        self.events: list[bytes] = []
        self.changed = asyncio.Condition()

    @property
    def version(self) -> int:
        return len(self.events) + 1

    async def apply(self, name: str, applied: Json, manager: str) -> Json:
        node = self.nodes[name]
        metadata, owned = node["metadata"], {}
        for field in applied.keys() & {"labels", "annotations"}:
            metadata[field] |= applied[field]
            owned[f"f:{field}"] = {f"f:{key}": dict[str, object]() for key in applied[field]}
        entry = {"manager": manager, "operation": "Apply", "fieldsV1": {"f:metadata": owned}}
        metadata |= {"managedFields": [entry], "resourceVersion": str(self.version + 1)}
        self.events.append(json.dumps({"type": "MODIFIED", "object": node}).encode() + b"\n")
        async with self.changed:
            self.changed.notify_all()
        return node

    async def events_after(self, version: int) -> list[bytes]:
        async with self.changed:
            await self.changed.wait_for(lambda: self.version > version)
        return self.events[version - 1 :]


def _application(size: int) -> web.Application:
    clusters: dict[int, _Cluster] = {}

    def cluster_of(request: web.Request) -> _Cluster:
        number = int(request.match_info["cluster"])
        if number not in clusters:
            clusters[number] = _Cluster(range(number * size, (number + 1) * size))
        return clusters[number]

    async def version(_: web.Request) -> web.Response:
        return web.json_response({"major": "1", "minor": "34"})

    async def nodes(request: web.Request) -> web.StreamResponse:
        cluster = cluster_of(request)
        if "watch" not in request.query:
            metadata = {"resourceVersion": str(cluster.version)}
            items = [] if "fieldSelector" in request.query else [*cluster.nodes.values()]
            return web.json_response({"metadata": metadata, "items": items})
        response, seen = web.StreamResponse(), int(request.query["resourceVersion"])
        await response.prepare(request)
        while True:
            events = await cluster.events_after(seen)
            seen += len(events)
            await response.write(b"".join(events))

    async def apply(request: web.Request) -> web.Response:
        name, applied = request.match_info["name"], (await request.json())["metadata"]
        node = await cluster_of(request).apply(name, applied, request.query["fieldManager"])
        return web.json_response({"metadata": node["metadata"]})

    application = web.Application()
    application.router.add_get("/{cluster}/version", version)
    application.router.add_get("/{cluster}/api/v1/nodes", nodes)
    application.router.add_patch("/{cluster}/api/v1/nodes/{name}", apply)
    return application


if __name__ == "__main__":
    certificates, count, size = sys.argv[1:]
    asyncio.run(serve(_application(int(size)), Path(certificates), int(count)))
