"""Any kind's metadata alone, which parses whatever the rest of the object holds."""

from functools import cache
from typing import ClassVar

from capi_sync.api.managed_fields import FieldOwners
from capi_sync.api.meta import Identity, Object, Resource
from capi_sync.api.objects import ApiObject


@cache
def header_of(kind: Resource) -> type[ApiObject]:
    class Header(ApiObject):
        resource: ClassVar = kind

    return Header


class _OwnersMeta(Identity):
    managed_fields: FieldOwners = ()


class Owners(Object):
    """Who owns each of an object's labels and annotations."""

    metadata: _OwnersMeta


@cache
def owners_of(kind: Resource) -> type[Owners]:
    class OwnersOfKind(Owners):
        resource: ClassVar = kind

    return OwnersOfKind
