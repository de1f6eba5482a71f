"""The Deployment that shows a running nfd-master."""

from typing import ClassVar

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
