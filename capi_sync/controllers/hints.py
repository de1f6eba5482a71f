"""Keeps the autoscaler's hints right on the MachineDeployments that ask for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import structlog

from capi_sync import Conflict, NotFound, Objects, Requeue
from capi_sync.api.cluster_api import MachineDeployment
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.served import ServedClusters
from capi_sync.planning.hints import LEDGER, OPT_IN, hint_changes, predicted
from capi_sync.planning.node_plan import Planner


def has_hints(deployment: MachineDeployment) -> bool:
    annotations = deployment.metadata.annotations
    return OPT_IN in annotations or LEDGER in annotations


def hint_patch(deployment: MachineDeployment, changes: Mapping[str, str | None]) -> dict[str, Any]:
    # Others write to the same annotations, so the edit must be of the version that was read.
    version = deployment.metadata.resource_version
    return {"metadata": {"resourceVersion": version, "annotations": dict(changes)}}


@dataclass(frozen=True)
class HintReconciler:
    deployments: Objects[MachineDeployment]
    clusters: ServedClusters
    planner: Planner

    async def reconcile(self, key: ObjectKey) -> Requeue | None:
        deployment = self.deployments.store.get(key)
        cluster = self.clusters.get(deployment.cluster) if deployment else None
        if deployment is None or cluster is None or key in self.deployments.store.quarantined:
            return None
        if cluster.paused or deployment.paused:
            return None
        hints = predicted(self.planner, cluster, deployment)
        if changes := hint_changes(deployment.metadata.annotations, hints):
            try:
                await self.deployments.patch(key, hint_patch(deployment, changes))
            except (Conflict, NotFound):
                await self.deployments.refresh(key)
                return Requeue()
            structlog.get_logger().info("autoscaler hints changed", deployment=str(key))
        return None
