"""The parts of Cluster API's contract, for a provider's own kinds."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Generic, Literal, TypeVar

from pydantic import Field

from capi_sync.api.cluster_api import TemplateMeta
from capi_sync.api.meta import Model
from capi_sync.api.objects import Conditions

_SpecT = TypeVar("_SpecT", bound=Model)

ProviderID = Annotated[str, Field(alias="providerID")]
"""The type of `spec.provider_id`, which the contract spells as Go does."""
ProviderIDList = Annotated[tuple[str, ...], Field(alias="providerIDList")]
"""The same for a pool's `spec.provider_id_list`."""


class Initialization(Model):
    """How far the first provisioning has come. It never goes back."""

    provisioned: bool | None = None


class MachineAddress(Model):
    """One address of a machine."""

    type: Literal["Hostname", "ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS"]
    address: str


class FailureDomain(Model):
    """A place for machines that fails apart from the others."""

    name: str
    control_plane: bool | None = None
    attributes: Mapping[str, str] | None = None


class MachineStatus(Model):
    """What Cluster API reads of a machine, under either version of its contract."""

    initialization: Initialization = Initialization()
    ready: bool | None = None
    addresses: tuple[MachineAddress, ...] | None = None
    failure_domain: str | None = None
    conditions: Conditions = ()


class _Template(Model, Generic[_SpecT]):
    metadata: TemplateMeta | None = None
    spec: _SpecT


class TemplateOf(Model, Generic[_SpecT]):
    """What Cluster API copies into each object that it makes from this template."""

    is_template: ClassVar[bool] = True

    template: _Template[_SpecT]
