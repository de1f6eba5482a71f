"""Keeps the autoscaler's hints right on the MachineDeployments that ask for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import structlog

from capi_sync import Conflict, NotFound, Objects, Requeue
from capi_sync.api.meta import ObjectKey
from capi_sync.cluster_api import MachineDeployment
from capi_sync.fleet.fleet import Fleet
from capi_sync.planning.hints import LEDGER, OPT_IN, hint_changes, predicted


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
    fleet: Fleet

    async def reconcile(self, key: ObjectKey) -> Requeue | None:
        deployment = self.deployments.store.get(key)
        cluster = self.fleet.cluster(deployment.cluster) if deployment else None
        if deployment is None or cluster is None or key in self.deployments.store.quarantined:
            return None
        if cluster.paused or deployment.holds_template:
            return None
        hints = predicted(self.fleet.sources, self.fleet.policy_source, cluster, deployment)
        if changes := hint_changes(deployment.metadata.annotations, hints):
            try:
                await self.deployments.patch(key, hint_patch(deployment, changes))
            except (Conflict, NotFound):
                await self.deployments.refresh(key)
                return Requeue()
            structlog.get_logger().info("autoscaler hints changed", deployment=str(key))
        return None
