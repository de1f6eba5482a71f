"""The Lease on which replicas elect a leader."""

from datetime import datetime
from typing import ClassVar

from capi_sync.api.meta import Model, Object, ObjectMeta, Resource


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: datetime | None = None
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Object):
    resource: ClassVar = Resource("coordination.k8s.io", ("v1",), "Lease", "leases")

    metadata: ObjectMeta
    spec: LeaseSpec = LeaseSpec()
