"""The Lease on which replicas elect a leader."""

from datetime import datetime
from typing import ClassVar

from pydantic import AwareDatetime

from capi_sync.api.meta import Model, Object, ObjectMeta, Resource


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
