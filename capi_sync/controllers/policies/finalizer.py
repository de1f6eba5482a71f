"""A policy's finalizer, and the live read that tells a deletion from an uninstall."""

from capi_sync.api.core import CustomResourceDefinition, Namespace
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import FINALIZER, NodeLabelPolicy, PolicyHeader
from capi_sync.kube.client import Client
from capi_sync.kube.errors import NotFound
from capi_sync.planning.keys import MANAGER
from capi_sync.runtime.objects import finalizer_patch


async def remove_finalizer(client: Client, key: ObjectKey) -> None:
    live = await client.get(PolicyHeader, key, metadata_only=True)
    await client.patch(
        PolicyHeader, key, finalizer_patch(live, FINALIZER, present=False), manager=MANAGER
    )


async def is_uninstalling(client: Client, policy: ObjectKey) -> bool:
    """Whether the policy goes only because its CRD or namespace does. A cache could be late."""
    crd = ObjectKey("", str(NodeLabelPolicy.resource))
    try:
        containers = [
            (await client.get(CustomResourceDefinition, crd, metadata_only=True)).metadata,
            (
                await client.get(Namespace, ObjectKey("", policy.namespace), metadata_only=True)
            ).metadata,
        ]
    except NotFound:
        return True
    return any(metadata.deletion_timestamp for metadata in containers)
