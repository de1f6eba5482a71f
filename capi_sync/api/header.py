"""Any kind's metadata alone, which parses whatever the rest of the object holds."""

from functools import cache
from typing import ClassVar

from capi_sync.api.meta import Resource
from capi_sync.api.objects import ApiObject


@cache
def header_of(kind: Resource) -> type[ApiObject]:
    class Header(ApiObject):
        resource: ClassVar = kind

    return Header
