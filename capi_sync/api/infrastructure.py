"""What is kept of a provider's object, and of a ConfigMap that holds tables.

A snapshot stores both, so their fields are a stored format.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from capi_sync.api.core import ConfigMap
from capi_sync.api.meta import Object

INVENTORY_LABEL = "capi-sync.io/inventory"


class ProviderObject(Object):
    """An infrastructure machine or a host. Its class, and what it keeps, are made at run time."""

    kept: Mapping[str, str | None] = Field(default_factory=dict)
    """The text at each path. A list or an object is None."""
    owners: tuple[tuple[str, str], ...] = ()
    """Each one's kind and name."""


class InventoryMap(Object):
    """A ConfigMap with the label `capi-sync.io/inventory`."""

    resource: ClassVar = ConfigMap.resource

    data: Mapping[str, str] = Field(default_factory=dict)
    binary_data: Annotated[
        Mapping[str, str], AfterValidator(lambda files: dict.fromkeys(files, ""))
    ] = Field(default_factory=dict)
    """kubectl puts a file here if it is not UTF-8. Only its name is kept."""
