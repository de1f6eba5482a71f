"""The two questions that an API server answers for others: who is this, and what may they do."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from capi_sync.api.meta import Identity, Model, Object, Resource


class _Unnamed(Identity):
    name: str = ""


class Caller(Model):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: Mapping[str, tuple[str, ...]] = Field(default_factory=dict)


class _TokenStatus(Model):
    authenticated: bool = False
    user: Caller = Caller()


class TokenReview(Object):
    resource: ClassVar = Resource(
        "authentication.k8s.io", ("v1",), "TokenReview", "tokenreviews", namespaced=False
    )

    metadata: _Unnamed = _Unnamed()
    status: _TokenStatus = _TokenStatus()


class _AccessStatus(Model):
    allowed: bool = False


class SubjectAccessReview(Object):
    resource: ClassVar = Resource(
        "authorization.k8s.io",
        ("v1",),
        "SubjectAccessReview",
        "subjectaccessreviews",
        namespaced=False,
    )

    metadata: _Unnamed = _Unnamed()
    status: _AccessStatus = _AccessStatus()
