"""Who runs the command, as the API server sees it."""

from typing import ClassVar

from capi_sync import Client, KubeError
from capi_sync.api.meta import Identity, Model, Object, Resource


class _Nameless(Identity):
    name: str = ""


class _User(Model):
    username: str = ""


class _Status(Model):
    user_info: _User = _User()


class _SelfSubjectReview(Object):
    resource: ClassVar = Resource(
        "authentication.k8s.io", ("v1",), "SelfSubjectReview", "selfsubjectreviews"
    )

    metadata: _Nameless = _Nameless()
    status: _Status = _Status()


async def user_name(client: Client) -> str:
    """Return nothing if the server does not say. The name is only for the record."""
    try:
        review = await client.create(_SelfSubjectReview, {"metadata": {"name": ""}})
    except KubeError:
        return ""
    return review.status.user_info.username[:253]
