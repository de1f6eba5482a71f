"""A real control plane, and the bulk work on it that every scenario needs."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import yaml

from benchmarks import objects
from benchmarks.metrics import total
from benchmarks.objects import Json
from benchmarks.session import METADATA_LIST, each, open_session, patch
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import APPLIED, render
from envtest import Environment
from envtest._binaries import find_binary


@dataclass(frozen=True)
class Plane:
    environment: Environment
    session: aiohttp.ClientSession

    async def create(self, collection: str, bodies: Iterable[Json], manager: str = "bench") -> None:
        async def post(body: Json) -> None:
            async with self.session.post(
                f"{collection}?fieldManager={manager}", json=body
            ) as reply:
                await reply.read()

        await each(bodies, post)

    @property
    def host(self) -> str:
        server: str = yaml.safe_load(self.environment.kubeconfig.read_text())["clusters"][0][
            "cluster"
        ]["server"]
        return server.removeprefix("https://")

    async def get(self, path: str) -> Json:
        async with self.session.get(path, headers={"Accept": "application/json"}) as response:
            return dict(await response.json())

    async def create_nodes(self, count: int) -> None:
        await self.create("/api/v1/nodes", map(objects.node, range(count)), "kubelet")

    async def metadata(self, collection: str = "/api/v1/nodes") -> list[Json]:
        async with self.session.get(collection, headers={"Accept": METADATA_LIST}) as response:
            return [item["metadata"] for item in (await response.json())["items"] or ()]

    async def node_labels(self) -> dict[str, Json]:
        return {node["name"]: node["labels"] for node in await self.metadata()}

    async def strip_nodes(self) -> None:
        """Leave each Node the labels and annotations that its kubelet set."""

        async def strip(metadata: Json) -> None:
            own = objects.node_metadata(int(metadata["name"].rpartition("-")[2]))
            added = {
                field: dict.fromkeys(metadata[field].keys() - own[field].keys())
                for field in ("labels", "annotations")
            }
            if any(added.values()):
                path = f"/api/v1/nodes/{metadata['name']}"
                await patch(self.session, path, {"metadata": added}, "merge-patch+json")

        await each(await self.metadata(), strip)

    async def ledgers(self) -> dict[str, str]:
        """Return, by Node, the annotation in which capi-sync records its keys."""
        return {node["name"]: node["annotations"][APPLIED.name] for node in await self.metadata()}

    async def applies(
        self, labels: Mapping[str, str | None], ledgers: Mapping[str, str] | None = None
    ) -> list[Json]:
        """Return, for each Node, the apply by which capi-sync would own these labels.

        A label whose value is None is left out. A Node keeps its ledger, unless one is given.
        """
        kept = {name: value for name, value in labels.items() if value is not None}

        def body(live: Json) -> Json:
            machine = f"Machine/{objects.NAMESPACE}/{live['name']}"
            fresh = {machine: [Key("label", name) for name in kept]}
            ledger = ledgers[live["name"]] if ledgers else live["annotations"].get(APPLIED.name)
            metadata = {field: live[field] for field in ("name", "uid", "resourceVersion")}
            metadata |= {"labels": kept, "annotations": {APPLIED.name: ledger or render(fresh)}}
            return {"apiVersion": "v1", "kind": "Node", "metadata": metadata}

        return [body(live) for live in await self.metadata()]

    async def node_writes(self) -> int:
        """Return how many requests to change a Node the API server has had, refused ones too."""
        async with self.session.get("/metrics", headers={"Accept": "text/plain"}) as response:
            metrics = await response.text()
        verbs = ("APPLY", "PATCH", "PUT", "POST", "DELETE")
        return sum(
            total(metrics, "apiserver_request_total", resource="nodes", verb=v) for v in verbs
        )


def differing(one: Mapping[str, Json], other: Mapping[str, Json]) -> int:
    """Count the Nodes that differ between two results of `node_labels`."""
    return sum(one.get(name) != other.get(name) for name in one.keys() | other.keys())


def fetch_binaries() -> None:
    """Fill envtest's cache with all that the scenarios run, unless the user supplies it."""
    Environment(audit=False, use_existing_cluster=False).start().stop()
    find_binary("kubectl", None, None)


@asynccontextmanager
async def start_plane(*crds: Json) -> AsyncIterator[Plane]:
    with Environment(audit=False, use_existing_cluster=False) as environment:
        environment.install_crds(*crds)
        async with open_session(environment.kubeconfig) as session:
            yield Plane(environment, session)
