"""Which process serves a Cluster: its shard, and the Lease that the shard's leader holds."""

from datetime import datetime
from typing import ClassVar

from pydantic import AwareDatetime

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import Model, Object, ObjectMeta, Resource

SHARD_LABEL = "capi-sync.io/shard"
MAIN = ""
"""The name of the process that has no `--shard`."""


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: datetime | None = None
    renew_time: AwareDatetime | None = None
    lease_transitions: int = 0

    def held_at(self, now: datetime) -> bool:
        if not self.holder_identity or self.renew_time is None:
            return False
        return (now - self.renew_time).total_seconds() < (self.lease_duration_seconds or 15)


class Lease(Object):
    resource: ClassVar = Resource("coordination.k8s.io", ("v1",), "Lease", "leases")

    metadata: ObjectMeta
    spec: LeaseSpec = LeaseSpec()


def shard_of(cluster: Cluster) -> str:
    return cluster.metadata.labels.get(SHARD_LABEL, MAIN)


def lease_name(shard: str) -> str:
    return f"capi-sync-shard-{shard}" if shard else "capi-sync"
