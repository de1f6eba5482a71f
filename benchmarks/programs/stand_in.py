"""A light stand-in for many workload API servers, one a port. It lists, watches and applies Nodes.

Arguments: a directory of certificates, the number of clusters, and the Nodes in each. With
`synced` as a fourth, the Nodes have their labels already, and each runs a Pod that selects one.
"""

import asyncio
import json
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from benchmarks import objects, workloads
from benchmarks.made_up import TEAM, synced_metadata
from benchmarks.objects import Json
from benchmarks.programs.serving import serve

_STATUS = json.dumps(objects.node(0)["status"]).encode()
"""The same on every Node, or 100,000 of them would take gigabytes here."""
_NEEDS = {TEAM: "db"}


def _whole(metadata: Json) -> bytes:
    return _with_status(_without_status(metadata))


def _without_status(metadata: Json) -> bytes:
    spec = {"providerID": f"bench://{metadata['name']}"}
    return json.dumps({"metadata": metadata, "spec": spec}).encode()


def _with_status(node: bytes) -> bytes:
    return b'%s,"status":%s}' % (node[:-1], _STATUS)


class _Cluster:
    def __init__(self, indexes: range, *, synced: bool) -> None:
        self.nodes: dict[str, Json] = {}
        for metadata in map(synced_metadata if synced else objects.node_metadata, indexes):
            own = {"uid": str(uuid.uuid4()), "resourceVersion": "1"}
            self.nodes[metadata["name"]] = metadata | own
        self.synced = synced
        self.events: list[bytes] = []
        self.changed = asyncio.Condition()

    @property
    def version(self) -> int:
        return len(self.events) + 1

    def listed(self, plural: str, selector: str) -> Iterable[bytes]:
        if plural == "nodes":
            return () if selector else map(_whole, self.nodes.values())
        found: list[Json] = []
        if self.synced and plural == "pods":
            nodes = [name for name in self.nodes if selector in ("", f"spec.nodeName={name}")]
            found = [workloads.pod("db", _NEEDS, name) for name in nodes]
        elif self.synced and plural in ("deployments", "replicasets"):
            make = workloads.deployment if plural == "deployments" else workloads.replica_set
            found = [make("db", _NEEDS, len(self.nodes))]
        return (json.dumps(each).encode() for each in found)

    async def apply(self, name: str, applied: Json, manager: str) -> Json:
        metadata, owned = self.nodes[name], {}
        for field in applied.keys() & {"labels", "annotations"}:
            metadata[field] |= applied[field]
            owned[f"f:{field}"] = {f"f:{key}": dict[str, object]() for key in applied[field]}
        entry = {"manager": manager, "operation": "Apply", "fieldsV1": {"f:metadata": owned}}
        others = [each for each in metadata.get("managedFields", ()) if each["manager"] != manager]
        metadata |= {"managedFields": [*others, entry], "resourceVersion": str(self.version + 1)}
        self.events.append(_without_status(metadata))
        async with self.changed:
            self.changed.notify_all()
        return metadata

    async def events_after(self, version: int) -> list[bytes]:
        async with self.changed:
            await self.changed.wait_for(lambda: self.version > version)
        nodes = map(_with_status, self.events[version - 1 :])
        return [b'{"type":"MODIFIED","object":%s}\n' % each for each in nodes]


def _application(clusters: list[_Cluster]) -> web.Application:
    async def version(_: web.Request) -> web.Response:
        return web.json_response({"major": "1", "minor": "34"})

    async def collection(request: web.Request) -> web.StreamResponse:
        cluster, query = clusters[int(request.match_info["cluster"])], request.query
        if "watch" not in query:
            items = cluster.listed(request.match_info["plural"], query.get("fieldSelector", ""))
            form = b'{"metadata":{"resourceVersion":"%d"},"items":[%s]}'
            body = form % (cluster.version, b",".join(items))
            return web.Response(body=body, content_type="application/json")
        response, seen = web.StreamResponse(), int(query["resourceVersion"])
        await response.prepare(request)
        with suppress(TimeoutError):
            async with asyncio.timeout(int(query["timeoutSeconds"])):
                while True:
                    events = await cluster.events_after(seen)
                    seen += len(events)
                    await response.write(b"".join(events))
        return response

    async def apply(request: web.Request) -> web.Response:
        name, applied = request.match_info["name"], (await request.json())["metadata"]
        cluster = clusters[int(request.match_info["cluster"])]
        metadata = await cluster.apply(name, applied, request.query["fieldManager"])
        return web.json_response({"metadata": metadata})

    application = web.Application()
    application.router.add_get("/{cluster}/version", version)
    application.router.add_get("/{cluster}/api/v1/{plural}", collection)
    application.router.add_get("/{cluster}/apis/{group}/v1/{plural}", collection)
    application.router.add_patch("/{cluster}/api/v1/nodes/{name}", apply)
    return application


if __name__ == "__main__":
    certificates, count, size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    nodes = (range(number * size, (number + 1) * size) for number in range(count))
    served = [_Cluster(each, synced=sys.argv[4:] == ["synced"]) for each in nodes]
    asyncio.run(serve(_application(served), certificates, count))
