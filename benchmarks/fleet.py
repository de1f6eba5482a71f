"""A cluster of Nodes, and a management cluster with a Machine for each."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import objects
from benchmarks.objects import NAMESPACE, Json
from benchmarks.plane import Plane, start_plane
from benchmarks.session import each, patch
from capi_sync.api.policy_crd import budget_crd, change_crd, policy_crd
from capi_sync.api.stand_ins import cluster_api_crds

POLICIES = f"/apis/capi-sync.io/v1alpha1/namespaces/{NAMESPACE}/nodelabelpolicies"
BUDGETS = f"/apis/capi-sync.io/v1alpha1/namespaces/{NAMESPACE}/nodechangebudgets"
BUILT_IN = "/apis/capi-sync.io/v1alpha1/namespaces/capi-sync-system/nodechangebudgets/workloads"
CAPI = f"/apis/cluster.x-k8s.io/v1beta2/namespaces/{NAMESPACE}"
MACHINES = f"{CAPI}/machines"


@dataclass(frozen=True)
class Fleet:
    management: Plane
    workload: Plane
    names: list[str]
    """Each is a Node's and its Machine's."""

    @property
    def kubeconfig(self) -> Path:
        return self.management.environment.kubeconfig

    def connect(self, kubeconfig: Path) -> None:
        """Say how the workload cluster is reached."""
        self.management.environment.api.apply(objects.secret(kubeconfig.read_text()))

    async def label_machine(self, name: str, key: str, value: str | None) -> None:
        body = {"metadata": {"labels": {key: value}}}
        await patch(self.management.session, f"{MACHINES}/{name}", body, "merge-patch+json")

    async def apply_policy(self, policy: Json) -> None:
        path = f"{POLICIES}/{policy['metadata']['name']}?fieldManager=bench"
        await patch(self.management.session, path, policy, "apply-patch+yaml")

    async def delete_policies(self) -> None:
        """Delete them while no manager runs. Their labels stay on the Nodes."""
        await self._delete_all(POLICIES)

    async def delete_budgets(self) -> None:
        await self._delete_all(BUDGETS)

    async def _delete_all(self, collection: str) -> None:
        session, released = self.management.session, {"metadata": {"finalizers": None}}

        async def delete(metadata: Json) -> None:
            path = f"{collection}/{metadata['name']}"
            await patch(session, path, released, "merge-patch+json")
            async with session.delete(path, headers={"Accept": "application/json"}) as response:
                await response.read()

        await each(await self.management.metadata(collection), delete)


@asynccontextmanager
async def start_management() -> AsyncIterator[Plane]:
    crds = cluster_api_crds()
    for crd in crds:
        # A Machine is then created with its status, in one request.
        del crd["spec"]["versions"][0]["subresources"]
    async with start_plane(*crds, policy_crd(), budget_crd(), change_crd()) as plane:
        for name in (NAMESPACE, "capi-sync-system"):
            plane.environment.api.create(objects.namespace(name))
        yield plane


@asynccontextmanager
async def start_fleet(count: int) -> AsyncIterator[Fleet]:
    async with start_management() as management, start_plane() as workload:
        fleet = Fleet(management, workload, [objects.node_name(index) for index in range(count)])
        for obj in objects.cluster():
            management.environment.api.create(obj)
        fleet.connect(workload.environment.kubeconfig)
        await asyncio.gather(
            management.create(MACHINES, map(objects.machine, range(count))),
            workload.create_nodes(count),
        )
        yield fleet
