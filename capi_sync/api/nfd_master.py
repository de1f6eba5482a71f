"""The two objects that show a running nfd-master: its Deployment, and its Lease if it has one."""

from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import AwareDatetime

from capi_sync.api.meta import Model, Object, Resource


class _Container(Model):
    name: str = ""
    command: tuple[str, ...] = ()


class _PodSpec(Model):
    containers: tuple[_Container, ...] = ()


class _PodTemplate(Model):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(Model):
    replicas: int = 1
    template: _PodTemplate


class _DeploymentStatus(Model):
    replicas: int = 0


class MasterDeployment(Object):
    resource: ClassVar = Resource("apps", ("v1",), "Deployment", "deployments")

    spec: _DeploymentSpec
    status: _DeploymentStatus = _DeploymentStatus()

    @property
    def runs_master(self) -> bool:
        return bool(self.spec.replicas or self.status.replicas) and any(
            word.rpartition("/")[2] == "nfd-master"
            for container in self.spec.template.spec.containers
            for word in (container.name, *container.command[:1])
        )


class _LeaseSpec(Model):
    holder_identity: str = ""
    renew_time: AwareDatetime | None = None
    lease_duration_seconds: int = 15


class MasterLease(Object):
    resource: ClassVar = Resource("coordination.k8s.io", ("v1",), "Lease", "leases")
    NAME: ClassVar = "nfd-master.nfd.kubernetes.io"

    spec: _LeaseSpec = _LeaseSpec()

    def held_at(self, now: datetime) -> bool:
        spec = self.spec
        if not spec.holder_identity or spec.renew_time is None:
            return False
        return now - spec.renew_time < timedelta(seconds=spec.lease_duration_seconds)
